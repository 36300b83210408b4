//! The ledger as the rest of the gateway sees it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::admission::Demand;
use super::budget::{Account, Kind, Reserved};
use super::calendar::Hour;
use super::tally::Tally;
use super::worker::{Request, Waiter, Worker};
use super::{Budget, BudgetError, BudgetState, Entry, Query, Report, Reservation, Spender};
use crate::store::{Store, StoreError};
use crate::units::Money;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub agents: HashMap<String, Budget>,
    pub clients: HashMap<String, Budget>,
    /// The budget for all callers together.
    pub gateway: Budget,
    /// The time zone in which days and months begin. `None` is UTC.
    pub time_zone: Option<TimeZone>,
    pub currency: Option<Currency>,
}

impl Rules {
    pub fn zone(&self) -> &TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        self.time_zone.as_ref().unwrap_or(&UTC)
    }

    /// A client's own budget applies whichever agent it names.
    fn budgets_of<'a>(&self, spender: Spender<'a>) -> impl Iterator<Item = (Kind, &'a str, Budget)> {
        let client = spender.client.and_then(|name| Some((Kind::Client, name, *self.clients.get(name)?)));
        let agents = spender.parent.filter(|parent| *parent != spender.agent).into_iter().chain([spender.agent]);
        let agents = agents.filter_map(|name| Some((Kind::Agent, name, *self.agents.get(name)?)));
        client
            .into_iter()
            .chain(agents)
            .chain([(Kind::Gateway, "", self.gateway)])
            .filter(|(_, _, budget)| budget.is_set())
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

/// What the ledger shares with its worker.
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
        shared.store.spawn(Worker::new(shared.clone()).run(received));
        Arc::new(Self { shared, requests })
    }

    /// Today's date in the configured time zone.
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
        self.record_under(None, entry);
    }

    /// Like `record`, but the cost also counts toward the budget of `parent`. Reports show it under the entry's agent.
    pub fn record_under(&self, parent: Option<&str>, entry: Entry<'_>) {
        let mut tally = self.shared.tally.lock();
        // The time is read under the lock, so that racing threads cannot move the tally back to an earlier hour.
        tally.add(entry, parent, self.shared.store.clock().now(), &self.shared.rules.load());
    }

    pub fn is_budgeted(&self, spender: Spender<'_>) -> bool {
        self.shared.rules.load().budgets_of(spender).next().is_some()
    }

    /// Reserves `estimate`, or fails if a budget is spent. If earlier calls in any process have reserved the rest of a
    /// budget, waits for them until `deadline`. Safe to cancel.
    pub async fn reserve(
        &self,
        spender: Spender<'_>,
        estimate: Money,
        deadline: Instant,
    ) -> Result<Reservation, BudgetError> {
        let account = |(kind, name, budget)| Account::new(kind, name, budget);
        let accounts: Vec<_> = self.shared.rules.load().budgets_of(spender).map(account).collect();
        if accounts.is_empty() {
            return Ok(self.shared.reserved.add(Vec::new(), estimate));
        }
        let demand =
            Demand { accounts, estimate, arrived: self.shared.store.clock().now().as_millisecond().unsigned_abs() };
        self.ask(|answer| Request::Reserve(Waiter { demand, deadline, answer })).await?
    }

    /// For a hedged call, which must not wait for the stalled call's reservation. Refuses only once a budget is spent.
    pub async fn reserve_at_once(&self, spender: Spender<'_>, estimate: Money) -> Result<Reservation, BudgetError> {
        self.reserve(spender, Money::default(), Instant::now() + Duration::from_secs(60)).await?;
        let rules = self.shared.rules.load();
        let accounts = rules.budgets_of(spender).map(|(kind, name, _)| kind.account(name)).collect();
        Ok(self.shared.reserved.add(accounts, estimate))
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
        accounts.push(Account::new(Kind::Gateway, "", rules.gateway));
        accounts.sort_by(|left, right| left.key.cmp(&right.key));
        self.ask(|answer| Request::Read { accounts, answer }).await?
    }

    /// A request for no accounts makes the worker write what has been recorded.
    async fn post(&self) -> Result<(), StoreError> {
        self.ask(|answer| Request::Read { accounts: Vec::new(), answer }).await?.map(drop)
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, StoreError> {
        let (answer, answered) = oneshot::channel();
        self.requests.send(request(answer)).map_err(|_| StoreError::Stopped)?;
        answered.await.map_err(|_| StoreError::Stopped)
    }
}
