//! Sees each request as its caller does: adds the gateway's headers, and reports the request when it is over.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::call::{Body, Call, End, Outcome, Request};
use crate::layers::support::async_layer::Next;
use crate::layers::translate::failure_reply;
use crate::telemetry::{Finished, Record, RequestId, Step, Telemetry};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-outrigger-request-id");
const ATTEMPTS: HeaderName = HeaderName::from_static("x-outrigger-attempts");
const QUEUE_MS: HeaderName = HeaderName::from_static("x-outrigger-queue-ms");
const COST: HeaderName = HeaderName::from_static("x-outrigger-cost-usd");
/// nginx's status for a caller who left before the reply began.
const CALLER_LEFT: u16 = 499;

pub struct Observe {
    pub telemetry: Arc<Telemetry>,
    /// Set if bodies are captured: the configured keys, to hide in them.
    pub secrets: Option<Arc<[String]>>,
    pub next: Next,
}

impl Observe {
    pub async fn call(&self, call: Call) -> Outcome {
        let mut watch = Watch {
            telemetry: self.telemetry.clone(),
            request: call.request.clone(),
            model: call.payload.model.clone(),
            stream: call.payload.stream,
            status: CALLER_LEFT,
            error: End::Abandoned.error(),
            cause: None,
            first_token: None,
            received: self
                .secrets
                .clone()
                .filter(|_| call.payload.readable)
                .map(|secrets| (call.payload.bytes.clone(), secrets)),
        };
        let outcome = self.next.run(call).await;
        watch.error = outcome.as_ref().err().map(|failure| failure.label());
        watch.cause = outcome.as_ref().err().and_then(|failure| Some(failure.own.as_ref()?.1.clone()));
        let mut reply = outcome.unwrap_or_else(|failure| failure_reply(failure, &watch.request, watch.stream));
        watch.status = reply.status.as_u16();

        let record = watch.request.trace.record();
        stamp(&mut reply.headers, watch.request.id, &record);
        let cost = record.known_cost();
        drop(record);
        match (&reply.body, cost) {
            (Body::Flow(flow), _) => watch.first_token = flow.is_events.then(|| watch.request.trace.started.elapsed()),
            (Body::Whole { .. }, Some(cost)) if !watch.stream => {
                if let Ok(cost) = HeaderValue::from_bytes(cost.decimal(&mut Default::default())) {
                    reply.headers.insert(COST, cost);
                }
            }
            (Body::Whole { .. }, _) => {}
        }
        reply.on_end(move |ending| watch.end(ending.end));
        Ok(reply)
    }
}

/// Adds the headers that every proxied reply has.
pub fn stamp(headers: &mut HeaderMap, id: u64, record: &Record) {
    let number = |number: u64| match number {
        0 => const { HeaderValue::from_static("0") },
        1 => const { HeaderValue::from_static("1") },
        _ => number.into(),
    };
    if let Ok(id) = HeaderValue::from_bytes(&RequestId(id).digits()) {
        headers.insert(REQUEST_ID, id);
    }
    headers.insert(ATTEMPTS, number(record.attempts.into()));
    headers.insert(QUEUE_MS, number(record.queued.as_millis() as u64));
}

/// Reports the request when dropped, so that one whose caller left is reported too.
struct Watch {
    telemetry: Arc<Telemetry>,
    request: Arc<Request>,
    model: Option<Arc<str>>,
    stream: bool,
    status: u16,
    error: Option<&'static str>,
    cause: Option<String>,
    first_token: Option<Duration>,
    /// The request's body and the keys to hide in it, if bodies are captured.
    received: Option<(bytes::Bytes, Arc<[String]>)>,
}

impl Watch {
    fn end(mut self, end: End) {
        self.error = end.error().or(self.error);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let request = &self.request;
        let mut record = request.trace.record();
        let last_attempt = record.steps.iter().rev().find_map(|(_, step)| match step {
            Step::Attempt { upstream, upstream_request_id, is_subrequest: false, .. } => {
                Some((upstream.clone(), upstream_request_id.clone()))
            }
            _ => None,
        });
        let ((upstream, upstream_request_id), sent) = (last_attempt.unzip(), record.sent.take());
        let finished = Finished {
            id: RequestId(request.id),
            ended: std::time::SystemTime::now(),
            route: request.endpoint.kind.label(),
            model: self.model.take(),
            agent: request.caller.agent.clone(),
            client: request.caller.client.clone(),
            stream: self.stream,
            status: self.status,
            error: self.error,
            cause: self.cause.take().or(record.cut_cause.take().filter(|_| self.error.is_some())),
            duration: request.trace.started.elapsed(),
            first_token: self.first_token,
            queued: record.queued,
            attempts: record.attempts,
            usage: record.usage,
            cost_usd: record.known_cost(),
            upstream,
            upstream_request_id: upstream_request_id.flatten(),
            steps: std::mem::take(&mut record.steps),
        };
        // The call may run on without its caller, and its cost is known only then.
        if self.error == End::Abandoned.error() && finished.attempts > 0 {
            let (telemetry, early) = (self.telemetry.clone(), finished.clone());
            record.on_end = Some(Box::new(move |record| telemetry.history.amend(early, record)));
        }
        drop(record);
        if let Some(span) = &request.span {
            span.set("outrigger.request_id", finished.id.to_string());
            span.set("outrigger.attempts", i64::from(finished.attempts));
            span.set("outrigger.queue_ms", finished.queued.as_millis() as i64);
            span.set("gen_ai.agent.name", finished.agent.clone());
            finished.model.clone().into_iter().for_each(|model| span.set("gen_ai.request.model", model));
            span.end(Some(finished.status), finished.usage, finished.error);
        }
        if let Some((received, secrets)) = self.received.take() {
            let request = self.request.clone();
            let redact = Box::new(move |body: &mut _| {
                crate::call::redact(body, secrets.iter().map(String::as_str));
                request.caller.redact(body);
            });
            self.telemetry.history.capture(&finished, received, sent, redact);
        }
        self.telemetry.finished(finished);
    }
}
