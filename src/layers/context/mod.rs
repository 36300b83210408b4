//! Fits a conversation to its model's window, and learns that window from the upstream's overflow errors.

mod errands;
mod extra_usage;
mod fitter;
mod map_reduce;
mod prepare;
mod summaries;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderMap;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

pub use errands::Errands;
pub use fitter::{Fitter, Unfit};
use prepare::Prepared;
use summaries::Summaries;
pub use window::{Bounds, Lesson};

use crate::call::{Call, Handler, Outcome, Step};
use crate::config::{self, ContextMode};
use crate::context::Indexes;
use crate::cost::{Entry, Event};
use crate::dialect::fault::Fault;
use crate::dialect::{Thinking, clients};
use crate::layers::meter::Books;
use crate::usage::Usage;

/// With no numbers in the errors, each resend halves the request.
const MAX_RESENDS: usize = 5;
/// A limit that was raised is found again after this long, at the cost of one refused call if it was not.
const LESSON_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_LESSONS: u64 = 10_000;
const INDEX_BYTES: u64 = 256 << 20;

/// What the layer remembers, across reloads too.
pub struct Memory {
    /// Read without touching the cache, which most gateways never fill.
    has_lessons: AtomicBool,
    lessons: Cache<[u8; 32], Lesson>,
    indexes: Indexes,
    summaries: Summaries,
}

impl Default for Memory {
    fn default() -> Self {
        let lessons = Cache::builder().max_capacity(MAX_LESSONS).eviction_policy(EvictionPolicy::lru());
        Self {
            has_lessons: AtomicBool::new(false),
            lessons: lessons.time_to_live(LESSON_LIFETIME).build(),
            indexes: Indexes::new(INDEX_BYTES),
            summaries: Summaries::default(),
        }
    }
}

impl Memory {
    fn recall(&self, call: &Call) -> Lesson {
        self.has_lessons
            .load(Ordering::Relaxed)
            .then(|| self.lessons.get(&lesson_key(call)))
            .flatten()
            .unwrap_or_default()
    }

    fn remember(&self, call: &Call, lesson: Lesson) {
        self.lessons.insert(lesson_key(call), lesson);
        self.has_lessons.store(true, Ordering::Relaxed);
    }
}

/// A window depends on the account's tier and on beta headers as well as on the model.
fn lesson_key(call: &Call) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new_keyed(&call.upstream.state.id);
    hasher.update(&call.request.caller.scope).update(call.payload.model().as_bytes());
    for beta in ["anthropic-beta", "openai-beta"].into_iter().flat_map(|name| call.request.headers.get_all(name)) {
        hasher.update(b"\n").update(beta.as_bytes());
    }
    hasher.finalize().into()
}

pub struct Context<H> {
    pub settings: config::Context,
    pub memory: Arc<Memory>,
    pub errands: Errands,
    pub books: Arc<Books>,
    pub inner: H,
}

impl<H: Handler> Handler for Context<H> {
    async fn call(&self, call: Call) -> Outcome {
        let bounds = call.is_conversation().then(|| {
            Bounds::new(
                &self.settings,
                call.model.as_deref(),
                &call.request.caller.agent,
                &call.payload,
                self.memory.recall(&call),
            )
        });
        let mut refusal = None;
        if !bounds
            .is_some_and(|bounds| bounds.may_bind(call.payload.bytes.len()) && self.mode(&call) != ContextMode::Off)
        {
            match self.inner.call(call.clone()).await {
                Err(failure) if matches!(failure.fault, Fault::Overflow(_) | Fault::MessageTooLarge(_)) => {
                    refusal = Some(failure)
                }
                outcome => return outcome,
            }
        }
        match (bounds.filter(|_| self.mode(&call) != ContextMode::Off), refusal) {
            (None, Some(refusal)) => Err(refusal),
            (bounds, refusal) => Box::pin(self.fit_and_send(call, bounds.unwrap_or_default(), refusal)).await,
        }
    }
}

impl<H: Handler> Context<H> {
    fn mode(&self, call: &Call) -> ContextMode {
        match call.request.context_mode.unwrap_or(self.settings.mode) {
            ContextMode::Auto if clients::compacts_by_itself(&call.request.headers) => ContextMode::Off,
            mode => mode,
        }
    }

    /// `refusal` is the upstream's answer to the call as it came, if that was tried.
    async fn fit_and_send(&self, call: Call, mut bounds: Bounds, mut refusal: Option<crate::call::Failure>) -> Outcome {
        let known = bounds.lesson;
        let mut sent = Prepared::unchanged(&call);
        for _ in 0..MAX_RESENDS + usize::from(refusal.is_none()) {
            if let Some(failure) = &refusal {
                let Some((tokens, longest_message)) = prepare::measure(&sent.call).await else { break };
                match failure.fault {
                    Fault::Overflow(overflow) => {
                        if bounds.learn_window(overflow, tokens) {
                            self.memory.remember(&call, bounds.lesson);
                        }
                    }
                    Fault::MessageTooLarge(limit) => bounds.learn_message_limit(limit, longest_message),
                    _ => bounds.lesson.thinking = Thinking::Remove,
                }
            }
            let next = match self.prepare(&call, bounds).await {
                Ok(next) => next,
                // What must survive does not fit, and the upstream has said so in its own words.
                Err(failure) => {
                    return Err(refusal.filter(|_| matches!(failure.fault, Fault::Rejected)).unwrap_or(failure));
                }
            };
            if let Some(failure) = &refusal {
                if next.call.payload.bytes == sent.call.payload.bytes {
                    break;
                }
                self.books.telemetry.metrics.retries.with_label_values(&[&*call.upstream.name, failure.label()]).inc();
            }
            sent = next;
            if let Some((tokens_before, tokens_after)) = sent.tokens {
                call.trace().note(Step::Compressed { tokens_before, tokens_after });
            }
            match self.inner.call(sent.call.clone()).await {
                Ok(mut reply) => {
                    // A guess is worth keeping only once it has worked.
                    if bounds.lesson != known {
                        self.memory.remember(&call, bounds.lesson);
                    }
                    self.report(&sent, &mut reply.headers);
                    return Ok(extra_usage::add(reply, call.dialect(), sent.extra_usage));
                }
                Err(failure) if matches!(failure.fault, Fault::Overflow(_) | Fault::MessageTooLarge(_)) => {
                    refusal = Some(failure)
                }
                // The upstream may not know the option that goes with the beta header.
                Err(failure) if failure.fault == Fault::Rejected && sent.call.beta.is_some() => refusal = Some(failure),
                Err(failure) => return Err(failure),
            }
        }
        match refusal {
            Some(failure) => Err(failure),
            None => self.inner.call(call).await,
        }
    }

    fn report(&self, sent: &Prepared, headers: &mut HeaderMap) {
        if let Some(most) = sent.lowered_max_tokens {
            headers.insert("x-outrigger-max-tokens", most.into());
        }
        let Some((before, after)) = sent.tokens else { return };
        headers.insert("x-outrigger-tokens-before", before.into());
        headers.insert("x-outrigger-tokens-after", after.into());
        // A document that map calls have read was paid for all the same.
        let tokens = if sent.extra_usage.is_some() { 0 } else { before.saturating_sub(after) as u64 };
        let (caller, model) = (&sent.call.request.caller, sent.call.payload.model());
        self.books.telemetry.metrics.count_saved_tokens(model, tokens);
        let saved = self.books.prices.of(model).map(|price| price.cost(&Usage { input: tokens, ..Usage::default() }));
        let event = Event::Compression { tokens, saved };
        self.books.ledger.record(Entry { agent: &caller.agent, client: caller.client.as_deref(), model, event });
    }
}
