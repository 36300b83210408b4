//! Reads the conversation in a Messages request.

use crate::conversation::Role;
use crate::dialect::transcript::{Reader, Transcript};
use crate::json::Node;

pub fn read(request: &[u8]) -> Option<Transcript<'_>> {
    let [system, messages, tools, format] = Node::new(request).pick(["system", "messages", "tools", "output_config"]);
    let mut reader = Reader::new(request, messages, &[tools, format]);
    reader.instructions(system);
    let mut follows_system = false;
    for message in messages.items() {
        let [role, content] = message.pick(["role", "content"]);
        let role = match &*role.text()? {
            "assistant" => Role::Assistant,
            "system" => Role::System,
            "user" => Role::User,
            _ => {
                reader.begin(message, Role::Assistant);
                reader.unknown(message);
                continue;
            }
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

fn read_block<'a>(reader: &mut Reader<'a>, block: Node<'a>) {
    let [kind, id, name, input, call_id, content, thinking] =
        block.pick(["type", "id", "name", "input", "tool_use_id", "content", "thinking"]);
    match &*kind.text().unwrap_or_default() {
        "tool_use" | "server_tool_use" | "mcp_tool_use" => reader.call(id, name, input),
        "tool_result" => {
            reader.result(call_id);
            reader.content(content, true);
        }
        "thinking" | "redacted_thinking" => reader.thinking(block, thinking),
        _ => {
            reader.part(block, false);
            // The result of a hosted tool may come a turn after its call.
            reader.link(call_id);
        }
    }
}
