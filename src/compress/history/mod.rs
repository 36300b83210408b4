//! Fits the turns of a conversation: old results shrink, older turns become a digest, recent ones shrink last.

mod coding;
mod digest;
mod facts;
mod layout;
mod quoting;
mod recall;
mod schedule;
mod steps;
mod summaries;
mod user_words;

use std::cell::OnceCell;

use super::draft::{Draft, Part};
use super::edits::{Edits, TOKENS_PER_NOTE};
use super::options::Options;
use super::question::{self, MAX_PLAIN_BYTES};
use super::rank::Query;
use super::shrink::{self, Focus};
use super::{budget, literal};
use crate::compress::action::{Action, Call};
use crate::conversation::Role;
use crate::conversation::tokens::count;
use digest::Digest;
use layout::Layout;
use recall::Recall;
use schedule::Shares;
use steps::Step;
use user_words::UserWords;

/// Enough tokens for any omission marker.
const MARKER_TOKENS: usize = 16;
/// Below this budget, a tool result gets no note of the share shown, only omission markers.
const MIN_ROOM_FOR_SHARE: usize = 400;
/// Just enough tokens for a note that says how much was omitted.
const BARE_NOTE_TOKENS: usize = 20;
/// Below this budget providers cache little or nothing, so the digest takes all free tokens.
const UNCACHED_ROOM: usize = 2000;
/// Below this budget, recall for a direct question may evict kept turns and so break the cached prefix.
const TIGHT_ROOM: usize = 12_000;
/// Of the assistant's words in a query, beside the user's.
const INTENT_WEIGHT: f32 = 0.8;
const MAX_TIGHT_RECALL: usize = 4000;
const AMPLE_RECALL: usize = 2000;

pub struct History<'a> {
    draft: &'a Draft<'a>,
    options: &'a Options<'a>,
    steps: Vec<Step>,
    /// The step that holds the latest question.
    asked: Option<usize>,
    query: Query,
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

    fn user_words(&self) -> &UserWords<'a> {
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

    fn must_stay(&self, at: usize) -> bool {
        self.steps[at].stays || Some(at) == self.asked || at + 1 == self.steps.len()
    }

    fn is_question(&self, (turn, _): (usize, usize), part: &Part) -> bool {
        Some(turn) == self.draft.question && !part.from_tool
    }

    /// The minimum size of a text, in tokens.
    fn floor(&self, place: (usize, usize), part: &Part) -> usize {
        match &*part.text {
            _ if !self.is_question(place, part) => part.tokens.min(MARKER_TOKENS),
            text if text.len() <= MAX_PLAIN_BYTES => part.tokens,
            text => {
                let body = question::body(text);
                part.tokens.min(count(&text[..body.start]) + count(&text[body.end..]) + MARKER_TOKENS)
            }
        }
    }

    /// `room` is at least [`Self::least`].
    pub fn fit(&self, room: usize, edits: &mut Edits) {
        if self.steps.iter().map(|step| step.whole(self.draft)).sum::<usize>() <= room {
            return;
        }
        // Rounded, so that a date in the instructions or one more short reminder seldom moves the cuts.
        let rounded = room - room % (room / 64).next_power_of_two();
        if let Some(planned) = coding::fit(self, room, rounded) {
            *edits = planned;
            return;
        }
        let recall = (rounded / 8).min((rounded / 12).max(AMPLE_RECALL));
        let shares = Shares { room: rounded, recall, has_summaries: self.options.summaries.is_some() };
        let mut layout = Layout::new(self, shares, room);

        let searched = self.asked.unwrap_or(0).max(layout.cut);
        let focus = Focus::new(&self.query, self.draft.indexes);
        let recall = Recall::new(self.draft, self.user_words(), &self.steps[..searched], focus);
        let is_direct = self.draft.question.is_some_and(|at| question::is_direct(&self.draft.turns[at]));
        let is_tight = room < if is_direct { TIGHT_ROOM } else { UNCACHED_ROOM };
        let may_push_out = is_tight && !shares.has_summaries && self.asked >= Some(layout.cut);
        if may_push_out && recall.demand(&layout.hidden(self)) > 2 * shares.recall {
            layout = Layout::new(self, Shares { recall: (rounded * 5 / 6).min(MAX_TIGHT_RECALL), ..shares }, room);
        }

        let (mut spare, mut hidden) = (layout.spare, layout.hidden(self));
        if (0..layout.cut).any(|at| layout.drops(self, at)) {
            let unclaimed = spare.saturating_sub(layout.shares.recall.min(recall.demand(&hidden) * 3 / 2));
            let wanted = if room < UNCACHED_ROOM { layout.digest.max(unclaimed) } else { layout.digest };
            let digest = self.omit(&layout, wanted.max(BARE_NOTE_TOKENS).min(spare), edits);
            spare = spare.saturating_sub(digest.tokens + TOKENS_PER_NOTE);
            hidden.retain(|(turn, _)| digest.quoted.binary_search(turn).is_err());
            edits.notes.push((self.digest_place(&layout), digest.text, digest.tokens));
        }
        let recall_room = layout.shares.recall.min(spare).saturating_sub(TOKENS_PER_NOTE);
        if let Some((note, tokens)) = recall.write(&hidden, recall_room) {
            spare -= tokens + TOKENS_PER_NOTE;
            edits.steps.push(format!("recalled {tokens} tokens of omitted text that bears on the latest question"));
            edits.notes.push((self.steps[self.asked.unwrap_or(0).max(layout.cut)].turns.start, note, tokens));
        }
        self.shrink_texts(&layout, spare, edits);
    }

    /// The turn to insert the digest before: the cut point, unless the assistant would then speak first.
    fn digest_place(&self, layout: &Layout) -> usize {
        let first_kept = (0..layout.cut).find(|at| !layout.drops(self, *at)).unwrap_or(layout.cut);
        let start = self.steps[first_kept].turns.start;
        if first_kept > 0 && !self.draft.turns[start].asks() { start } else { self.steps[layout.cut].turns.start }
    }

    /// Drops the old turns, and returns the digest that replaces them.
    fn omit(&self, layout: &Layout, room: usize, edits: &mut Edits) -> Digest {
        let dropped: Vec<_> = (0..layout.cut).filter(|at| layout.drops(self, *at)).map(|at| &self.steps[at]).collect();
        let room = room.saturating_sub(TOKENS_PER_NOTE);
        let summaries = summaries::gather(self, layout, room, &mut edits.unsummarised);
        let digest = digest::write(self, &dropped, &summaries, room);
        let before = edits.dropped.len();
        edits.dropped.extend(dropped.iter().flat_map(|step| step.turns.clone()));
        let messages = edits.dropped.len() - before;
        let what = if summaries.is_empty() { "a digest" } else { "summaries and a digest" };
        edits.steps.push(format!("replaced {messages} old messages with {what} of {} tokens", digest.tokens));
        digest
    }

    /// Old texts get their fixed size. Resizable ones share their reserved tokens plus `spare`.
    fn shrink_texts(&self, layout: &Layout, spare: usize, edits: &mut Edits) {
        let (mut flexible, mut claims) = (Vec::new(), Vec::new());
        for (at, step) in self.steps.iter().enumerate().filter(|(at, _)| !layout.drops(self, *at)) {
            for (place, part) in step.parts(self.draft) {
                let claim = layout.claim(self, at, place, part);
                if claim.start() < claim.end() {
                    flexible.push((step, place, part));
                    claims.push(claim);
                } else {
                    self.shrink_text(step, place, part, *claim.end(), false, edits);
                }
            }
        }
        let room = claims.iter().map(|claim| claim.start()).sum::<usize>() + layout.set_aside + spare;
        for ((step, place, part), room) in flexible.into_iter().zip(budget::fair_shares(&claims, room)) {
            self.shrink_text(step, place, part, room, true, edits);
        }
    }

    /// An old text is ranked against the question asked at the time, so it is identical on every request.
    fn shrink_text(
        &self,
        step: &Step,
        place: (usize, usize),
        part: &Part,
        room: usize,
        is_live: bool,
        edits: &mut Edits,
    ) {
        if part.tokens > room {
            edits.shrunk.insert(place, self.shrunk(step, place, part, room, is_live));
        }
    }

    fn shrunk(&self, step: &Step, place: (usize, usize), part: &Part, room: usize, is_live: bool) -> (String, usize) {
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
            return coding::shrink_view(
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
