//! The markers that tell a model what was omitted.

/// The approximate length of a marker.
pub const MARK_BYTES: usize = 24;

/// `[3 lines omitted]`, for a `unit` of `line`.
pub fn mark(count: usize, unit: &str) -> String {
    mark_with(count, unit, "")
}

/// As [`mark`], with `details` before the closing bracket.
pub fn mark_with(count: usize, unit: &str, details: &str) -> String {
    format!("[{count} {unit}{} omitted{details}]", if count == 1 { "" } else { "s" })
}

/// The marker that replaces all of `text`.
pub fn omitted(text: &str) -> String {
    mark(text.chars().count(), "character")
}

pub fn repeated_lines(repeats: usize) -> String {
    format!("[{repeats} repeats of the line above omitted]")
}

pub fn document_parts(parts: usize, characters: usize) -> String {
    format!("[{parts} parts of the document, {characters} characters, omitted]")
}

/// The marker for omitted messages. It has no brackets, since a digest adds more text inside them.
pub fn earlier_messages(messages: usize, tokens: usize) -> String {
    format!("{messages} earlier message{} ({tokens} tokens) omitted", if messages == 1 { "" } else { "s" })
}

/// Tells the model that it sees `shown` of `whole` bytes.
pub fn share_note(shown: usize, whole: usize) -> String {
    match shown * 100 / whole.max(1) {
        0 => "[Only excerpts are shown: under 1% of this text]".to_owned(),
        percent => format!("[Only excerpts are shown: about {}% of this text]", percent.min(99)),
    }
}

/// As [`share_note`], for a text that has no word of the question.
pub fn unmatched_note(shown: usize, whole: usize) -> String {
    share_note(shown, whole).replace(']', ". No passage has the question's words, so this is its outline]")
}

/// The length of excerpts without their markers.
pub fn shown_bytes(excerpts: &str) -> usize {
    let marker = |(at, end): (usize, &str)| {
        let before = &excerpts.as_bytes()[at.saturating_sub(MARK_BYTES)..at];
        memchr::memrchr(b'[', before).map_or(0, |start| before.len() - start + end.len())
    };
    excerpts.len().saturating_sub(excerpts.match_indices(" omitted]").map(marker).sum())
}
