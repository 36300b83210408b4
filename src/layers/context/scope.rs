//! Which calls are alike enough to share a limit.

use crate::call::Call;
use crate::runtime::cpu;

pub type Key = [u8; 32];

/// Prefixes of the headers known not to affect which host or window serves a call. Any other header may.
#[rustfmt::skip]
const NOT_ROUTING: [&str; 24] = [
    "accept", "content-", "user-agent", "x-stainless-", "anthropic-version", "trace", "baggage", "sentry-", "b3", "x-b3-",
    "x-datadog-", "x-amzn-trace-", "x-request-", "x-correlation-", "x-forwarded-", "forwarded", "x-real-ip", "via",
    "origin", "referer", "sec-", "cookie", "date", "x-codex-turn-",
];
/// Suffixes of the headers that only identify a call or session.
const IDS: [&str; 5] = ["request-id", "session-id", "session_id", "conversation_id", "idempotency-key"];

/// A key for the upstream, the caller's credential and the model. It needs no pass over the body.
pub fn of_model(call: &Call) -> Key {
    let mut hasher = blake3::Hasher::new_keyed(&call.target.upstream.state.id);
    hasher.update(&call.request.caller.scope).update(call.payload.model().as_bytes()).finalize().into()
}

/// As [`of_model`], with the path, and each header and member that may route the call, in any order.
pub fn of_route(call: &Call) -> Key {
    let may_route = |name: &str| {
        !NOT_ROUTING.iter().any(|start| name.starts_with(start)) && !IDS.iter().any(|end| name.ends_with(end))
    };
    let digest = |name: &[u8], value: &[u8]| -> Key {
        blake3::Hasher::new().update(&name.len().to_le_bytes()).update(name).update(value).finalize().into()
    };
    let headers = call.request.headers.iter().filter(|(name, _)| may_route(name.as_str()));
    let mut digests: Vec<_> = headers.map(|(name, value)| digest(name.as_ref(), value.as_bytes())).collect();
    digests.extend(call.payload.routing_members().map(|(name, value)| digest(&name, value.raw())));
    digests.sort_unstable();
    let mut hasher = blake3::Hasher::new_keyed(&of_model(call));
    hasher.update(digests.as_flattened()).update(call.endpoint().path().as_bytes()).finalize().into()
}

/// [`of_route`], off the I/O thread if the body is large.
pub async fn route(call: &Call) -> Key {
    let call = call.clone();
    cpu::pass(call.payload.bytes.len(), move || of_route(&call)).await
}
