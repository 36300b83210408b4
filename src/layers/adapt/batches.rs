//! Sends a request for embeddings in batches, and answers as if it had been one.

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::call::{Body, Call, Code, Failure, MAX_HELD_REPLY, Outcome, Reply, Target};
use crate::dialect::codec::Adaptations;
use crate::dialect::request_fix::RequestFix;
use crate::dialect::{Payload, embeddings};
use crate::layers::support::async_layer::Next;
use crate::pacing::Ticket;
use crate::runtime::cpu;
use crate::units::Usage;

const AT_ONCE: usize = 4;
/// OpenAI's limit on inputs per request, so that a full request can still be sent in batches of one.
const MAX_BATCHES: usize = 2048;

pub fn split(payload: &Payload, fixes: &[RequestFix], notes: &mut Adaptations) -> Vec<(Payload, usize)> {
    let Some(RequestFix::Batch(size)) = fixes.iter().find(|fix| matches!(fix, RequestFix::Batch(_))) else {
        return Vec::new();
    };
    let batches = embeddings::split(payload, *size, MAX_BATCHES);
    if !batches.is_empty() {
        notes.push(format!("split input into {} batches of {size}", batches.len()));
    }
    batches
}

/// The first batch goes alone, so that a size which is still too large costs one refusal.
pub async fn send(next: &Next, call: &Call, batches: &[(Payload, usize)]) -> Outcome {
    let unusable = |what: &str| {
        let message = format!("upstream `{}` {what}; send fewer inputs at once", call.target.upstream.name);
        Failure::own(Code::UPSTREAM_BAD_RESPONSE, message).spent()
    };
    let send = |at: usize| {
        let target = Target { ticket: Ticket::next(), ..call.target.clone() };
        next.run(call.with_payload(batches[at].0.clone()).with_target(target))
    };
    let first = send(0).await?;
    let (status, headers) = (first.status, first.headers.clone());
    let others = stream::iter(1..batches.len()).map(send).buffered(AT_ONCE);
    let mut replies = std::future::ready(Ok(first)).into_stream().chain(others);
    let (mut parts, mut total, mut held) = (Vec::new(), Usage::default(), 0);
    while let Some(reply) = replies.try_next().await? {
        let Body::Whole { bytes, usage } = reply.body else { return Err(unusable("answered a batch with a stream")) };
        total += usage.unwrap_or_default();
        held += bytes.len();
        if held > MAX_HELD_REPLY {
            return Err(unusable("sent more than the 256 MiB of embeddings that the gateway holds"));
        }
        parts.push((bytes, batches[parts.len()].1));
    }
    let joined = cpu::pass(held, move || embeddings::join(&parts)).await;
    let bytes = joined.ok_or_else(|| unusable("did not give one embedding for each input of a batch"))?.into();
    Ok(Reply { status, headers, body: Body::Whole { bytes, usage: Some(total) } })
}
