//! Shrinks one text.

use super::{split::split, tokens::count};

/// Shrinks one tool result to `max_tokens`; `None` if it fits as it is.
pub fn shrink(text: &str, max_tokens: usize, _question: &str) -> Option<String> {
    let tokens = count(text);
    if tokens <= max_tokens {
        return None;
    }
    let pieces = split(text, max_tokens.saturating_sub(16) / 2, 0);
    let (head, tail) = (pieces.first()?, pieces.last()?);
    Some(format!("{head}\n[{} tokens omitted]\n{tail}", tokens.saturating_sub(count(head) + count(tail))))
}
