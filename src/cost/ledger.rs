//! The ledger as the rest of the gateway sees it.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::bookkeeper::{Bookkeeper, Request};
use super::budget::{Account, Kind, Reserved};
use super::calendar::Hour;
use super::tally::Tally;
use super::{Budget, BudgetError, BudgetState, Entry, Money, Query, Report, Reservation};
use crate::store::{Store, StoreError};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub agents: HashMap<String, Budget>,
    pub clients: HashMap<String, Budget>,
    /// Where days and months begin. `None` is UTC.
    pub time_zone: Option<TimeZone>,
    pub currency: Option<Currency>,
}

impl Rules {
    pub(super) fn zone(&self) -> &TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        self.time_zone.as_ref().unwrap_or(&UTC)
    }

    /// A client's own budget applies whichever agent it names.
    fn budgets_of<'a>(&self, agent: &'a str, client: Option<&'a str>) -> impl Iterator<Item = (Kind, &'a str, Budget)> {
        let client = client.and_then(|name| Some((Kind::Client, name, *self.clients.get(name)?)));
        let agent = self.agents.get(agent).map(|budget| (Kind::Agent, agent, *budget));
        client.into_iter().chain(agent).filter(|(_, _, budget)| budget.is_set())
    }
}

/// A second currency, shown beside dollars.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Currency {
    pub code: String,
    pub per_usd: f64,
}

pub struct Ledger {
    shared: Arc<Shared>,
    /// Holds at most one request for each call in flight.
    requests: mpsc::UnboundedSender<Request>,
}

/// What the ledger shares with its bookkeeper.
pub(super) struct Shared {
    pub store: Store,
    pub rules: ArcSwap<Rules>,
    pub tally: Mutex<Tally>,
    pub reserved: Arc<Reserved>,
}

impl Ledger {
    /// Starts a task that writes to the store twice a second, for as long as the ledger lives.
    pub fn start(store: Store, rules: Rules) -> Arc<Self> {
        let tally = Mutex::new(Tally::new(Hour::at(store.clock().now(), rules.zone())));
        let shared = Arc::new(Shared { store, rules: ArcSwap::from_pointee(rules), tally, reserved: Arc::default() });
        let (requests, received) = mpsc::unbounded_channel();
        shared.store.spawn(Bookkeeper::new(shared.clone()).run(received));
        Arc::new(Self { shared, requests })
    }

    /// In the time zone of the budgets.
    pub fn today(&self) -> Date {
        self.shared.rules.load().zone().to_datetime(self.shared.store.clock().now()).date()
    }

    pub fn set_rules(&self, rules: Rules) {
        let mut tally = self.shared.tally.lock();
        if rules.zone() != self.shared.rules.load().zone() {
            tally.begin(Hour::at(self.shared.store.clock().now(), rules.zone()));
        }
        self.shared.rules.store(Arc::new(rules));
    }

    /// Does no I/O, and allocates only for names that are new this hour.
    pub fn record(&self, entry: Entry<'_>) {
        let mut tally = self.shared.tally.lock();
        // The time is read under the lock, so that two threads cannot take the hour back and forth.
        tally.add(entry, self.shared.store.clock().now(), &self.shared.rules.load());
    }

    pub fn is_budgeted(&self, agent: &str, client: Option<&str>) -> bool {
        self.shared.rules.load().budgets_of(agent, client).next().is_some()
    }

    /// Refuses once what earlier calls have spent or reserved, in any process, reaches a budget. Safe to cancel.
    pub async fn reserve(
        &self,
        agent: &str,
        client: Option<&str>,
        estimate: Money,
    ) -> Result<Reservation, BudgetError> {
        let account = |(kind, name, budget)| Account::new(kind, name, budget);
        let accounts: Vec<_> = self.shared.rules.load().budgets_of(agent, client).map(account).collect();
        if accounts.is_empty() {
            return Ok(self.shared.reserved.add(Vec::new(), estimate));
        }
        self.ask(|answer| Request::Reserve { accounts, estimate, answer }).await?
    }

    /// Writes everything recorded so far. After a failure it is all kept, and written later.
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.post().await?;
        self.shared.store.sync().await
    }

    pub async fn report(&self, query: &Query) -> Result<Report, StoreError> {
        self.post().await?;
        Report::read(&self.shared.store, query, &self.shared.rules.load_full()).await
    }

    /// Every budget, with what was spent in its current period: agents first, each kind by name.
    pub async fn budgets(&self) -> Result<Vec<BudgetState>, StoreError> {
        let rules = self.shared.rules.load_full();
        let mut accounts: Vec<_> = [(Kind::Agent, &rules.agents), (Kind::Client, &rules.clients)]
            .into_iter()
            .flat_map(|(kind, budgets)| budgets.iter().map(move |(name, budget)| Account::new(kind, name, *budget)))
            .collect();
        accounts.sort_by(|left, right| left.key.cmp(&right.key));
        self.ask(|answer| Request::Read { accounts, answer }).await?
    }

    /// A request for no accounts makes the bookkeeper write what has been recorded.
    async fn post(&self) -> Result<(), StoreError> {
        self.ask(|answer| Request::Read { accounts: Vec::new(), answer }).await?.map(drop)
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, StoreError> {
        let (answer, answered) = oneshot::channel();
        self.requests.send(request(answer)).map_err(|_| StoreError::Stopped)?;
        answered.await.map_err(|_| StoreError::Stopped)
    }
}
