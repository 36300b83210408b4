//! Reads the tool calls in a Responses reply.

use std::collections::HashMap;

use crate::dialect::tools::{Calls, ToolCall, is_from_program};
use crate::json::Node;

/// What the model said, and calls that only the caller runs.
const INERT_ITEMS: [&str; 7] = [
    "message",
    "reasoning",
    "function_call",
    "custom_tool_call",
    "apply_patch_call",
    "computer_call",
    "local_shell_call",
];

pub fn read<'a>(documents: &[Node<'a>]) -> Calls<'a> {
    let mut found = Calls::default();
    // Events name a call by its item's id, its call id or its place in the output; relays omit any of them.
    let mut known: HashMap<&[u8], usize> = HashMap::new();
    for document in documents {
        let [kind, index, item_id, item, delta, arguments, name, response] =
            document.pick(["type", "output_index", "item_id", "item", "delta", "arguments", "name", "response"]);
        let [status, output] = response.or(*document).pick(["status", "output"]);
        found.note_ending(status, &["completed", "in_progress", "queued"]);
        for item in output.items().chain([item]).filter(|item| item.is_set()) {
            let [item_kind, id, call_id, namespace, name, arguments, caller] =
                item.pick(["type", "id", "call_id", "namespace", "name", "arguments", "caller"]);
            found.is_final |= is_hosted(item_kind) || is_from_program(caller);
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

/// An item that is not known to be inert counts as the provider's own action.
pub fn is_hosted(kind: Node) -> bool {
    !INERT_ITEMS.iter().any(|inert| kind.is(inert))
}
