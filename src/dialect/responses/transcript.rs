//! Reads the conversation in a Responses request.

use crate::conversation::Role;
use crate::dialect::transcript::{Reader, Transcript};
use crate::json::Node;

/// Item types that only record a step, and may be dropped with it. Any other may affect the later conversation.
const RECORDS: [&str; 16] = [
    "reasoning",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "computer_call",
    "computer_call_output",
    "local_shell_call",
    "local_shell_call_output",
    "shell_call",
    "shell_call_output",
    "apply_patch_call",
    "apply_patch_call_output",
    "mcp_call",
    "mcp_approval_request",
    "mcp_approval_response",
];
/// How the ids of stored messages, reasoning and function calls start.
const RECORD_IDS: [&str; 3] = ["msg_", "rs_", "fc_"];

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
        let has_known_role = ["system", "developer", "user", "assistant"].iter().any(|known| role.is(known));
        let role = match &*role.text().unwrap_or_default() {
            "system" | "developer" => Role::System,
            "user" => Role::User,
            _ if kind.ends_with("_output") || kind.ends_with("_response") => Role::Tool,
            _ => Role::Assistant,
        };
        reader.begin(item, role);
        if role == Role::Tool {
            reader.result(call_id);
        }
        if std::mem::replace(&mut in_model_step, role == Role::Assistant) && role == Role::Assistant {
            reader.attach();
        }
        match &*kind {
            "message" if has_known_role && !content.is_missing() => reader.content(content, false),
            "function_call" | "custom_tool_call" => reader.call(call_id, name, arguments.or(custom_input)),
            "function_call_output" | "custom_tool_call_output" => reader.content(output, true),
            "item_reference" if names_record(item) => reader.uncountable(),
            kind => {
                if RECORDS.contains(&kind) {
                    reader.opaque(item)
                } else {
                    reader.unknown(item)
                }
                // What a hosted tool found is stored upstream.
                if kind.ends_with("_search_call") {
                    reader.uncountable();
                }
                reader.link(call_id);
            }
        }
    }
    reader.finish()
}

fn names_record(reference: Node) -> bool {
    reference.get("id").text().is_some_and(|id| RECORD_IDS.iter().any(|start| id.starts_with(start)))
}
