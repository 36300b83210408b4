//! Reads an upstream's refusal for its size, and adds the gateway's advice to it.

use http::{StatusCode, header};

use crate::call::{Call, Code, Failure};
use crate::dialect::fault::Fault;
use crate::dialect::{Origin, Overflow};
use crate::runtime::cpu;

/// Corrects the fault of an overflow that only quotes the request. Tells whether its figures hold for other calls.
pub async fn verify(failure: &mut Failure, sent: &Call) -> bool {
    let Fault::Overflow(overflow) = failure.fault else { return true };
    let (error, request) = (failure.body.clone(), sent.payload.bytes.clone());
    let origin = cpu::run_for(request.len(), move || overflow.origin(&error, &request)).await;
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
