//! Tells which rejections cannot be about the `stream_options` that the gateway added.

use crate::json::Node;

const CONTENT_CODES: [&str; 3] = ["content_filter", "content_policy_violation", "invalid_prompt"];

/// Whether an error body blames another parameter, or the content.
pub fn blames_something_else(body: &[u8]) -> bool {
    let [param, code] = Node::new(body).get("error").pick(["param", "code"]);
    let is_other = |name: &str| !(name.is_empty() || name.contains("stream") || name.contains("include_usage"));
    param.text().is_some_and(|name| is_other(&name)) || CONTENT_CODES.iter().any(|known| code.is(known))
}
