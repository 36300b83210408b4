//! Token counts in one form, whichever dialect reported them.

use std::ops::AddAssign;

/// The tokens of one or more upstream calls. The kinds do not overlap: `input` is only what missed the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Usage {
    pub input: u64,
    pub cached_input: u64,
    /// Written to the cache for the provider's default time.
    pub cache_write: u64,
    /// Written to the cache for an hour.
    pub cache_write_1h: u64,
    /// Includes reasoning.
    pub output: u64,
    /// The upstream reported nothing, so these are the gateway's own figures.
    pub estimated: bool,
}

impl Usage {
    /// Everything that the model read, cached or not.
    pub fn all_input(&self) -> u64 {
        [self.cached_input, self.cache_write, self.cache_write_1h].into_iter().fold(self.input, u64::saturating_add)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached_input = self.cached_input.saturating_add(other.cached_input);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.cache_write_1h = self.cache_write_1h.saturating_add(other.cache_write_1h);
        self.output = self.output.saturating_add(other.output);
        self.estimated = self.estimated.max(other.estimated);
    }
}
