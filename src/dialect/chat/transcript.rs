//! Reads the conversation in a Chat Completions request.

use crate::conversation::Role;
use crate::dialect::transcript::{Reader, Transcript};
use crate::json::Node;

pub fn read(request: &[u8]) -> Option<Transcript<'_>> {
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
            "user" => Role::User,
            _ => {
                reader.begin(message, Role::Assistant);
                reader.unknown(message);
                continue;
            }
        };
        reader.begin(message, role);
        if role == Role::Tool {
            reader.result(call_id);
        }
        reader.content(content, role == Role::Tool);
        reader.opaque(name);
        reader.opaque(reasoning);
        let [tools, audio, details] = message.pick(["tools", "audio", "reasoning_details"]);
        if tools.has_content() {
            reader.unknown(tools);
        }
        if audio.has_content() || details.has_content() {
            reader.uncountable();
        }
        for call in calls.items() {
            let [id, function, custom] = call.pick(["id", "function", "custom"]);
            let [name, arguments, input] = function.or(custom).pick(["name", "arguments", "input"]);
            reader.call(id, name, arguments.or(input));
        }
        if function.is_object() {
            reader.call(Node::default(), function.get("name"), function.get("arguments"));
        }
    }
    reader.finish()
}
