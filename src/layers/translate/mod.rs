//! Sends a call in the dialect that its upstream speaks, and learns which that is.
//! The layers below see only what is sent.

mod attempt;
mod errors;
mod memory;
mod reply;
mod token_count;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;

pub use errors::{failure_event, failure_reply};

use crate::call::{Call, Failure, Outcome};
use crate::cost::Prices;
use crate::dialect::codec::{self, Quirks};
use crate::dialect::{Api, Operation, fault, stored_items};
use crate::layers::support::async_layer::Next;
use crate::layers::support::learned::{Learned, LearnedEntry};
use crate::telemetry::Telemetry;

/// What the layer remembers, across reloads too.
#[derive(Default)]
pub struct Memory {
    apis: Learned<Api>,
    quirks: Learned<Quirks>,
    conversations: memory::Conversations,
}

impl Memory {
    pub fn entries(&self) -> Vec<LearnedEntry> {
        [self.apis.entries("api", |api| api.name().into()), self.quirks.entries("translation", Quirks::to_string)]
            .concat()
    }

    pub fn forget_all(&self) {
        self.apis.forget_all();
        self.quirks.forget_all();
    }
}

pub struct Translate {
    memory: Arc<Memory>,
    prices: Arc<Prices>,
    telemetry: Arc<Telemetry>,
    next: Next,
}

impl Translate {
    pub fn new(memory: &Arc<Memory>, prices: &Arc<Prices>, telemetry: &Arc<Telemetry>, next: Next) -> Self {
        Self { memory: memory.clone(), prices: prices.clone(), telemetry: telemetry.clone(), next }
    }

    pub async fn call(&self, call: Call) -> Outcome {
        let Some((own, operation)) = call.endpoint().operation() else { return self.next.run(call).await };
        let configured = &call.target.upstream.settings.apis;
        let known = match configured.first() {
            None => self.memory.apis.recall(&call, own),
            Some(first) => Some(*first).filter(|_| !configured.contains(&own)),
        };
        let mut refusal = None;
        if let Some(api) = known {
            match Box::pin(self.send_as(&call, api)).await {
                Err(failure) if configured.is_empty() && lacks_route(&failure, &call) => {
                    self.memory.apis.forget(&call, own)
                }
                // What was learned may be out of date, so the upstream has the last word.
                Err(failure) if configured.is_empty() && errors::is_untranslatable(&failure) => refusal = Some(failure),
                outcome => return outcome.map_err(|failure| errors::in_dialect(failure, own)),
            }
        }
        let may_hold_own_state =
            own != Api::Chat && (call.payload.continues_stored_history || codec::holds_seal(&call.payload.bytes));
        let native = if may_hold_own_state { Box::pin(self.without_own_state(&call)).await } else { call.clone() };
        match self.next.run(native).await {
            Err(failure) if !may_lack_api(&failure, &call, own) => Err(failure),
            Err(_) if operation == Operation::CountTokens => Box::pin(token_count::answer(&call, own)).await,
            Err(_) if let Some(refusal) = refusal => Err(refusal),
            Err(failure) if configured.is_empty() => {
                Box::pin(self.try_other_apis(&call, own, operation, failure)).await
            }
            Err(failure) => Err(failure),
            Ok(reply) => {
                let has_served = &call.target.upstream.state.has_served[own as usize];
                if operation == Operation::Converse && (refusal.is_some() || !has_served.load(Relaxed)) {
                    has_served.store(true, Relaxed);
                    self.memory.apis.forget(&call, own);
                }
                Ok(reply)
            }
        }
    }

    /// Expands the responses that the gateway stored and removes the reasoning that it sealed in earlier, translated
    /// turns. An upstream of the caller's own dialect knows neither.
    async fn without_own_state(&self, call: &Call) -> Call {
        let (memory, scope) = (self.memory.clone(), call.request.caller.scope);
        let payload = call.on_payload(move |payload| {
            let look_up = |id: &str| memory.conversations.items(&scope, id);
            let is_ours = payload.root().get("previous_response_id").text().is_some_and(|id| look_up(&id).is_some());
            let expanded = is_ours.then(|| stored_items::expand(&payload.bytes, look_up).ok()).flatten();
            match expanded.map_or_else(|| payload.bytes.clone(), |expanded| expanded.body) {
                body if codec::holds_seal(&body) => payload.with_bytes(codec::without_seals(&body).into()),
                body if is_ours => payload.with_bytes(body),
                _ => payload.clone(),
            }
        });
        call.with_payload(payload.await)
    }

    /// An API is remembered only once a call to it has worked.
    async fn try_other_apis(&self, call: &Call, own: Api, operation: Operation, mut refusal: Failure) -> Outcome {
        if !call.payload.readable {
            return Err(refusal);
        }
        let was_unauthorised = refusal.status == StatusCode::UNAUTHORIZED;
        for api in Api::ALL.into_iter().filter(|api| *api != own) {
            match self.send_as(call, api).await {
                Ok(reply) => {
                    // Where the API has been seen to work, a bare 404 may be a relay in the middle of a restart.
                    let is_proof = !call.target.upstream.state.has_served[own as usize].load(Relaxed)
                        || fault::message(&refusal.body).contains("model");
                    if operation == Operation::Converse && is_proof {
                        self.memory.apis.keep(call, own, api);
                    }
                    return Ok(reply);
                }
                Err(failure) if was_unauthorised && failure.fault == refusal.fault => break,
                Err(failure) if lacks_route(&failure, call) => {}
                // Another API may be able to express the request.
                Err(failure) if errors::is_untranslatable(&failure) => {
                    refusal = if was_unauthorised { refusal } else { failure }
                }
                Err(failure) => return Err(errors::in_dialect(failure, own)),
            }
        }
        Err(refusal)
    }
}

fn lacks_route(failure: &Failure, call: &Call) -> bool {
    failure.own.is_none() && fault::is_missing_route(failure.status, &failure.body, call.payload.model())
}

/// A server with no Messages API may look for a bearer token before it looks at the path, as DeepSeek's does.
fn may_lack_api(failure: &Failure, call: &Call, own: Api) -> bool {
    let sent_bearer = || call.request.caller.credentials.iter().any(|(name, _)| name == http::header::AUTHORIZATION);
    let wants_bearer = || {
        (own, failure.status) == (Api::Messages, StatusCode::UNAUTHORIZED)
            && call.target.upstream.settings.auth.is_none()
            && !(failure.own.is_some() || sent_bearer() || fault::has_anthropic_envelope(&failure.body))
    };
    lacks_route(failure, call) || wants_bearer()
}
