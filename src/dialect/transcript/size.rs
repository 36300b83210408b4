//! Counts a transcript's tokens.

use super::Transcript;
use crate::conversation::tokens;

impl Transcript<'_> {
    /// The tokens of the whole, and of the texts of its longest message.
    pub fn size(&self) -> (usize, usize) {
        self.size_up_to(usize::MAX)
    }

    /// As [`Self::size`], but it stops counting once the whole is past `limit`.
    pub fn size_up_to(&self, limit: usize) -> (usize, usize) {
        let (mut total, mut longest) = (self.conversation.fixed_tokens, 0);
        for turn in &self.conversation.turns {
            total += turn.opaque_tokens + turn.calls.iter().map(|call| tokens::count(call)).sum::<usize>();
            let before = total;
            for part in &turn.texts {
                match limit.checked_sub(total).and_then(|left| tokens::within(&part.text, left)) {
                    Some(tokens) => total += tokens,
                    None => return (total.max(limit + 1), longest),
                }
            }
            longest = longest.max(total - before);
        }
        (total, longest)
    }
}
