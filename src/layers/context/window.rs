//! How many tokens a request may have, from the configuration and from what the upstream has refused. No I/O.
//!
//! Windows are in the provider's tokens. Budgets and caps are in the gateway's.

use super::learned::{Guess, LearnedLimits, MessageLimit, Size, Window};
use crate::config;
use crate::dialect::{Chunking, Overflow, Payload};

const MOST_KEPT_FOR_OUTPUT: usize = 16_384;
/// Input fits if it leaves a twentieth of the window for the answer, within these bounds.
const LEAST_OUTPUT: (usize, usize) = (512, 8192);
/// In a shorter request, the provider's chat template affects the count more than its tokenizer does.
const SHORTEST_SAMPLE: usize = 256;
const TEMPLATE_TOKENS: usize = 64;
const DEFAULT_OVERLAP: usize = 200;
const SMALLEST_CHUNK: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub learned: LearnedLimits,
    /// The most input that a silently truncating upstream reads in full.
    pub silent_limit: Option<usize>,
    window: Option<usize>,
    cap: Option<usize>,
    max_tokens: Option<usize>,
    /// A lower `max_tokens` to try, after a refusal whose figures do not say how low.
    output_guess: Option<usize>,
    max_message_tokens: Option<usize>,
    overlap: Option<usize>,
    tags: bool,
}

impl Bounds {
    pub fn new(settings: &config::Context, model: Option<&config::Model>, agent: &str, payload: &Payload) -> Self {
        let by_agent = settings.max_input_tokens_by_agent.get(agent).copied();
        let bounds = Self {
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
        self.ceiling().is_some_and(|ceiling| bytes > ceiling)
            || self.lowered_max_tokens(bytes).is_some()
            || self.chunking().is_some_and(|chunking| bytes > chunking.max_tokens)
    }

    /// The most input that is sent whole, if need be with a lower output limit.
    pub fn ceiling(&self) -> Option<usize> {
        let learned = self.learned.window.map(|window| self.ceiling_in(window));
        lowest([self.firm_ceiling(), learned, self.learned.guess.map(|guess| guess.budget)]).map(|most| self.net(most))
    }

    /// The ceiling that is never exceeded: the user set it, or the upstream would silently truncate beyond it.
    pub fn firm_ceiling(&self) -> Option<usize> {
        lowest([self.cap, self.silent_limit, self.configured_window().map(|window| self.ceiling_in(window))])
    }

    /// What input above the ceiling is cut to.
    pub fn budget(&self) -> Option<usize> {
        let silent = self.silent_limit.map(|tokens| Window { tokens, input_only: true });
        let [configured, learned, silent] =
            [self.configured_window(), self.learned.window, silent].map(|window| Some(self.net(self.room_in(window?))));
        lowest([self.ceiling(), configured, learned, silent])
    }

    /// A lower `max_tokens`, where the window cannot hold the caller's beside an input of `tokens`.
    pub fn lowered_max_tokens(&self, tokens: usize) -> Option<usize> {
        let asked = self.max_tokens?;
        let learned = self.learned.window.filter(|window| !window.input_only).map(|window| window.tokens);
        let input = (tokens as f64 * self.learned.scale) as usize;
        let left =
            lowest([self.window, learned]).filter(|window| input.saturating_add(asked) > *window).map(|window| {
                window.saturating_sub(input).saturating_sub(input / 20 + TEMPLATE_TOKENS).max(self.least_output(window))
            });
        lowest([left, self.output_guess]).filter(|most| *most < asked)
    }

    pub fn chunking(&self) -> Option<Chunking> {
        let max_tokens = lowest([self.max_message_tokens, self.learned.message_limit.map(|limit| limit.chunk)])?;
        let overlap = self.overlap.unwrap_or(DEFAULT_OVERLAP.min(max_tokens / 4)).min(max_tokens / 2);
        Some(Chunking { max_tokens, overlap, tags: self.tags })
    }

    /// The `learned` limits that this request is sure to exceed. Doubtful ones are left for the upstream to decide.
    pub fn foreseen(&self, learned: LearnedLimits, size: Size) -> LearnedLimits {
        let overflows = |window: &Window| {
            // The scale was measured on other text, so it is not trusted to make a request too long.
            let input = (size.counted as f64 * learned.scale.min(1.0)) as usize;
            let (least, asked) = match window.input_only {
                true => (0, 0),
                false => (self.least_output(window.tokens), self.max_tokens.unwrap_or(0)),
            };
            let needs_no_cut = size.tokens <= Self { learned, ..*self }.ceiling_in(*window);
            input + asked > window.tokens && (input + least > window.tokens || needs_no_cut)
        };
        let window = learned.window.filter(overflows);
        let guess = learned.guess.filter(|guess| size.counted >= guess.refused && self.max_tokens >= guess.max_tokens);
        LearnedLimits {
            window,
            scale: if window.is_some() { learned.scale } else { 1.0 },
            guess,
            message_limit: learned.message_limit.filter(|limit| size.longest_message >= limit.refused),
            thinking: learned.thinking,
        }
    }

    /// Learns from the refusal of a request of `sent` tokens, so that the next is smaller.
    pub fn learn_window(&mut self, overflow: Overflow, sent: usize, known_scale: f64) {
        let lowered = self.lowered_max_tokens(sent);
        let output = lowered.or(self.max_tokens).unwrap_or(0);
        let Some(tokens) = overflow.limit else {
            if self.output_guess.is_none() && output > (sent / 2).max(4 * LEAST_OUTPUT.0) {
                self.output_guess = Some(output / 4);
            } else {
                // A power of two, so that a growing conversation and other replicas arrive at the same cuts.
                let budget = 1 << (sent - sent / 8).saturating_sub(1).max(1).ilog2();
                self.learned.guess = Some(Guess { refused: sent, max_tokens: self.max_tokens, budget });
            }
            return;
        };
        let window = Window { tokens, input_only: overflow.input_only };
        self.learned.window = Some(window);
        if let Some(theirs) = overflow.input.filter(|_| sent >= SHORTEST_SAMPLE) {
            // The scale moves in coarse steps and ignores a small drop, since a new budget moves the cuts.
            let scale = ((theirs as f64 / sent as f64 * 1.02 * 32.0).ceil() / 32.0).clamp(0.5, 8.0);
            let is_near = known_scale > 1.0 && (known_scale * 0.9..known_scale).contains(&scale);
            self.learned.scale = if is_near { known_scale } else { scale };
        }
        let ceiling = self.ceiling_in(window);
        if ceiling < sent || self.lowered_max_tokens(sent) != lowered {
            return;
        }
        // By the figures it should have fitted, so the provider counts more than they say.
        if !window.input_only && output > (sent / 2).max(2 * self.least_output(tokens)) {
            self.output_guess = Some(output / 2);
        } else {
            self.learned.scale *= ceiling.max(1) as f64 / sent.max(1) as f64 * 1.25;
        }
    }

    /// Learns from the refusal of a request whose longest message had `longest` tokens.
    pub fn learn_message_limit(&mut self, named: Option<usize>, longest: usize) {
        let (refused, chunk) = match named.map(|limit| (limit, limit - limit / 20)) {
            Some((limit, chunk)) if chunk < longest => (limit.min(longest), chunk),
            Some(_) => (longest, longest * 3 / 4),
            None => (longest, (longest / 2).min(32_000)),
        };
        self.learned.message_limit = Some(MessageLimit { refused, chunk: chunk.max(SMALLEST_CHUNK) });
    }

    fn configured_window(&self) -> Option<Window> {
        self.window.map(|tokens| Window { tokens, input_only: false })
    }

    fn least_output(&self, window: usize) -> usize {
        let least = (window / 20).clamp(LEAST_OUTPUT.0, LEAST_OUTPUT.1).min(window / 10).max(1);
        self.max_tokens.map_or(least, |asked| asked.min(least))
    }

    fn ceiling_in(&self, window: Window) -> usize {
        self.unscaled(window.tokens.saturating_sub(if window.input_only {
            0
        } else {
            self.least_output(window.tokens)
        }))
    }

    fn room_in(&self, Window { tokens, input_only }: Window) -> usize {
        let output = match self.max_tokens {
            Some(asked) if input_only => asked.min(tokens / 10),
            // So high an output limit means "no limit", and says nothing of how long the answer is.
            Some(asked) if asked > tokens / 2 => tokens / 4,
            Some(asked) => asked,
            None => (tokens / 10).min(MOST_KEPT_FOR_OUTPUT),
        };
        self.unscaled(tokens - output)
    }

    fn unscaled(&self, theirs: usize) -> usize {
        (theirs as f64 / self.learned.scale) as usize
    }

    /// `tokens` less the overhead of splitting long messages, which repeats some text and adds messages.
    fn net(&self, tokens: usize) -> usize {
        let Some(chunking) = self.chunking().filter(|chunking| tokens > chunking.max_tokens) else { return tokens };
        tokens - (tokens * (chunking.overlap + 8) / (chunking.max_tokens * 3 / 4)).min(tokens * 2 / 3)
    }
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

    fn size(tokens: usize) -> Size {
        Size { tokens, counted: tokens, longest_message: 10, has_uncountable: false }
    }

    #[test]
    fn the_providers_own_count_sets_the_scale() {
        let mut bounds = Bounds { max_tokens: Some(1000), ..Bounds::default() };
        assert!(!bounds.may_bind(usize::MAX / 2));
        bounds.learn_window(refusal(8000, Some(28_000)), 20_000, 1.0);
        let budget = bounds.budget().unwrap();
        assert!((4700..=5000).contains(&budget), "{budget}");
        assert!(!bounds.may_bind(budget) && bounds.may_bind(budget + 2));
    }

    #[test]
    fn every_refusal_makes_the_next_request_smaller() {
        for overflow in [refusal(8000, None), refusal(8000, Some(10)), Overflow::default()] {
            let (mut bounds, mut sent) = (Bounds::default(), 30_000);
            for _ in 0..5 {
                bounds.learn_window(overflow, sent, 1.0);
                assert!(bounds.ceiling().unwrap() < sent, "{overflow:?}");
                sent = bounds.budget().unwrap();
            }
        }
    }

    #[test]
    fn a_request_that_may_fit_is_not_cut_on_a_guess_or_on_another_texts_scale() {
        for (overflow, may_fit) in [(Overflow::default(), 29_000), (refusal(8000, Some(57_000)), 7900)] {
            let mut taught = Bounds::default();
            taught.learn_window(overflow, 30_000, 1.0);
            assert_eq!(Bounds::default().foreseen(taught.learned, size(may_fit)), LearnedLimits::default());
            assert_eq!(Bounds::default().foreseen(taught.learned, size(31_000)), taught.learned);
            let images = Size { counted: 100, has_uncountable: true, ..size(31_000) };
            assert_eq!(Bounds::default().foreseen(taught.learned, images), LearnedLimits::default());
        }
    }

    #[test]
    fn the_output_limit_gives_way_before_input_that_fits() {
        for asked in [3000, 6000, 100_000] {
            let bounds = Bounds { window: Some(8000), max_tokens: Some(asked), ..Bounds::default() };
            assert_eq!((bounds.ceiling(), bounds.lowered_max_tokens(6000)), (Some(7488), Some(1636)));
        }
        let mut bounds = Bounds { max_tokens: Some(32_000), ..Bounds::default() };
        bounds.learn_window(Overflow::default(), 5000, 1.0);
        assert_eq!((bounds.ceiling(), bounds.lowered_max_tokens(5000)), (None, Some(8000)));
    }
}
