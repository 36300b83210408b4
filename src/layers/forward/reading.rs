//! Reads an upstream's reply: whole where the layers must look at it, else as it comes.

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Method, StatusCode, header};
use tokio::time::Instant;

use super::download::{Download, Opaque, UNDECODABLE, beat};
use super::{Attempt, bad_response, events};
use crate::call::{Body, Buffers, Call, Code, Encoding, Failure, Flow, MAX_HELD_REPLY, Outcome, Reply};
use crate::dialect::fault::Fault;
use crate::dialect::{self, Kind, Whole, sse};
use crate::json::Node;
use crate::upstream::{ReplyBody, Upstream};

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
        // The status has said what matters.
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

/// Decides whether a whole reply is an answer or a failure.
pub fn classify(call: &Call, head: Parts, bytes: Bytes, whole: Whole) -> Outcome {
    let start = bytes.trim_ascii_start().first();
    let is_page = start == Some(&b'<') || (start != Some(&b'{') && content_type_is(&head.headers, "text/html"));
    let rules = &call.target.upstream.settings.errors;
    match whole {
        _ if !head.status.is_success() => Err(Failure::upstream(head.status, head.headers, bytes, rules)),
        // Under a 200, an SDK would hand the error to its app as an answer.
        Whole::Error => Err(Failure::upstream(dialect::fault::implied_status(&bytes), head.headers, bytes, rules)),
        _ if is_page => Err(web_page(&call.target.upstream)),
        Whole::Broken if head.status == StatusCode::OK => {
            Err(bad_response(&call.target.upstream, "sent a reply that is empty, cut off or not JSON"))
        }
        Whole::Aborted(usage) => Err(bad_response(&call.target.upstream, &aborted(&bytes)).billed(usage)),
        Whole::Overflow(usage) => Err(window_is_full().billed(usage)),
        // xAI answers a deferred completion with its id alone.
        Whole::Empty(usage) if head.status == StatusCode::OK && !call.payload.root().get("deferred").is_true() => {
            Err(bad_response(&call.target.upstream, "sent a reply with no answer in it").billed(usage))
        }
        Whole::Broken | Whole::Empty(_) => Ok(Reply::whole(head.status, head.headers, bytes)),
        Whole::Answer(usage) => {
            Ok(Reply { status: head.status, headers: head.headers, body: Body::Whole { bytes, usage } })
        }
    }
}

/// An overflow that was reported as the finish reason of an empty answer.
pub fn window_is_full() -> Failure {
    let message = "the input fills the model's context window, so its answer was empty; shorten the input";
    let mut failure = Failure::own(Code::CONTEXT_LENGTH_EXCEEDED, message);
    failure.fault = Fault::Overflow(Default::default());
    failure
}

/// What an upstream did, given the reply or event in which it gave up.
pub fn aborted(document: &[u8]) -> String {
    let reason =
        dialect::abnormal_reason(Node::new(document)).map(|reason| format!(" with the finish reason `{reason}`"));
    format!("broke its answer off{}", reason.unwrap_or_default())
}

fn content_type_is(headers: &HeaderMap, expected: &str) -> bool {
    let start = headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..expected.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(expected.as_bytes()))
}

fn web_page(upstream: &Upstream) -> Failure {
    bad_response(
        upstream,
        "answered with a web page; it may be busy, or its `url` may be the site's rather than the API's",
    )
}
