//! One request, made to meet its bounds. CPU-heavy, with no I/O; `outrigger fit` runs the very same code.

use super::window::Bounds;
use crate::context::{self, Fit, Indexes, Options, Piece, SummaryOf};
use crate::dialect::{Dialect, Payload};
use crate::json;

pub struct Fitter<'a> {
    pub dialect: &'a dyn Dialect,
    pub bounds: Bounds,
    pub keep_recent: usize,
    pub indexes: &'a Indexes,
    pub summaries: Option<SummaryOf<'a>>,
}

#[derive(Default)]
pub struct Fitted {
    pub payload: Payload,
    /// A value that `anthropic-beta` must include.
    pub beta: Option<&'static str>,
    /// Before and after, if the conversation was changed.
    pub tokens: Option<(usize, usize)>,
    pub lowered_max_tokens: Option<usize>,
    /// What was done and why, for people.
    pub steps: Vec<String>,
    pub unsummarised: Vec<Piece>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the tool definitions, instructions, latest question and last tool call alone need {needed} tokens, and there \
     is room for {budget}; shorten them, lower `max_tokens`, or raise `context_window` or `max_input_tokens`"
)]
pub struct Unfit {
    needed: usize,
    budget: usize,
}

impl Fitter<'_> {
    /// A request that cannot be understood comes back as it is.
    pub fn fit(&self, request: &Payload) -> Result<Fitted, Unfit> {
        let mut fitted = Fitted { payload: request.clone(), ..Fitted::default() };
        let Some(transcript) =
            json::is_valid(&request.bytes).then(|| self.dialect.transcript(&request.bytes)).flatten()
        else {
            return Ok(fitted);
        };
        // Only a guessed budget depends on the request's size, so only then is it counted first.
        let is_guessed = self.bounds.budget(0) != self.bounds.budget(usize::MAX);
        if let Some(budget) = self.bounds.budget(if is_guessed { transcript.size().0 } else { 0 }) {
            let options =
                Options { budget, keep_recent: self.keep_recent, indexes: self.indexes, summaries: self.summaries };
            let tokens = match context::fit(&transcript.conversation, &options) {
                Fit::Fits { tokens } => tokens,
                Fit::TooLarge { needed } => {
                    // Past a limit that was only learned, the upstream has the last word.
                    let budget = self.bounds.configured_budget().filter(|budget| needed > *budget);
                    return budget.map_or(Ok(fitted), |budget| Err(Unfit { needed, budget }));
                }
                Fit::Changed(context::Fitted { items, tokens_before, tokens_after, steps, unsummarised }) => {
                    let rewritten = transcript.rewrite(items, self.bounds.lesson.thinking);
                    let (payload, tokens) =
                        (request.with_bytes(rewritten.bytes.into()), Some((tokens_before, tokens_after)));
                    fitted =
                        Fitted { payload, beta: rewritten.beta, tokens, lowered_max_tokens: None, steps, unsummarised };
                    tokens_after
                }
            };
            self.make_room_for_input(&mut fitted, tokens);
        }
        self.split_long_messages(&mut fitted);
        Ok(fitted)
    }

    fn make_room_for_input(&self, fitted: &mut Fitted, tokens: usize) {
        fitted.lowered_max_tokens = self.bounds.lowered_max_tokens(tokens);
        if let Some(most) = fitted.lowered_max_tokens {
            fitted.payload = fitted.payload.with_max_tokens(most);
            fitted.steps.push(format!("lowered the output limit to {most} tokens, which is what the window has left"));
        }
    }

    fn split_long_messages(&self, fitted: &mut Fitted) -> Option<()> {
        let chunking = self.bounds.chunking()?;
        let transcript = self.dialect.transcript(&fitted.payload.bytes)?;
        let chunked = fitted.payload.with_bytes(transcript.chunked(chunking)?.into());
        let before = fitted.tokens.map_or_else(|| transcript.size().0, |(before, _)| before);
        fitted.tokens = Some((before, self.dialect.transcript(&chunked.bytes)?.size().0));
        fitted.steps.push(format!("split the messages that were longer than {} tokens", chunking.max_tokens));
        fitted.payload = chunked;
        Some(())
    }
}
