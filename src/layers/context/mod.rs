//! Fits a conversation to its model's window, and learns that window from the upstream's overflow errors.

pub mod cutter;
mod extra_usage;
mod fitter;
mod learned;
mod map_reduce;
mod prepare;
mod refusal;
mod scope;
mod summaries;
mod truncation;
mod window;

use std::sync::Arc;

use http::HeaderMap;

pub use fitter::{FitError, Fitter};
use learned::{LearnedLimits, LimitCache};
use prepare::{PrepareError, Prepared};
use summaries::Summaries;
use truncation::Truncations;
pub use window::Bounds;

use crate::call::{Call, Code, Failure, Outcome, Reply};
use crate::compress::Indexes;
use crate::config::{self, ContextMode};
use crate::cost::{Entry, Event};
use crate::dialect::fault::Fault;
use crate::dialect::{Thinking, clients};
use crate::layers::meter::Accounting;
use crate::layers::support::async_layer::Next;
use crate::layers::support::embeddings::Embeddings;
use crate::layers::support::learned::LearnedEntry;
use crate::layers::support::subrequest::Subrequests;
use crate::telemetry::Step;
use crate::units::Usage;

/// With no numbers in the errors, each resend halves the request.
const MAX_RESENDS: usize = 5;
const MAX_SHORTER_TESTS: usize = 3;
const INDEX_BYTES: u64 = 256 << 20;
const TOKENS_AFTER: &str = "x-outrigger-tokens-after";
const MAX_TOKENS: &str = "x-outrigger-max-tokens";

/// What the layer remembers, across reloads too.
pub struct Memory {
    limit_cache: LimitCache,
    truncations: Arc<Truncations>,
    indexes: Indexes,
    summaries: Summaries,
    pub embeddings: Arc<Embeddings>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            limit_cache: LimitCache::default(),
            truncations: Arc::default(),
            indexes: Indexes::new(INDEX_BYTES),
            summaries: Summaries::default(),
            embeddings: Arc::default(),
        }
    }
}

impl Memory {
    pub fn entries(&self) -> Vec<LearnedEntry> {
        self.limit_cache.entries()
    }

    pub fn forget_all(&self) {
        self.limit_cache.forget_all();
        self.truncations.forget_all();
    }
}

pub struct Context {
    settings: config::Context,
    memory: Arc<Memory>,
    subrequests: Subrequests,
    accounting: Arc<Accounting>,
    next: Next,
}

impl Context {
    pub fn new(
        config: &config::Config,
        memory: &Arc<Memory>,
        subrequests: &Subrequests,
        accounting: &Arc<Accounting>,
        next: Next,
    ) -> Self {
        Self {
            settings: config.context.clone(),
            memory: memory.clone(),
            subrequests: subrequests.clone(),
            accounting: accounting.clone(),
            next,
        }
    }

    pub async fn call(&self, call: Call) -> Outcome {
        if !call.is_conversation() {
            return self.next.run(call).await;
        }
        let bounds =
            Bounds::new(&self.settings, call.target.model.as_deref(), &call.request.caller.agent, &call.payload);
        if self.memory.limit_cache.may_bind(&call) || self.memory.truncations.suspects(&call) {
            return Box::pin(self.send_with_learned_limits(call, bounds)).await;
        }
        self.send(call, bounds, LearnedLimits::default()).await
    }

    fn is_off(&self, call: &Call) -> bool {
        match call.request.context_mode.unwrap_or(self.settings.mode) {
            ContextMode::Auto => clients::compacts_by_itself(&call.request.headers),
            mode => mode == ContextMode::Off,
        }
    }

    /// Sends a call that a learned limit or a suspected truncation may affect.
    async fn send_with_learned_limits(&self, call: Call, mut bounds: Bounds) -> Outcome {
        let (route, is_off) = (scope::route(&call).await, self.is_off(&call));
        if !is_off {
            bounds.silent_limit = self.silent_limit(&call, route).await;
        }
        let Some(kept) = self.memory.limit_cache.recall(&route) else {
            return self.send(call, bounds, LearnedLimits::default()).await;
        };
        let size = prepare::measure(&call, kept.learned.horizon()).await;
        let foreseen = size.map_or_else(LearnedLimits::default, |size| bounds.foreseen(kept.learned, size));
        bounds.learned.thinking = kept.learned.thinking;
        if foreseen.limits_size() && !is_off && kept.take_use() {
            bounds.learned = foreseen;
        }
        let reply = self.send(call, bounds, kept.learned).await?;
        let was_changed = [TOKENS_AFTER, MAX_TOKENS].iter().any(|name| reply.headers.contains_key(*name));
        if foreseen.limits_size() && !was_changed {
            self.memory.limit_cache.forget(&route);
        }
        Ok(reply)
    }

    async fn send(&self, call: Call, bounds: Bounds, known: LearnedLimits) -> Outcome {
        if bounds.may_bind(call.payload.bytes.len()) && !self.is_off(&call) {
            return Box::pin(self.fit_and_send(call, bounds, known, None)).await;
        }
        match self.next.run(call.clone()).await {
            Ok(mut reply) => {
                self.memory.truncations.watch(&call, false, &mut reply);
                Ok(reply)
            }
            Err(failure) if is_too_large(&failure) && !self.is_off(&call) => {
                Box::pin(self.fit_and_send(call, bounds, known, Some(failure))).await
            }
            Err(failure) if !self.is_off(&call) => Box::pin(self.test_with_shorter(call, bounds, failure)).await,
            Err(failure) => Err(failure),
        }
    }

    /// Retries with shorter requests after an unrecognised refusal that mentions length. If none works, it is returned.
    /// No limit is learned, since the shorter request may have worked by chance or by losing the message at fault.
    async fn test_with_shorter(&self, call: Call, mut bounds: Bounds, unknown: Failure) -> Outcome {
        let (mut sent, mut latest) = (Prepared::unchanged(&call), unknown.clone());
        for _ in 0..MAX_SHORTER_TESTS {
            if !refusal::may_be_overflow(&latest, &sent.call).await {
                break;
            }
            let Some(size) = prepare::measure(&sent.call, usize::MAX).await else { break };
            bounds.learn_window(Default::default(), size.tokens, 1.0);
            match self.prepare(&call, bounds).await {
                Ok(next) if next.call.payload.bytes != sent.call.payload.bytes => sent = next,
                _ => break,
            }
            self.count_resend(&call, &latest);
            match self.send_prepared(&sent).await {
                Ok(reply) => return Ok(self.deliver(&sent, reply)),
                Err(failure) => latest = failure,
            }
        }
        Err(unknown)
    }

    /// `refusal` is the upstream's answer to the call as it came, if that was tried.
    async fn fit_and_send(
        &self,
        call: Call,
        mut bounds: Bounds,
        known: LearnedLimits,
        mut refusal: Option<Failure>,
    ) -> Outcome {
        let mut sent = Prepared::unchanged(&call);
        let (mut is_proof, mut has_uncountable) = (true, false);
        for _ in 0..MAX_RESENDS + usize::from(refusal.is_none()) {
            if let Some(failure) = &mut refusal {
                let was_too_large = is_too_large(failure);
                is_proof &= refusal::verify(failure, &sent.call).await;
                let Some(size) = prepare::measure(&sent.call, usize::MAX).await else { break };
                has_uncountable |= size.has_uncountable;
                match failure.fault {
                    Fault::Overflow(overflow) => bounds.learn_window(overflow, size.tokens, known.scale),
                    Fault::MessageTooLarge(limit) => bounds.learn_message_limit(limit, size.longest_message),
                    _ if was_too_large => break,
                    _ => bounds.learned.thinking = Thinking::Remove,
                }
            }
            let next = match (self.prepare(&call, bounds).await, refusal.clone()) {
                (Ok(next), _) => next,
                (Err(PrepareError::Failed(failure)), _) => return Err(failure),
                (Err(PrepareError::Unfit(unfit @ FitError::WholeDocument)), Some(refusal)) => {
                    return Err(refusal::with_hint(refusal, &unfit.to_string()));
                }
                (Err(PrepareError::Unfit(_)), Some(refusal)) => return Err(refusal),
                // A learned limit may be wrong, so a call that cannot be fitted to it is sent anyway.
                (Err(PrepareError::Unfit(_)), None) if bounds.learned.limits_size() => {
                    bounds.learned = LearnedLimits { thinking: bounds.learned.thinking, ..LearnedLimits::default() };
                    continue;
                }
                (Err(PrepareError::Unfit(unfit)), None) => return Err(too_long(&unfit, &bounds)),
            };
            if let Some(failure) = &refusal {
                if next.call.payload.bytes == sent.call.payload.bytes {
                    break;
                }
                self.count_resend(&call, failure);
            }
            sent = next;
            match self.send_prepared(&sent).await {
                Ok(mut reply) => {
                    if refusal.is_some() && is_proof {
                        let learned = bounds.learned.generalised(known, has_uncountable);
                        self.memory.limit_cache.keep(&call, scope::route(&call).await, learned);
                    }
                    self.memory.truncations.watch(&sent.call, bounds.silent_limit.is_some(), &mut reply);
                    return Ok(self.deliver(&sent, reply));
                }
                Err(failure) if is_too_large(&failure) => refusal = Some(failure),
                // The upstream may not know the option that goes with the beta header.
                Err(failure)
                    if failure.fault == Fault::Rejected
                        && sent.call.target.headers.len() > call.target.headers.len() =>
                {
                    refusal = Some(failure)
                }
                Err(failure) => return Err(failure),
            }
        }
        match refusal {
            Some(failure) => Err(failure),
            None => self.next.run(call).await,
        }
    }

    async fn send_prepared(&self, sent: &Prepared) -> Outcome {
        if let Some((tokens_before, tokens_after)) = sent.tokens {
            sent.call.trace().note(Step::Compressed { tokens_before, tokens_after });
        }
        self.next.run(sent.call.clone()).await
    }

    fn count_resend(&self, call: &Call, failure: &Failure) {
        self.accounting.telemetry.metrics.count_retry(&call.target.upstream.name, failure.label());
    }

    fn deliver(&self, sent: &Prepared, mut reply: Reply) -> Reply {
        self.report(sent, &mut reply.headers);
        extra_usage::add(reply, sent.call.dialect(), sent.extra_usage)
    }

    fn report(&self, sent: &Prepared, headers: &mut HeaderMap) {
        if let Some(most) = sent.lowered_max_tokens {
            // A layer below may have lowered it further.
            headers.entry(MAX_TOKENS).or_insert(most.into());
        }
        let Some((before, after)) = sent.tokens else { return };
        headers.insert("x-outrigger-tokens-before", before.into());
        headers.insert(TOKENS_AFTER, after.into());
        // A document that map calls have read was paid for all the same.
        let tokens = if sent.extra_usage.is_some() { 0 } else { before.saturating_sub(after) as u64 };
        let (caller, model) = (&sent.call.request.caller, sent.call.model());
        self.accounting.telemetry.metrics.count_saved_tokens(model, tokens);
        let saved =
            self.accounting.prices.of(model).map(|price| price.cost(&Usage { input: tokens, ..Usage::default() }));
        let event = Event::Compression { tokens, saved };
        self.accounting.ledger.record(Entry { agent: &caller.agent, client: caller.client.as_deref(), model, event });
    }
}

fn is_too_large(failure: &Failure) -> bool {
    matches!(failure.fault, Fault::Overflow(_) | Fault::MessageTooLarge(_))
}

/// The gateway's own refusal, of a call that the upstream has not seen.
fn too_long(unfit: &FitError, bounds: &Bounds) -> Failure {
    let limit = bounds.firm_ceiling().unwrap_or_default();
    let cause = if bounds.silent_limit == Some(limit) {
        "past which the upstream drops text in silence (in Ollama, raise `OLLAMA_CONTEXT_LENGTH`)"
    } else {
        "which `context_window` or `max_input_tokens` sets"
    };
    Failure::own(
        Code::CONTEXT_LENGTH_EXCEEDED,
        format!("the input is over the limit of {limit} tokens, {cause}; {unfit}"),
    )
}
