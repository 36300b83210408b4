//! The traits that a storage backend implements. Each method is atomic, and safe to retry after a failure.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::record::Record;
use super::{Append, Balance, Digest, DocumentInfo, Page, Posting, PutOutcome, Search, StoreError, UsageRow, Watch};

/// The layout of stored data. Raise it with any change that an older version would misread.
pub const FORMAT_VERSION: i64 = 2;

/// How long a lease on a key, or a budget reservation, lasts after its last renewal.
pub const LEASE_MILLIS: i64 = 8_000;

/// How long a store keeps a ledger's last sequence number, and a period's spend, after they last changed.
pub const PERIOD_RETENTION_MILLIS: i64 = 62 * 24 * 3_600_000;

pub type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// One attempt to claim a key. `token` is unique across all attempts and processes.
#[derive(Clone, Copy)]
pub struct ClaimAttempt {
    pub key: Digest,
    pub fingerprint: Digest,
    pub token: [u8; 16],
}

pub enum ClaimOutcome {
    Won,
    /// Another attempt holds a live lease for the same request.
    Held,
    /// The key looks free, but Redis has just come back and a replica may yet restore it. Ask again.
    Recovering,
    Stored {
        record: Record,
        millis_left: i64,
    },
    Conflict,
    /// The key is free, but the stored replies have reached their size limit.
    Full,
}

pub trait Replies: Send + Sync {
    /// Takes a lease on the key, unless it has a reply or a live lease, or the replies total `limit` bytes or more.
    fn claim(&self, ticket: ClaimAttempt, limit: u64) -> StoreFuture<'_, ClaimOutcome>;

    /// Extends each lease, or takes it again if it expired and nobody else has taken it.
    fn renew(&self, tickets: Arc<[ClaimAttempt]>) -> StoreFuture<'_, ()>;

    /// Stores the reply and ends the lease. The first reply for a key wins; returns whether that is `record`. Works
    /// even if the lease expired: the reply is about to be delivered, and must be the one that is replayed.
    fn commit(&self, ticket: ClaimAttempt, record: Record, ttl_millis: i64) -> StoreFuture<'_, bool>;

    fn release(&self, ticket: ClaimAttempt) -> StoreFuture<'_, ()>;

    /// Removes one batch of expired entries, and returns whether more are left.
    fn purge(&self) -> StoreFuture<'_, bool>;
}

pub trait LedgerBackend: Send + Sync {
    /// Applies the posting unless it was applied before, then reads one balance for each watched account.
    fn exchange(&self, posting: Option<Arc<Posting>>, watch: Arc<Watch>) -> StoreFuture<'_, Vec<Balance>>;

    /// One page of usage: all rows of the first few non-empty hours in `hours`. Empty only if there are no rows.
    fn usage(&self, hours: Range<i64>) -> StoreFuture<'_, Vec<UsageRow>>;

    /// Flushes writes to disk, if this process is responsible for that.
    fn sync(&self) -> StoreFuture<'_, ()> {
        Box::pin(std::future::ready(Ok(())))
    }
}

/// Stores uploaded documents. Reads return each `DocumentInfo` as its stored JSON.
pub trait DocumentBackend: Send + Sync {
    fn put(&self, owner: Digest, info: DocumentInfo, text: Arc<str>) -> StoreFuture<'_, PutOutcome>;

    fn list(&self, owner: Option<Digest>) -> StoreFuture<'_, Vec<String>>;

    /// Returns the document's `DocumentInfo` as JSON, and its text.
    fn get(&self, owner: Digest, name: String) -> StoreFuture<'_, Option<(String, String)>>;

    fn delete(&self, owner: Digest, name: String) -> StoreFuture<'_, bool>;
}

pub trait HistoryBackend: Send + Sync {
    /// A retry may store an entry twice.
    fn append(&self, append: Arc<Append>) -> StoreFuture<'_, ()>;

    fn search(&self, search: Search) -> StoreFuture<'_, Page>;
}

/// Capped at a century, so that adding it to a timestamp stays exact everywhere, Lua included.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(100 * 365 * 24 * 3_600_000) as i64
}

/// SQLite and Redis count in signed integers.
pub fn signed(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
