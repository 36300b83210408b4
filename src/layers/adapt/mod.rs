//! Gives a request the form that its upstream takes: the configured `set` and `remove`, cache marks, and the fixes that
//! the upstream's refusals ask for. A fix is remembered once a call has succeeded with it.

mod batches;

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use crate::call::{Call, Failure, Outcome};
use crate::config::PromptCache;
use crate::dialect::codec::Adaptations;
use crate::dialect::fault::{self, Fault};
use crate::dialect::request_fix::RequestFix;
use crate::dialect::{Api, Kind, Payload, cache_marks};
use crate::headers::header_text;
use crate::layers::support::async_layer::Next;
use crate::layers::support::learned::Learned;
use crate::telemetry::{Step, Telemetry};

const MAX_RESENDS: usize = 8;
const MAX_FIXES: usize = 32;
const ADAPTED: &str = "x-outrigger-adapted";

/// What the layer remembers, across reloads too.
pub type Memory = Learned<Vec<RequestFix>>;

pub struct Adapt {
    pub memory: Arc<Memory>,
    pub telemetry: Arc<Telemetry>,
    pub next: Next,
}

/// A call as it is sent.
struct Adapted {
    call: Call,
    /// Empty unless the call is split into batches.
    batches: Vec<(Payload, usize)>,
    notes: Adaptations,
    has_cache_marks: bool,
    lowered_output: Option<u64>,
}

impl Adapt {
    pub async fn call(&self, call: Call) -> Outcome {
        if !call.payload.readable {
            return self.next.run(call).await;
        }
        let known = self.memory.recall(&call, api_of(&call));
        if known.is_some() || is_configured(&call) {
            return Box::pin(self.send_adapted(call, known.unwrap_or_default(), None)).await;
        }
        match self.next.run(call.clone()).await {
            Err(failure) if is_refusal(&failure) => Box::pin(self.send_adapted(call, Vec::new(), Some(failure))).await,
            outcome => outcome,
        }
    }

    /// `refusal` is the upstream's answer to the call as it came, if that was tried.
    async fn send_adapted(&self, call: Call, known: Vec<RequestFix>, refusal: Option<Failure>) -> Outcome {
        let (mut fixes, mut lasting, mut resends) = (known.clone(), known.clone(), 0..MAX_RESENDS);
        let mut sent = adapt(&call, &fixes).await;
        let mut outcome = match refusal {
            Some(failure) => Err(failure),
            None => self.send(&sent).await,
        };
        while let Err(failure) = &outcome
            && is_refusal(failure)
            && call.may_resend()
            && resends.next().is_some()
            && let Some((fix, next)) = next_fix(&call, &fixes, &sent, failure).await
        {
            self.telemetry.metrics.count_retry(&call.target.upstream.name, failure.label());
            if RequestFix::lasts(&failure.body) {
                lasting = with(&lasting, fix);
            }
            (fixes, sent) = (with(&fixes, fix), next);
            outcome = self.send(&sent).await;
        }
        // An overflow shows that the parameters were accepted, and the layer above will send the call again.
        let has_worked = outcome.as_ref().err().is_none_or(|failure| matches!(failure.fault, Fault::Overflow(_)));
        if has_worked && lasting != known {
            self.memory.keep(&call, api_of(&call), lasting);
        }
        let headers = match &mut outcome {
            Ok(reply) => &mut reply.headers,
            Err(failure) => &mut failure.headers,
        };
        if let Some(most) = sent.lowered_output {
            headers.insert("x-outrigger-max-tokens", most.into());
        }
        if !sent.notes.is_empty() {
            self.telemetry.metrics.adapted.with_label_values(&[&*call.target.upstream.name]).inc();
            report(&call, headers, &sent.notes.to_string());
        }
        outcome
    }

    async fn send(&self, sent: &Adapted) -> Outcome {
        match sent.batches.is_empty() {
            true => self.next.run(sent.call.clone()).await,
            false => batches::send(&self.next, &sent.call, &sent.batches).await,
        }
    }
}

/// Reports what was changed to the caller and the timeline. The header lists `notes` before a lower layer's.
pub fn report(call: &Call, headers: &mut HeaderMap, notes: &str) {
    let earlier = headers.get(ADAPTED).and_then(|value| value.to_str().ok());
    headers.insert(ADAPTED, header_text(&Vec::from_iter([notes].into_iter().chain(earlier)).join(", ")));
    call.trace().note(Step::Adapted { notes: notes.into() });
}

fn api_of(call: &Call) -> Api {
    call.endpoint().operation().map_or(Api::Chat, |(api, _)| api)
}

fn is_configured(call: &Call) -> bool {
    call.target.upstream.settings.prompt_cache == Some(PromptCache::Auto) || call.overrides().any(|it| it.edits_body())
}

/// Some relays report every refusal as a 500, and a parameter that the model lacks as an unknown model.
fn is_refusal(failure: &Failure) -> bool {
    failure.own.is_none()
        && match failure.fault {
            Fault::Rejected | Fault::UnknownModel => true,
            Fault::ServerError => failure.status == StatusCode::INTERNAL_SERVER_ERROR,
            _ => false,
        }
}

fn with(fixes: &[RequestFix], fix: RequestFix) -> Vec<RequestFix> {
    let latest = &fixes[fixes.len().saturating_sub(MAX_FIXES - 1)..];
    latest.iter().copied().filter(|earlier| !fix.replaces(*earlier)).chain([fix]).collect()
}

/// The first untried fix for `refusal` that makes a difference to the request.
async fn next_fix(
    call: &Call,
    fixes: &[RequestFix],
    sent: &Adapted,
    refusal: &Failure,
) -> Option<(RequestFix, Adapted)> {
    let kind = Some(call.endpoint().kind).filter(|kind| kind.is_metered())?;
    let refused = sent.batches.first().map_or_else(|| sent.call.clone(), |(first, _)| call.with_payload(first.clone()));
    let error = refusal.body.clone();
    let mut suggested = refused.on_payload(move |payload| RequestFix::for_refusal(&error, kind, payload)).await;
    // The gateway added the cache marks itself, so a refused call is also tried without them.
    if sent.has_cache_marks && refusal.fault != Fault::UnknownModel {
        let is_named = fault::message(&refusal.body).contains("cache");
        suggested.insert(if is_named { 0 } else { suggested.len() }, RequestFix::NoCacheMarks);
    }
    for fix in suggested.into_iter().filter(|fix| !fixes.contains(fix)) {
        let next = adapt(call, &with(fixes, fix)).await;
        let first_batch = |adapted: &Adapted| adapted.batches.first().map(|(_, size)| *size);
        if next.call.payload.bytes != sent.call.payload.bytes || first_batch(&next) != first_batch(sent) {
            return Some((fix, next));
        }
    }
    None
}

async fn adapt(call: &Call, fixes: &[RequestFix]) -> Adapted {
    let (owned, fixes) = (call.clone(), fixes.to_vec());
    call.on_payload(move |payload| {
        let (call, mut notes) = (owned, Adaptations::default());
        let mut payload = overridden(&call, payload.clone(), &mut notes);
        let asked = payload.max_tokens;
        for fix in &fixes {
            payload = fix.apply(&payload, &mut notes).unwrap_or(payload);
        }
        let marked = (wants_cache_marks(&call) && !fixes.contains(&RequestFix::NoCacheMarks))
            .then(|| cache_marks::add(&payload))
            .flatten();
        let has_cache_marks = marked.is_some();
        if let Some(marked) = marked {
            notes.push("added cache marks".into());
            payload = marked;
        }
        let batches = batches::split(&payload, &fixes, &mut notes);
        let lowered_output = payload.max_tokens.filter(|most| Some(*most) < asked);
        Adapted { call: call.with_payload(payload), batches, notes, has_cache_marks, lowered_output }
    })
    .await
}

/// An upstream's `set` is for conversations alone, since its other routes would refuse such members.
fn overridden(call: &Call, mut payload: Payload, notes: &mut Adaptations) -> Payload {
    let kind = call.endpoint().kind;
    for (at, overrides) in call.overrides().enumerate() {
        let takes_set = kind.is_conversation() || (at > 0 && call.endpoint().operation().is_none());
        for (path, value) in overrides.set.iter().filter(|_| takes_set) {
            let edited = payload.with_member(path, value);
            if edited.bytes != payload.bytes {
                notes.push(format!("set {}", path.join(".")));
                payload = edited;
            }
        }
        for path in &overrides.remove {
            let edited = payload.without_member(path);
            if edited.bytes.len() < payload.bytes.len() {
                notes.left_out(&path.join("."));
                payload = edited;
            }
        }
    }
    payload
}

fn wants_cache_marks(call: &Call) -> bool {
    call.target.upstream.settings.prompt_cache == Some(PromptCache::Auto)
        && matches!(call.endpoint().kind, Kind::Chat | Kind::Messages)
        && [call.model(), call.payload.model()].iter().any(|name| name.to_ascii_lowercase().contains("claude"))
}
