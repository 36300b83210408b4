//! A conversation's steps: which must be kept, and how each text shrinks.

use std::cell::OnceCell;

use super::steps::{self, Step};
use super::user_words::UserWords;
use super::views;
use crate::compress::action::{Action, Call};
use crate::compress::draft::{Draft, Part};
use crate::compress::literal;
use crate::compress::options::Options;
use crate::compress::question::{self, MAX_PLAIN_BYTES};
use crate::compress::rank::Query;
use crate::compress::shrink::{self, Focus};
use crate::conversation::Role;
use crate::conversation::tokens::count;

/// Enough tokens for any omission marker.
const MARKER_TOKENS: usize = 16;
/// Below this budget, a tool result gets no note of the share shown, only omission markers.
const MIN_ROOM_FOR_SHARE: usize = 400;
/// Just enough tokens for a note that says how much was omitted.
pub const BARE_NOTE_TOKENS: usize = 20;
/// The weight of the assistant's words in a query, relative to the user's.
const INTENT_WEIGHT: f32 = 0.8;

pub struct History<'a> {
    pub(super) draft: &'a Draft<'a>,
    pub(super) options: &'a Options<'a>,
    pub(super) steps: Vec<Step>,
    /// The step that holds the latest question.
    pub(super) asked: Option<usize>,
    pub(super) query: Query,
    user_words: OnceCell<UserWords<'a>>,
}

impl<'a> History<'a> {
    pub fn new(draft: &'a Draft, options: &'a Options) -> Self {
        let steps = steps::of(draft);
        let asked = steps.last().and_then(|last| last.asked).map(|(_, step)| step);
        Self {
            draft,
            options,
            steps,
            asked,
            query: question::query(draft.turns, draft.question),
            user_words: OnceCell::new(),
        }
    }

    pub(super) fn user_words(&self) -> &UserWords<'a> {
        self.user_words.get_or_init(|| UserWords::new(self.draft))
    }

    /// The tokens of the content that must be kept.
    pub fn least(&self) -> usize {
        let (mut kept, mut others) = (0, 0);
        for (at, step) in self.steps.iter().enumerate() {
            if self.must_stay(at) {
                kept += step.tokens(self.draft, |place, part| self.floor(place, part));
            } else {
                others += step.whole(self.draft);
            }
        }
        kept + others.min(BARE_NOTE_TOKENS)
    }

    pub(super) fn must_stay(&self, at: usize) -> bool {
        self.steps[at].stays || Some(at) == self.asked || at + 1 == self.steps.len()
    }

    pub(super) fn is_question(&self, (turn, _): (usize, usize), part: &Part) -> bool {
        Some(turn) == self.draft.question && !part.from_tool
    }

    /// The minimum size of a text, in tokens.
    pub(super) fn floor(&self, place: (usize, usize), part: &Part) -> usize {
        match &*part.text {
            _ if !self.is_question(place, part) => part.tokens.min(MARKER_TOKENS),
            text if text.len() <= MAX_PLAIN_BYTES => part.tokens,
            text => {
                let body = question::body(text);
                part.tokens.min(count(&text[..body.start]) + count(&text[body.end..]) + MARKER_TOKENS)
            }
        }
    }

    pub(super) fn shrunk(
        &self,
        step: &Step,
        place: (usize, usize),
        part: &Part,
        room: usize,
        is_live: bool,
    ) -> (String, usize) {
        let turns = self.draft.turns;
        let asked = if is_live { self.draft.question } else { step.asked.map(|(turn, _)| turn) };
        let mut query =
            if part.from_tool { question::query(turns, asked) } else { question::with_subject(turns, asked) };
        if part.from_tool {
            // What the assistant said as it made the call tells what it is looking for.
            let callers = || turns[step.turns.clone()].iter().take(4).filter(|turn| turn.role == Role::Assistant);
            let said = callers().flat_map(|turn| &turn.texts).map(|said| &*said.text);
            query = said.take(4).fold(query, |query, said| query.with(said, INTENT_WEIGHT));
            let calls = callers().flat_map(|turn| &turn.calls).take(8);
            query = calls.fold(query, |query, call| query.with(&argument_values(call), 0.3));
        }
        let similarity = self.options.similarity.filter(|_| is_live && !part.from_tool);
        let focus = Focus { query: &query, indexes: self.draft.indexes, similarity };
        if Call::at(self.draft.turns, part.call).is_some_and(|call| matches!(call.action, Action::View(_))) {
            return views::shrink(
                part,
                room,
                is_live || Some(step.turns.end) == self.steps.last().map(|it| it.turns.end),
                focus,
            );
        }
        let is_attachment = turns[place.0].role == Role::User;
        let cut = match part.from_tool {
            false => shrink::cut_message,
            // A leading note would make structured data invalid, and its markers already state what is missing.
            true if is_attachment || (room >= MIN_ROOM_FOR_SHARE && !literal::is_literal(&part.text)) => {
                shrink::cut_document
            }
            true => shrink::cut,
        };
        cut(&part.text, part.tokens, room, focus)
    }
}

/// A call's search terms. Paths are left out because they would match by accident.
fn argument_values(call: &str) -> String {
    let arguments = call.split_once(' ').map_or("", |(_, arguments)| arguments);
    let values = literal::leaves(arguments).take(16).map(|leaf| leaf.value);
    values.filter(|value| value.len() <= 200 && !value.contains('/')).collect::<Vec<_>>().join(" ")
}
