//! Chooses the model and upstream for a call, and the next ones when those cannot answer.

mod listing;
mod table;

use std::sync::Arc;

pub use listing::Spellings;
pub use table::Routes;

use crate::call::{Call, Failure, Handler, Outcome, Reply, Step, header_text};
use crate::dialect::fault::Fault;
use crate::dialect::{Kind, Payload};
use crate::telemetry::Telemetry;

const MODEL_HEADER: &str = "x-outrigger-model";

pub struct Route<H> {
    pub routes: Arc<Routes>,
    pub spellings: Arc<Spellings>,
    pub telemetry: Arc<Telemetry>,
    pub inner: H,
}

impl<H: Handler> Handler for Route<H> {
    async fn call(&self, call: Call) -> Outcome {
        if call.endpoint().kind == Kind::Models && self.routes.adds_to_model_list() {
            return Box::pin(self.list_models(call)).await;
        }
        if let Some(lookup) = self.model_lookup(&call) {
            return Box::pin(self.inner.call(lookup)).await;
        }
        let asked = call.payload.model();
        let (outcome, name) = self.ask(&call, asked).await;
        let (mut outcome, name) = match outcome {
            Err(failure) => Box::pin(self.recover(&call, name, failure)).await,
            answered => (answered, name),
        };
        if *name != *asked {
            let headers = match &mut outcome {
                Ok(reply) => &mut reply.headers,
                Err(failure) => &mut failure.headers,
            };
            headers.insert(MODEL_HEADER, header_text(&name));
        }
        outcome
    }
}

/// The model that `reply` came from, which an alias or a fallback makes another than the one `asked` for.
pub fn answering_model(reply: &Reply, asked: &str) -> String {
    match reply.headers.get(MODEL_HEADER) {
        Some(name) => percent_encoding::percent_decode(name.as_bytes()).decode_utf8_lossy().into_owned(),
        None => asked.to_owned(),
    }
}

impl<H: Handler> Route<H> {
    /// Sends `call` to the model that `asked` names, and gives the name that the upstream saw.
    async fn ask(&self, call: &Call, asked: &str) -> (Outcome, Arc<str>) {
        let routed = self.direct(call, asked).await;
        let name = routed.payload.model.clone().unwrap_or_default();
        (self.inner.call(routed).await, name)
    }

    async fn direct(&self, call: &Call, asked: &str) -> Call {
        let mut routed = call.clone();
        let model = self.routes.model(asked);
        let upstream = self.routes.upstream(model.map(Arc::as_ref), call.endpoint());
        if model.is_some() || !Arc::ptr_eq(upstream, &call.upstream) {
            (routed.model, routed.upstream) = (model.cloned(), upstream.clone());
        }
        let name = model.map_or(asked, |model| &model.name);
        let corrected = self.spellings.recall(&routed, name);
        let name = corrected.as_deref().unwrap_or(name);
        if name != call.payload.model() {
            let name = name.to_owned();
            routed.payload = call.on_payload(move |payload| payload.with_model(&name)).await;
        }
        routed
    }

    async fn recover(&self, call: &Call, mut name: Arc<str>, mut failure: Failure) -> (Outcome, Arc<str>) {
        let asked = call.payload.model();
        if failure.fault == Fault::UnknownModel && self.correct_spelling(&self.direct(call, asked).await).await {
            match self.ask(call, asked).await {
                (Err(again), corrected) => (failure, name) = (again, corrected),
                answered => return answered,
            }
        }
        let fallbacks = self.routes.model(asked).map_or(&[][..], |model| &model.fallbacks);
        if fallbacks.is_empty()
            || !calls_for_fallback(call, &failure)
            || call.on_payload(Payload::names_stored_state).await
        {
            return (Err(failure), name);
        }
        let mut reason = failure.label();
        for fallback in fallbacks.iter().take_while(|_| call.request.is_awaited()) {
            call.trace().note(Step::Fallback { model: fallback.as_str().into(), reason });
            self.telemetry.metrics.fallbacks.with_label_values(&[self.routes.real_name(asked), fallback, reason]).inc();
            match self.ask(call, fallback).await {
                (Err(next), _) => reason = next.label(),
                answered => return answered,
            }
        }
        // The caller asked for the first model, so that model's error is the one it can act on.
        (Err(failure), name)
    }
}

fn calls_for_fallback(call: &Call, failure: &Failure) -> bool {
    match failure.fault {
        Fault::Unreachable | Fault::Misconfigured | Fault::Throttled | Fault::NoCredit | Fault::Unavailable => true,
        // Relays report a model whose every channel is down in this way.
        Fault::UnknownModel => failure.status.is_server_error(),
        fault => fault.is_transient() && call.may_resend(),
    }
}
