//! Reads the tool calls in a Chat Completions reply.

use std::collections::HashMap;

use crate::dialect::tools::{Calls, ToolCall};
use crate::json::Node;

const MAX_FALSE_ENDS: usize = 64;
const NORMAL_ENDINGS: [&str; 6] = ["tool_calls", "function_call", "stop", "tool_use", "end_turn", "eos"];

pub fn read<'a>(documents: &[Node<'a>]) -> Calls<'a> {
    read_with_openings(documents).0
}

/// Also gives the entry of `tool_calls` with which each call began, which is missing for a legacy `function_call`.
pub fn read_with_openings<'a>(documents: &[Node<'a>]) -> (Calls<'a>, Vec<Node<'a>>) {
    let mut assembly = Assembly::default();
    for choice in documents.iter().flat_map(|document| document.get("choices").items()) {
        let [index, message, delta, reason] = choice.pick(["index", "message", "delta", "finish_reason"]);
        let choice = index.u64().unwrap_or(0);
        assembly.found.note_ending(reason, &NORMAL_ENDINGS);
        assembly.found.is_final |=
            choice > 0 || delta.or(message).members().any(|(name, value)| is_hosted(&name, value));
        let [calls, legacy] = delta.or(message).pick(["tool_calls", "function_call"]);
        for call in calls.items() {
            let [index, id, kind, function] = call.pick(["index", "id", "type", "function"]);
            assembly.found.is_final |= kind.has_content() && !kind.is("function") && !kind.is("custom");
            assembly.take((choice, index.u64()), call, id, function, delta.is_set());
        }
        if !is_blank(legacy) {
            assembly.take((choice, None), Node::default(), Node::default(), legacy, delta.is_set());
        }
    }
    let is_call = |(call, _): &(ToolCall, Node)| !(call.name.text.is_empty() && call.arguments.text.trim().is_empty());
    let (mut calls, openings): (Vec<_>, Vec<_>) =
        assembly.found.calls.into_iter().zip(assembly.openings).filter(is_call).unzip();
    calls.iter_mut().for_each(|call| call.arguments.drop_restatements());
    (Calls { calls, ..assembly.found }, openings)
}

/// Some relays put an empty `function_call` in every message.
pub fn is_blank(function: Node) -> bool {
    !function.members().any(|(_, value)| value.has_content())
}

/// A member of a message that is not known to be inert, such as Groq's `executed_tools`, counts as the provider's own
/// action.
pub fn is_hosted(name: &[u8], value: Node) -> bool {
    match name {
        b"content" => value.items().any(|part| !["text", "thinking"].iter().any(|kind| part.get("type").is(kind))),
        b"role" | b"name" | b"index" | b"refusal" | b"audio" | b"tool_calls" | b"function_call" => false,
        b"reasoning" | b"reasoning_content" | b"reasoning_details" | b"thinking_blocks" | b"extra_content" => false,
        // A flag or a count, such as Mistral's `prefix`, reports no action.
        _ => value.has_content() && (value.is_string() || value.is_array() || value.is_object()),
    }
}

/// Joins fragments into calls. Providers omit the index, give every call index 0, or repeat the id and name.
#[derive(Default)]
struct Assembly<'a> {
    found: Calls<'a>,
    openings: Vec<Node<'a>>,
    /// How often arguments looked complete but were invalid JSON. Checks are capped, since each rereads them.
    false_ends: usize,
    /// The latest call in each slot, and its id.
    open: HashMap<Slot, (usize, &'a [u8])>,
}

/// A choice, and a call's index in it.
type Slot = (u64, Option<u64>);

impl<'a> Assembly<'a> {
    fn take(&mut self, (choice, index): Slot, entry: Node<'a>, id: Node<'a>, function: Node<'a>, streamed: bool) {
        if !function.is_object() {
            return;
        }
        let [name, arguments] = function.pick(["name", "arguments"]);
        let calls = &mut self.found.calls;
        let continued = self.open.get(&(choice, index)).copied().filter(|&(at, open_id)| {
            // Some providers make up a new id for each fragment, so only a name begins a call.
            let (so_far, next) = (&calls[at].arguments.text, arguments.text().unwrap_or_default());
            let mut follows_whole = || {
                let may_follow = next.starts_with('{') && so_far.ends_with('}') && self.false_ends < MAX_FALSE_ENDS;
                let is_whole = may_follow && crate::json::is_valid(so_far.as_bytes());
                self.false_ends += usize::from(may_follow && !is_whole);
                is_whole
            };
            // A call may open with `{}`, or be sent again under its id, perhaps with more members.
            let is_repeated = || id.has_content() && next.starts_with(so_far.strip_suffix('}').unwrap_or(so_far));
            let is_restated =
                || name.is(&calls[at].name.text) && (is_repeated() || (so_far == "{}" && *so_far != next));
            let has_new_id = id.has_content() && !open_id.is_empty() && id.raw() != open_id;
            let is_another = has_new_id || (name.has_content() && follows_whole() && !is_restated());
            streamed && !(name.has_content() && is_another)
        });
        let (at, id) = continued.unwrap_or_else(|| {
            calls.push(ToolCall::default());
            self.openings.push(entry);
            (calls.len() - 1, if id.has_content() { id.raw() } else { &[] })
        });
        self.open.extend([index, None].map(|index| ((choice, index), (at, id))));
        let call = &mut calls[at];
        if name.is(&call.name.text) && name.has_content() {
            call.name.assign(name);
            call.name.is_restated = true;
        } else if name.has_content() {
            call.name.append(name);
        }
        call.arguments.append(arguments);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assembled(fragments: &[&str]) -> Vec<(String, String)> {
        let events: Vec<_> =
            fragments.iter().map(|call| format!(r#"{{"choices":[{{"delta":{{"tool_calls":[{call}]}}}}]}}"#)).collect();
        let documents: Vec<_> = events.iter().map(|event| Node::new(event.as_bytes())).collect();
        read(&documents).calls.into_iter().map(|call| (call.name.text, call.arguments.text)).collect()
    }

    #[test]
    fn untidy_fragments_make_the_same_calls() {
        let expected = [("a".to_owned(), "{}".to_owned()), ("b".to_owned(), "{ }".to_owned())];
        let interleaved = [
            r#"{"index":0,"id":"1","function":{"name":"a","arguments":"{"}}"#,
            r#"{"index":1,"id":"2","function":{"name":"b","arguments":"{ "}}"#,
            r#"{"index":0,"id":"","function":{"name":"","arguments":"}"}}"#,
            r#"{"index":1,"id":"2","function":{"name":"b","arguments":"}"}}"#,
        ];
        let all_index_zero = [
            r#"{"index":0,"id":"1","function":{"name":"a","arguments":"{}"}}"#,
            r#"{"index":0,"id":"2","function":{"name":"b","arguments":null}}"#,
            r#"{"index":0,"id":"3","function":{"arguments":"{ }"}}"#,
        ];
        let no_index_or_id = [
            r#"{"function":{"name":"a","arguments":"{}"}}"#,
            r#"{"function":{"name":"b","arguments":"{ "}}"#,
            r#"{"function":{"arguments":"}"}}"#,
        ];
        for fragments in [&interleaved[..], &all_index_zero, &no_index_or_id] {
            assert_eq!(assembled(fragments), expected);
        }
    }
}
