//! Restores replies from this process's cache after the store failed to write them or lost them.

use std::sync::Weak;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::backend::ClaimAttempt;
use super::cache::Cached;
use super::handle::Inner;
use super::{Digest, StoreError, new_token};

const CHECK_EVERY: Duration = Duration::from_millis(250);
const AT_ONCE: usize = 64;

pub(super) async fn keep_restoring(store: Weak<Inner>) {
    let mut may_have_forgotten = false;
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let Some(store) = store.upgrade() else { return };
        let mut outcome = commit_unstored(&store).await;
        may_have_forgotten |= store.redis.as_ref().is_some_and(|redis| redis.take_outage_flag());
        if may_have_forgotten {
            outcome = restore_forgotten(&store).await;
            may_have_forgotten = outcome.is_err();
        }
        if let Err(error) = outcome {
            tracing::debug!(%error, "replies still wait for the store");
        }
    }
}

/// Retries each failed commit, and ends its lease.
pub(super) async fn commit_unstored(store: &Inner) -> Result<(), StoreError> {
    let tickets: Vec<ClaimAttempt> = store.unstored.lock().values().copied().collect();
    let commit = |ticket: ClaimAttempt| async move {
        match cached(store, &ticket.key) {
            Some(cached) => commit(store, ticket, cached).await?,
            None => store.replies.release(ticket).await?,
        }
        store.unstored.lock().remove(&ticket.token);
        store.leases.lock().remove(&ticket.token);
        Ok(())
    };
    stream::iter(tickets).map(commit).buffer_unordered(AT_ONCE).try_collect().await
}

async fn restore_forgotten(store: &Inner) -> Result<(), StoreError> {
    let (Some(redis), Some(cache)) = (&store.redis, &store.cache) else { return Ok(()) };
    let restore = |key: Digest| async move {
        let Some(cached) = cached(store, &key) else { return Ok(()) };
        let ticket = ClaimAttempt { key, fingerprint: cached.fingerprint, token: new_token() };
        if redis.has_reply(&ticket).await? { Ok(()) } else { commit(store, ticket, cached).await }
    };
    stream::iter(cache.keys()).map(restore).buffer_unordered(AT_ONCE).try_collect().await
}

fn cached(store: &Inner, key: &Digest) -> Option<Cached> {
    store.cache.as_ref()?.get(key, store.clock.millis())
}

async fn commit(store: &Inner, ticket: ClaimAttempt, cached: Cached) -> Result<(), StoreError> {
    let millis_left = (cached.expires - store.clock.millis()).max(1);
    if !store.replies.commit(ticket, cached.record, millis_left).await? {
        tracing::error!("a key has had two answers: {}", StoreError::Superseded);
    }
    Ok(())
}
