//! The bottom of the stack: makes one attempt, and frames and classifies what comes back.

mod download;
mod events;
mod failures;
mod reading;
mod report;
mod request;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::{Instant, timeout_at};

use failures::{bad_response, timed_out};
pub use failures::{causes, unreachable};

use crate::call::{Buffers, Call, Outcome};
use crate::telemetry::spans::Span;
use crate::telemetry::{Step, UpstreamError};
use crate::upstream::SendError;

/// One attempt to send a call upstream.
pub struct Attempt {
    pub call: Call,
    /// The gateway asked for the stream's usage and the caller did not, so that event is left out.
    pub hides_usage: bool,
    /// True while the upstream may have the request. Shared, so that it can be read after the attempt is cancelled.
    pub is_sent: Arc<AtomicBool>,
}

pub struct Forward {
    pub buffers: Buffers,
    pub captures: bool,
}

impl Forward {
    pub async fn call(&self, sending: Attempt) -> Outcome {
        let call = &sending.call;
        let mut attempt = UnderWay::begin(call);
        if self.captures && !call.is_subrequest() && call.payload.readable {
            call.trace().record().sent = Some(call.payload.bytes.clone());
        }
        let span = call.request.span.as_ref().and_then(|parent| begin_span(parent, call));
        let mut outcome = self.exchange(&sending, attempt.began, span.as_ref()).await;
        (attempt.status, attempt.error) = match &outcome {
            Ok(reply) => (Some(reply.status.as_u16()), None),
            Err(failure) => (failure.own.is_none().then_some(failure.status.as_u16()), Some(failure.label())),
        };
        attempt.request_id =
            report::request_id(outcome.as_ref().map_or_else(|failure| &failure.headers, |reply| &reply.headers));
        if let Err(failure) = &outcome {
            attempt.upstream_error = report::upstream_error(&call.request, &failure.body, |body| call.redact(body));
        }
        match (span, &mut outcome) {
            (Some(span), Ok(reply)) => {
                let status = attempt.status;
                reply.on_end(move |ending| span.end(status, ending.usage, ending.end.error()));
            }
            (Some(span), Err(_)) => span.end(attempt.status, None, attempt.error),
            (None, _) => {}
        }
        outcome
    }

    async fn exchange(&self, attempt: &Attempt, began: Instant, span: Option<&Span>) -> Outcome {
        let Attempt { call, is_sent, .. } = attempt;
        let upstream = &call.target.upstream;
        let deadline = began + call.request.timeout(upstream.settings.first_byte_timeout);
        let sent = {
            let mut request = request::build(call, request::derived_key(call).await)?;
            span.inspect(|span| span.inject(request.headers_mut()));
            upstream.send_noting(request, |sent| is_sent.store(sent, Ordering::Relaxed))
        };
        match timeout_at(deadline, sent).await {
            Ok(Ok(response)) => reading::read(attempt, response, deadline, &self.buffers).await,
            Ok(Err(error @ SendError::Connect(_))) => Err(unreachable(upstream, &error)),
            Ok(Err(error)) => {
                Err(bad_response(upstream, &format!("closed the connection without a reply ({})", causes(&error))))
            }
            Err(_) if !is_sent.load(Ordering::Relaxed) => {
                Err(unreachable(upstream, &SendError::Connect("no connection within `first_byte_timeout`".into())))
            }
            Err(_) => Err(timed_out(upstream, "first_byte_timeout")),
        }
    }
}

fn begin_span(parent: &Span, call: &Call) -> Option<Span> {
    let span = parent.attempt(call.endpoint().kind, call.payload.model())?;
    span.set("gen_ai.provider.name", if call.endpoint().anthropic { "anthropic" } else { "openai" });
    span.set("gen_ai.request.stream", call.payload.stream);
    if let Some(most) = call.payload.max_tokens.and_then(|most| i64::try_from(most).ok()) {
        span.set("gen_ai.request.max_tokens", most);
    }
    span.set("server.address", call.target.upstream.settings.url.host_name().to_owned());
    span.set("server.port", i64::from(call.target.upstream.settings.url.port()));
    span.set("outrigger.upstream", call.target.upstream.name.clone());
    Some(span)
}

/// Notes an attempt in the trace, also one that is cancelled.
struct UnderWay<'a> {
    call: &'a Call,
    began: Instant,
    status: Option<u16>,
    error: Option<&'static str>,
    request_id: Option<Arc<str>>,
    upstream_error: Option<Box<UpstreamError>>,
}

impl<'a> UnderWay<'a> {
    fn begin(call: &'a Call) -> Self {
        let mut record = call.trace().record();
        record.attempts += 1;
        record.under_way += 1;
        Self {
            call,
            began: Instant::now(),
            status: None,
            error: Some("cancelled"),
            request_id: None,
            upstream_error: None,
        }
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let call = self.call;
        call.trace().record().under_way -= 1;
        call.trace().note(Step::Attempt {
            upstream: call.target.upstream.name.clone(),
            model: call.payload.model.clone(),
            status: self.status,
            error: self.error,
            duration_ms: self.began.elapsed().as_millis() as u64,
            is_subrequest: call.is_subrequest(),
            upstream_request_id: self.request_id.take(),
            upstream_error: self.upstream_error.take(),
        });
    }
}
