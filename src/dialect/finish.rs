//! How a reply says, under a 200, that it did not end well.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::codec::Stop;
use crate::json::Node;

/// Providers have dozens of words for a normal end, so it is the abnormal ones that are listed, by their stems.
const ABNORMAL: [&str; 11] = [
    "abort",
    "error",
    "fail",
    "timeout",
    "timed_out",
    "cancel",
    "interrupt",
    "insufficient",
    "overload",
    "disconnect",
    "unavailable",
];

/// Whether a finish reason says that the provider broke the answer off.
pub fn is_abnormal(reason: Node) -> bool {
    if !reason.is_string() || matches!(reason.raw(), b"\"stop\"" | b"\"end_turn\"" | b"\"tool_calls\"") {
        return false;
    }
    let reason = reason.text().unwrap_or_default().to_ascii_lowercase();
    // The model did finish, with an answer that missed its schema.
    reason != "schema_enforcement_failed" && ABNORMAL.iter().any(|stem| reason.contains(stem))
}

/// What a normal finish reason means, in any dialect. Whether there are calls is told by the content.
pub fn stop_of(reason: Node) -> Stop {
    let reason = reason.text().unwrap_or_default().to_ascii_lowercase();
    let has = |stems: &[&str]| stems.iter().any(|stem| reason.contains(stem));
    match () {
        () if has(&["length", "max_", "context_window", "limit"]) => Stop::Length,
        () if has(&["filter", "refusal", "safety", "sensitive", "recitation", "prohibited", "block"]) => Stop::Blocked,
        () => Stop::Done,
    }
}

/// Finds the reasons without walking the choices' text. Inside a string the quotes would be escaped.
pub fn any_is_abnormal(choices: Node) -> bool {
    const NAME: &str = "\"finish_reason\"";
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(NAME));
    let is_suspect = FINDER.find_iter(choices.raw()).any(|at| {
        let value = choices.raw()[at + NAME.len()..].trim_ascii_start().strip_prefix(b":").unwrap_or_default();
        !value.trim_ascii_start().starts_with(b"\"stop\"")
    });
    is_suspect && choices.items().any(|choice| is_abnormal(choice.get("finish_reason")))
}

/// The finish reason with which a reply or an event was broken off, if it is a plain word.
pub fn abnormal_reason(document: Node) -> Option<String> {
    let [choices, reason, delta, response] = document.pick(["choices", "stop_reason", "delta", "response"]);
    let others = [reason, delta.get("stop_reason"), response.get("incomplete_details").get("reason")];
    let mut reasons = choices.items().map(|choice| choice.get("finish_reason")).chain(others);
    let reason = reasons.find(|reason| is_abnormal(*reason))?.text()?;
    (reason.len() <= 40 && reason.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')).then(|| reason.into())
}

pub fn is_minimax_error(base_resp: Node) -> bool {
    base_resp.is_object() && base_resp.get("status_code").u64().is_some_and(|code| code != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unusual_word_for_a_normal_end_is_no_cut() {
        let is_cut =
            |reason: &str| any_is_abnormal(Node::new(format!(r#"[{{"finish_reason": "{reason}"}}]"#).as_bytes()));
        assert!(["abort", "network_error", "insufficient_system_resource", "ERROR"].into_iter().all(is_cut));
        assert!(!["stop", "eos", "length", "sensitive", "model_length", "content_filter", ""].into_iter().any(is_cut));
    }
}
