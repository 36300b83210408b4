//! A lease on an idempotency key. Only its holder makes the upstream call.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use super::backend::ClaimAttempt;
use super::handle::{Inner, off_thread_if_large};
use super::record::Record;
use super::{StoreError, StoredReply};

/// A quarter of a lease, so that it survives three missed renewals.
const RENEW_EVERY: Duration = Duration::from_secs(2);

/// The retry interval after a failed renewal, so that leases are restored as soon as the store recovers.
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// Half of what Redis accepts as one value.
const MAX_REPLY_BYTES: u64 = 256 << 20;

/// Renewed for as long as it lives. Dropping it frees the key, in the background.
pub struct Lease {
    store: Arc<Inner>,
    ticket: ClaimAttempt,
    /// Whether the store may still show this lease.
    is_open: bool,
    /// Whether the background commit is now responsible for ending this lease.
    is_handed_over: bool,
}

impl Lease {
    pub(super) fn new(store: Arc<Inner>, ticket: ClaimAttempt) -> Self {
        Self { store, ticket, is_open: true, is_handed_over: false }
    }

    pub(super) fn granted(self) -> Self {
        self.store.leases.lock().insert(self.ticket.token, self.ticket);
        self
    }

    pub(super) fn denied(mut self) {
        self.is_open = false;
    }

    /// Once this succeeds, the reply survives the process. If the store fails, this process replays the reply, keeps
    /// the key and commits again in the background, for as long as its cache holds the reply.
    pub async fn commit(mut self, reply: StoredReply) -> Result<(), StoreError> {
        let size = reply.body.len();
        if size as u64 > MAX_REPLY_BYTES {
            return Err(StoreError::TooLarge { size: size as u64, limit: MAX_REPLY_BYTES });
        }
        let record = off_thread_if_large(size, move || Record::encode(&reply)).await?;
        let outcome = self.store.replies.commit(self.ticket, record.clone(), self.store.ttl_millis).await;
        self.is_open = false;
        if let Ok(false) = outcome {
            return Err(StoreError::Superseded);
        }
        self.store.remember(self.ticket, record, self.store.ttl_millis);
        if outcome.is_err() {
            self.is_handed_over = true;
            self.store.unstored.lock().insert(self.ticket.token, self.ticket);
        }
        outcome.map(drop)
    }

    /// Frees the key with no reply stored.
    pub async fn release(mut self) {
        self.store.leases.lock().remove(&self.ticket.token);
        release(&self.store, self.ticket).await;
        self.is_open = false;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_handed_over {
            return;
        }
        self.store.leases.lock().remove(&self.ticket.token);
        if self.is_open {
            let (store, ticket) = (self.store.clone(), self.ticket);
            self.store.runtime.spawn(async move { release(&store, ticket).await });
        }
    }
}

async fn release(store: &Inner, ticket: ClaimAttempt) {
    if let Err(error) = store.replies.release(ticket).await {
        tracing::debug!(%error, "a lease was not released, and will lapse instead");
    }
}

/// Unique among all processes that share a store.
pub fn new_token() -> [u8; 16] {
    // `RandomState` is keyed by the operating system; containers started together share clocks and process ids.
    static PROCESS: LazyLock<u64> =
        LazyLock::new(|| std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
    static COUNT: AtomicU64 = AtomicU64::new(0);
    (u128::from(*PROCESS) << 64 | u128::from(COUNT.fetch_add(1, Ordering::Relaxed))).to_be_bytes()
}

pub(super) async fn keep_renewing(store: Weak<Inner>) {
    let mut is_failing = false;
    loop {
        tokio::time::sleep(if is_failing { RETRY_EVERY } else { RENEW_EVERY }).await;
        let was_failing = std::mem::take(&mut is_failing);
        let Some(store) = store.upgrade() else { return };
        let tickets: Arc<[ClaimAttempt]> = store.leases.lock().values().copied().collect();
        if tickets.is_empty() {
            continue;
        }
        if let Err(error) = store.replies.renew(tickets.clone()).await {
            if !was_failing {
                tracing::warn!(%error, "leases on idempotency keys were not renewed");
            }
            is_failing = true;
            continue;
        }
        // The renewal may have recreated a lease that was released while the renewal was in flight.
        let ended: Vec<_> = {
            let leases = store.leases.lock();
            tickets.iter().filter(|ticket| !leases.contains_key(&ticket.token)).collect()
        };
        futures_util::future::join_all(ended.into_iter().map(|ticket| release(&store, *ticket))).await;
    }
}
