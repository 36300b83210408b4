//! Reads the tool calls in a Messages reply.

use std::collections::HashMap;

use crate::dialect::tools::{Calls, ToolCall, is_from_program};
use crate::json::Node;

const INERT_BLOCKS: [&str; 4] = ["text", "thinking", "redacted_thinking", "tool_use"];

pub fn read<'a>(documents: &[Node<'a>]) -> Calls<'a> {
    let mut found = Calls::default();
    // `inputs` holds each call's initial input, and `open` maps a block's index to its call.
    let (mut inputs, mut open) = (Vec::new(), HashMap::new());
    for document in documents {
        let [index, block, content, delta, reason] =
            document.pick(["index", "content_block", "content", "delta", "stop_reason"]);
        found.note_ending(reason.or(delta.get("stop_reason")), &["tool_use", "end_turn", "stop_sequence"]);
        for block in content.items().chain([block]).filter(|block| block.is_set()) {
            let [kind, name, input, toolset, caller] = block.pick(["type", "name", "input", "toolset_name", "caller"]);
            found.is_final |= is_hosted(kind) || is_from_program(caller);
            if kind.is("tool_use") {
                let mut call = ToolCall { namespace: toolset.text().unwrap_or_default().into(), ..ToolCall::default() };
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

/// A block that is not known to be inert counts as the provider's own action.
pub fn is_hosted(kind: Node) -> bool {
    !INERT_BLOCKS.iter().any(|inert| kind.is(inert))
}
