//! Removes task-only tools from a server's list, since the gateway does not forward tasks.
//!
//! rmcp drops the field that marks them, so this works on a message's text, before rmcp reads it.

use serde_json::Value;

/// The message without such tools; `None` if it lists none.
pub fn filter(message: &[u8]) -> Option<String> {
    memchr::memmem::find(message, b"\"taskSupport\"")?;
    let mut message: Value = serde_json::from_slice(message).ok()?;
    let tools = message.pointer_mut("/result/tools")?.as_array_mut()?;
    let listed = tools.len();
    tools.retain(|tool| tool["execution"]["taskSupport"] != "required");
    (tools.len() < listed).then(|| message.to_string())
}
