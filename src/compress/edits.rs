//! The edits chosen for each turn, and the output items that they produce.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::Draft;
use super::options::Piece;
use crate::conversation::Item;

/// The overhead of a note: a message of its own, or a blank line that joins it to one.
pub const TOKENS_PER_NOTE: usize = 4;
const MAX_LISTED: usize = 20;

#[derive(Default)]
pub struct Edits {
    pub dropped: BTreeSet<usize>,
    /// Each replacement text and its tokens, keyed by turn index and text index.
    pub shrunk: BTreeMap<(usize, usize), (String, usize)>,
    /// The turn that each note comes before, its text and its tokens, in order.
    pub notes: Vec<(usize, String, usize)>,
    pub steps: Vec<String>,
    pub unsummarised: Vec<Piece>,
}

impl Edits {
    /// The tokens of what is left of the turns, and of the notes.
    pub fn tokens(&self, draft: &Draft) -> usize {
        let turns: usize = (0..draft.entries.len()).map(|at| self.turn_tokens(draft, at)).sum();
        turns + self.notes.iter().map(|(_, _, tokens)| tokens + TOKENS_PER_NOTE).sum::<usize>()
    }

    pub fn turn_tokens(&self, draft: &Draft, at: usize) -> usize {
        let entry = &draft.entries[at];
        let parts = entry.parts.iter().enumerate();
        let texts = parts.map(|(index, part)| self.shrunk.get(&(at, index)).map_or(part.tokens, |(_, tokens)| *tokens));
        if self.dropped.contains(&at) { 0 } else { entry.unshrinkable + texts.sum::<usize>() }
    }

    /// Describes each step in human-readable form.
    pub fn explain(&mut self, draft: &Draft) -> Vec<String> {
        let kept = draft.entries.iter().enumerate().filter(|(at, _)| !self.dropped.contains(at));
        let tidied = kept.flat_map(|(_, entry)| &entry.parts).filter(|part| part.is_tidied()).count();
        let mut steps = Vec::new();
        if tidied > 0 {
            steps.push(format!(
                "minified JSON or folded repeated lines in {tidied} of the tool results, losing nothing"
            ));
        }
        steps.append(&mut self.steps);
        for ((at, index), (_, tokens)) in self.shrunk.iter().take(MAX_LISTED) {
            let part = &draft.entries[*at].parts[*index];
            let what = if part.from_tool { "the tool result in" } else { "the text of" };
            steps.push(format!("shrank {what} message {} from {} tokens to {tokens}", at + 1, part.tokens));
        }
        if self.shrunk.len() > MAX_LISTED {
            steps.push(format!("shrank {} more texts", self.shrunk.len() - MAX_LISTED));
        }
        steps
    }

    pub fn into_items(mut self, draft: Draft) -> Vec<Item> {
        let (mut items, mut notes) = (Vec::new(), self.notes.into_iter().peekable());
        for (turn, entry) in draft.entries.into_iter().enumerate() {
            while let Some((_, note, _)) = notes.next_if(|(before, _, _)| *before <= turn) {
                items.push(Item::Note(note));
            }
            if self.dropped.contains(&turn) {
                continue;
            }
            let texts = entry.parts.into_iter().enumerate().map(|(index, part)| {
                let shrunk = self.shrunk.remove(&(turn, index)).map(|(text, _)| text);
                shrunk.or_else(|| part.is_tidied().then(|| part.text.into_owned()))
            });
            let texts: Vec<_> = texts.collect();
            items.push(Item::Kept { turn, texts: if texts.iter().any(Option::is_some) { texts } else { Vec::new() } });
        }
        items
    }
}
