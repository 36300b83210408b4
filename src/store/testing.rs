//! Test helpers for the store and the code that uses it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::backend::{LedgerBackend, StoreFuture, millis};
use super::handle::Inner;
use super::{Balance, Clock, Location, Posting, Settings, Store, StoreError, StoredReply, UsageRow, Watch};
use crate::units::Money;

/// Follows tokio's clock, which a test may pause, and can also be moved ahead.
pub struct SimulatedTime {
    origin_millis: AtomicI64,
    started: Instant,
}

impl SimulatedTime {
    pub fn at(origin: &str) -> Arc<Self> {
        let origin_millis = origin.parse::<Timestamp>().unwrap().as_millisecond().into();
        Arc::new(Self { origin_millis, started: Instant::now() })
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_millisecond(self.origin_millis.load(Ordering::SeqCst) + millis(self.started.elapsed())).unwrap()
    }

    pub fn skip(&self, duration: Duration) {
        self.origin_millis.fetch_add(millis(duration), Ordering::SeqCst);
    }
}

pub fn settings(location: Location) -> Settings {
    Settings { location, ttl: Duration::from_secs(3_600), max_memory: 1 << 24, max_size: 1 << 30 }
}

pub fn reply(body: &[u8]) -> StoredReply {
    let headers = [("content-type", &b"text/event-stream"[..]), ("x-twice", b"one"), ("x-twice", b"caf\xe9")];
    let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.try_into().unwrap()));
    StoredReply {
        status: 200,
        headers: headers.into_iter().collect(),
        body: body.to_vec().into(),
        cost: Money::from_usd(0.0016),
    }
}

pub async fn open_at(settings: &Settings, time: &Arc<SimulatedTime>) -> Store {
    Store::start(Inner::open(settings, Clock::Simulated(time.clone())).await.unwrap())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// The posting never reaches the store.
    LosesRequest,
    /// The store applies the posting, but the response is lost.
    LosesAnswer,
}

/// Another process's view of the ledger in `store`, over a connection that the test can break.
pub async fn faulty_view(store: &Store) -> (Store, Arc<Mutex<Fault>>) {
    let fault = Arc::new(Mutex::new(Fault::None));
    let ledger = Arc::new(FaultyLedger { ledger: store.0.ledger.clone(), fault: fault.clone() });
    let inner = Inner::open(&settings(Location::Memory), store.clock().clone()).await.unwrap();
    (Store::start(Inner { ledger, ..inner }), fault)
}

struct FaultyLedger {
    ledger: Arc<dyn LedgerBackend>,
    fault: Arc<Mutex<Fault>>,
}

impl LedgerBackend for FaultyLedger {
    fn exchange(&self, posting: Option<Arc<Posting>>, watch: Arc<Watch>) -> StoreFuture<'_, Vec<Balance>> {
        let fault = *self.fault.lock();
        Box::pin(async move {
            match fault {
                Fault::None => self.ledger.exchange(posting, watch).await,
                Fault::LosesRequest => Err(StoreError::Stopped),
                Fault::LosesAnswer => self.ledger.exchange(posting, watch).await.and(Err(StoreError::Stopped)),
            }
        })
    }

    fn usage(&self, hours: Range<i64>) -> StoreFuture<'_, Vec<UsageRow>> {
        self.ledger.usage(hours)
    }
}
