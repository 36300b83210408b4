//! Tells an answer from a failure, and words each way in which an attempt can fail.

use std::error::Error;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, StatusCode, header};

use crate::call::{Body, Call, Code, Failure, Outcome, Reply};
use crate::dialect::fault::Fault;
use crate::dialect::{self, ReplyKind};
use crate::json::Node;
use crate::upstream::{Upstream, lacks_descriptors};

/// Decides whether a whole reply is an answer or a failure.
pub fn classify(call: &Call, head: Parts, bytes: Bytes, whole: ReplyKind) -> Outcome {
    let start = bytes.trim_ascii_start().first();
    let is_page = start == Some(&b'<') || (start != Some(&b'{') && content_type_is(&head.headers, "text/html"));
    let rules = &call.target.upstream.settings.errors;
    match whole {
        _ if !head.status.is_success() => Err(Failure::upstream(head.status, head.headers, bytes, rules)),
        // Under a 200, an SDK would hand the error to its app as an answer.
        ReplyKind::Error => Err(Failure::upstream(dialect::fault::implied_status(&bytes), head.headers, bytes, rules)),
        _ if is_page => Err(web_page(&call.target.upstream)),
        ReplyKind::Broken if head.status == StatusCode::OK => {
            Err(bad_response(&call.target.upstream, "sent a reply that is empty, cut off or not JSON"))
        }
        ReplyKind::Aborted(usage) => Err(bad_response(&call.target.upstream, &aborted(&bytes)).billed(usage)),
        ReplyKind::Overflow(usage) => Err(window_is_full().billed(usage)),
        // xAI answers a deferred completion with its id alone.
        ReplyKind::Empty(usage) if head.status == StatusCode::OK && !call.payload.root().get("deferred").is_true() => {
            Err(bad_response(&call.target.upstream, "sent a reply with no answer in it").billed(usage))
        }
        ReplyKind::Broken | ReplyKind::Empty(_) => Ok(Reply::whole(head.status, head.headers, bytes)),
        ReplyKind::Answer(usage) => {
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

/// Describes an aborted answer for an error message, given the reply or event that aborted it.
pub fn aborted(document: &[u8]) -> String {
    let reason =
        dialect::abnormal_reason(Node::new(document)).map(|reason| format!(" with the finish reason `{reason}`"));
    format!("broke its answer off{}", reason.unwrap_or_default())
}

pub fn content_type_is(headers: &HeaderMap, expected: &str) -> bool {
    let start = headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..expected.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(expected.as_bytes()))
}

pub fn web_page(upstream: &Upstream) -> Failure {
    bad_response(
        upstream,
        "answered with a web page; it may be busy, or its `url` may be the site's rather than the API's",
    )
}

pub fn unreachable(upstream: &Upstream, error: &(dyn Error + 'static)) -> Failure {
    if lacks_descriptors(error) {
        return Failure::own(
            Code::OVERLOADED,
            "the gateway has no file descriptor left; try again shortly, or raise `ulimit -n`",
        );
    }
    let causes = causes(error);
    let (fault, fix) = match () {
        () if causes.contains("certificate") => {
            (Fault::Misconfigured, "if it has a private authority, name that in `SSL_CERT_FILE`")
        }
        () if causes.contains("InvalidContentType") => {
            (Fault::Misconfigured, "it does not speak TLS, so start its `url` with `http://`")
        }
        () => (Fault::Unreachable, "check its `url` and `proxy`"),
    };
    let message =
        format!("cannot connect to upstream `{}` at {} ({causes}); {fix}", upstream.name, upstream.settings.url);
    let mut failure = Failure::own(Code::UPSTREAM_UNREACHABLE, message);
    failure.fault = fault;
    failure
}

pub fn bad_response(upstream: &Upstream, what: &str) -> Failure {
    Failure::own(Code::UPSTREAM_BAD_RESPONSE, format!("upstream `{}` {what}", upstream.name))
}

pub fn timed_out(upstream: &Upstream, setting: &str) -> Failure {
    Failure::own(
        Code::UPSTREAM_TIMEOUT,
        format!("upstream `{}` was silent for longer than its `{setting}`", upstream.name),
    )
}

/// The chain of causes of an HTTP client error, whose own message gives no detail.
pub fn causes(error: &dyn Error) -> String {
    let causes: Vec<_> =
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string).collect();
    if causes.is_empty() { error.to_string() } else { causes.join(": ") }
}
