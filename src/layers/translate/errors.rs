//! Errors in the caller's shape, with the upstream's words.

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};

use super::reply;
use crate::call::{Call, Code, Failure, Reply, Request};
use crate::dialect::codec::{ReplyError, Untranslatable};
use crate::dialect::fault::{self, ErrorBody, Fault};
use crate::dialect::stored_items::ExpandError;
use crate::dialect::{Api, Kind, Overflow, clients};
use crate::json::{Node, Writer};

/// Anthropic's status for what others call 503.
const OVERLOADED: u16 = 529;
const OVERFLOW_CODE: &str = Code::CONTEXT_LENGTH_EXCEEDED.0;
/// Claude Code compacts its conversation when an error has these words.
const PROMPT_TOO_LONG: &str = "prompt is too long";

pub fn untranslatable(what: &Untranslatable, call: &Call, api: Api) -> Failure {
    let (upstream, api) = (&call.target.upstream.name, api.name());
    let message = format!(
        "the request has {what}, which cannot be translated to the `{api}` API of upstream `{upstream}`; leave that out, \
         or use an upstream that speaks the caller's API"
    );
    Failure::own(Code::UNTRANSLATABLE, message)
}

pub fn unexpanded(error: ExpandError) -> Failure {
    let ExpandError::UnknownId(field) = error else {
        return Failure::own(Code::REQUEST_TOO_LARGE, "the items that the request refers to come to over 64 MiB");
    };
    let message = format!(
        "{field} names something that this gateway does not remember, and the upstream stores no responses; they are \
         kept in one gateway's memory, for one key, so send the whole conversation in `input`"
    );
    Failure::own(Code::PREVIOUS_RESPONSE_NOT_FOUND, message)
}

pub fn is_untranslatable(failure: &Failure) -> bool {
    matches!(failure.own, Some((Code::UNTRANSLATABLE | Code::PREVIOUS_RESPONSE_NOT_FOUND, _)))
}

pub fn of_reply(error: ReplyError, call: &Call) -> Failure {
    match error {
        ReplyError::Upstream(error) => Failure::upstream(
            fault::implied_status(&error),
            HeaderMap::new(),
            error.into(),
            &call.target.upstream.settings.errors,
        ),
        ReplyError::Unusable(what) => {
            Failure::own(Code::UPSTREAM_BAD_RESPONSE, format!("upstream `{}` {what}", call.target.upstream.name))
        }
    }
}

/// The status, code and message that a caller of `api` is to see.
pub fn describe(failure: &Failure, api: Api) -> (StatusCode, String, String) {
    let error = &failure.body;
    let status = if failure.status.is_success() { fault::implied_status(error) } else { failure.status };
    let (code, message) = match &failure.own {
        Some((code, message)) => (Some(code.0.to_owned()), Some(format!("Outrigger: {message}"))),
        None => ErrorBody::read(error).quote(),
    };
    let message = message.unwrap_or_else(|| format!("Outrigger: the upstream answered {status}"));
    match (overflow_of(failure), status.as_u16(), api) {
        (Some(overflow), _, Api::Messages) if !message.starts_with(PROMPT_TOO_LONG) => {
            let figures =
                overflow.input.zip(overflow.limit).map(|(input, limit)| format!(": {input} tokens > {limit} maximum"));
            (
                StatusCode::BAD_REQUEST,
                OVERFLOW_CODE.into(),
                format!("{PROMPT_TOO_LONG}{} ({message})", figures.unwrap_or_default()),
            )
        }
        (Some(_), ..) => (StatusCode::BAD_REQUEST, OVERFLOW_CODE.into(), message),
        (None, OVERLOADED, Api::Chat | Api::Responses) => {
            (StatusCode::SERVICE_UNAVAILABLE, "server_is_overloaded".into(), message)
        }
        (None, ..) => (status, code.unwrap_or_else(|| failure.label().into()), message),
    }
}

fn overflow_of(failure: &Failure) -> Option<Overflow> {
    match (failure.fault, &failure.own) {
        (Fault::Overflow(overflow), _) => Some(overflow),
        (_, Some((Code::CONTEXT_LENGTH_EXCEEDED, _))) => Some(Overflow::default()),
        _ => None,
    }
}

/// Rewrites an upstream's error in the shape of `api`. The gateway's own errors are shaped later.
pub fn in_dialect(failure: Failure, api: Api) -> Failure {
    if failure.own.is_some() { failure } else { rebuilt(failure, api) }
}

fn rebuilt(mut failure: Failure, api: Api) -> Failure {
    let (status, code, message) = describe(&failure, api);
    failure.body = api.dialect().error_body(status, &code, &message).to_string().into();
    (failure.status, failure.own) = (status, None);
    failure.headers.remove(header::CONTENT_ENCODING);
    reply::label(&mut failure.headers, false);
    failure
}

/// A failure as its caller gets it, translated or not. An agent sees an overflow in the form that makes it compact.
pub fn failure_reply(failure: Failure, request: &Request, is_streamed: bool) -> Reply {
    let is_overflow = overflow_of(&failure).is_some() && !failure.status.is_success();
    match request.endpoint.kind {
        Kind::Messages
            if is_overflow && clients::is_claude_code(&request.headers) && !is_anthropics_overflow(&failure) =>
        {
            rebuilt(failure, Api::Messages).into_reply(Api::Messages.dialect())
        }
        // Codex takes any 400 for a bad request.
        Kind::Responses if is_overflow && is_streamed && clients::is_codex(&request.headers) => {
            let (status, code, message) = describe(&failure, Api::Responses);
            let (mut events, mut headers) = (Writer::default(), failure.headers.clone());
            let mut writer = Api::Responses.codec().reply_writer(reply::head("", true, 0), Node::default());
            writer.start(&mut events);
            writer.fail(status, &code, &message, &mut events);
            reply::label(&mut headers, true);
            Reply::whole(StatusCode::OK, headers, events.finish().into())
        }
        _ => failure.into_reply(request.endpoint.dialect),
    }
}

/// A failure as the last event of a stream whose head has gone out.
pub fn failure_event(failure: &Failure, request: &Request) -> Bytes {
    let api = request.endpoint.operation().map_or(Api::Chat, |(api, _)| api);
    let (status, code, message) = describe(failure, api);
    api.dialect().error_event(status, &code, &message).into()
}

/// Claude Code recognises both phrases, and lowers its own output limit on the second.
fn is_anthropics_overflow(failure: &Failure) -> bool {
    let message = fault::message(&failure.body);
    message.contains(PROMPT_TOO_LONG) || message.contains("exceed context limit")
}
