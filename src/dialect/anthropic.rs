//! Anthropic Messages.

use std::collections::HashMap;

use http::StatusCode;
use serde_json::{Value, json};

use super::tools::{Calls, ToolCall};
use super::transcript::{Reader, Transcript};
use super::{Dialect, Progress, Signal, joined_text};
use crate::context::Role;
use crate::json::{Node, Splice};
use crate::usage::Usage;

const USAGE_NAMES: [&str; 4] =
    ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];

pub struct Anthropic;

impl Dialect for Anthropic {
    fn error_body(&self, status: StatusCode, code: &str, message: &str) -> Value {
        let kind = match status.as_u16() {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            504 => "timeout_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": message, "code": code}})
    }

    fn error_event(&self, status: StatusCode, code: &str, message: &str) -> String {
        format!("event: error\ndata: {}\n\n", self.error_body(status, code, message))
    }

    fn keep_alive(&self) -> &'static [u8] {
        b"event: ping\ndata: {\"type\": \"ping\"}\n\n"
    }

    fn read_event(&self, data: Node, progress: &mut Progress) -> Signal {
        let [kind, delta, block, message, usage, error] =
            data.pick(["type", "delta", "content_block", "message", "usage", "error"]);
        progress.note_usage(self, usage.or(message.get("usage")));
        match &*kind.text().unwrap_or_default() {
            "content_block_delta" => {
                progress.note_output(self.delta_text(data));
                Signal::Content
            }
            "content_block_start" => {
                let [kind, text] = block.pick(["type", "text"]);
                progress.ran_hosted_tool |= is_hosted(kind);
                match () {
                    () if kind.is("tool_use") => Signal::ToolCall,
                    () if is_hosted(kind) || text.has_content() => Signal::Content,
                    () => Signal::Preamble,
                }
            }
            "message_delta" => {
                progress.finished |= delta.get("stop_reason").has_content();
                Signal::Content
            }
            "message_stop" => progress.close(),
            "error" => progress.fail(),
            _ if error.has_content() => progress.fail(),
            "message_start" | "ping" | "" => Signal::Preamble,
            _ => Signal::Content,
        }
    }

    fn delta_text<'a>(&self, data: Node<'a>) -> Node<'a> {
        let [text, thinking, arguments] = data.get("delta").pick(["text", "thinking", "partial_json"]);
        text.or(thinking).or(arguments)
    }

    fn usage_node<'a>(&self, document: Node<'a>) -> Node<'a> {
        document.get("usage")
    }

    /// Later events restate counts or leave them out, and relays restate them as zero; none ever falls.
    fn read_usage(&self, node: Node, earlier: Usage) -> Option<Usage> {
        let counts = node.pick(USAGE_NAMES).map(Node::u64);
        counts.iter().find_map(|count| *count)?;
        let [input, read, written, output] = counts.map(|count| count.unwrap_or(0));
        let written = written.max(earlier.cache_write.saturating_add(earlier.cache_write_1h));
        let for_an_hour = node.get("cache_creation").get("ephemeral_1h_input_tokens").u64().unwrap_or(0);
        let cache_write_1h = for_an_hour.max(earlier.cache_write_1h).min(written);
        Some(Usage {
            input: if input > 0 { input } else { earlier.input },
            cached_input: read.max(earlier.cached_input),
            cache_write: written - cache_write_1h,
            cache_write_1h,
            output: output.max(earlier.output),
            estimated: false,
        })
    }

    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage) {
        let written = total.cache_write.saturating_add(total.cache_write_1h);
        let counts = USAGE_NAMES.into_iter().zip([total.input, total.cached_input, written, total.output]);
        for (name, count) in counts.filter(|(_, count)| *count > 0) {
            splice.set(node, name, count.to_string());
        }
    }

    fn transcript<'a>(&self, request: &'a [u8]) -> Option<Transcript<'a>> {
        let [system, messages, tools, format] =
            Node::new(request).pick(["system", "messages", "tools", "output_config"]);
        let mut reader = Reader::new(request, messages, &[tools, format]);
        reader.instructions(system);
        let mut follows_system = false;
        for message in messages.items() {
            let [role, content] = message.pick(["role", "content"]);
            let role = match &*role.text()? {
                "assistant" => Role::Assistant,
                "system" => Role::System,
                _ => Role::User,
            };
            reader.begin(message, role);
            // A system message is valid only between the user's turn and the assistant's.
            if std::mem::replace(&mut follows_system, role == Role::System) || role == Role::System {
                reader.attach();
            }
            if role == Role::System {
                reader.pin();
            }
            if content.is_string() {
                reader.content(content, false);
            }
            content.items().for_each(|block| read_block(&mut reader, block));
        }
        reader.finish()
    }

    fn errand(&self, model: &str, instructions: &str, text: &str, max_tokens: usize) -> Value {
        json!({"model": model, "max_tokens": max_tokens, "system": instructions, "messages": [{"role": "user", "content": text}]})
    }

    fn answer_text(&self, reply: Node) -> String {
        joined_text(reply.get("content"))
    }

    fn tool_calls<'a>(&self, documents: &[Node<'a>]) -> Calls<'a> {
        let mut found = Calls::default();
        // For each call: the input that it began with. By block index: the call.
        let (mut inputs, mut open) = (Vec::new(), HashMap::new());
        for document in documents {
            let [index, block, content, delta, reason] =
                document.pick(["index", "content_block", "content", "delta", "stop_reason"]);
            let reason = reason.or(delta.get("stop_reason"));
            found.cut_short |= ["max_tokens", "model_context_window_exceeded", "refusal"].iter().any(|r| reason.is(r));
            for block in content.items().chain([block]) {
                let [kind, name, input] = block.pick(["type", "name", "input"]);
                found.is_final |= is_hosted(kind);
                if kind.is("tool_use") {
                    let mut call = ToolCall::default();
                    call.name.assign(name);
                    open.insert(index.raw(), found.calls.len());
                    found.calls.push(call);
                    inputs.push(input);
                }
            }
            if let Some(&at) = open.get(index.raw()) {
                found.calls[at].arguments.append(delta.get("partial_json"));
            }
        }
        for (call, input) in found.calls.iter_mut().zip(inputs) {
            if !call.arguments.can_change() {
                call.arguments.assign_value(input);
            } else if call.arguments.text.is_empty() {
                call.arguments.text = String::from_utf8_lossy(input.raw()).into_owned();
            }
        }
        found
    }
}

fn is_hosted(kind: Node) -> bool {
    kind.is("server_tool_use") || kind.is("mcp_tool_use")
}

fn read_block<'a>(reader: &mut Reader<'a>, block: Node<'a>) {
    let [kind, id, name, input, call_id, content, thinking] =
        block.pick(["type", "id", "name", "input", "tool_use_id", "content", "thinking"]);
    match &*kind.text().unwrap_or_default() {
        "tool_use" | "server_tool_use" | "mcp_tool_use" => reader.call(id, name, input),
        "tool_result" => {
            reader.content(content, true);
            reader.result(call_id);
        }
        "thinking" | "redacted_thinking" => reader.thinking(block, thinking),
        "compaction" => {
            reader.opaque(content);
            reader.pin();
        }
        _ => {
            reader.part(block, false);
            // The result of a hosted tool may come a turn after its call.
            reader.link(call_id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streamed_usage_is_overwritten_and_excludes_the_cache() {
        let mut progress = Progress::default();
        let start = r#"{"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":80,
            "cache_creation_input_tokens":30,"cache_creation":{"ephemeral_1h_input_tokens":5},"output_tokens":1}}}"#;
        let end = r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":0,"output_tokens":7}}"#;
        assert_eq!(Anthropic.read_event(Node::new(start.as_bytes()), &mut progress), Signal::Preamble);
        Anthropic.read_event(Node::new(end.as_bytes()), &mut progress);
        let expected =
            Usage { input: 10, cached_input: 80, cache_write: 25, cache_write_1h: 5, output: 7, estimated: false };
        assert_eq!((progress.usage, progress.finished), (Some(expected), true));
    }
}
