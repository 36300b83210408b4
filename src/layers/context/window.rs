//! How many tokens a request may have, from the configuration and from what the upstream has refused. No I/O.
//!
//! Windows are in the provider's tokens. Budgets and caps are in the gateway's.

use crate::config;
use crate::dialect::{Chunking, Overflow, Payload, Thinking};

const MOST_KEPT_FOR_OUTPUT: usize = 16_384;
/// In a shorter request, the provider's chat template says more of the count than its tokenizer does.
const SHORTEST_SAMPLE: usize = 256;
const TEMPLATE_TOKENS: usize = 64;
const DEFAULT_OVERLAP: usize = 200;
const SMALLEST_CHUNK: usize = 64;

/// What an upstream's refusals have taught about one model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lesson {
    window: Option<usize>,
    /// The window leaves out the output.
    input_only: bool,
    /// The provider's tokens for each of the gateway's.
    scale: f64,
    /// From refusals that gave no numbers: the smallest size refused, and the budget to cut larger requests to.
    guess: Option<(usize, usize)>,
    max_message_tokens: Option<usize>,
    pub thinking: Thinking,
}

impl Default for Lesson {
    fn default() -> Self {
        Self {
            window: None,
            input_only: false,
            scale: 1.0,
            guess: None,
            max_message_tokens: None,
            thinking: Thinking::LetProviderDrop,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub lesson: Lesson,
    window: Option<usize>,
    cap: Option<usize>,
    max_tokens: Option<usize>,
    max_message_tokens: Option<usize>,
    overlap: Option<usize>,
    tags: bool,
}

impl Bounds {
    pub fn new(
        settings: &config::Context,
        model: Option<&config::Model>,
        agent: &str,
        payload: &Payload,
        lesson: Lesson,
    ) -> Self {
        let by_agent = settings.max_input_tokens_by_agent.get(agent).copied();
        let bounds = Self {
            lesson,
            cap: lowest([settings.max_input_tokens, by_agent]),
            max_tokens: payload.max_tokens.map(|most| most.min(u32::MAX.into()) as usize),
            ..Self::default()
        };
        model.map_or(bounds, |model| Self {
            window: model.context_window,
            cap: lowest([bounds.cap, model.max_input_tokens]),
            max_message_tokens: model.max_message_tokens,
            overlap: model.chunk_overlap,
            tags: model.chunk_tags,
            ..bounds
        })
    }

    /// No text has more tokens than bytes, so a body that is short enough needs no counting.
    pub fn may_bind(&self, bytes: usize) -> bool {
        self.budget(bytes).is_some_and(|budget| bytes > budget)
            || self.lowered_max_tokens(bytes).is_some()
            || self.chunking().is_some_and(|chunking| bytes > chunking.max_tokens)
    }

    /// For a request of `tokens` tokens.
    pub fn budget(&self, tokens: usize) -> Option<usize> {
        // A request below every size that was refused is tried as it is: nothing is compressed on a guess.
        let guessed = self.lesson.guess.filter(|(refused, _)| tokens >= *refused).map(|(_, budget)| budget);
        let learned = self.lesson.window.map(|window| self.room_in(window, self.lesson.input_only));
        let budget = lowest([self.configured_budget(), learned, guessed])?;
        // Splitting repeats some text, and adds messages.
        let repeated = self.chunking().filter(|chunking| budget > chunking.max_tokens);
        Some(
            budget
                - repeated
                    .map_or(0, |chunking| budget * (chunking.overlap + 8) / (chunking.max_tokens * 3 / 4))
                    .min(budget * 2 / 3),
        )
    }

    /// The part of the budget that the user set, and that therefore holds even if the upstream might take more.
    pub fn configured_budget(&self) -> Option<usize> {
        lowest([self.cap, self.window.map(|window| self.room_in(window, false))])
    }

    /// A lower `max_tokens`, where the caller's would leave an input of `tokens` no room in the window.
    pub fn lowered_max_tokens(&self, tokens: usize) -> Option<usize> {
        let window = lowest([self.window, self.lesson.window.filter(|_| !self.lesson.input_only)])?;
        let asked = self.max_tokens.filter(|asked| crowds_out_input(*asked, window))?;
        let input = (tokens as f64 * self.lesson.scale * 1.05) as usize + TEMPLATE_TOKENS;
        Some(window.saturating_sub(input).max(1)).filter(|room| *room < asked)
    }

    pub fn chunking(&self) -> Option<Chunking> {
        let max_tokens = lowest([self.max_message_tokens, self.lesson.max_message_tokens])?;
        let overlap = self.overlap.unwrap_or(DEFAULT_OVERLAP.min(max_tokens / 4)).min(max_tokens / 2);
        Some(Chunking { max_tokens, overlap, tags: self.tags })
    }

    fn room_in(&self, window: usize, input_only: bool) -> usize {
        let output = match self.max_tokens {
            Some(asked) if input_only => asked.min(window / 10),
            Some(asked) if crowds_out_input(asked, window) => window / 2,
            Some(asked) => asked,
            None => (window / 10).min(MOST_KEPT_FOR_OUTPUT),
        };
        ((window - output) as f64 / self.lesson.scale) as usize
    }

    /// Takes in the refusal of a request of `sent` tokens, so that the next is smaller. Tells whether that came from
    /// the upstream's own figures rather than a guess.
    pub fn learn_window(&mut self, overflow: Overflow, sent: usize) -> bool {
        let lowered_before = self.lowered_max_tokens(sent);
        let Some(limit) = overflow.limit else {
            let earlier = self.lesson.guess.map(|(_, budget)| budget).filter(|budget| *budget < sent);
            self.lesson.guess = Some((sent, earlier.unwrap_or(sent / 2)));
            return false;
        };
        (self.lesson.window, self.lesson.input_only) = (Some(limit), overflow.input_only);
        if let Some(theirs) = overflow.input.filter(|_| sent >= SHORTEST_SAMPLE) {
            // In coarse steps, so that replicas and restarts arrive at the same budget and the same cuts.
            self.lesson.scale = ((theirs as f64 / sent as f64 * 1.02 * 32.0).ceil() / 32.0).clamp(0.5, 8.0);
        }
        let room = self.room_in(limit, overflow.input_only);
        if room < sent || self.lowered_max_tokens(sent) != lowered_before {
            return true;
        }
        // By the figures it should have fitted, so the provider counts more than they say.
        self.lesson.scale *= room.max(1) as f64 / sent.max(1) as f64 * 1.25;
        false
    }

    /// Takes in the refusal of a request whose longest message had `longest` tokens.
    pub fn learn_message_limit(&mut self, named: Option<usize>, longest: usize) {
        let limit = match named.map(|limit| limit - limit / 20) {
            Some(limit) if limit < longest => limit,
            Some(_) => longest * 3 / 4,
            None => (longest / 2).min(32_000),
        };
        self.lesson.max_message_tokens = Some(limit.max(SMALLEST_CHUNK));
    }
}

fn crowds_out_input(max_tokens: usize, window: usize) -> bool {
    max_tokens > window - window / 5
}

fn lowest<const N: usize>(limits: [Option<usize>; N]) -> Option<usize> {
    limits.into_iter().flatten().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(limit: usize, input: Option<usize>) -> Overflow {
        Overflow { limit: Some(limit), input_only: false, input }
    }

    #[test]
    fn the_providers_own_count_sets_the_scale() {
        let mut bounds = Bounds { max_tokens: Some(1000), ..Bounds::default() };
        assert!(!bounds.may_bind(usize::MAX / 2));
        assert!(bounds.learn_window(refusal(8000, Some(28_000)), 20_000));
        let budget = bounds.budget(20_000).unwrap();
        assert!((4700..=5000).contains(&budget), "{budget}");
        assert!(!bounds.may_bind(budget) && bounds.may_bind(budget + 1));
    }

    #[test]
    fn every_refusal_makes_the_next_request_smaller() {
        for overflow in [refusal(8000, None), refusal(8000, Some(10)), Overflow::default()] {
            let (mut bounds, mut sent) = (Bounds::default(), 30_000);
            for _ in 0..5 {
                bounds.learn_window(overflow, sent);
                let budget = bounds.budget(30_000).unwrap();
                assert!(budget < sent, "{overflow:?}");
                sent = budget;
            }
        }
    }

    #[test]
    fn a_request_smaller_than_any_refused_is_not_cut_on_a_guess() {
        let mut bounds = Bounds::default();
        assert!(!bounds.learn_window(Overflow::default(), 30_000));
        assert_eq!((bounds.budget(29_000), bounds.budget(31_000)), (None, Some(15_000)));
    }

    #[test]
    fn an_output_limit_that_fills_the_window_is_lowered_instead() {
        let mut bounds = Bounds { max_tokens: Some(32_000), ..Bounds::default() };
        assert!(bounds.learn_window(refusal(8192, Some(40)), 10));
        assert_eq!((bounds.budget(10), bounds.lowered_max_tokens(10)), (Some(4096), Some(8118)));
    }
}
