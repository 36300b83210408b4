//! Token counts in one form, whichever dialect reported them.

use std::ops::AddAssign;

/// The tokens of one or more upstream calls. The kinds do not overlap: `input` is only what missed the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Usage {
    pub input: u64,
    pub cached_input: u64,
    /// Written to the cache for the provider's default time.
    pub cache_write: u64,
    /// Written to the cache for longer: an hour at Anthropic, 12 hours at OpenAI.
    pub cache_write_1h: u64,
    /// Includes reasoning.
    pub output: u64,
    /// The upstream reported nothing, so these are the gateway's own figures.
    pub estimated: bool,
    #[serde(skip)]
    pub tier: Tier,
    /// The call was kept within one region, which costs more.
    #[serde(skip)]
    pub is_regional: bool,
    /// The reply tells more of its cost than these counts do, such as a fee or a second model's tokens.
    #[serde(skip)]
    pub is_itemised: bool,
}

/// A service tier, which has its own prices and rate limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tier {
    #[default]
    Standard,
    Flex,
    Priority,
    Ultrafast,
}

impl Tier {
    /// From the raw JSON of OpenAI's `service_tier` or Anthropic's `speed`.
    pub fn of(value: &[u8]) -> Self {
        match value {
            b"\"flex\"" => Self::Flex,
            b"\"priority\"" | b"\"fast\"" => Self::Priority,
            b"\"ultrafast\"" => Self::Ultrafast,
            _ => Self::Standard,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Flex => "flex",
            Self::Priority => "priority",
            Self::Ultrafast => "ultrafast",
        }
    }
}

impl Usage {
    pub fn is_zero(&self) -> bool {
        self.output == 0 && self.all_input() == 0
    }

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
