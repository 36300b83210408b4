//! Reads an upstream's reply: whole where the layers must look at it, else as it comes.

use bytes::Bytes;
use http::{Method, header};
use tokio::time::Instant;

use super::download::{Download, Opaque, UNDECODABLE, beat};
use super::failures::{bad_response, classify, content_type_is, web_page};
use super::{Attempt, events};
use crate::call::{Body, Buffers, Encoding, Flow, MAX_HELD_REPLY, Outcome, Reply};
use crate::dialect::{self, Kind, sse};
use crate::upstream::ReplyBody;

pub async fn read(
    attempt: &Attempt,
    response: http::Response<ReplyBody>,
    deadline: Instant,
    buffers: &Buffers,
) -> Outcome {
    let call = &attempt.call;
    let (mut head, body) = response.into_parts();
    crate::headers::remove_hop_by_hop(&mut head.headers);
    let (endpoint, mut download) = (call.endpoint(), Download::new(call, body, deadline));
    let (is_success, mut encoding) = (head.status.is_success(), Encoding::of(&head.headers));
    let is_inspected = endpoint.kind.is_metered() || endpoint.kind == Kind::Models;
    let says_events = content_type_is(&head.headers, "text/event-stream");

    if is_success && (endpoint.method == Method::HEAD || !is_inspected || encoding == Encoding::Unknown) {
        if endpoint.kind == Kind::Stateless && content_type_is(&head.headers, "text/html") {
            return Err(web_page(&call.target.upstream));
        }
        let flow = Flow::new(Opaque(download), false);
        return Ok(Reply { status: head.status, headers: head.headers, body: Body::Flow(flow) });
    }
    head.headers.remove(header::CONTENT_LENGTH);
    let may_be_events = is_success && (says_events || call.payload.stream);
    if may_be_events && let Some(decoder) = encoding.decoder() {
        (download.decoder, encoding) = (Some(decoder), Encoding::Identity);
        head.headers.remove(header::CONTENT_ENCODING);
    }
    if is_success && !says_events {
        download.skip_keep_alives(call, &head.headers).await?;
    }
    // Relays mislabel streams, so the first bytes decide.
    if may_be_events && (says_events || download.unread.as_deref().is_some_and(sse::starts_a_stream)) {
        return Box::pin(events::open(call, attempt.hides_usage, head, download, buffers)).await;
    }
    let on_part = || if is_success { beat(call, &head.headers) } else { Default::default() };
    let mut bytes = match download.whole(buffers, on_part).await {
        Ok(bytes) => bytes,
        // An error status is enough to classify the failure without its body.
        Err(_) if !is_success => Bytes::new(),
        Err(failure) => return Err(failure),
    };
    if !matches!(encoding, Encoding::Identity | Encoding::Unknown) && !bytes.is_empty() {
        let plain =
            Box::pin(encoding.decode(bytes, MAX_HELD_REPLY)).await.ok().filter(|plain| plain.len() <= MAX_HELD_REPLY);
        bytes = buffers.count(plain.ok_or_else(|| bad_response(&call.target.upstream, UNDECODABLE))?);
        head.headers.remove(header::CONTENT_ENCODING);
    }
    let (dialect, kind, body) = (call.dialect(), endpoint.kind, bytes.clone());
    let whole = crate::runtime::cpu::pass(bytes.len(), move || dialect::read_whole(dialect, kind, &body)).await;
    classify(call, head, bytes, whole)
}
