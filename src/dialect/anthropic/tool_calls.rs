//! Reads the tool calls in a Messages reply.

use std::collections::HashMap;

use crate::dialect::tools::{Calls, ToolCall};
use crate::json::Node;

pub fn read<'a>(documents: &[Node<'a>]) -> Calls<'a> {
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

pub fn is_hosted(kind: Node) -> bool {
    kind.is("server_tool_use") || kind.is("mcp_tool_use")
}
