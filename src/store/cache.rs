//! An in-memory cache of recent replies, in front of SQLite or Redis. It refills a store that failed or lost data.

use std::time::Duration;

use super::Digest;
use super::record::Record;
use crate::runtime::cache::{self, Expiry};

/// The cache's own overhead per entry.
const ENTRY_BYTES: u64 = 200;
const LARGE_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Cached {
    pub fingerprint: Digest,
    pub record: Record,
    pub expires: i64,
}

pub struct Cache(cache::Cache<Cached>);

impl Cache {
    pub fn new(max_memory: u64, ttl_millis: i64) -> Self {
        let expiry = Expiry::AfterWrite(Duration::from_millis(ttl_millis.unsigned_abs()));
        Self(cache::Cache::of_bytes(max_memory, expiry, |cached| (cached.record.weight() + ENTRY_BYTES) as usize))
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
        self.0.iter().map(|(key, _)| key).collect()
    }

    pub fn tidy(&self) {
        self.0.tidy();
    }
}
