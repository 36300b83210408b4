//! Fits one request to its bounds. CPU-heavy, with no I/O; `outrigger fit` runs the same code.

use super::cutter::Compressor;
use super::window::Bounds;
use crate::compress::{self, Fit, Indexes, Options, Piece, Similarity, SummaryOf};
use crate::conversation::Conversation;
use crate::dialect::{Dialect, Payload};
use crate::json;

pub struct Fitter<'a> {
    pub dialect: &'a dyn Dialect,
    pub bounds: Bounds,
    pub keep_recent: usize,
    /// The caller accepts excerpts of a document, whatever it asks.
    pub may_excerpt: bool,
    pub indexes: &'a Indexes,
    pub summaries: Option<SummaryOf<'a>>,
    pub similarity: Option<Similarity<'a>>,
}

#[derive(Default)]
pub struct Fitted {
    pub payload: Payload,
    /// A value that `anthropic-beta` must include.
    pub beta: Option<&'static str>,
    /// The token counts before and after, if the conversation was changed.
    pub tokens: Option<(usize, usize)>,
    pub lowered_max_tokens: Option<usize>,
    /// What was done and why, for people.
    pub steps: Vec<String>,
    pub unsummarised: Vec<Piece>,
}

#[derive(Debug, thiserror::Error)]
pub enum FitError {
    #[error(
        "the tool definitions, instructions, latest question and last tool call alone need {needed} tokens, and there \
         is room for {budget}; shorten them, lower `max_tokens`, or raise `context_window` or `max_input_tokens`"
    )]
    TooLarge { needed: usize, budget: usize },
    #[error(
        "this request may need all of its document, so it was not answered from excerpts; send the document in parts, \
         or send `X-Outrigger-Context: map-reduce` to answer from notes on all of it, or `X-Outrigger-Context: fit` \
         to accept excerpts"
    )]
    WholeDocument,
}

impl Fitter<'_> {
    /// A request that cannot be understood comes back as it is.
    pub fn fit(&self, request: &Payload) -> Result<Fitted, FitError> {
        let mut fitted = Fitted { payload: request.clone(), ..Fitted::default() };
        let Some(transcript) =
            json::is_valid(&request.bytes).then(|| self.dialect.transcript(&request.bytes)).flatten()
        else {
            return Ok(fitted);
        };
        let (ceiling, budget) = (self.bounds.ceiling(), self.bounds.budget());
        let mut tokens = transcript.size_up_to(ceiling.unwrap_or(usize::MAX)).0;
        if let Some((ceiling, budget)) = ceiling.zip(budget).filter(|(ceiling, _)| tokens > *ceiling) {
            // If the input cannot be cut to the budget, it may also use the room reserved for output.
            let fit = self.cut(&transcript.conversation, budget).or_else(|unfit| match ceiling > budget {
                true => self.cut(&transcript.conversation, ceiling),
                false => Err(unfit),
            });
            if let Some(compress::Fitted { items, tokens_before, tokens_after, steps, unsummarised }) = fit? {
                let rewritten = transcript.rewrite(items, self.bounds.learned.thinking);
                fitted = Fitted {
                    payload: request.with_bytes(rewritten.bytes.into()),
                    beta: rewritten.beta,
                    tokens: Some((tokens_before, tokens_after)),
                    lowered_max_tokens: None,
                    steps,
                    unsummarised,
                };
                tokens = tokens_after;
            }
        }
        self.make_room_for_input(&mut fitted, tokens);
        self.split_long_messages(&mut fitted);
        Ok(fitted)
    }

    fn cut(&self, conversation: &Conversation, budget: usize) -> Result<Option<compress::Fitted>, FitError> {
        let options = Options {
            budget,
            keep_recent: self.keep_recent,
            indexes: self.indexes,
            summaries: self.summaries,
            similarity: self.similarity,
        };
        let fit = match self.may_excerpt {
            true => compress::fit(conversation, &options),
            false => compress::fit_safely(conversation, &options).ok_or(FitError::WholeDocument)?,
        };
        match fit {
            Fit::Fits { .. } => Ok(None),
            Fit::Changed(fitted) => Ok(Some(fitted)),
            Fit::TooLarge { needed } => Err(FitError::TooLarge { needed, budget }),
        }
    }

    fn make_room_for_input(&self, fitted: &mut Fitted, tokens: usize) {
        fitted.lowered_max_tokens = self.bounds.lowered_max_tokens(tokens);
        if let Some(most) = fitted.lowered_max_tokens {
            fitted.payload = fitted.payload.with_output_lowered(most);
            fitted.steps.push(format!("lowered the output limit to {most} tokens, which is what the window has left"));
        }
    }

    fn split_long_messages(&self, fitted: &mut Fitted) -> Option<()> {
        let chunking = self.bounds.chunking()?;
        let transcript = self.dialect.transcript(&fitted.payload.bytes)?;
        let chunked = fitted.payload.with_bytes(transcript.chunked(chunking, &Compressor)?.into());
        let before = fitted.tokens.map_or_else(|| transcript.size().0, |(before, _)| before);
        fitted.tokens = Some((before, self.dialect.transcript(&chunked.bytes)?.size().0));
        fitted.steps.push(format!("split the messages that were longer than {} tokens", chunking.max_tokens));
        fitted.payload = chunked;
        Some(())
    }
}
