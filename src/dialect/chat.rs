//! OpenAI Chat Completions.

use std::collections::HashMap;

use http::StatusCode;
use serde_json::{Value, json};

use super::tools::{Calls, ToolCall};
use super::transcript::{Reader, Transcript};
use super::{Dialect, Progress, Signal, inclusive_usage, joined_text, write_inclusive_usage};
use crate::context::Role;
use crate::json::{Node, Splice};
use crate::usage::Usage;

pub struct Chat;

impl Dialect for Chat {
    fn error_event(&self, status: StatusCode, code: &str, message: &str) -> String {
        format!("data: {}\n\n", self.error_body(status, code, message))
    }

    /// No blank line follows: after an event with an `id`, the Python SDK would take that for an empty event.
    fn keep_alive(&self) -> &'static [u8] {
        b": keep-alive\n"
    }

    fn read_event(&self, data: Node, progress: &mut Progress) -> Signal {
        if data.raw().starts_with(b"[DONE]") {
            // With nothing before it, this is how some relays say that their own upstream failed.
            progress.close();
            return Signal::Preamble;
        }
        let [choices, usage, error] = data.pick(["choices", "usage", "error"]);
        progress.note_usage(self, usage);
        if error.has_content() {
            return progress.fail();
        }
        if !choices.has_content() {
            return match () {
                () if usage.is_object() => Signal::Usage,
                () if choices.is_missing() && data.get("object").is("error") => progress.fail(),
                () if choices.is_missing() && data.has_content() && !data.is_object() => Signal::Content,
                () => Signal::Preamble,
            };
        }
        let (mut text, mut call, mut finish) = (false, false, false);
        for choice in choices.items() {
            let [index, delta, legacy, reason] = choice.pick(["index", "delta", "text", "finish_reason"]);
            for (name, value) in delta.members().filter(|(_, value)| value.has_content()) {
                match &*name {
                    b"role" => {}
                    b"tool_calls" | b"function_call" => {
                        call = true;
                        let functions = value.items().map(|call| call.get("function")).chain([value]);
                        functions.for_each(|function| progress.note_output(function.get("arguments")));
                    }
                    _ => {
                        text = true;
                        progress.note_output(if value.is_string() { value } else { Node::default() });
                    }
                }
            }
            text |= legacy.has_content();
            progress.note_output(legacy);
            let bit = 1 << (if index.raw() == b"0" { 0 } else { index.u64().unwrap_or(0) % 128 });
            if reason.has_content() {
                finish = true;
                progress.open_choices &= !bit;
            } else if text || call || !progress.finished {
                progress.open_choices |= bit;
            }
        }
        progress.finished = (progress.finished || finish) && progress.open_choices == 0;
        match () {
            () if call => Signal::ToolCall,
            () if finish => Signal::Content,
            () if text => Signal::Text,
            () => Signal::Preamble,
        }
    }

    fn delta_text<'a>(&self, data: Node<'a>) -> Node<'a> {
        let texts = data.get("choices").first().get("delta").pick(["content", "reasoning_content", "reasoning"]);
        texts.into_iter().find(|text| text.has_content()).unwrap_or_default()
    }

    fn usage_node<'a>(&self, document: Node<'a>) -> Node<'a> {
        document.get("usage")
    }

    fn read_usage(&self, node: Node, _earlier: Usage) -> Option<Usage> {
        let names =
            ["prompt_tokens", "completion_tokens", "prompt_tokens_details", "prompt_cache_hit_tokens", "total_tokens"];
        let [input, output, details, cache_hits, total] = node.pick(names);
        let Some(mut usage) = inclusive_usage(input, output, details, cache_hits) else {
            // Compaction reports in the Responses style, and some embedding servers give only a total.
            return super::RESPONSES
                .read_usage(node, Usage::default())
                .or(inclusive_usage(total, output, details, cache_hits));
        };
        // Gemini and xAI bill reasoning as output, yet count it only in the total.
        usage.output = usage.output.max(total.u64().unwrap_or(0).saturating_sub(usage.all_input()));
        Some(usage)
    }

    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage) {
        write_inclusive_usage(splice, node, total, ["prompt_tokens", "completion_tokens", "prompt_tokens_details"]);
    }

    fn transcript<'a>(&self, request: &'a [u8]) -> Option<Transcript<'a>> {
        let [messages, tools, functions, format] =
            Node::new(request).pick(["messages", "tools", "functions", "response_format"]);
        let mut reader = Reader::new(request, messages, &[tools, functions, format]);
        for message in messages.items() {
            let [role, content, calls, function, call_id, name, reasoning] = message.pick([
                "role",
                "content",
                "tool_calls",
                "function_call",
                "tool_call_id",
                "name",
                "reasoning_content",
            ]);
            let role = match &*role.text()? {
                "system" | "developer" => Role::System,
                "assistant" => Role::Assistant,
                "tool" | "function" => Role::Tool,
                _ => Role::User,
            };
            reader.begin(message, role);
            reader.content(content, role == Role::Tool);
            reader.opaque(name);
            reader.opaque(reasoning);
            for call in calls.items() {
                let [id, function, custom] = call.pick(["id", "function", "custom"]);
                let [name, arguments, input] = function.or(custom).pick(["name", "arguments", "input"]);
                reader.call(id, name, arguments.or(input));
            }
            if function.is_object() {
                reader.call(Node::default(), function.get("name"), function.get("arguments"));
            }
            if role == Role::Tool {
                reader.result(call_id);
            }
        }
        reader.finish()
    }

    /// No output limit is set: its name differs between models, and reasoning would use it up.
    fn errand(&self, model: &str, instructions: &str, text: &str, _max_tokens: usize) -> Value {
        json!({"model": model, "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": text}]})
    }

    fn answer_text(&self, reply: Node) -> String {
        joined_text(reply.get("choices").first().get("message").get("content"))
    }

    fn tool_calls<'a>(&self, documents: &[Node<'a>]) -> Calls<'a> {
        let mut assembly = Assembly::default();
        for choice in documents.iter().flat_map(|document| document.get("choices").items()) {
            let [index, message, delta, reason] = choice.pick(["index", "message", "delta", "finish_reason"]);
            let choice = index.u64().unwrap_or(0);
            assembly.found.cut_short |= reason.is("length") || reason.is("content_filter");
            assembly.found.is_final |= choice > 0;
            let [calls, legacy] = delta.or(message).pick(["tool_calls", "function_call"]);
            for call in calls.items() {
                let [index, id, function] = call.pick(["index", "id", "function"]);
                assembly.take(choice, index.u64(), id, function, delta.is_set());
            }
            assembly.take(choice, None, Node::default(), legacy, delta.is_set());
        }
        assembly.found
    }
}

/// Joins fragments into calls. Providers omit the index, give every call index 0, or repeat the id and name.
#[derive(Default)]
struct Assembly<'a> {
    found: Calls<'a>,
    /// The latest call in each slot, and its id.
    open: HashMap<Slot, (usize, &'a [u8])>,
}

/// A choice, and a call's index in it.
type Slot = (u64, Option<u64>);

impl<'a> Assembly<'a> {
    fn take(&mut self, choice: u64, index: Option<u64>, id: Node<'a>, function: Node<'a>, streamed: bool) {
        if !function.is_object() {
            return;
        }
        let [name, arguments] = function.pick(["name", "arguments"]);
        let calls = &mut self.found.calls;
        let continued = self.open.get(&(choice, index)).copied().filter(|&(at, open_id)| {
            // Some providers make up a new id for each fragment, so only a name begins a call.
            let is_another = if id.has_content() && !open_id.is_empty() {
                id.raw() != open_id
            } else {
                arguments.text().is_some_and(|text| text.starts_with('{'))
                    && crate::json::is_valid(calls[at].arguments.text.as_bytes())
            };
            streamed && !(name.has_content() && is_another)
        });
        let (at, id) = continued.unwrap_or_else(|| {
            calls.push(ToolCall::default());
            (calls.len() - 1, if id.has_content() { id.raw() } else { &[] })
        });
        self.open.extend([index, None].map(|index| ((choice, index), (at, id))));
        let call = &mut calls[at];
        if name.is(&call.name.text) && name.has_content() {
            call.name.assign(name);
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
        Chat.tool_calls(&documents).calls.into_iter().map(|call| (call.name.text, call.arguments.text)).collect()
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

    #[test]
    fn a_stream_is_finished_only_when_every_choice_is() {
        let mut progress = Progress::default();
        let mut read = |choice: &str| {
            let signal = Chat.read_event(Node::new(format!(r#"{{"choices":[{choice}]}}"#).as_bytes()), &mut progress);
            (signal, progress.finished)
        };
        assert_eq!(
            read(r#"{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":""}"#),
            (Signal::Preamble, false)
        );
        assert_eq!(read(r#"{"index":1,"delta":{"reasoning_content":"a"}}"#), (Signal::Text, false));
        assert_eq!(read(r#"{"index":0,"delta":{},"finish_reason":"stop"}"#), (Signal::Content, false));
        assert_eq!(read(r#"{"index":1,"delta":{},"finish_reason":"stop"}"#), (Signal::Content, true));
        assert_eq!(read(r#"{"index":0,"delta":{"content":""},"finish_reason":null}"#), (Signal::Preamble, true));
    }

    #[test]
    fn cached_tokens_are_not_counted_twice() {
        let read = |text: &str| Chat.read_usage(Node::new(text.as_bytes()), Usage::default()).unwrap();
        let expected = Usage { input: 20, cached_input: 80, output: 5, ..Usage::default() };
        assert_eq!(
            read(r#"{"prompt_tokens":100,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":80}}"#),
            expected
        );
        assert_eq!(read(r#"{"prompt_tokens":100,"completion_tokens":5,"prompt_cache_hit_tokens":80}"#), expected);
    }
}
