//! Edits that give a Chat answer the calls that the model meant, in the form that the SDKs can put together.
//!
//! Each takes the documents of a whole reply or of a run of events, and the bytes that they were read from.

use super::tool_calls;
use super::tool_markup::LeakedCall;
use crate::dialect::fault::ErrorBody;
use crate::dialect::{self, CHAT, Progress, Signal, finish, sse};
use crate::json::{self, Node, Splice, Writer};
use crate::providers::Finish;
use crate::units::Usage;

/// The `message` or `delta` of a document, and its finish reason, where it has one choice.
fn parts(document: Node<'_>) -> [Node<'_>; 2] {
    let mut choices = document.get("choices").items();
    let [index, message, delta, reason] =
        choices.next().unwrap_or_default().pick(["index", "message", "delta", "finish_reason"]);
    if index.u64().unwrap_or(0) > 0 || choices.next().is_some() {
        Default::default()
    } else {
        [delta.or(message), reason]
    }
}

pub fn text(document: Node) -> std::borrow::Cow<str> {
    parts(document)[0].get("content").text().unwrap_or_default()
}

/// What the document's finish reason means, if it has one.
pub fn finish_of(document: Node) -> Option<Finish> {
    Some(parts(document)[1]).filter(|reason| reason.has_content()).map(finish::meaning)
}

/// Whether a request lets the model call a tool, in its one answer.
pub fn allows_calls(request: Node) -> bool {
    let [choice, answers] = request.pick(["tool_choice", "n"]);
    !choice.is("none") && answers.u64().unwrap_or(1) <= 1
}

fn new_id() -> String {
    // Nine letters or digits, which is all that Mistral takes.
    std::iter::repeat_with(fastrand::alphanumeric).take(9).collect()
}

fn list_of(calls: &[LeakedCall], is_streamed: bool) -> Vec<u8> {
    json::array(calls.iter().enumerate().map(|(index, (name, arguments))| {
        Writer::document(|json| {
            json.optional("index", is_streamed.then_some(index)).member("id", new_id()).member("type", "function");
            json.object_member("function", |json| _ = json.member("name", name).member("arguments", arguments));
        })
    }))
}

/// Puts `calls` in place of the last `markup_bytes` of the answer's text.
pub fn replace_markup(
    source: &[u8],
    documents: &[Node],
    markup_bytes: usize,
    calls: &[LeakedCall],
    is_streamed: bool,
) -> Vec<u8> {
    let (mut splice, mut left, mut has_put_calls) = (Splice::new(source), markup_bytes, false);
    for [message, reason] in documents.iter().rev().map(|document| parts(*document)) {
        if reason.has_content() {
            splice.replace(reason, r#""tool_calls""#);
        }
        let content = message.get("content");
        let Some(text) = content.text().filter(|text| left > 0 && !text.is_empty()) else { continue };
        let kept = &text[..text.floor_char_boundary(text.len().saturating_sub(left))];
        left = left.saturating_sub(text.len());
        let kept = if is_streamed { kept } else { kept.trim_end() };
        splice.replace(content, if kept.is_empty() && !is_streamed { b"null".into() } else { json::quote(kept) });
        if !std::mem::replace(&mut has_put_calls, true) {
            splice.set(message, "tool_calls", list_of(calls, is_streamed));
        }
    }
    splice.finish()
}

/// The events that end a stream with `calls`, under the id and model of `earlier`, which is one of its chunks.
pub fn closing_events(earlier: Node, calls: &[LeakedCall]) -> Vec<u8> {
    let (calls, [id, created, model]) = (list_of(calls, true), earlier.pick(["id", "created", "model"]));
    let chunk = Writer::document(|json| {
        json.optional("id", id.if_set()).member("object", "chat.completion.chunk");
        json.optional("created", created.if_set()).optional("model", model.if_set()).array_member("choices", |json| {
            json.object(|json| {
                json.member("index", 0u64)
                    .object_member("delta", |json| _ = json.member("tool_calls", Node::new(&calls)));
                json.member("finish_reason", "tool_calls");
            });
        });
    });
    [b"data: ", &chunk[..], b"\n\n"].concat()
}

/// Whether an event ends the answer or the stream, rather than adding to it.
pub fn is_ending(data: Node) -> bool {
    finish_of(data).is_some()
        || data.raw().starts_with(b"[DONE]")
        || CHAT.read_event(data, &mut Progress::default()) == Signal::Error
}

/// What to tell a model whose call or JSON the provider refused or dropped. `error` is the provider's, if there is one.
pub fn complaint(error: Option<&[u8]>) -> String {
    let mut remark = String::from(
        "Your last reply to the conversation above was refused, because its tool call or JSON was malformed.",
    );
    if let Some(error) = error.map(ErrorBody::read) {
        let attempt = error.error.get("failed_generation").text().unwrap_or_default();
        remark.extend(error.quote().1.map(|message| format!("\nProblem: {message}")));
        remark.extend(
            (!attempt.is_empty()).then(|| format!("\nYou wrote: {}", &attempt[..attempt.floor_char_boundary(4000)])),
        );
    }
    remark + "\nGive that reply again, in the required form, with complete and valid JSON."
}

/// Rewrites fragments that the SDKs would join wrongly as one whole fragment for each call. `None` if they are fine.
pub fn tidy(source: &[u8], documents: &[Node]) -> Option<Vec<u8>> {
    let (found, openings) = tool_calls::read_with_openings(documents);
    // Mistral omits a lone call's index and Anthropic starts at 1. Neither runs two calls together.
    let indexes: std::collections::HashSet<_> = openings.iter().map(|opening| opening.get("index").u64()).collect();
    let is_untidy = indexes.len() < openings.len()
        || openings.iter().any(|opening| !opening.get("id").has_content())
        || found.calls.iter().any(|call| call.arguments.is_restated || call.name.is_restated);
    if !is_untidy || found.is_final || !openings.iter().all(|opening| opening.is_object()) {
        return None;
    }
    let mut ids = std::collections::HashSet::new();
    let whole = found.calls.iter().zip(openings).enumerate().map(|(index, (call, opening))| {
        let (mut splice, id) = (Splice::new(opening.raw()), opening.get("id"));
        splice.set(opening, "index", index.to_string());
        if !(id.has_content() && ids.insert(id.raw())) {
            splice.set(opening, "id", json::quote(&new_id()));
        }
        splice.set(opening, "type", r#""function""#);
        splice.set(
            opening,
            "function",
            Writer::document(|json| _ = json.member("name", &call.name.text).member("arguments", &call.arguments.text)),
        );
        splice.finish()
    });
    let (mut whole, mut splice) = (Some(json::array(whole)), Splice::new(source));
    for fragments in
        documents.iter().map(|document| parts(*document)[0].get("tool_calls")).filter(|it| it.has_content())
    {
        splice.replace(fragments, whole.take().unwrap_or_else(|| b"[]".into()));
    }
    Some(splice.finish())
}

/// The held events of a stream, with `calls` in place of the way that it ended.
pub fn ended_with(held: &[u8], calls: &[LeakedCall], total: Option<Usage>) -> Vec<u8> {
    let events: Vec<_> = sse::events(held).collect();
    let first = events.iter().map(|event| Node::new(&event.data)).find(|data| data.is_object()).unwrap_or_default();
    let (mut ended, mut usage_events) = (Vec::new(), Vec::new());
    for event in &events {
        let data = Node::new(&event.data);
        if CHAT.usage_node(data).is_object() {
            let mut splice = Splice::new(data.raw());
            splice.set(data, "choices", "[]");
            total.into_iter().for_each(|total| dialect::restate_usage(CHAT, &mut splice, &[data], total));
            usage_events = [b"data: ", &splice.finish()[..], b"\n\n"].concat();
        } else if !is_ending(data) {
            ended.extend_from_slice(event.raw);
        }
    }
    [ended, closing_events(first, calls), usage_events, b"data: [DONE]\n\n".into()].concat()
}
