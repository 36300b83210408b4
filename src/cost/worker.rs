//! The background task through which a ledger posts usage and reserves budget in the store.
//!
//! Each round is one atomic exchange. It adds the rows recorded since the last round, replaces this process's holds
//! (its reservations in the store), and reads back the spend and other processes' holds. The holds cover granted
//! reservations, and waiting calls that fit the previous balances. Such a call is granted if it also fits the new
//! balances; the rest wait for a later round. A hold is written before it is granted, so when two processes race, the
//! second sees what the first may grant.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::admission::{Admission, Demand, MAX_WAITING, Verdict};
use super::budget::{Account, Kind};
use super::calendar::{Hour, Period};
use super::ledger::Shared;
use super::tally::Unwritten;
use super::{BudgetError, BudgetState, Reservation, Rules};
use crate::store::{Balance, Holds, Posting, Spend, StoreError, Watch, new_token};

/// The longest time between rounds. Each round also renews this process's holds.
const ROUND_EVERY: Duration = Duration::from_millis(500);

/// The time between rounds while calls wait, since no notice comes when another process frees a reservation.
const POLL_EVERY: Duration = Duration::from_millis(50);

/// Keeps each write short, since a store serves nobody else during one.
const ROWS_PER_POSTING: usize = 500;

pub enum Request {
    Reserve(Waiter),
    Read { accounts: Vec<Account>, answer: oneshot::Sender<Result<Vec<BudgetState>, StoreError>> },
}

pub struct Waiter {
    pub demand: Demand,
    pub deadline: Instant,
    pub answer: oneshot::Sender<Result<Reservation, BudgetError>>,
}

pub struct Worker {
    shared: Arc<Shared>,
    writer: String,
    sequence: i64,
    /// Postings that are resent unchanged until the store confirms them.
    unconfirmed: VecDeque<Arc<Posting>>,
    /// Oldest first.
    waiters: Vec<Waiter>,
    /// The balances read in the last round.
    balances: HashMap<String, Balance>,
    has_posted_holds: bool,
    is_failing: bool,
}

/// What one round wrote.
struct Round {
    /// Whether each waiter's estimate is among the holds.
    is_held: Vec<bool>,
    held_here: Holds,
    today: Date,
}

impl Worker {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            writer: format!("{:032x}", u128::from_be_bytes(new_token())),
            sequence: 0,
            unconfirmed: VecDeque::new(),
            waiters: Vec::new(),
            balances: HashMap::new(),
            has_posted_holds: false,
            is_failing: false,
        }
    }

    pub async fn run(mut self, mut received: mpsc::UnboundedReceiver<Request>) {
        let (mut is_open, mut rules) = (true, self.shared.rules.load_full());
        while is_open {
            let mut requests = Vec::new();
            tokio::select! {
                count = received.recv_many(&mut requests, usize::MAX) => is_open = count > 0,
                () = self.shared.reserved.released.notified() => {}
                () = tokio::time::sleep(if self.waiters.is_empty() { ROUND_EVERY } else { POLL_EVERY }) => {}
            }
            let mut reads = Vec::new();
            for request in requests {
                match request {
                    Request::Reserve(waiter) => self.waiters.push(waiter),
                    Request::Read { accounts, answer } => reads.push((accounts, answer)),
                }
            }
            self.waiters.retain(|waiter| !waiter.answer.is_closed());
            let earlier = std::mem::replace(&mut rules, self.shared.rules.load_full());
            if !Arc::ptr_eq(&earlier, &rules) {
                let accounts = self.waiters.iter_mut().flat_map(|waiter| &mut waiter.demand.accounts);
                accounts.for_each(|account| account.reread(&rules));
            }

            let read = reads.iter().flat_map(|(accounts, _)| accounts);
            let asked = self.waiters.iter().flat_map(|waiter| &waiter.demand.accounts);
            let watched: HashSet<_> = read.chain(asked).map(|account| &account.key).collect();
            let outcome = self.round(watched.into_iter().cloned().collect(), &rules).await;
            self.log(outcome.as_ref().err());
            for (accounts, answer) in reads {
                let _ = answer.send(outcome.as_ref().map(|_| self.states(&accounts)).map_err(StoreError::clone));
            }
            match outcome {
                Ok(round) => self.decide(round, &rules),
                Err(error) => {
                    self.waiters.drain(..).for_each(|waiter| drop(waiter.answer.send(Err(error.clone().into()))))
                }
            }
        }
    }

    async fn round(&mut self, accounts: Vec<String>, rules: &Rules) -> Result<Round, StoreError> {
        self.send_all_but(0).await?;

        // Read holds before rows: a call records its cost before it releases its hold, so one of the two is counted.
        let held_here = self.shared.reserved.holds();
        let rows = self.shared.tally.lock().take();
        let mut plan = Admission::new(&self.balances, held_here.clone());
        let is_held = self.waiters.iter().map(|waiter| matches!(plan.judge(&waiter.demand), Verdict::Fits)).collect();
        let holds = plan.holds;
        self.prepare(&rows, holds);
        // The last posting is sent in the same exchange that reads the balances.
        self.send_all_but(1).await?;

        let today = Hour::at(self.shared.store.clock().now(), rules.zone()).date;
        self.balances.clear();
        if !self.unconfirmed.is_empty() || !accounts.is_empty() {
            let periods = Period::BOTH.map(|period| period.label(today));
            let watch = Arc::new(Watch { writer: self.writer.clone(), periods, accounts });
            let balances = self.send(watch.clone()).await?;
            self.balances.extend(watch.accounts.iter().cloned().zip(balances));
        }
        Ok(Round { is_held, held_here, today })
    }

    /// Queues the postings for these rows and holds.
    fn prepare(&mut self, rows: &[Unwritten], holds: Holds) {
        if rows.is_empty() && holds.is_empty() && !self.has_posted_holds {
            return;
        }
        self.has_posted_holds = !holds.is_empty();
        // The holds go in the last posting, so that none is released before the cost that replaces it is stored.
        let mut chunks = rows.chunks(ROWS_PER_POSTING);
        let last = chunks.next_back().unwrap_or_default();
        for (rows, holds) in chunks.map(|rows| (rows, None)).chain([(last, Some(holds))]) {
            self.sequence += 1;
            self.unconfirmed.push_back(Arc::new(Posting {
                writer: self.writer.clone(),
                sequence: self.sequence,
                rows: rows.iter().map(|unwritten| unwritten.row.clone()).collect(),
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
    async fn send(&mut self, watch: Arc<Watch>) -> Result<Vec<Balance>, StoreError> {
        let balances = self.shared.store.exchange(self.unconfirmed.front().cloned(), watch).await?;
        self.unconfirmed.pop_front();
        Ok(balances)
    }

    fn states(&self, accounts: &[Account]) -> Vec<BudgetState> {
        let balance = |account: &Account| self.balances.get(&account.key).copied().unwrap_or_default();
        accounts.iter().flat_map(|account| account.states(balance(account))).collect()
    }

    /// Answers each waiter that can be decided now. If its caller has gone, the answer and its reservation are dropped.
    fn decide(&mut self, round: Round, rules: &Rules) {
        let (now, reserved) = (Instant::now(), &self.shared.reserved);
        let mut admission = Admission::new(&self.balances, round.held_here);
        let mut answers = Vec::with_capacity(self.waiters.len());
        for (Waiter { demand, deadline, .. }, is_held) in self.waiters.iter().zip(round.is_held) {
            let verdict = admission.judge(demand);
            if matches!(verdict, Verdict::Fits) != is_held {
                // This waiter's hold must be written or withdrawn, so start the next round at once.
                reserved.released.notify_one();
            }
            answers.push(match verdict {
                Verdict::Fits => is_held.then(|| {
                    Ok(reserved
                        .add(demand.accounts.iter().map(|account| account.key.clone()).collect(), demand.estimate))
                }),
                Verdict::Waits(account) => (now >= *deadline)
                    .then(|| Err(BudgetError::Timeout(account.explain_wait(admission.reserved(account))))),
                Verdict::TooManyWait(account) => Some(Err(BudgetError::QueueFull(format!(
                    "{MAX_WAITING} calls are waiting for the budget of the {account}; send fewer at once, or raise it"
                )))),
                Verdict::Spent(account) => Some(Err(BudgetError::Exceeded(account.explain_spent(
                    admission.balance(account),
                    round.today,
                    rules.zone(),
                )))),
            });
        }
        for (waiter, answer) in std::mem::take(&mut self.waiters).into_iter().zip(answers) {
            match answer {
                Some(answer) => drop(waiter.answer.send(answer)),
                None => self.waiters.push(waiter),
            }
        }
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

/// Spend is tracked for every agent and client, budgeted or not, so that a budget set at noon counts the morning too.
fn spend_of(rows: &[Unwritten]) -> Vec<Spend> {
    let mut totals: HashMap<(String, String), u64> = HashMap::new();
    for Unwritten { date, parent, row } in rows.iter().filter(|unwritten| unwritten.row.counts.cost > 0) {
        let client = Some((Kind::Client, &*row.names.client)).filter(|(_, name)| !name.is_empty());
        let agents = parent.as_deref().into_iter().chain([&*row.names.agent]).map(|name| (Kind::Agent, name));
        for (kind, name) in client.into_iter().chain(agents).chain([(Kind::Gateway, "")]) {
            for period in Period::BOTH {
                let total = totals.entry((period.label(*date), kind.account(name))).or_default();
                *total = total.saturating_add(row.counts.cost);
            }
        }
    }
    totals.into_iter().map(|((period, account), amount)| Spend { period, account, amount }).collect()
}
