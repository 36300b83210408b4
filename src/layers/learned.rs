//! Something that was learned of one model on one upstream, for one credential and API.

use std::sync::OnceLock;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::call::Call;
use crate::dialect::Api;

/// No success can contradict it, since calls no longer go the old way. Relearning costs one refused call.
const LIFETIME: Duration = Duration::from_secs(600);
const MAX_ENTRIES: u64 = 10_000;

/// Made on first use, so that a gateway which never learns anything pays nothing.
pub struct Learned<T>(OnceLock<Cache<[u8; 32], T>>);

impl<T> Default for Learned<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Clone + Send + Sync + 'static> Learned<T> {
    pub fn recall(&self, call: &Call, api: Api) -> Option<T> {
        self.0.get()?.get(&key(call, api))
    }

    pub fn keep(&self, call: &Call, api: Api, value: T) {
        let cache = || {
            Cache::builder()
                .max_capacity(MAX_ENTRIES)
                .time_to_live(LIFETIME)
                .eviction_policy(EvictionPolicy::lru())
                .build()
        };
        self.0.get_or_init(cache).insert(key(call, api), value);
    }

    pub fn forget(&self, call: &Call, api: Api) {
        self.0.get().inspect(|cache| cache.invalidate(&key(call, api)));
    }
}

fn key(call: &Call, api: Api) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new_keyed(&call.target.upstream.state.id);
    hasher.update(&call.request.caller.scope).update(&[api as u8]).update(call.payload.model().as_bytes());
    hasher.finalize().into()
}
