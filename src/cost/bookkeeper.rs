//! The one task that speaks to the store for a ledger.
//!
//! Each round is one atomic exchange. It adds the rows recorded since the last round, replaces this process's holds
//! with what is reserved or being asked for, and reads back what has been spent and what other processes hold. The
//! waiting calls are then decided in order. Since a hold is written before it is granted, whichever of two processes
//! comes second sees what the first may grant.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use tokio::sync::{mpsc, oneshot};

use super::budget::{Account, Kind};
use super::calendar::{Hour, Period};
use super::ledger::Shared;
use super::{BudgetError, BudgetState, Money, Reservation};
use crate::store::{Holds, Posting, Spend, Standing, StoreError, UsageRow, Watch, new_token};

/// A round also renews this process's holds.
const ROUND_EVERY: Duration = Duration::from_millis(500);

/// Keeps each write short, since a store serves nobody else during one.
const ROWS_PER_POSTING: usize = 500;

pub enum Request {
    Reserve { accounts: Vec<Account>, estimate: Money, answer: oneshot::Sender<Result<Reservation, BudgetError>> },
    Read { accounts: Vec<Account>, answer: oneshot::Sender<Result<Vec<BudgetState>, StoreError>> },
}

pub struct Bookkeeper {
    shared: Arc<Shared>,
    writer: String,
    sequence: i64,
    /// Sent again unchanged until the store confirms them.
    unconfirmed: VecDeque<Arc<Posting>>,
    has_posted_holds: bool,
    is_failing: bool,
}

/// What one round learnt.
struct Balances {
    standings: HashMap<String, Standing>,
    held_here: Holds,
    today: Date,
}

impl Bookkeeper {
    pub fn new(shared: Arc<Shared>) -> Self {
        let writer = format!("{:032x}", u128::from_be_bytes(new_token()));
        Self { shared, writer, sequence: 0, unconfirmed: VecDeque::new(), has_posted_holds: false, is_failing: false }
    }

    pub async fn run(mut self, mut received: mpsc::UnboundedReceiver<Request>) {
        let mut is_open = true;
        while is_open {
            let mut requests = Vec::new();
            tokio::select! {
                count = received.recv_many(&mut requests, usize::MAX) => is_open = count > 0,
                () = self.shared.reserved.released.notified() => {}
                () = tokio::time::sleep(ROUND_EVERY) => {}
            }
            let rules = self.shared.rules.load_full();
            let mut outcome = self.round(&requests, rules.zone()).await;
            self.log(outcome.as_ref().err());
            for request in requests {
                self.answer(request, outcome.as_mut().map_err(|error| error.clone()), rules.zone());
            }
        }
    }

    async fn round(&mut self, requests: &[Request], zone: &TimeZone) -> Result<Balances, StoreError> {
        self.send_all_but(0).await?;

        // Holds are read before rows: a call whose hold has gone has recorded its cost, so one or the other counts.
        let held_here = self.shared.reserved.holds();
        let rows = self.shared.tally.lock().take();
        let mut holds = held_here.clone();
        let mut watched = HashSet::new();
        for request in requests {
            let (Request::Reserve { accounts, .. } | Request::Read { accounts, .. }) = request;
            watched.extend(accounts.iter().map(|account| &account.key));
            if let Request::Reserve { estimate, .. } = request {
                hold(&mut holds, accounts, *estimate);
            }
        }
        self.prepare(&rows, holds);
        // The last posting goes in the same step as the reading.
        self.send_all_but(1).await?;

        let today = Hour::at(self.shared.store.clock().now(), zone).date;
        let mut standings = HashMap::new();
        if !self.unconfirmed.is_empty() || !watched.is_empty() {
            let periods = Period::BOTH.map(|period| period.label(today));
            let accounts = watched.into_iter().cloned().collect();
            let watch = Arc::new(Watch { writer: self.writer.clone(), periods, accounts });
            standings.extend(watch.accounts.iter().cloned().zip(self.send(watch.clone()).await?));
        }
        Ok(Balances { standings, held_here, today })
    }

    /// Queues the postings for these rows and holds.
    fn prepare(&mut self, rows: &[(Date, UsageRow)], holds: Holds) {
        if rows.is_empty() && holds.is_empty() && !self.has_posted_holds {
            return;
        }
        self.has_posted_holds = !holds.is_empty();
        // The holds go last, so that none ends before the cost that replaces it is in.
        let mut chunks = rows.chunks(ROWS_PER_POSTING);
        let last = chunks.next_back().unwrap_or_default();
        for (rows, holds) in chunks.map(|rows| (rows, None)).chain([(last, Some(holds))]) {
            self.sequence += 1;
            self.unconfirmed.push_back(Arc::new(Posting {
                writer: self.writer.clone(),
                sequence: self.sequence,
                rows: rows.iter().map(|(_, row)| row.clone()).collect(),
                spend: spend_of(rows),
                holds,
            }));
        }
    }

    async fn send_all_but(&mut self, kept: usize) -> Result<(), StoreError> {
        while self.unconfirmed.len() > kept {
            self.send(Arc::default()).await?;
        }
        Ok(())
    }

    /// Sends the oldest unconfirmed posting, if there is one, and reads the watched accounts.
    async fn send(&mut self, watch: Arc<Watch>) -> Result<Vec<Standing>, StoreError> {
        let standings = self.shared.store.exchange(self.unconfirmed.front().cloned(), watch).await?;
        self.unconfirmed.pop_front();
        Ok(standings)
    }

    /// An answer that nobody waits for any more is dropped, which releases its reservation.
    fn answer(&self, request: Request, balances: Result<&mut Balances, StoreError>, zone: &TimeZone) {
        match request {
            Request::Read { accounts, answer } => {
                let states = |balances: &mut Balances| {
                    accounts.iter().flat_map(|account| account.states(balances.standing(account))).collect()
                };
                let _ = answer.send(balances.map(states));
            }
            Request::Reserve { accounts, estimate, answer } => {
                let decide = |balances| self.decide(accounts, estimate, balances, zone);
                let _ = answer.send(balances.map_err(BudgetError::Store).and_then(decide));
            }
        }
    }

    fn decide(
        &self,
        accounts: Vec<Account>,
        estimate: Money,
        balances: &mut Balances,
        zone: &TimeZone,
    ) -> Result<Reservation, BudgetError> {
        for account in &accounts {
            let held_here = balances.held_here.get(&account.key).copied().unwrap_or(0);
            if let Some(message) = account.refusal(balances.standing(account), held_here, balances.today, zone) {
                // Other processes still see the hold that was posted for this call.
                self.shared.reserved.released.notify_one();
                return Err(BudgetError::Exceeded(message));
            }
        }
        hold(&mut balances.held_here, &accounts, estimate);
        Ok(self.shared.reserved.add(accounts.into_iter().map(|account| account.key).collect(), estimate))
    }

    fn log(&mut self, failure: Option<&StoreError>) {
        match failure {
            Some(error) if !self.is_failing => {
                tracing::warn!(%error, "usage is kept in memory until the ledger can be written")
            }
            None if self.is_failing => tracing::info!("the ledger is up to date again"),
            _ => {}
        }
        self.is_failing = failure.is_some();
    }
}

impl Balances {
    fn standing(&self, account: &Account) -> Standing {
        self.standings.get(&account.key).copied().unwrap_or_default()
    }
}

fn hold(holds: &mut Holds, accounts: &[Account], amount: Money) {
    for account in accounts {
        let held = holds.entry(account.key.clone()).or_default();
        *held = held.saturating_add(amount.nanos());
    }
}

/// Kept for every agent and client, so that a budget set at noon counts the morning too.
fn spend_of(rows: &[(Date, UsageRow)]) -> Vec<Spend> {
    let mut totals: HashMap<(String, String), u64> = HashMap::new();
    for (date, row) in rows.iter().filter(|(_, row)| row.counts.cost > 0) {
        let client = Some((Kind::Client, &row.names.client)).filter(|(_, name)| !name.is_empty());
        for (kind, name) in client.into_iter().chain([(Kind::Agent, &row.names.agent)]) {
            for period in Period::BOTH {
                let total = totals.entry((period.label(*date), kind.account(name))).or_default();
                *total = total.saturating_add(row.counts.cost);
            }
        }
    }
    totals.into_iter().map(|((period, account), amount)| Spend { period, account, amount }).collect()
}
