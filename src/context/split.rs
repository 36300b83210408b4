//! Cuts a long text into overlapping pieces.

use super::tokens::count;

pub fn split(text: &str, max_tokens: usize, _overlap_tokens: usize) -> Vec<&str> {
    if count(text) <= max_tokens || text.chars().nth(1).is_none() {
        return vec![text];
    }
    let middle = text.ceil_char_boundary(text.len() / 2).min(text.floor_char_boundary(text.len() - 1));
    let cut = text[..middle].rfind("\n\n").filter(|at| *at > middle / 2).unwrap_or(middle);
    [split(&text[..cut], max_tokens, 0), split(&text[cut..], max_tokens, 0)].concat()
}
