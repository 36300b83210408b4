//! How a reply says, under a 200, that it did not end well.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::codec::Stop;
use crate::json::Node;
use crate::providers::{self, Finish};

/// What a finish reason says, in any dialect.
pub fn meaning(reason: Node) -> Finish {
    if !reason.is_string()
        || matches!(reason.raw(), b"\"stop\"" | b"\"end_turn\"" | b"\"tool_calls\"" | b"\"tool_use\"")
    {
        return Finish::Done;
    }
    providers::finish(&reason.text().unwrap_or_default())
}

/// Whether a finish reason says that the provider broke the answer off.
pub fn is_abnormal(reason: Node) -> bool {
    meaning(reason) == Finish::Aborted
}

/// The stop for a finish reason. It is never `Stop::Calls`, since only the content tells whether there are calls.
pub fn stop_of(reason: Node) -> Stop {
    match meaning(reason) {
        Finish::Length | Finish::Overflow => Stop::Length,
        Finish::Blocked | Finish::BadToolCall => Stop::Blocked,
        Finish::Done | Finish::Aborted => Stop::Done,
    }
}

/// Whether a reply or an event ends for a full context window, with nothing said in it.
pub fn is_bare_overflow(document: Node) -> bool {
    let [choices, reason, delta, content] = document.pick(["choices", "stop_reason", "delta", "content"]);
    let [choice_reason, message, choice_delta] = choices.first().pick(["finish_reason", "message", "delta"]);
    let has_said = || message.or(choice_delta).members().any(|(name, value)| *name != *b"role" && value.has_content());
    meaning(choice_reason.or(reason).or(delta.get("stop_reason"))) == Finish::Overflow
        && !content.has_content()
        && !has_said()
}

/// The bytes after each `finish_reason` key. A plain search is safe, since quotes inside strings are escaped.
fn reasons_in(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    const NAME: &str = "\"finish_reason\"";
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(NAME));
    FINDER
        .find_iter(bytes)
        .map(|at| bytes[at + NAME.len()..].trim_ascii_start().strip_prefix(b":").unwrap_or_default().trim_ascii_start())
}

/// Whether some choice may not have ended in a plain stop.
pub fn any_is_unusual(choices: Node) -> bool {
    reasons_in(choices.raw()).any(|rest| !rest.starts_with(b"\"stop\""))
}

/// A quick test of a Chat reply or of events, for a finish reason which says that the provider dropped a call.
pub fn may_be_dropped_call(bytes: &[u8]) -> bool {
    reasons_in(bytes).any(|rest| {
        let end = rest.starts_with(b"\"").then(|| crate::json::string_end(rest, 1)).flatten();
        end.is_some_and(|end| meaning(Node::new(&rest[..end])) == Finish::BadToolCall)
    })
}

pub fn any_is_abnormal(choices: Node) -> bool {
    choices.items().any(|choice| is_abnormal(choice.get("finish_reason")))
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
