//! Tracks which client owns each response or container stored at a provider.
//!
//! Each entry is stored as an empty reply, with a digest of the id as its key and the owner as its fingerprint. So
//! every backend stores, counts and expires it like any other reply, and an id's first owner is permanent.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::backend::{ClaimAttempt, ClaimOutcome, millis};
use super::handle::Inner;
use super::record::Record;
use super::{Digest, Store, StoreError, StoredReply, new_token};
use crate::runtime::cache::{Cache, Expiry};

/// Owners are remembered for as long as OpenAI keeps a response.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_CACHED: u64 = 200_000;
/// How long a reply waits for its ids to reach the store, so that another replica knows them by the next call.
const WRITE_WAIT: Duration = Duration::from_millis(500);
const RECOVERY_POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Caller,
    Another,
    Unknown,
}

pub struct Owners {
    /// `None` for the `memory` store, whose limited space is kept for idempotent replies.
    store: Option<Arc<Inner>>,
    cached: Cache<Digest>,
}

impl Owners {
    pub fn new(store: &Store) -> Self {
        let cached = Cache::new(MAX_CACHED, Expiry::AfterWrite(LIFETIME));
        Self { store: store.0.cache.is_some().then(|| store.0.clone()), cached }
    }

    pub async fn of(&self, id: &str, caller: Digest) -> Result<Owner, StoreError> {
        let key = key_of(id);
        if let Some(owner) = self.cached.get(&key) {
            return Ok(if owner == caller { Owner::Caller } else { Owner::Another });
        }
        let Some(store) = &self.store else { return Ok(Owner::Unknown) };
        // With a size limit of 0, a claim is read-only.
        Ok(match claim(store, ClaimAttempt { key, fingerprint: caller, token: new_token() }, 0).await? {
            ClaimOutcome::Stored { .. } | ClaimOutcome::Held => {
                self.cached.insert(key, caller);
                Owner::Caller
            }
            ClaimOutcome::Conflict => Owner::Another,
            ClaimOutcome::Full | ClaimOutcome::Won | ClaimOutcome::Recovering => Owner::Unknown,
        })
    }

    /// Records `caller` as the owner of those `ids` that have none. Returns how many were new to this process. If the
    /// store fails, only this process knows their owner.
    pub async fn record(&self, ids: &[String], caller: Digest) -> usize {
        let is_new = |key: &Digest| self.cached.insert_if_absent(*key, caller);
        let keys: Vec<_> = ids.iter().map(|id| key_of(id)).filter(is_new).collect();
        let count = keys.len();
        let Some(store) = self.store.clone().filter(|_| count > 0) else { return count };
        let (cached, runtime) = (self.cached.clone(), store.runtime.clone());
        let writing = runtime.spawn(async move {
            let writes =
                keys.into_iter().map(|key| write(&store, &cached, ClaimAttempt { key, fingerprint: caller, token: new_token() }));
            if let Some(error) = join_all(writes).await.into_iter().find_map(Result::err) {
                tracing::warn!(%error, "the owner of a stored response was not recorded, so only this process knows it");
            }
        });
        drop(tokio::time::timeout(WRITE_WAIT, writing).await);
        count
    }
}

async fn write(store: &Inner, cached: &Cache<Digest>, ticket: ClaimAttempt) -> Result<(), StoreError> {
    // The last 10% of the store is reserved for keyed calls, which are rejected when it is full.
    match claim(store, ticket, store.limit - store.limit / 10).await? {
        ClaimOutcome::Won => {
            let empty = StoredReply { status: 204, headers: Default::default(), body: Default::default(), cost: None };
            store.replies.commit(ticket, Record::encode(&empty), millis(LIFETIME)).await?;
        }
        // Some servers let a caller choose the id of its response.
        ClaimOutcome::Conflict => cached.remove(&ticket.key),
        ClaimOutcome::Full => return Err(StoreError::Full { limit: store.limit, setting: store.limit_setting }),
        ClaimOutcome::Held | ClaimOutcome::Stored { .. } | ClaimOutcome::Recovering => {}
    }
    Ok(())
}

/// Waits out the few seconds in which a Redis that has just come back cannot say who owns a key.
async fn claim(store: &Inner, attempt: ClaimAttempt, limit: u64) -> Result<ClaimOutcome, StoreError> {
    loop {
        match store.replies.claim(attempt, limit).await? {
            ClaimOutcome::Recovering => tokio::time::sleep(RECOVERY_POLL).await,
            outcome => return Ok(outcome),
        }
    }
}

/// These keys are persisted, so the derivation must never change.
fn key_of(id: &str) -> Digest {
    blake3::derive_key("outrigger owner of stored state", id.as_bytes())
}
