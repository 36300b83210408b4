//! Caches what is computed for long texts, keyed by content hash.

use std::sync::Arc;

use super::chunks::Similarity;
use super::outline::Outline;
use crate::compress::rank::Query;
use crate::conversation::tokens::count;
use crate::runtime::cache::{Cache, Expiry};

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
    counts: Cache<usize>,
    outlines: Cache<Arc<Outline>>,
}

impl Indexes {
    pub fn new(max_bytes: u64) -> Self {
        Self((max_bytes > 0).then(|| Caches {
            counts: Cache::new(max_bytes / 8 / ENTRY_BYTES as u64, Expiry::Never),
            outlines: Cache::of_bytes(max_bytes / 8 * 7, Expiry::Never, |outline| ENTRY_BYTES + outline.bytes()),
        }))
    }

    pub fn count(&self, text: &str) -> usize {
        match &self.0 {
            Some(caches) if text.len() >= MIN_COUNTED_BYTES => {
                caches.counts.get_or_insert_with(key(text), || count(text))
            }
            _ => count(text),
        }
    }

    pub fn outline(&self, text: &str) -> Arc<Outline> {
        let make = || Arc::new(Outline::new(text));
        match &self.0 {
            Some(caches) if text.len() >= MIN_OUTLINED_BYTES => caches.outlines.get_or_insert_with(key(text), make),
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
        outlines.tidy();
        let sizes: Vec<_> = outlines.iter().map(|(_, outline)| outline.bytes()).collect();
        assert!((1..100).contains(&sizes.len()) && sizes.iter().sum::<usize>() <= 200_000);
    }
}
