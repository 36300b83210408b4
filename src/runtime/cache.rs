//! A bounded cache that drops what was used least recently.
//!
//! Values are stored with their type hidden, so that moka is compiled once. A copy for each type of value would make
//! up a tenth of the binary and of the build time.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;

use super::Digest;

type Value = Arc<dyn Any + Send + Sync>;
type Weigher = Box<dyn Fn(&Value) -> u32 + Send + Sync>;

/// When an entry is dropped even though there is room for it.
#[derive(Clone, Copy)]
pub enum Expiry {
    Never,
    AfterWrite(Duration),
    WhenUnusedFor(Duration),
}

#[derive(Clone)]
pub struct Cache<V>(Entries, PhantomData<V>);

impl<V: Clone + Send + Sync + 'static> Cache<V> {
    pub fn new(max_entries: u64, expiry: Expiry) -> Self {
        Self(Entries::new(max_entries, expiry, None), PhantomData)
    }

    pub fn of_bytes(max_bytes: u64, expiry: Expiry, bytes: fn(&V) -> usize) -> Self {
        let weigh = move |value: &Value| u32::try_from(value.downcast_ref().map_or(0, bytes)).unwrap_or(u32::MAX);
        Self(Entries::new(max_bytes, expiry, Some(Box::new(weigh))), PhantomData)
    }

    pub fn get(&self, key: &Digest) -> Option<V> {
        self.0.0.get(key).as_ref().map(typed)
    }

    /// Does not count as a use.
    pub fn contains(&self, key: &Digest) -> bool {
        self.0.0.contains_key(key)
    }

    pub fn insert(&self, key: Digest, value: V) {
        self.0.0.insert(key, Arc::new(value));
    }

    /// Returns whether it was absent.
    pub fn insert_if_absent(&self, key: Digest, value: V) -> bool {
        self.0.0.entry(key).or_insert(Arc::new(value)).is_fresh()
    }

    /// Of callers who miss the same key at once, one runs `make` and the others wait for it.
    pub fn get_or_insert_with(&self, key: Digest, make: impl FnOnce() -> V) -> V {
        typed(&self.0.get_or_insert_with(key, Box::new(|| Arc::new(make()))))
    }

    /// Replaces the value in one step, and returns the new one.
    pub fn update(&self, key: Digest, change: impl FnOnce(Option<V>) -> V) -> V {
        typed(&self.0.update(key, Box::new(|old| Arc::new(change(old.as_ref().map(typed))))))
    }

    pub fn remove(&self, key: &Digest) {
        self.0.0.invalidate(key);
    }

    pub fn clear(&self) {
        self.0.0.invalidate_all();
    }

    pub fn iter(&self) -> impl Iterator<Item = (Digest, V)> {
        self.0.0.iter().map(|(key, value)| (*key, typed(&value)))
    }

    /// Drops what has expired or is past the bound. Otherwise that happens only as the cache is used.
    pub fn tidy(&self) {
        self.0.0.run_pending_tasks();
    }
}

fn typed<V: Clone + 'static>(value: &Value) -> V {
    value.downcast_ref::<V>().expect("a cache holds values of one type").clone()
}

#[derive(Clone)]
struct Entries(moka::sync::Cache<Digest, Value>);

impl Entries {
    fn new(capacity: u64, expiry: Expiry, weigher: Option<Weigher>) -> Self {
        // moka's default policy rejects an entry that has been seen only once, as most of ours are.
        let mut builder = moka::sync::Cache::builder().max_capacity(capacity).eviction_policy(EvictionPolicy::lru());
        if let Some(weigh) = weigher {
            builder = builder.weigher(move |_, value| weigh(value));
        }
        Self(match expiry {
            Expiry::Never => builder.build(),
            Expiry::AfterWrite(time) => builder.time_to_live(time).build(),
            Expiry::WhenUnusedFor(time) => builder.time_to_idle(time).build(),
        })
    }

    fn get_or_insert_with(&self, key: Digest, make: Box<dyn FnOnce() -> Value + '_>) -> Value {
        self.0.get_with(key, make)
    }

    fn update(&self, key: Digest, change: Box<dyn FnOnce(Option<Value>) -> Value + '_>) -> Value {
        self.0.entry(key).and_upsert_with(|old| change(old.map(moka::Entry::into_value))).into_value()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_bytes_it_drops_what_was_used_least_recently() {
        let cache = Cache::of_bytes(10, Expiry::Never, String::len);
        for (key, text) in [(1, "four"), (2, "five!")] {
            cache.insert([key; 32], text.to_owned());
        }
        cache.tidy();
        assert_eq!(cache.get(&[1; 32]).as_deref(), Some("four"));
        cache.insert([3; 32], "six...".to_owned());
        cache.tidy();
        assert_eq!([1, 2, 3].map(|key| cache.contains(&[key; 32])), [true, false, true]);
    }

    #[test]
    fn a_value_is_made_once_and_updated_in_place() {
        let cache = Cache::new(10, Expiry::Never);
        assert_eq!([1, 2].map(|value| cache.get_or_insert_with([0; 32], || value)), [1, 1]);
        assert_eq!([0, 9].map(|key| cache.update([key; 32], |old| old.map_or(0, |old| old + 1))), [2, 0]);
        assert!(!cache.insert_if_absent([0; 32], 7));
        cache.remove(&[9; 32]);
        assert_eq!(Vec::from_iter(cache.iter()), [([0; 32], 2)]);
    }
}
