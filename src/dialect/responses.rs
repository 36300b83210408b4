//! OpenAI Responses.

use std::collections::HashMap;

use http::StatusCode;
use serde_json::{Value, json};

use super::tools::{Calls, ToolCall};
use super::transcript::{Reader, Transcript};
use super::{Dialect, Progress, Signal, inclusive_usage, joined_text, write_inclusive_usage};
use crate::context::Role;
use crate::json::{Node, Splice};
use crate::usage::Usage;

const HOSTED_CALLS: [&str; 5] =
    ["web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call"];

pub struct Responses;

impl Dialect for Responses {
    /// Flat, as the dialect has it, and nested too, which is what makes the Python SDK raise.
    fn error_event(&self, status: StatusCode, code: &str, message: &str) -> String {
        let error = self.error_body(status, code, message)["error"].take();
        let data = json!({"type": "error", "code": code, "message": message, "param": null, "error": error});
        format!("event: error\ndata: {data}\n\n")
    }

    fn keep_alive(&self) -> &'static [u8] {
        super::CHAT.keep_alive()
    }

    fn read_event(&self, data: Node, progress: &mut Progress) -> Signal {
        let [kind, delta, item, response, error] = data.pick(["type", "delta", "item", "response", "error"]);
        progress.note_usage(self, response.get("usage"));
        match &*kind.text().unwrap_or_default() {
            "response.completed" | "response.incomplete" | "response.cancelled" | "response.done" => progress.close(),
            "response.failed" | "error" => progress.fail(),
            kind @ ("response.output_item.added" | "response.output_item.done") => {
                let item = item.get("type");
                progress.ran_hosted_tool |= is_hosted(item);
                match () {
                    () if item.is("function_call") => Signal::ToolCall,
                    () if kind.ends_with("added") && (item.is("message") || item.is("reasoning")) => Signal::Preamble,
                    () => Signal::Content,
                }
            }
            "" if error.has_content() => progress.fail(),
            "response.created" | "response.queued" | "response.in_progress" | "response.content_part.added" => {
                Signal::Preamble
            }
            "keepalive" | "ping" | "" => Signal::Preamble,
            kind => {
                progress.note_output(if kind.contains("audio") { Node::default() } else { delta });
                Signal::Content
            }
        }
    }

    fn delta_text<'a>(&self, data: Node<'a>) -> Node<'a> {
        data.get("delta")
    }

    fn usage_node<'a>(&self, document: Node<'a>) -> Node<'a> {
        document.get("response").or(document).get("usage")
    }

    fn read_usage(&self, node: Node, _earlier: Usage) -> Option<Usage> {
        let [input, output, details] = node.pick(["input_tokens", "output_tokens", "input_tokens_details"]);
        inclusive_usage(input, output, details, Node::default())
    }

    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage) {
        write_inclusive_usage(splice, node, total, ["input_tokens", "output_tokens", "input_tokens_details"]);
    }

    fn transcript<'a>(&self, request: &'a [u8]) -> Option<Transcript<'a>> {
        let [instructions, input, tools, format, previous, conversation] =
            Node::new(request).pick(["instructions", "input", "tools", "text", "previous_response_id", "conversation"]);
        if previous.has_content() || conversation.has_content() {
            return None;
        }
        let mut reader = Reader::new(request, input, &[tools, format]);
        reader.instructions(instructions);
        if input.is_string() {
            reader.outside_list(input, Role::User);
        }
        // Reasoning is valid only beside the item that it led to, so one step of the model stays together.
        // An item of a type unknown here is taken for part of such a step.
        let mut in_model_step = false;
        for item in input.items() {
            let [kind, role, content, call_id, name, arguments, custom_input, output] =
                item.pick(["type", "role", "content", "call_id", "name", "arguments", "input", "output"]);
            let kind = kind.text().unwrap_or("message".into());
            let role = match &*role.text().unwrap_or_default() {
                "system" | "developer" => Role::System,
                "user" => Role::User,
                _ if kind.ends_with("_output") || kind.ends_with("_response") => Role::Tool,
                _ => Role::Assistant,
            };
            reader.begin(item, role);
            if std::mem::replace(&mut in_model_step, role == Role::Assistant) && role == Role::Assistant {
                reader.attach();
            }
            match &*kind {
                "message" if !content.is_missing() => reader.content(content, false),
                "function_call" | "custom_tool_call" => reader.call(call_id, name, arguments.or(custom_input)),
                "function_call_output" | "custom_tool_call_output" => reader.content(output, true),
                "compaction" | "additional_tools" => {
                    reader.opaque(item);
                    reader.pin();
                }
                _ => {
                    reader.opaque(item);
                    reader.link(call_id);
                }
            }
            if role == Role::Tool {
                reader.result(call_id);
            }
        }
        reader.finish()
    }

    fn turns_name(&self) -> &'static str {
        "input"
    }

    fn errand(&self, model: &str, instructions: &str, text: &str, _max_tokens: usize) -> Value {
        json!({"model": model, "instructions": instructions, "input": [{"role": "user", "content": text}], "store": false})
    }

    fn answer_text(&self, reply: Node) -> String {
        let messages = reply.get("output").items().filter(|item| item.get("type").is("message"));
        messages.map(|message| joined_text(message.get("content"))).collect()
    }

    fn tool_calls<'a>(&self, documents: &[Node<'a>]) -> Calls<'a> {
        let mut found = Calls::default();
        // Events name a call by its item's id, its call id or its place in the output; relays omit any of them.
        let mut known: HashMap<&[u8], usize> = HashMap::new();
        for document in documents {
            let [kind, index, item_id, item, delta, arguments, name, response] =
                document.pick(["type", "output_index", "item_id", "item", "delta", "arguments", "name", "response"]);
            let [status, output] = response.or(*document).pick(["status", "output"]);
            found.cut_short |= status.is("incomplete");
            for item in output.items().chain([item]) {
                let [item_kind, id, call_id, namespace, name, arguments] =
                    item.pick(["type", "id", "call_id", "namespace", "name", "arguments"]);
                found.is_final |= is_hosted(item_kind);
                if !item_kind.is("function_call") {
                    continue;
                }
                let names = [call_id, id, index].into_iter().filter(|name| name.has_content()).map(Node::raw);
                let earlier = names.clone().next().and_then(|name| known.get(name).copied());
                let at = earlier.filter(|_| !kind.is_missing()).unwrap_or(found.calls.len());
                found.calls.resize_with(found.calls.len().max(at + 1), ToolCall::default);
                known.extend(names.map(|name| (name, at)));
                found.calls[at].namespace = namespace.text().unwrap_or_default().into_owned();
                found.calls[at].name.assign(name);
                if arguments.has_content() || !kind.is("response.output_item.added") {
                    found.calls[at].arguments.assign(arguments);
                }
            }
            let Some(&at) = known.get(item_id.raw()).or_else(|| known.get(index.raw())) else { continue };
            if kind.is("response.function_call_arguments.delta") {
                found.calls[at].arguments.append(delta);
            } else if kind.is("response.function_call_arguments.done") {
                found.calls[at].arguments.assign(arguments);
                found.calls[at].name.assign(name);
            }
        }
        found
    }
}

fn is_hosted(kind: Node) -> bool {
    HOSTED_CALLS.iter().any(|hosted| kind.is(hosted))
}
