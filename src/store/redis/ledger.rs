//! The ledger in Redis: a hash for each hour, with a field `COUNTER:["AGENT","CLIENT","MODEL"]` for each count that is
//! not zero, and a hash of accounts for each budget period.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use redis::ScriptInvocation;

use super::{Redis, name};
use crate::store::backend::{LEASE_MILLIS, LedgerBackend, PERIOD_RETENTION_MILLIS, StoreFuture, signed};
use crate::store::{Balance, Counts, Holds, Names, Posting, StoreError, UsageRow, Watch, waiting_since_key};

impl LedgerBackend for Redis {
    fn exchange(&self, posting: Option<Arc<Posting>>, watch: Arc<Watch>) -> StoreFuture<'_, Vec<Balance>> {
        Box::pin(async move {
            let script = exchange_script(posting.as_deref(), &watch, &self.totals.lock());
            let (spent, others): (Vec<[u64; 2]>, Vec<String>) = self.control.run(&script).await?;
            self.totals.lock().update(posting.as_deref(), &watch, &spent);
            let others: Result<Vec<Holds>, _> = others.iter().map(|holds| serde_json::from_str(holds)).collect();
            let others = others.map_err(|_| self.damaged("a reservation cannot be read"))?;
            let of_others = |account: String| others.iter().filter_map(move |holds| holds.get(&account).copied());
            let balances = watch.accounts.iter().zip(spent).map(|(account, spent)| Balance {
                spent,
                held_by_others: of_others(account.clone()).fold(0, u64::saturating_add),
                others_wait_since: of_others(waiting_since_key(account)).min(),
            });
            Ok(balances.collect())
        })
    }

    fn usage(&self, hours: Range<i64>) -> StoreFuture<'_, Vec<UsageRow>> {
        Box::pin(async move {
            let mut script = script!("usage");
            script.key(name("hours")).arg(name("usage:")).arg(hours.start).arg(hours.end);
            let page: Vec<(i64, HashMap<String, u64>)> = self.bulk.run(&script).await?;
            let mut rows = Vec::new();
            for (hour, fields) in page {
                rows.extend(rows_of(hour, &fields).ok_or_else(|| self.damaged("a row of the ledger cannot be read"))?);
            }
            Ok(rows)
        })
    }
}

impl Redis {
    fn damaged(&self, cause: &str) -> StoreError {
        StoreError::Damaged { place: self.control.place(), cause: cause.into() }
    }
}

/// Each budget's last known spend, so that data loss in Redis does not reset it.
#[derive(Default)]
pub struct Totals(HashMap<String, [(String, u64); 2]>);

impl Totals {
    fn update(&mut self, posting: Option<&Posting>, watch: &Watch, spent: &[[u64; 2]]) {
        for spend in posting.iter().flat_map(|posting| &posting.spend) {
            let totals = self.0.get_mut(&spend.account).into_iter().flatten();
            for (_, total) in totals.filter(|(period, _)| *period == spend.period) {
                *total = total.saturating_add(spend.amount);
            }
        }
        for (account, spent) in watch.accounts.iter().zip(spent) {
            self.0.insert(account.clone(), [0, 1].map(|at| (watch.periods[at].clone(), spent[at])));
        }
    }
}

/// The arguments are laid out in `scripts/exchange.lua`.
fn exchange_script(posting: Option<&Posting>, watch: &Watch, totals: &Totals) -> ScriptInvocation<'static> {
    let spend_name = |period: &str| name(format_args!("spend:{period}"));
    let writer = posting.map_or(&watch.writer, |posting| &posting.writer);
    let holds = posting.and_then(|posting| serde_json::to_string(posting.holds.as_ref()?).ok());
    let mut script = script!("exchange");
    script.key(name(format_args!("writer:{writer}"))).key(name("holds")).key(name("hours"));
    script.key(&watch.periods.each_ref().map(|period| spend_name(period)));
    script.arg(writer).arg(posting.map_or(0, |posting| posting.sequence)).arg(holds.unwrap_or_default());
    script
        .arg(LEASE_MILLIS)
        .arg(PERIOD_RETENTION_MILLIS)
        .arg(&watch.writer)
        .arg(watch.accounts.len())
        .arg(&watch.accounts);
    let charged = posting.iter().flat_map(|posting| &posting.spend).map(|spend| &spend.account);
    let known: HashMap<_, _> =
        watch.accounts.iter().chain(charged).filter_map(|name| totals.0.get_key_value(name)).collect();
    for (account, totals) in known {
        for (period, total) in totals {
            script.arg("floor").arg(spend_name(period)).arg(account).arg(signed(*total));
        }
    }
    let Some(posting) = posting else { return script };
    let hours: BTreeSet<i64> = posting.rows.iter().map(|row| row.hour).collect();
    for hour in hours {
        script.arg("hour").arg(hour).arg("").arg("");
    }
    for row in &posting.rows {
        let hour = name(format_args!("usage:{}", row.hour));
        let names = serde_json::json!([row.names.agent, row.names.client, row.names.model]).to_string();
        for (counter, count) in row.counts.named().filter(|&(counter, count)| count > 0 || counter == "requests") {
            script.arg("usage").arg(&hour).arg(format!("{counter}:{names}")).arg(signed(count));
        }
    }
    for spend in &posting.spend {
        script.arg("spend").arg(spend_name(&spend.period)).arg(&spend.account).arg(signed(spend.amount));
    }
    script
}

fn rows_of(hour: i64, fields: &HashMap<String, u64>) -> Option<Vec<UsageRow>> {
    let mut rows: HashMap<&str, Counts> = HashMap::new();
    for (field, &count) in fields {
        let (counter, names) = field.split_once(':')?;
        if let Some(counter) = rows.entry(names).or_default().get_mut(counter) {
            *counter = count;
        }
    }
    let row = |(names, counts)| {
        let [agent, client, model] = serde_json::from_str(names).ok()?;
        Some(UsageRow { hour, names: Arc::new(Names { agent, client, model }), counts })
    };
    rows.into_iter().map(row).collect()
}
