//! A conversation being fitted: its texts after the lossless step, and the size of each.

use std::borrow::Cow;

use super::action::{Action, Call};
use super::reading::MIN_DOCUMENT_BYTES;
use super::shrink::{self, Indexes};
use crate::conversation::tokens::{estimate, within};
use crate::conversation::{Conversation, Role, Turn};

/// Shorter texts are counted exactly, never sampled.
const MIN_SAMPLED_BYTES: usize = 32 << 10;
/// A larger file of data or prose is assumed to be read, not edited.
const MAX_EDITED_BYTES: usize = 32 << 10;

pub struct Draft<'a> {
    pub turns: &'a [Turn<'a>],
    pub indexes: &'a Indexes,
    /// One for each turn.
    pub entries: Vec<Entry<'a>>,
    pub question: Option<usize>,
    pub tokens_before: usize,
}

pub struct Entry<'a> {
    pub parts: Vec<Part<'a>>,
    /// Tokens that cannot shrink while the turn is kept.
    pub unshrinkable: usize,
    /// Instructions or a piece of a document, rather than history.
    pub is_instruction: bool,
}

pub struct Part<'a> {
    /// Owned if the lossless step changed it.
    pub text: Cow<'a, str>,
    /// Exact, unless the text is far too long to be sent whole.
    pub tokens: usize,
    pub from_tool: bool,
    pub call: Option<(usize, usize)>,
}

impl<'a> Draft<'a> {
    /// `Err` holds the tokens of a conversation that fits as it is.
    pub fn new(conversation: &'a Conversation, budget: usize, indexes: &'a Indexes) -> Result<Self, usize> {
        let measure = |text: &str| {
            let guess = (text.len() >= MIN_SAMPLED_BYTES.max(budget)).then(|| estimate(text));
            match guess {
                Some(guess) if guess / 3 > budget => guess,
                Some(guess) if guess > budget => within(text, budget).unwrap_or(guess),
                _ => indexes.count(text),
            }
        };
        let (turns, question) = (&conversation.turns[..], conversation.question());
        let (mut entries, mut total) = (Vec::with_capacity(turns.len()), conversation.fixed_tokens);
        let mut uncounted = Vec::new();
        for (at, turn) in turns.iter().enumerate() {
            let unshrinkable = turn.opaque_tokens + turn.calls.iter().map(|call| indexes.count(call)).sum::<usize>();
            total += unshrinkable;
            let mut parts = Vec::with_capacity(turn.texts.len());
            for part in &turn.texts {
                // Once over budget, count a tool result exactly only after the lossless step.
                let is_deferred = part.from_tool && total > budget;
                let tokens = if is_deferred { 0 } else { measure(&part.text) };
                uncounted.extend(part.from_tool.then_some((at, parts.len(), is_deferred)));
                total += tokens;
                parts.push(Part { text: Cow::from(&*part.text), tokens, from_tool: part.from_tool, call: part.call });
            }
            let is_instruction = turn.role == Role::System || (turn.chunk && Some(at) != question);
            entries.push(Entry { parts, unshrinkable, is_instruction });
        }
        if total <= budget {
            return Err(total);
        }
        for (at, index, is_deferred) in uncounted {
            let (original, part) = (&*turns[at].texts[index].text, &mut entries[at].parts[index]);
            // An edit must quote a file as it is on the disk.
            let may_be_edited = Call::at(turns, part.call).is_some_and(|call| match call.action {
                Action::View(_) => true,
                Action::Read => original.len() <= MAX_EDITED_BYTES,
                _ => false,
            });
            if !may_be_edited {
                part.text = shrink::tidy(original);
            }
            if is_deferred || part.is_tidied() {
                part.tokens = measure(&part.text);
            }
            if is_deferred {
                total += if part.is_tidied() { estimate(original) } else { part.tokens };
            }
        }
        // A manual in the first message is still the subject of later questions.
        let first = turns.iter().position(Turn::asks).filter(|at| Some(*at) != question && turns[*at].calls.is_empty());
        if let Some(entry) = first.map(|at| &mut entries[at]) {
            let is_long = entry.parts.iter().any(|part| part.text.len() >= MIN_DOCUMENT_BYTES);
            entry.is_instruction |= is_long && entry.tokens() > budget.max(total) / 2;
        }
        Ok(Self { turns, indexes, entries, question, tokens_before: total })
    }
}

impl Entry<'_> {
    pub fn tokens(&self) -> usize {
        self.unshrinkable + self.parts.iter().map(|part| part.tokens).sum::<usize>()
    }
}

impl Part<'_> {
    pub fn is_tidied(&self) -> bool {
        matches!(self.text, Cow::Owned(_))
    }
}
