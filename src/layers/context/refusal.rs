//! Checks whether an upstream's refusal is about the request's size, and adds the gateway's advice to it.

use http::{StatusCode, header};

use crate::call::{Call, Code, Failure};
use crate::dialect::fault::Fault;
use crate::dialect::{Origin, Overflow, speaks_of_length};
use crate::runtime::cpu;

/// No model refuses a shorter body for its length.
const SHORTEST_SUSPECT_BYTES: usize = 4096;

/// Whether an error that no rule knows may be an overflow. Some relays report every refusal as a 500.
pub async fn may_be_overflow(failure: &Failure, sent: &Call) -> bool {
    let is_refusal = matches!(
        (failure.fault, failure.status.as_u16()),
        (Fault::Rejected, 200 | 400 | 403 | 413 | 422 | 424) | (Fault::ServerError, 500 | 502)
    );
    let (error, is_server_error) = (failure.body.clone(), failure.fault == Fault::ServerError);
    is_refusal
        && failure.own.is_none()
        && sent.payload.bytes.len() >= SHORTEST_SUSPECT_BYTES
        && sent.may_resend()
        && sent.on_payload(move |payload| speaks_of_length(&error, is_server_error, &payload.bytes)).await
}

/// Reclassifies an overflow error that only quotes the request. Returns whether its figures hold for other calls.
pub async fn verify(failure: &mut Failure, sent: &Call) -> bool {
    let (Fault::Overflow(overflow), None) = (failure.fault, &failure.own) else { return true };
    let (error, request) = (failure.body.clone(), sent.payload.bytes.clone());
    let upstream = sent.target.upstream.clone();
    let origin =
        cpu::run_for(request.len(), move || overflow.origin(&error, &request, &upstream.settings.errors)).await;
    failure.fault = match origin {
        Origin::Upstream | Origin::LimitQuoted => failure.fault,
        Origin::WordsQuoted => Fault::Overflow(Overflow::default()),
        Origin::Request if failure.status == StatusCode::TOO_MANY_REQUESTS => Fault::Throttled,
        Origin::Request if failure.status.is_server_error() => Fault::ServerError,
        Origin::Request => Fault::Rejected,
    };
    origin == Origin::Upstream
}

/// The upstream's own error, with `hint` after its message.
pub fn with_hint(mut refusal: Failure, hint: &str) -> Failure {
    match Overflow::with_hint(&refusal.body, hint).filter(|_| !refusal.status.is_success()) {
        Some(body) => {
            refusal.body = body.into();
            refusal.headers.remove(header::CONTENT_LENGTH);
            refusal
        }
        None => Failure::own(Code::CONTEXT_LENGTH_EXCEEDED, format!("the input exceeds the context window; {hint}")),
    }
}
