//! Fits instructions and pre-chunked documents: kept whole if possible, else ranked together as one document.

use std::ops::Range;

use super::draft::Draft;
use super::edits::{Edits, TOKENS_PER_NOTE};
use super::omission::{self, omitted, shown_bytes};
use super::shrink::{self, Excerpt, Focus, Similarity, counted};
use super::{budget, question};

/// Instructions this short are never shrunk. Those up to `MAX_SHORT` shrink only if they take half the budget.
const ALWAYS_WHOLE: usize = 256;
const MAX_SHORT: usize = 2500;
const MARKER_TOKENS: usize = 12;
const NOTE_TOKENS: usize = 48;

pub struct Instructions<'a> {
    draft: &'a Draft<'a>,
    /// The turn and the text of each part of the document. Empty if everything stays whole.
    document: Vec<(usize, usize)>,
    /// The tokens of the instructions that stay whole.
    whole: usize,
}

impl<'a> Instructions<'a> {
    pub fn new(draft: &'a Draft, room: usize, least_history: usize) -> Self {
        let entries = || draft.entries.iter().enumerate().filter(|(_, entry)| entry.is_instruction);
        let mut instructions =
            Self { draft, document: Vec::new(), whole: entries().map(|(_, entry)| entry.tokens()).sum() };
        if instructions.whole + least_history.max(room / 10) <= room {
            return instructions;
        }
        let parts = entries().flat_map(|(at, entry)| (0..entry.parts.len()).map(move |index| (at, index)));
        let mut parts: Vec<_> = parts.map(|(at, index)| (draft.entries[at].parts[index].tokens, at, index)).collect();
        parts.sort_unstable();
        let mut short = 0;
        for (tokens, at, index) in parts {
            let fits = tokens <= MAX_SHORT && short + tokens <= room.saturating_sub(least_history) / 2;
            if !draft.turns[at].chunk && (tokens <= ALWAYS_WHOLE || fits) {
                short += tokens;
            } else {
                instructions.whole -=
                    tokens + if instructions.may_drop(at) { draft.entries[at].unshrinkable } else { 0 };
                instructions.document.push((at, index));
            }
        }
        instructions.document.sort_unstable();
        instructions
    }

    /// Whether the turn may go if none of its text is kept.
    fn may_drop(&self, at: usize) -> bool {
        let (turn, next) = (&self.draft.turns[at], self.draft.turns.get(at + 1));
        let is_alone = !turn.attached && next.is_some_and(|next| !next.attached);
        turn.chunk && is_alone && !turn.pinned && turn.texts.len() == 1 && turn.calls.is_empty()
    }

    pub fn least(&self) -> usize {
        let markers = self.document.iter().filter(|(at, _)| !self.may_drop(*at)).count();
        let has_note = markers < self.document.len() || markers > 1;
        self.whole + markers * MARKER_TOKENS + if has_note { NOTE_TOKENS } else { 0 }
    }

    /// When a document must shrink, the history gets a quarter of the budget, plus whatever the document does not need.
    pub fn room_for_history(&self, room: usize, least_history: usize) -> usize {
        let free = room - self.least();
        (free / 4).max(free.saturating_sub(self.document_tokens())).max(least_history)
    }

    fn document_tokens(&self) -> usize {
        let tokens = |(at, index): &(usize, usize)| {
            self.draft.entries[*at].parts[*index].tokens + self.draft.entries[*at].unshrinkable
        };
        self.document.iter().map(tokens).sum()
    }

    /// Fits the document into the part of `room` that the history left unused.
    pub fn fit(&self, room: usize, similarity: Option<Similarity>, edits: &mut Edits) {
        let Some(excess) = edits.tokens(self.draft).checked_sub(room).filter(|excess| *excess > 0) else { return };
        let query = question::with_subject(self.draft.turns, self.draft.question);
        let focus = Focus { query: &query, indexes: self.draft.indexes, similarity };
        match self.document[..] {
            [] => {}
            [(at, index)] => {
                let part = &self.draft.entries[at].parts[index];
                let shrunk = shrink::cut_message(&part.text, part.tokens, part.tokens.saturating_sub(excess), focus);
                edits.shrunk.insert((at, index), shrunk);
            }
            _ => self.fit_together(self.document_tokens().saturating_sub(excess), focus, edits),
        }
    }

    fn fit_together(&self, room: usize, focus: Focus, edits: &mut Edits) {
        let (mut text, mut spans) = (String::new(), Vec::<Range<usize>>::new());
        for (at, index) in &self.document {
            let part = &self.draft.entries[*at].parts[*index].text;
            spans.push(text.len()..text.len() + part.len());
            text.extend([part, "\n\n"]);
        }
        let excerpt = Excerpt::new(&text, focus);
        let write = |bytes: usize| {
            let (kept, mut attempt) = (excerpt.choose(bytes), Edits::default());
            let (mut tokens, mut characters, mut shown) = (0, 0, 0);
            for ((at, index), span) in self.document.iter().copied().zip(&spans) {
                let whole = &text[span.clone()];
                let part = excerpt.write_part(&text, &kept, span.clone());
                if part.is_none() && self.may_drop(at) {
                    attempt.dropped.insert(at);
                    characters += whole.chars().count();
                    continue;
                }
                let part = counted(part.unwrap_or_else(|| omitted(whole)));
                shown += shown_bytes(&part.0);
                tokens += part.1 + self.draft.entries[at].unshrinkable;
                if part.0 != whole {
                    attempt.shrunk.insert((at, index), part);
                }
            }
            let share = excerpt.note(shown, text.len());
            if let Some(last) = attempt.dropped.last() {
                let parts = attempt.dropped.len();
                let (note, size) = counted(format!("{}\n{share}", omission::document_parts(parts, characters)));
                let after = (last + 1..self.draft.entries.len()).find(|at| !self.draft.entries[*at].is_instruction);
                attempt.notes.push((after.filter(|at| !self.draft.turns[*at].attached).unwrap_or(*last), note, size));
                tokens += size + TOKENS_PER_NOTE;
            } else if let Some(first) = attempt.shrunk.values_mut().next() {
                let noted = counted(format!("{share}\n{}", first.0));
                tokens = tokens - first.1 + noted.1;
                *first = noted;
            }
            (attempt, tokens)
        };
        let bytes_per_token = text.len() as f64 / self.document_tokens().max(1) as f64;
        let Some((mut best, _)) = budget::fill(room, bytes_per_token, write) else { return };
        let (parts, dropped) = (self.document.len(), best.dropped.len());
        edits.steps.push(format!("ranked {parts} texts as one document against the question, and dropped {dropped}"));
        edits.dropped.append(&mut best.dropped);
        edits.shrunk.append(&mut best.shrunk);
        edits.notes.splice(..0, best.notes);
        edits.notes.sort_by_key(|(before, _, _)| *before);
    }
}
