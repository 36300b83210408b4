//! What is worth remembering about a long text, by the hash of its content.

use moka::sync::Cache;

use super::tokens::count;

/// A cache, bounded in bytes, that makes fitting faster and never changes its result.
pub struct Indexes {
    counts: Cache<[u8; 32], usize>,
}

impl Indexes {
    pub fn new(max_bytes: u64) -> Self {
        Self { counts: Cache::new(max_bytes / 128) }
    }

    pub(super) fn count(&self, text: &str) -> usize {
        self.counts.get_with(*blake3::hash(text.as_bytes()).as_bytes(), || count(text))
    }
}
