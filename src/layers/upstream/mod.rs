//! The bottom of the stack: makes one attempt, and frames and classifies what comes back.

mod events;
mod reading;
mod request;

use std::error::Error;

use tokio::time::{Instant, timeout_at};

pub use request::VIA;

use crate::call::{Buffers, Call, Code, Failure, Handler, Outcome, Step};
use crate::dialect::fault::Fault;
use crate::upstream::Upstream;

pub struct Exchange {
    pub buffers: Buffers,
}

impl Handler for Exchange {
    async fn call(&self, call: Call) -> Outcome {
        let mut attempt = UnderWay::begin(&call);
        let outcome = self.exchange(&call, attempt.began).await;
        (attempt.status, attempt.error) = match &outcome {
            Ok(reply) => (Some(reply.status.as_u16()), None),
            Err(failure) => (failure.own.is_none().then_some(failure.status.as_u16()), Some(failure.label())),
        };
        outcome
    }
}

impl Exchange {
    async fn exchange(&self, call: &Call, began: Instant) -> Outcome {
        let upstream = &call.upstream;
        let deadline = began + upstream.settings.first_byte_timeout;
        match timeout_at(deadline, upstream.send(request::build(call)?)).await {
            Ok(Ok(response)) => reading::read(call, response, deadline, &self.buffers).await,
            Ok(Err(error)) if error.is_connect() => Err(unreachable(upstream, &error)),
            Ok(Err(error)) => {
                Err(bad_response(upstream, &format!("closed the connection without a reply ({})", causes(&error))))
            }
            Err(_) => Err(timed_out(upstream, "first_byte_timeout")),
        }
    }
}

/// Notes an attempt in the trace, also one that is cancelled.
struct UnderWay<'a> {
    call: &'a Call,
    began: Instant,
    status: Option<u16>,
    error: Option<&'static str>,
}

impl<'a> UnderWay<'a> {
    fn begin(call: &'a Call) -> Self {
        let mut record = call.trace().record();
        record.attempts += 1;
        record.under_way += 1;
        Self { call, began: Instant::now(), status: None, error: Some("cancelled") }
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let call = self.call;
        call.trace().record().under_way -= 1;
        call.trace().note(Step::Attempt {
            upstream: call.upstream.name.clone(),
            model: call.payload.model.clone(),
            status: self.status,
            error: self.error,
            duration_ms: self.began.elapsed().as_millis() as u64,
            errand: call.errand.is_some(),
        });
    }
}

fn unreachable(upstream: &Upstream, error: &dyn Error) -> Failure {
    let causes = causes(error);
    let is_untrusted = causes.contains("certificate");
    let fix = if is_untrusted {
        "if it has a private authority, name that in `SSL_CERT_FILE`"
    } else {
        "check its `url` and `proxy`"
    };
    let message =
        format!("cannot connect to upstream `{}` at {} ({causes}); {fix}", upstream.name, upstream.settings.url);
    let mut failure = Failure::own(Code::UPSTREAM_UNREACHABLE, message);
    if is_untrusted {
        failure.fault = Fault::Misconfigured;
    }
    failure
}

fn bad_response(upstream: &Upstream, what: &str) -> Failure {
    Failure::own(Code::UPSTREAM_BAD_RESPONSE, format!("upstream `{}` {what}", upstream.name))
}

fn timed_out(upstream: &Upstream, setting: &str) -> Failure {
    Failure::own(
        Code::UPSTREAM_TIMEOUT,
        format!("upstream `{}` was silent for longer than its `{setting}`", upstream.name),
    )
}

/// What lies under an error of the HTTP client, whose own words say only that there was one.
fn causes(error: &dyn Error) -> String {
    let causes: Vec<_> =
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string).collect();
    if causes.is_empty() { error.to_string() } else { causes.join(": ") }
}
