//! Reads the conversation in a Responses request.

use crate::context::Role;
use crate::dialect::transcript::{Reader, Transcript};
use crate::json::Node;

pub fn read(request: &[u8]) -> Option<Transcript<'_>> {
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
