//! The limits learned from an upstream's refusals, and for which calls and how long they hold.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::time::Instant;

use super::scope::{self, Key};
use crate::call::Call;
use crate::dialect::Thinking;
use crate::layers::support::learned::LearnedEntry;
use crate::runtime::cache::{Cache, Expiry};

const LIFETIME: Duration = Duration::from_secs(3600);
const MAX_ROUTES: u64 = 10_000;
/// Fitted calls never test a learned limit, so after this many calls or this long, one is sent unfitted.
const TRUSTED_CALLS: usize = 8;
const TRUSTED_TIME: Duration = Duration::from_secs(300);
/// A higher scale says more about one text than about the provider's tokenizer.
const MAX_KEPT_SCALE: f64 = 2.0;

/// The size of a request, in the gateway's tokens.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub tokens: usize,
    /// `tokens` without the estimates for media and encoded data.
    pub counted: usize,
    pub longest_message: usize,
    pub has_uncountable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LearnedLimits {
    pub window: Option<Window>,
    /// The provider's tokens for each of the gateway's.
    pub scale: f64,
    pub guess: Option<Guess>,
    pub message_limit: Option<MessageLimit>,
    pub thinking: Thinking,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub tokens: usize,
    /// The limit applies to the input only, not to input and output together.
    pub input_only: bool,
}

/// A limit guessed from refusals that gave no figures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    /// The smallest input that was refused, and its output limit.
    pub refused: usize,
    pub max_tokens: Option<usize>,
    pub budget: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MessageLimit {
    /// The shortest message that is known to be too long.
    pub refused: usize,
    pub chunk: usize,
}

impl Default for LearnedLimits {
    fn default() -> Self {
        Self { window: None, scale: 1.0, guess: None, message_limit: None, thinking: Thinking::LetProviderDrop }
    }
}

impl LearnedLimits {
    pub fn limits_size(&self) -> bool {
        self.window.is_some() || self.guess.is_some() || self.message_limit.is_some()
    }

    /// Counting past this many tokens tells nothing more.
    pub fn horizon(&self) -> usize {
        let limits = [self.window.map(|window| 2 * window.tokens), self.guess.map(|guess| 2 * guess.refused)];
        limits.into_iter().flatten().max().unwrap_or(usize::MAX)
    }

    /// The limits that also hold for other requests than the refused one, merged with those already `known`.
    pub fn generalised(self, known: Self, has_uncountable: bool) -> Self {
        let is_measured = self.window.is_some() && !has_uncountable;
        Self {
            window: self.window.or(known.window),
            scale: if is_measured { self.scale.min(MAX_KEPT_SCALE) } else { known.scale },
            guess: self.guess.filter(|_| !has_uncountable).or(known.guess),
            message_limit: self.message_limit.or(known.message_limit),
            thinking: self.thinking,
        }
    }

    /// The size below which these limits cannot affect a call, measured as body bytes plus output limit.
    fn floor(&self) -> usize {
        let limits = [
            self.window.map(|window| window.tokens),
            self.guess.map(|guess| guess.refused),
            self.message_limit.map(|limit| limit.refused),
            (self.thinking == Thinking::Remove).then_some(0),
        ];
        limits.into_iter().flatten().min().unwrap_or(usize::MAX)
    }
}

/// Learned limits, with when they were last confirmed and how often they have been used since.
pub struct CachedLimits {
    pub learned: LearnedLimits,
    about: Arc<LearnedEntry>,
    proved: Instant,
    uses: AtomicUsize,
}

impl CachedLimits {
    fn new(learned: LearnedLimits, call: &Call) -> Self {
        Self { learned, about: LearnedEntry::about(call), proved: Instant::now(), uses: AtomicUsize::new(0) }
    }

    /// Counts one use, and returns whether the limits are still trusted enough to fit a call in advance.
    pub fn take_use(&self) -> bool {
        self.uses.fetch_add(1, Relaxed) < TRUSTED_CALLS && self.proved.elapsed() < TRUSTED_TIME
    }
}

pub struct LimitCache {
    /// Lets calls skip the caches, which most gateways never fill.
    has_any: AtomicBool,
    /// For each model, the lowest floor of its learned limits. A smaller call skips computing its route key.
    floors: Cache<usize>,
    by_route: Cache<Arc<CachedLimits>>,
}

impl Default for LimitCache {
    fn default() -> Self {
        Self { has_any: AtomicBool::new(false), floors: cache(), by_route: cache() }
    }
}

pub fn cache<V: Clone + Send + Sync + 'static>() -> Cache<V> {
    Cache::new(MAX_ROUTES, Expiry::AfterWrite(LIFETIME))
}

impl LimitCache {
    pub fn may_bind(&self, call: &Call) -> bool {
        let size = (call.payload.bytes.len() as u64).saturating_add(call.payload.max_tokens.unwrap_or(0));
        self.has_any.load(Relaxed) && self.floors.get(&scope::of_model(call)).is_some_and(|floor| size >= floor as u64)
    }

    pub fn recall(&self, route: &Key) -> Option<Arc<CachedLimits>> {
        self.by_route.get(route)
    }

    /// Call this only after a call fitted to `learned` has succeeded.
    pub fn keep(&self, call: &Call, route: Key, learned: LearnedLimits) {
        self.by_route.insert(route, Arc::new(CachedLimits::new(learned, call)));
        self.floors.update(scope::of_model(call), |old| old.unwrap_or(usize::MAX).min(learned.floor()));
        self.has_any.store(true, Relaxed);
    }

    pub fn entries(&self) -> Vec<LearnedEntry> {
        let of_route = |(_, kept): (_, Arc<CachedLimits>)| {
            let LearnedLimits { window, guess, message_limit, .. } = kept.learned;
            let window = window.map(|window| window.tokens).or(guess.map(|guess| guess.budget));
            let limits = [("context_window", window), ("message_limit", message_limit.map(|limit| limit.chunk))];
            limits.into_iter().filter_map(move |(kind, tokens)| Some(kept.about.saying(kind, tokens?)))
        };
        self.by_route.iter().flat_map(of_route).collect()
    }

    pub fn forget_all(&self) {
        self.by_route.clear();
    }

    pub fn forget(&self, route: &Key) {
        self.by_route.remove(route);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_learned_limit_is_trusted_for_a_few_calls_and_a_few_minutes() {
        let (busy, idle) = (
            CachedLimits::new(LearnedLimits::default(), &crate::layers::testing::call("{}", None)),
            CachedLimits::new(LearnedLimits::default(), &crate::layers::testing::call("{}", None)),
        );
        assert_eq!((0..20).filter(|_| busy.take_use()).count(), TRUSTED_CALLS);
        assert!(idle.take_use());
        tokio::time::advance(TRUSTED_TIME).await;
        assert!(!idle.take_use());
    }
}
