//! Caches what is computed for long texts, keyed by content hash.

use std::sync::Arc;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::chunks::Similarity;
use super::outline::Outline;
use crate::compress::rank::Query;
use crate::conversation::tokens::count;

/// Shorter texts are faster to process again than to hash and cache.
const MIN_COUNTED_BYTES: usize = 512;
const MIN_OUTLINED_BYTES: usize = 1024;
/// The cache's overhead per entry.
const ENTRY_BYTES: usize = 256;

/// The query that ranks passages, and the cache that speeds that up.
#[derive(Clone, Copy)]
pub struct Focus<'a> {
    pub query: &'a Query,
    pub indexes: &'a Indexes,
    pub similarity: Option<Similarity<'a>>,
}

impl<'a> Focus<'a> {
    /// Ranks by words alone.
    pub fn new(query: &'a Query, indexes: &'a Indexes) -> Self {
        Self { query, indexes, similarity: None }
    }
}

/// A cache, bounded in bytes, that makes fitting faster and never changes its result.
pub struct Indexes(Option<Caches>);

struct Caches {
    counts: Cache<[u8; 32], usize>,
    outlines: Cache<[u8; 32], Arc<Outline>>,
}

impl Indexes {
    pub fn new(max_bytes: u64) -> Self {
        let weight = |_: &_, outline: &Arc<Outline>| u32::try_from(ENTRY_BYTES + outline.bytes()).unwrap_or(u32::MAX);
        Self((max_bytes > 0).then(|| {
            let counts = Cache::builder().max_capacity(max_bytes / 8 / ENTRY_BYTES as u64);
            let outlines = Cache::builder().max_capacity(max_bytes / 8 * 7).weigher(weight);
            Caches {
                counts: counts.eviction_policy(EvictionPolicy::lru()).build(),
                outlines: outlines.eviction_policy(EvictionPolicy::lru()).build(),
            }
        }))
    }

    pub fn count(&self, text: &str) -> usize {
        match &self.0 {
            Some(caches) if text.len() >= MIN_COUNTED_BYTES => caches.counts.get_with(key(text), || count(text)),
            _ => count(text),
        }
    }

    pub fn outline(&self, text: &str) -> Arc<Outline> {
        let make = || Arc::new(Outline::new(text));
        match &self.0 {
            Some(caches) if text.len() >= MIN_OUTLINED_BYTES => caches.outlines.get_with(key(text), make),
            _ => make(),
        }
    }
}

fn key(text: &str) -> [u8; 32] {
    blake3::hash(text.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_outlined_once_and_the_cache_keeps_to_its_bytes() {
        let indexes = Indexes::new(200_000);
        let text = |number: usize| format!("Sentence number {number} of the manual. ").repeat(200);
        assert!(Arc::ptr_eq(&indexes.outline(&text(0)), &indexes.outline(&text(0))));
        (0..100).for_each(|number| drop(indexes.outline(&text(number))));
        let outlines = indexes.0.unwrap().outlines;
        outlines.run_pending_tasks();
        assert!((1..100).contains(&outlines.entry_count()) && outlines.weighted_size() <= 200_000);
    }
}
