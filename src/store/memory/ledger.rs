use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Memory, done};
use crate::store::backend::{LEASE_MILLIS, LedgerBackend, PERIOD_RETENTION_MILLIS, StoreFuture};
use crate::store::{Balance, Counts, Holds, Names, Posting, Spend, UsageRow, Watch, waiting_since_key};

/// Past this many rows, the oldest hours are dropped.
const MAX_USAGE_ROWS: usize = 200_000;

/// Past this many running totals, new ones are created only for accounts that have a budget.
const MAX_TOTALS: usize = 200_000;

#[derive(Default)]
pub struct Ledger {
    usage: BTreeMap<i64, HashMap<Arc<Names>, Counts>>,
    usage_rows: usize,
    periods: HashMap<String, Period>,
    /// The accounts that were ever watched, which the configuration bounds.
    budgeted: HashSet<String>,
    writers: HashMap<String, Writer>,
}

#[derive(Default)]
struct Period {
    spent: HashMap<String, u64>,
    expires: i64,
}

#[derive(Default)]
struct Writer {
    sequence: i64,
    holds: Holds,
    holds_expire: i64,
}

impl Ledger {
    fn post(&mut self, posting: &Posting, now: i64) {
        let writer = self.writers.entry(posting.writer.clone()).or_default();
        if posting.sequence <= writer.sequence {
            return;
        }
        writer.sequence = posting.sequence;
        if let Some(holds) = &posting.holds {
            (writer.holds, writer.holds_expire) = (holds.clone(), now + LEASE_MILLIS);
        }
        for row in &posting.rows {
            *self.usage.entry(row.hour).or_default().entry(row.names.clone()).or_insert_with(|| {
                self.usage_rows += 1;
                Counts::default()
            }) += row.counts;
        }
        while self.usage_rows > MAX_USAGE_ROWS
            && let Some((_, oldest)) = self.usage.pop_first()
        {
            self.usage_rows -= oldest.len();
        }
        for spend in &posting.spend {
            self.add(spend, now);
        }
    }

    fn add(&mut self, spend: &Spend, now: i64) {
        let totals: usize = self.periods.values().map(|period| period.spent.len()).sum();
        let period = self.periods.entry(spend.period.clone()).or_default();
        period.expires = now + PERIOD_RETENTION_MILLIS;
        if let Some(spent) = period.spent.get_mut(&spend.account) {
            *spent = spent.saturating_add(spend.amount);
        } else if totals < MAX_TOTALS || self.budgeted.contains(&spend.account) {
            period.spent.insert(spend.account.clone(), spend.amount);
        }
    }

    pub fn purge(&mut self, now: i64) {
        self.periods.retain(|_, period| period.expires > now);
    }

    fn balance(&self, watch: &Watch, account: &str, now: i64) -> Balance {
        let spent_in = |period| self.periods.get(period)?.spent.get(account).copied();
        let others = self.writers.iter().filter(|(name, writer)| **name != watch.writer && writer.holds_expire > now);
        let mark = waiting_since_key(account);
        Balance {
            others_wait_since: others.clone().filter_map(|(_, writer)| writer.holds.get(&mark).copied()).min(),
            spent: watch.periods.each_ref().map(|period| spent_in(period).unwrap_or(0)),
            held_by_others: others
                .filter_map(|(_, writer)| writer.holds.get(account).copied())
                .fold(0, u64::saturating_add),
        }
    }
}

impl LedgerBackend for Memory {
    fn exchange(&self, posting: Option<Arc<Posting>>, watch: Arc<Watch>) -> StoreFuture<'_, Vec<Balance>> {
        let (mut ledger, now) = (self.ledger.lock(), self.clock.millis());
        ledger.budgeted.extend(watch.accounts.iter().cloned());
        if let Some(posting) = posting {
            ledger.post(&posting, now);
        }
        done(watch.accounts.iter().map(|account| ledger.balance(&watch, account, now)).collect())
    }

    fn usage(&self, hours: Range<i64>) -> StoreFuture<'_, Vec<UsageRow>> {
        let ledger = self.ledger.lock();
        let first = ledger.usage.range(hours.start..).next().filter(|(hour, _)| hours.contains(hour));
        let rows = first.into_iter().flat_map(|(&hour, rows)| {
            rows.iter().map(move |(names, &counts)| UsageRow { hour, names: names.clone(), counts })
        });
        done(rows.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Clock;

    #[tokio::test]
    async fn a_flood_of_accounts_is_bounded_and_hides_no_budget() {
        let memory = Memory::new(Clock::System);
        let watch = |account: &str| {
            let periods = ["day".into(), "month".into()];
            Arc::new(Watch { periods, accounts: vec![account.into()], ..Watch::default() })
        };
        memory.exchange(None, watch("budgeted")).await.unwrap();
        let accounts = (0..=MAX_TOTALS).map(|number| number.to_string()).chain(["0".into(), "budgeted".into()]);
        let spend = accounts.map(|account| Spend { period: "day".into(), account, amount: 1 }).collect();
        let posting = Posting { writer: "writer".into(), sequence: 1, rows: Vec::new(), spend, holds: None };
        memory.exchange(Some(Arc::new(posting)), Arc::default()).await.unwrap();
        for (account, spent) in [("0", 2), ("budgeted", 1), (&MAX_TOTALS.to_string(), 0)] {
            assert_eq!(memory.exchange(None, watch(account)).await.unwrap()[0].spent, [spent, 0], "{account}");
        }
    }
}
