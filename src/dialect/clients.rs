//! What is known of particular clients, from their headers.

use http::HeaderMap;

/// Names a sub-agent of Claude Code.
pub const AGENT_HEADER: &str = "x-claude-code-agent-id";

pub fn is_claude_code(headers: &HeaderMap) -> bool {
    headers.iter().any(|(name, value)| match name.as_str() {
        "x-claude-code-session-id" | AGENT_HEADER => true,
        "user-agent" => value.as_bytes().starts_with(b"claude-cli/"),
        _ => false,
    })
}

/// The official SDKs number their attempts from zero.
pub fn retry_count(headers: &HeaderMap) -> Option<u32> {
    headers.get("x-stainless-retry-count")?.to_str().ok()?.parse().ok()
}

pub fn is_codex(headers: &HeaderMap) -> bool {
    let names_codex = |value: &[u8]| value.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"codex"));
    headers
        .iter()
        .any(|(name, value)| matches!(name.as_str(), "user-agent" | "originator") && names_codex(value.as_bytes()))
}

/// Claude Code shortens its own history when it sees an overflow, and knows it better than the gateway. Codex does so
/// too, but only after it has ended the turn with an error.
pub fn compacts_by_itself(headers: &HeaderMap) -> bool {
    is_claude_code(headers)
}
