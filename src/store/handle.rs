//! The store's public interface.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::backend::{ClaimAttempt, ClaimOutcome, DocumentBackend, HistoryBackend, LedgerBackend, Replies, millis};
use super::cache::{Cache, Cached};
use super::memory::Memory;
use super::record::Record;
use super::redis::Redis;
use super::sqlite::Sqlite;
use super::{
    Balance, Clock, Digest, Lease, Location, Pace, Paced, Posting, Settings, StoreError, StoredReply, UsageRow, Watch,
    lease, recovery,
};

const FIRST_POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(200);
const SYNC_EVERY: Duration = Duration::from_secs(5);
const TIDY_EVERY: Duration = Duration::from_secs(5);

/// Larger replies are copied and hashed off the I/O threads.
const INLINE_BYTES: usize = 128 * 1024;

pub enum Claim {
    Won(Lease),
    Stored(Arc<StoredReply>),
    /// The key belongs to a different request.
    Conflict,
}

#[derive(Clone)]
pub struct Store(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub replies: Arc<dyn Replies>,
    pub ledger: Arc<dyn LedgerBackend>,
    pub documents: Arc<dyn DocumentBackend>,
    pub history: Arc<dyn HistoryBackend>,
    pub redis: Option<Arc<Redis>>,
    pub cache: Option<Cache>,
    /// The leases to renew, by token.
    pub leases: Mutex<HashMap<[u8; 16], ClaimAttempt>>,
    /// The leases whose replies are only in the cache, because their commit failed.
    pub unstored: Mutex<HashMap<[u8; 16], ClaimAttempt>>,
    pub ttl_millis: i64,
    pub limit: u64,
    pub limit_setting: &'static str,
    pub place: String,
    pub clock: Clock,
    pub runtime: Handle,
}

impl Store {
    /// Background work runs on the caller's runtime. An unreachable Redis is not an error: it connects later.
    pub async fn open(settings: &Settings) -> Result<Self, StoreError> {
        Ok(Self::start(Inner::open(settings, Clock::System).await?))
    }

    pub(super) fn start(inner: Inner) -> Self {
        let inner = Arc::new(inner);
        inner.runtime.spawn(lease::keep_renewing(Arc::downgrade(&inner)));
        inner.runtime.spawn(purge_periodically(Arc::downgrade(&inner)));
        inner.runtime.spawn(keep_synced(Arc::downgrade(&inner)));
        inner.runtime.spawn(recovery::keep_restoring(Arc::downgrade(&inner)));
        Self(inner)
    }

    /// Waits while another process or task holds a live lease on the same request. Safe to cancel.
    pub async fn claim(&self, key: Digest, fingerprint: Digest) -> Result<Claim, StoreError> {
        let inner = &self.0;
        let mut pause = FIRST_POLL;
        loop {
            if let Some(cached) = inner.cache.as_ref().and_then(|cache| cache.get(&key, inner.clock.millis())) {
                return if cached.fingerprint == fingerprint {
                    self.replay(&cached.record)
                } else {
                    Ok(Claim::Conflict)
                };
            }
            // Create the `Lease` before claiming, so that dropping it releases the key if this call is cancelled.
            let ticket = ClaimAttempt { key, fingerprint, token: lease::new_token() };
            let lease = Lease::new(inner.clone(), ticket);
            match inner.replies.claim(ticket, inner.limit).await? {
                ClaimOutcome::Won => return Ok(Claim::Won(lease.granted())),
                ClaimOutcome::Held | ClaimOutcome::Recovering => lease.denied(),
                ClaimOutcome::Stored { record, millis_left } => {
                    lease.denied();
                    let checked = record.clone();
                    if !off_thread_if_large(record.0.len(), move || checked.is_intact()).await? {
                        return Err(self.damaged_reply());
                    }
                    inner.remember(ticket, record.clone(), millis_left);
                    return self.replay(&record);
                }
                ClaimOutcome::Conflict => {
                    lease.denied();
                    return Ok(Claim::Conflict);
                }
                ClaimOutcome::Full => {
                    lease.denied();
                    return Err(StoreError::Full { limit: inner.limit, setting: inner.limit_setting });
                }
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
        }
    }

    fn replay(&self, record: &Record) -> Result<Claim, StoreError> {
        record.decode().map(|reply| Claim::Stored(Arc::new(reply))).ok_or_else(|| self.damaged_reply())
    }

    fn damaged_reply(&self) -> StoreError {
        StoreError::Damaged { place: self.0.place.clone(), cause: "a stored reply fails its checksum".into() }
    }

    pub fn is_shared(&self) -> bool {
        self.0.redis.is_some()
    }

    /// Reserves one call against the rate limits that replicas share. `None` means that only local limits apply.
    pub async fn pace(&self, ask: Pace) -> Option<Paced> {
        self.0.redis.as_ref()?.pace(ask).await
    }

    /// Corrects a reservation of `reserved` tokens to `used`, in the background.
    pub fn settle_tokens(&self, key: [u8; 16], reserved: u64, used: u64) {
        if let Some(redis) = self.0.redis.clone().filter(|_| reserved != used) {
            self.spawn(async move { redis.settle_tokens(key, reserved, used).await });
        }
    }

    /// Makes every replica wait before it calls `model` with this key, in the background.
    pub fn share_pause(&self, key: [u8; 16], model: &str, pause: Duration) {
        if let Some(redis) = self.0.redis.clone() {
            let model = model.to_owned();
            self.spawn(async move { redis.share_pause(key, &model, pause).await });
        }
    }

    /// Applies the posting unless it was applied before, and in the same step reads the watched accounts.
    pub async fn exchange(&self, posting: Option<Arc<Posting>>, watch: Arc<Watch>) -> Result<Vec<Balance>, StoreError> {
        self.0.ledger.exchange(posting, watch).await
    }

    /// One page of usage: all rows of the first few non-empty hours in `hours`. Empty only if there are no rows.
    pub async fn usage(&self, hours: Range<i64>) -> Result<Vec<UsageRow>, StoreError> {
        self.0.ledger.usage(hours).await
    }

    /// Commits any replies whose commit failed, then flushes all writes to disk.
    pub async fn sync(&self) -> Result<(), StoreError> {
        let committed = recovery::commit_unstored(&self.0).await;
        self.0.ledger.sync().await.and(committed)
    }

    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// Runs `task` on the runtime that opened the store.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.runtime.spawn(task);
    }
}

impl Inner {
    pub async fn open(settings: &Settings, clock: Clock) -> Result<Self, StoreError> {
        Ok(match &settings.location {
            Location::Memory => {
                let mut inner = Self::new(Arc::new(Memory::new(clock.clone())), settings, clock);
                inner.cache = None;
                if settings.max_memory < settings.max_size {
                    (inner.limit, inner.limit_setting) = (settings.max_memory, "idempotency.max_memory");
                }
                inner
            }
            Location::Sqlite(directory) => {
                Self::new(Arc::new(Sqlite::open(directory, clock.clone()).await?), settings, clock)
            }
            Location::Redis(url) => {
                let redis = Arc::new(Redis::open(super::redis::client(url)?).await?);
                Self { redis: Some(redis.clone()), ..Self::new(redis, settings, clock) }
            }
        })
    }

    fn new(
        backend: Arc<impl Replies + LedgerBackend + DocumentBackend + HistoryBackend + 'static>,
        settings: &Settings,
        clock: Clock,
    ) -> Self {
        Self {
            replies: backend.clone(),
            documents: backend.clone(),
            history: backend.clone(),
            ledger: backend,
            redis: None,
            cache: Some(Cache::new(settings.max_memory, millis(settings.ttl))),
            leases: Mutex::default(),
            unstored: Mutex::default(),
            ttl_millis: millis(settings.ttl),
            limit: settings.max_size,
            limit_setting: "store.max_size",
            place: settings.location.to_string(),
            clock,
            runtime: Handle::current(),
        }
    }

    pub fn remember(&self, ticket: ClaimAttempt, record: Record, millis_left: i64) {
        if let Some(cache) = &self.cache {
            let expires = self.clock.millis().saturating_add(millis_left);
            cache.insert(ticket.key, Cached { fingerprint: ticket.fingerprint, record, expires });
        }
    }
}

pub(super) async fn off_thread_if_large<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StoreError> {
    if bytes <= INLINE_BYTES {
        return Ok(work());
    }
    tokio::task::spawn_blocking(work).await.map_err(|_| StoreError::Stopped)
}

/// Bounds the data lost in a power cut. It is a separate task so that a purge cannot delay it.
async fn keep_synced(store: Weak<Inner>) {
    loop {
        tokio::time::sleep(SYNC_EVERY).await;
        let Some(inner) = store.upgrade() else { return };
        if let Err(error) = inner.ledger.sync().await {
            tracing::warn!(%error, "the store was not synced to the disk");
        }
    }
}

async fn purge_periodically(store: Weak<Inner>) {
    loop {
        tokio::time::sleep(TIDY_EVERY).await;
        let Some(inner) = store.upgrade() else { return };
        if let Some(cache) = &inner.cache {
            cache.tidy();
        }
        loop {
            match inner.replies.purge().await {
                Ok(true) => tokio::task::yield_now().await,
                Ok(false) => break,
                Err(error) => break tracing::debug!(%error, "expired replies were not purged"),
            }
        }
    }
}
