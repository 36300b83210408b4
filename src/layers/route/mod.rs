//! Chooses the model and upstream for a call, and the next ones when those cannot answer.

mod listing;
mod relays;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use listing::Spellings;
pub use table::Routes;

use crate::call::{Call, Code, Failure, Outcome, Reply, Target};
use crate::dialect::fault::Fault;
use crate::dialect::{Kind, Payload};
use crate::headers::header_text;
use crate::layers::support::async_layer::Next;
use crate::telemetry::{Step, Telemetry};

const MODEL_HEADER: &str = "x-outrigger-model";

pub struct Route {
    routes: Arc<Routes>,
    spellings: Arc<Spellings>,
    telemetry: Arc<Telemetry>,
    next: Next,
}

impl Route {
    pub fn new(routes: &Arc<Routes>, spellings: &Arc<Spellings>, telemetry: &Arc<Telemetry>, next: Next) -> Self {
        Self { routes: routes.clone(), spellings: spellings.clone(), telemetry: telemetry.clone(), next }
    }

    pub async fn call(&self, call: Call) -> Outcome {
        if call.endpoint().kind == Kind::Models && self.routes.adds_to_model_list() {
            return Box::pin(self.list_models(call)).await;
        }
        if let Some(lookup) = self.model_lookup(&call) {
            return self.next.run(lookup).await;
        }
        let asked = self.routes.asked(&call);
        let fallbacks = self.routes.model(asked).map_or(&[][..], |model| &model.fallbacks);
        let (mut outcome, name) = if fallbacks.is_empty() {
            self.ask(&call, asked, false).await
        } else {
            Box::pin(self.ask_in_turn(&call, fallbacks)).await
        };
        if *name != *call.payload.model() {
            let headers = match &mut outcome {
                Ok(reply) => &mut reply.headers,
                Err(failure) => &mut failure.headers,
            };
            headers.insert(MODEL_HEADER, header_text(&name));
        }
        outcome
    }
}

/// The model that `reply` came from. An alias or a fallback makes it differ from the one `asked` for.
pub fn answering_model(reply: &Reply, asked: &str) -> String {
    match reply.headers.get(MODEL_HEADER) {
        Some(name) => percent_encoding::percent_decode(name.as_bytes()).decode_utf8_lossy().into_owned(),
        None => asked.to_owned(),
    }
}

impl Route {
    /// Sends `call` to the model that `asked` names, and gives the name that the upstream saw.
    async fn ask(&self, call: &Call, asked: &str, has_fallback: bool) -> (Outcome, Arc<str>) {
        let model = self.routes.model(asked);
        if let Some(model) = model.filter(|model| model.relays.len() > 1) {
            return (Box::pin(self.ask_relays(call, model, has_fallback)).await, model.name.as_str().into());
        }
        let upstream = self.routes.upstream(model.map(Arc::as_ref), call.endpoint());
        let routed = if model.is_none() && !has_fallback && Arc::ptr_eq(upstream, &call.target.upstream) {
            call.clone()
        } else {
            let target = Target::new(upstream.clone(), call.target.endpoint.clone());
            call.with_target(Target { model: model.cloned(), has_fallback, ..target })
        };
        self.send(routed, model.map_or(asked, |model| model.upstream_name())).await
    }

    /// Sends a call that has its target, for the model that the upstream calls `name`.
    async fn send(&self, routed: Call, name: &str) -> (Outcome, Arc<str>) {
        let corrected = self.spellings.recall(&routed, name);
        let spelling = corrected.as_deref().unwrap_or(name);
        let is_as_sent = spelling == routed.payload.model() && routed.endpoint().deployment().is_none();
        let routed = if is_as_sent { routed } else { Box::pin(renamed(routed, spelling)).await };
        match self.next.run(routed.clone()).await {
            Err(failure) if failure.fault == Fault::UnknownModel => Box::pin(self.respell(routed, name, failure)).await,
            outcome => (outcome, routed.payload.model.clone().unwrap_or_default()),
        }
    }

    /// Tries the name as the upstream's list spells it, and remembers that only if it works.
    async fn respell(&self, routed: Call, name: &str, failure: Failure) -> (Outcome, Arc<str>) {
        let Some(spelling) = self.listed_spelling(&routed).await else {
            if !failure.status.is_server_error() {
                self.spellings.forget(&routed, name);
            }
            return (Err(failure), routed.payload.model().into());
        };
        let outcome = self.next.run(renamed(routed.clone(), &spelling).await).await;
        if outcome.is_ok() {
            self.spellings.remember(&routed, name, spelling.clone());
        }
        (outcome, spelling)
    }

    /// Asks the caller's model, then its fallbacks.
    async fn ask_in_turn(&self, call: &Call, fallbacks: &[String]) -> (Outcome, Arc<str>) {
        let asked = self.routes.asked(call);
        let mut first = None;
        // A hedge skips the upstream that hung, so it asks this model only if the model has other upstreams.
        if !call.is_hedge() || self.routes.model(asked).is_some_and(|model| model.relays.len() > 1) {
            match self.ask(call, asked, true).await {
                (Err(failure), name) if calls_for_fallback(call, &failure) => first = Some((failure, name)),
                answered => return answered,
            }
        }
        if !call.on_payload(Payload::names_stored_state).await {
            let mut reason = first.as_ref().map_or(Fault::Timeout.label(), |(failure, _)| failure.label());
            for fallback in fallbacks.iter().take_while(|_| call.request.is_awaited()) {
                call.trace().note(Step::Fallback { model: fallback.as_str().into(), reason });
                let labels = [self.routes.real_name(asked), fallback, reason];
                self.telemetry.metrics.fallbacks.with_label_values(&labels).inc();
                let is_last = fallbacks.last() == Some(fallback);
                match self.ask(call, fallback, !is_last).await {
                    (Err(next), _) => reason = next.label(),
                    answered => return answered,
                }
            }
        }
        match first.filter(|(failure, _)| !matches!(failure.own, Some((Code::CIRCUIT_OPEN, _)))) {
            // The caller asked for the first model, so that model's error is the one it can act on.
            Some((failure, name)) => (Err(failure), name),
            // The first model was skipped in favour of the fallbacks, so it is tried now.
            None => self.ask(call, asked, false).await,
        }
    }
}

async fn renamed(mut call: Call, name: &str) -> Call {
    if let Some(endpoint) = call.endpoint().deploying(name) {
        call = call.with_target(Target { endpoint: Arc::new(endpoint), ..call.target.clone() });
    }
    if name != call.payload.model() {
        let name = name.to_owned();
        call = call.with_payload(call.on_payload(move |payload| payload.with_model(&name)).await);
    }
    call
}

fn calls_for_fallback(call: &Call, failure: &Failure) -> bool {
    match failure.fault {
        Fault::Unreachable | Fault::Misconfigured | Fault::Throttled | Fault::NoCredit | Fault::Unavailable => true,
        Fault::UnknownModel | Fault::Blocked | Fault::AboveLimit => true,
        fault => fault.is_transient() && call.may_resend(),
    }
}
