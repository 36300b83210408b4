//! Makes the call that is sent in place of one that is too long, with any calls to a model that this takes.

use std::sync::Arc;

use http::HeaderName;

use super::Context;
use super::fitter::{FitError, Fitted, Fitter};
use super::learned::Size;
use super::window::Bounds;
use crate::call::{Call, Failure};
use crate::compress::{Chunked, PieceId, Similarity, SummaryOf};
use crate::config::ContextMode;
use crate::layers::support::embeddings::Lookup;
use crate::runtime::cpu;
use crate::units::Usage;

pub struct Prepared {
    pub call: Call,
    /// The token counts before and after, if the conversation was changed.
    pub tokens: Option<(usize, usize)>,
    pub lowered_max_tokens: Option<usize>,
    /// The usage of the map calls that read the document.
    pub extra_usage: Option<Usage>,
}

impl Prepared {
    pub fn unchanged(call: &Call) -> Self {
        Self { call: call.clone(), tokens: None, lowered_max_tokens: None, extra_usage: None }
    }
}

pub enum PrepareError {
    Unfit(FitError),
    /// A call to read part of the document failed.
    Failed(Failure),
}

/// The size of a call's conversation, counted no further than `limit` tokens.
pub async fn measure(call: &Call, limit: usize) -> Option<Size> {
    let (dialect, bytes) = (call.dialect(), call.payload.bytes.clone());
    let measure = move || {
        let transcript = dialect.transcript(&bytes)?;
        let (tokens, longest_message) = transcript.size_up_to(limit);
        let counted = tokens.saturating_sub(transcript.guessed_tokens);
        Some(Size { tokens, counted, longest_message, has_uncountable: transcript.has_uncountable })
    };
    cpu::run_for(call.payload.bytes.len(), measure).await
}

impl Context {
    pub(super) async fn prepare(&self, call: &Call, bounds: Bounds) -> Result<Prepared, PrepareError> {
        let mut prepared = Prepared::unchanged(call);
        if call.request.context_mode == Some(ContextMode::MapReduce)
            && let Some(Size { tokens: before, .. }) = measure(call, usize::MAX).await
            && let Some(budget) = bounds.budget().filter(|_| Some(before) > bounds.ceiling())
            && let Some((payload, usage)) = self.read_in_pieces(call, budget).await.map_err(PrepareError::Failed)?
        {
            (prepared.call, prepared.extra_usage) = (call.with_payload(payload), Some(usage));
            prepared.tokens = measure(&prepared.call, usize::MAX).await.map(|after| (before, after.tokens));
        }
        // The first fit tells which documents want embeddings, and which pieces of history want a summary.
        let lookup =
            self.settings.embedding_model.as_ref().map(|model| Lookup::new(&self.memory.embeddings, call, model));
        let mut fitted = self.fit(&prepared.call, bounds, lookup.clone()).await;
        if let Some(lookup) = &lookup
            && lookup.fetch(&self.subrequests, call).await
        {
            fitted = self.fit(&prepared.call, bounds, Some(lookup.clone())).await;
        }
        let mut fitted = fitted?;
        if let Some(model) = &self.settings.summary_model
            && self.memory.summaries.make(&self.subrequests, call, model, &fitted.unsummarised).await
        {
            fitted = self.fit(&prepared.call, bounds, lookup).await?;
        }
        if let Some((before, after)) = fitted.tokens {
            prepared.tokens = Some((prepared.tokens.map_or(before, |(first, _)| first), after));
        }
        let mut target = call.target.clone();
        target.headers.extend(fitted.beta.map(|beta| (HeaderName::from_static("anthropic-beta"), beta)));
        prepared.call = call.with_payload(fitted.payload).with_target(target);
        Ok(Prepared { lowered_max_tokens: fitted.lowered_max_tokens, ..prepared })
    }

    async fn fit(&self, call: &Call, bounds: Bounds, lookup: Option<Arc<Lookup>>) -> Result<Fitted, PrepareError> {
        let (call, memory) = (call.clone(), self.memory.clone());
        let (keep_recent, model) = (self.settings.keep_recent, self.settings.summary_model.clone());
        let fitted = cpu::run_for(call.payload.bytes.len(), move || {
            let summary_of = |piece: &PieceId| memory.summaries.get(&call.request.caller, model.as_deref()?, piece);
            let summaries = model.as_ref().map(|_| &summary_of as SummaryOf);
            let similarity = |document: &Chunked, question: &str| lookup.as_ref()?.similarity(document, question);
            let similarity = lookup.as_ref().map(|_| &similarity as Similarity);
            let may_excerpt = matches!(call.request.context_mode, Some(ContextMode::Fit | ContextMode::MapReduce));
            Fitter {
                dialect: call.dialect(),
                bounds,
                keep_recent,
                may_excerpt,
                indexes: &memory.indexes,
                summaries,
                similarity,
            }
            .fit(&call.payload)
        });
        fitted.await.map_err(PrepareError::Unfit)
    }
}
