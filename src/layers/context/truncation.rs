//! Notices an upstream that drops what does not fit and answers all the same, as Ollama does.
//!
//! Usage that stays put while the input grows only raises a suspicion, since a relay's usage may be wrong in any way.
//! Two probes settle it: a short text that the upstream must count rightly, and a long one that it must stop reading.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::learned::cache;
use super::scope::{self, Key};
use super::{Context, prepare};
use crate::call::{Body, Call, Reply};
use crate::dialect::fault::Fault;
use crate::runtime::cache::Cache;

const SMALLEST_WINDOW: usize = 2048;
/// A shorter body cannot overflow even the smallest window by enough to detect.
pub const SMALLEST_BODY: usize = 4 * SMALLEST_WINDOW;
/// A count may miss the window by a few special tokens.
const SLACK: usize = 8;
const SHORT_PROBE_WORDS: usize = 500;
/// A proved window is probed again after this long, since fitted calls would not show that it was raised.
const PROBED_AGAIN_AFTER: Duration = Duration::from_secs(300);
/// Words that are one token each in any vocabulary.
const FILLER: [&str; 12] = ["the", "of", "and", "to", "in", "is", "it", "for", "on", "as", "at", "by"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// One call reported far fewer tokens than it sent, and about a window's worth.
    Seen(Sample),
    /// A second call of a different size stopped at the same window.
    Suspected { window: usize },
    /// The probes confirmed the window. `usable` is in the gateway's tokens.
    Proved { window: usize, usable: usize, at: Instant },
    /// The upstream does not truncate there, or its usage cannot be trusted. It is not probed while this is kept.
    Cleared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Sample {
    sent: usize,
    reported: usize,
}

impl Sample {
    /// The window that this usage may have stopped at.
    fn window(self) -> Option<usize> {
        let round = |step: usize| (self.reported + SLACK) / step * step;
        let exact = [(1024, SMALLEST_WINDOW), (1000, 4000)]
            .into_iter()
            .find(|(step, least)| round(*step) >= *least && round(*step).abs_diff(self.reported) <= SLACK);
        // Whole messages are dropped, so the count may also stop somewhat short.
        let above = self.reported.next_power_of_two();
        let near = (above >= SMALLEST_WINDOW && self.reported > above / 4 * 3).then_some(above);
        exact.map(|(step, _)| round(step)).or(near).filter(|window| self.sent > window + window / 4)
    }

    /// The window at which both samples' counts stopped, though one input was clearly larger.
    fn plateau(self, other: Self) -> Option<usize> {
        let window = self.window().max(other.window())?;
        let (small, large) = if self.sent < other.sent { (self, other) } else { (other, self) };
        let is_exact = small.reported.abs_diff(large.reported) <= SLACK;
        let growth = |from: usize, to: usize| to as f64 / from as f64 - 1.0;
        let (sent, reported) = (growth(small.sent, large.sent), growth(small.reported, large.reported));
        let is_near = |sample: Self| (window / 4 * 3..=window + SLACK).contains(&sample.reported);
        let has_stopped = sent > 0.1 && reported < sent / 2.0 && is_near(small) && is_near(large);
        (has_stopped && (is_exact || large.sent > window * 5 / 2)).then_some(window)
    }
}

impl State {
    fn after(self, sample: Sample, was_fitted: bool) -> Self {
        match self {
            Self::Seen(first) => match first.plateau(sample) {
                Some(window) => Self::Suspected { window },
                None if sample.window().is_some_and(|window| Some(window) != first.window()) => Self::Seen(sample),
                None => self,
            },
            Self::Suspected { window } | Self::Proved { window, .. } if sample.reported > window + SLACK => {
                Self::Seen(sample)
            }
            // The model's tokenizer counts more than the gateway's, so the fitted call was cut too.
            Self::Proved { window, usable, at } if was_fitted && sample.reported + SLACK >= window => {
                Self::Proved { window, usable: (usable * 4 / 5).max(window / 3), at }
            }
            _ => self,
        }
    }
}

pub struct Truncations {
    /// Lets calls skip the caches, which most gateways never fill.
    has_suspects: AtomicBool,
    /// The models that have been suspected on some route.
    suspects: Cache<()>,
    by_route: Cache<Arc<Mutex<State>>>,
}

impl Default for Truncations {
    fn default() -> Self {
        Self { has_suspects: AtomicBool::new(false), suspects: cache(), by_route: cache() }
    }
}

impl Truncations {
    pub fn forget_all(&self) {
        self.by_route.clear();
        self.suspects.clear();
    }

    pub fn suspects(&self, call: &Call) -> bool {
        call.payload.bytes.len() >= SMALLEST_BODY
            && self.has_suspects.load(Relaxed)
            && self.suspects.contains(&scope::of_model(call))
    }

    /// Checks the usage of `reply`, which answers `sent`, for signs of truncation once the reply ends.
    pub fn watch(self: &Arc<Self>, sent: &Call, was_fitted: bool, reply: &mut Reply) {
        if sent.payload.bytes.len() < SMALLEST_BODY || sent.payload.continues_stored_history {
            return;
        }
        let (truncations, sent) = (self.clone(), sent.clone());
        reply.on_end(move |ending| {
            if let Some(usage) = ending.usage.filter(|usage| !usage.estimated) {
                truncations.observe(&sent, usage.all_input().min(u32::MAX.into()) as usize, was_fitted);
            }
        });
    }

    fn observe(&self, call: &Call, reported: usize, was_fitted: bool) {
        // Nearly every call ends here, before any pass over its body.
        let may_be_cut = Sample { sent: call.payload.bytes.len() / 4, reported }.window().is_some();
        if !may_be_cut && !self.suspects(call) {
            return;
        }
        let (route, sample) = (scope::of_route(call), Sample { sent: call.payload.rough_tokens() as usize, reported });
        let Some(state) = self.by_route.get(&route) else {
            if sample.window().is_some() {
                self.by_route.insert(route, Arc::new(Mutex::new(State::Seen(sample))));
            }
            return;
        };
        let mut state = state.lock();
        *state = state.after(sample, was_fitted);
        if matches!(*state, State::Suspected { .. }) {
            self.suspects.insert(scope::of_model(call), ());
            self.has_suspects.store(true, Relaxed);
        }
    }
}

impl Context {
    /// How many tokens the upstream takes whole, if it is proved to drop the rest in silence.
    pub(super) async fn silent_limit(&self, call: &Call, route: Key) -> Option<usize> {
        let truncations = &self.memory.truncations;
        let shared = truncations.by_route.get(&route)?;
        let state = *shared.lock();
        let (window, usable) = match state {
            State::Proved { usable, at, .. } if at.elapsed() < PROBED_AGAIN_AFTER => return Some(usable),
            State::Proved { window, usable, .. } => (window, usable),
            State::Suspected { window } => (window, window - window / 20),
            State::Seen(_) | State::Cleared => return None,
        };
        // Only a call that would be cut is worth the probes.
        if prepare::measure(call, window).await?.tokens <= usable {
            return None;
        }
        {
            // One call probes, and meanwhile the others go by what was known.
            let mut current = shared.lock();
            if *current != state {
                return matches!(*current, State::Proved { .. }).then_some(usable);
            }
            *current = match state {
                State::Proved { .. } => State::Proved { window, usable, at: Instant::now() },
                _ => State::Seen(Sample { sent: 2 * window, reported: window }),
            };
        }
        let verdict = match self.stops_at(call, window).await {
            Some(true) => State::Proved { window, usable, at: Instant::now() },
            // The window was raised, and the new one is yet to be found.
            Some(false) if matches!(state, State::Proved { .. }) => {
                truncations.by_route.remove(&route);
                return None;
            }
            Some(false) => State::Cleared,
            None => return matches!(state, State::Proved { .. }).then_some(usable),
        };
        truncations.by_route.insert(route, Arc::new(Mutex::new(verdict)));
        if verdict == State::Cleared {
            return None;
        }
        truncations.suspects.insert(scope::of_model(call), ());
        if matches!(state, State::Suspected { .. }) {
            let (upstream, model) = (&*call.target.upstream.name, call.payload.model());
            tracing::warn!(
                upstream,
                model,
                window,
                "the upstream drops input past this window, so calls are fitted to it"
            );
        }
        Some(usable)
    }

    /// Probes whether the upstream stops reading at `window`. `None` if a probe failed for an unrelated reason.
    async fn stops_at(&self, call: &Call, window: usize) -> Option<bool> {
        let short = self.probe(call, SHORT_PROBE_WORDS).await?;
        if !short.is_ok_and(|read| (SHORT_PROBE_WORDS * 9 / 10..SHORT_PROBE_WORDS * 3).contains(&read)) {
            return Some(false);
        }
        // Some versions keep only half the window of one long message, and some refuse it.
        Some(match self.probe(call, window + window / 4).await? {
            Ok(read) => (window / 3..=window + SLACK).contains(&read),
            Err(fault) => matches!(fault, Fault::Overflow(_)),
        })
    }

    /// The input tokens that the upstream reports for this many words, in an order that no cache has seen.
    async fn probe(&self, call: &Call, words: usize) -> Option<Result<usize, Fault>> {
        let text = (0..words).map(|_| FILLER[fastrand::usize(..FILLER.len())]).collect::<Vec<_>>().join(" ");
        let dialect = call.dialect();
        let payload = call.on_payload(move |payload| payload.probe(dialect, &text)).await;
        let probe = call.subrequest(call.target.clone(), payload);
        match self.next.run(probe).await.map(|reply| reply.body) {
            Ok(Body::Whole { usage: Some(usage), .. }) if !usage.estimated => Some(Ok(usage.all_input() as usize)),
            Ok(_) => Some(Ok(0)),
            Err(failure) if matches!(failure.fault, Fault::Overflow(_) | Fault::Rejected) => Some(Err(failure.fault)),
            Err(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(samples: &[(usize, usize)]) -> State {
        let mut samples = samples.iter().map(|&(sent, reported)| Sample { sent, reported });
        let first = State::Seen(samples.next().unwrap());
        samples.fold(first, |state, sample| state.after(sample, false))
    }

    #[test]
    fn usage_that_stops_at_a_window_is_suspected_until_a_call_passes_it() {
        assert_eq!(after(&[(6000, 4096), (6100, 4096), (7000, 4095)]), State::Suspected { window: 4096 });
        assert_eq!(after(&[(9000, 3890), (14_000, 3710)]), State::Suspected { window: 4096 });
        assert_eq!(
            after(&[(6000, 4096), (7000, 4096), (8000, 7900)]),
            State::Seen(Sample { sent: 8000, reported: 7900 })
        );
    }

    #[test]
    fn usage_that_is_only_wrong_is_not() {
        for samples in [
            [(20_000, 100), (40_000, 100)],
            [(20_000, 0), (40_000, 0)],
            [(32_000, 3200), (40_000, 4000)],
            [(20_000, 4096), (20_000, 4096)],
            [(5500, 3900), (6500, 3800)],
        ] {
            assert!(matches!(after(&samples), State::Seen(_)), "{samples:?}");
        }
    }
}
