//! Something that was learned of one model on one upstream, for one credential and API.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;

use crate::call::Call;
use crate::dialect::Api;
use crate::runtime::cache::{Cache, Expiry};

/// Entries expire, since adapted calls never show that one is out of date. Relearning costs one refused call.
const LIFETIME: Duration = Duration::from_secs(600);
const MAX_ENTRIES: u64 = 10_000;

/// Made on first use, so that a gateway which never learns anything pays nothing.
pub struct Learned<T>(OnceLock<Entries<T>>);

type Entries<T> = Cache<(T, Arc<LearnedEntry>)>;

/// Something learned, as the console lists it.
#[derive(Clone, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct LearnedEntry {
    upstream: Arc<str>,
    model: String,
    kind: &'static str,
    value: String,
}

impl LearnedEntry {
    /// An entry for the upstream and model of `call`. Its kind and value are filled in when it is listed.
    pub fn about(call: &Call) -> Arc<Self> {
        let (upstream, model) = (call.target.upstream.name.clone(), call.payload.model().into());
        Arc::new(Self { upstream, model, kind: "", value: String::new() })
    }

    pub fn saying(&self, kind: &'static str, value: impl ToString) -> Self {
        Self { kind, value: value.to_string(), ..self.clone() }
    }
}

impl<T> Default for Learned<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Clone + Send + Sync + 'static> Learned<T> {
    pub fn recall(&self, call: &Call, api: Api) -> Option<T> {
        Some(self.0.get()?.get(&key(call, api))?.0)
    }

    pub fn keep(&self, call: &Call, api: Api, value: T) {
        let cache = || Cache::new(MAX_ENTRIES, Expiry::AfterWrite(LIFETIME));
        self.0.get_or_init(cache).insert(key(call, api), (value, LearnedEntry::about(call)));
    }

    pub fn entries(&self, kind: &'static str, describe: impl Fn(&T) -> String) -> Vec<LearnedEntry> {
        self.0
            .get()
            .into_iter()
            .flat_map(Cache::iter)
            .map(|(_, (value, about))| about.saying(kind, describe(&value)))
            .collect()
    }

    pub fn forget_all(&self) {
        self.0.get().inspect(|cache| cache.clear());
    }

    pub fn forget(&self, call: &Call, api: Api) {
        self.0.get().inspect(|cache| cache.remove(&key(call, api)));
    }
}

fn key(call: &Call, api: Api) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new_keyed(&call.target.upstream.state.id);
    hasher.update(&call.request.caller.scope).update(&[api as u8]).update(call.payload.model().as_bytes());
    hasher.finalize().into()
}
