//! An in-memory cache of recent replies, in front of SQLite or Redis. It refills a store that failed or lost data.

use std::time::Duration;

use moka::policy::EvictionPolicy;

use super::Digest;
use super::record::Record;

/// The cache's own overhead per entry.
const ENTRY_BYTES: u64 = 200;
const LARGE_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Cached {
    pub fingerprint: Digest,
    pub record: Record,
    pub expires: i64,
}

pub struct Cache(moka::sync::Cache<Digest, Cached>);

impl Cache {
    pub fn new(max_memory: u64, ttl_millis: i64) -> Self {
        let cache = moka::sync::Cache::builder()
            // The default policy rejects entries that have been seen only once, as nearly all of these are.
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, cached: &Cached| u32::try_from(cached.record.weight() + ENTRY_BYTES).unwrap_or(u32::MAX))
            .max_capacity(max_memory)
            .time_to_live(Duration::from_millis(ttl_millis.unsigned_abs()))
            .build();
        Self(cache)
    }

    pub fn get(&self, key: &Digest, now: i64) -> Option<Cached> {
        self.0.get(key).filter(|cached| cached.expires > now)
    }

    pub fn insert(&self, key: Digest, cached: Cached) {
        let is_large = cached.record.weight() >= LARGE_BYTES;
        self.0.insert(key, cached);
        // The cache evicts only after dozens of writes, which for large replies is far past its limit.
        if is_large {
            self.tidy();
        }
    }

    pub fn keys(&self) -> Vec<Digest> {
        self.0.iter().map(|(key, _)| *key).collect()
    }

    /// Frees what has expired; otherwise that happens only as the cache is used.
    pub fn tidy(&self) {
        self.0.run_pending_tasks();
    }
}
