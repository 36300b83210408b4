//! Fits the turns of a conversation: old results shrink, older turns become a digest, recent ones shrink last.

mod digest;
mod facts;
mod layout;
mod quoting;
mod recall;
mod schedule;
mod steps;
mod summaries;

use super::draft::{Draft, Part};
use super::edits::{Edits, TOKENS_PER_NOTE};
use super::options::Options;
use super::question::{self, MAX_PLAIN_BYTES};
use super::rank::Query;
use super::shrink::{self, Focus};
use super::{budget, literal};
use crate::conversation::Role;
use crate::conversation::tokens::count;
use digest::Digest;
use layout::Layout;
use recall::Recall;
use schedule::Shares;
use steps::Step;

/// Holds any marker.
const MARKER_TOKENS: usize = 16;
/// In less room than this, a tool result is left to its markers to say how much of it is missing.
const MIN_ROOM_FOR_SHARE: usize = 400;
/// Holds the note that says how much was omitted, and no more.
const BARE_NOTE_TOKENS: usize = 20;
/// With less room than this a provider caches little or nothing of it, so the digest takes whatever is free.
const UNCACHED_ROOM: usize = 2000;
/// With less room than this, recall for a direct question may push out kept turns, and the cached prefix with them.
const TIGHT_ROOM: usize = 12_000;
const MAX_TIGHT_RECALL: usize = 4000;
const AMPLE_RECALL: usize = 2000;

pub struct History<'a> {
    draft: &'a Draft<'a>,
    options: &'a Options<'a>,
    steps: Vec<Step>,
    /// The step that holds the latest question.
    asked: Option<usize>,
    query: Query,
}

impl<'a> History<'a> {
    pub fn new(draft: &'a Draft, options: &'a Options) -> Self {
        let steps = steps::of(draft);
        let asked = steps.last().and_then(|last| last.asked).map(|(_, step)| step);
        Self { draft, options, steps, asked, query: question::query(draft.turns, draft.question) }
    }

    /// The tokens of what must survive.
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

    /// The least that a text may shrink to.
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
        let recall = (rounded / 8).min((rounded / 12).max(AMPLE_RECALL));
        let shares = Shares { room: rounded, recall, has_summaries: self.options.summaries.is_some() };
        let mut layout = Layout::new(self, shares, room);

        let searched = self.asked.unwrap_or(0).max(layout.cut);
        let focus = Focus { query: &self.query, indexes: self.draft.indexes };
        let recall = Recall::new(self.draft, &self.steps[..searched], focus);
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

    /// The turn that the digest comes before: the cut, unless the assistant would then be the first to speak.
    fn digest_place(&self, layout: &Layout) -> usize {
        let first_kept = (0..layout.cut).find(|at| !layout.drops(self, *at)).unwrap_or(layout.cut);
        let start = self.steps[first_kept].turns.start;
        if first_kept > 0 && !self.draft.turns[start].asks() { start } else { self.steps[layout.cut].turns.start }
    }

    /// Drops the old turns, and returns what stands for them.
    fn omit(&self, layout: &Layout, room: usize, edits: &mut Edits) -> Digest {
        let dropped: Vec<_> = (0..layout.cut).filter(|at| layout.drops(self, *at)).map(|at| &self.steps[at]).collect();
        let room = room.saturating_sub(TOKENS_PER_NOTE);
        let summaries = summaries::gather(self, layout, room, &mut edits.unsummarised);
        let digest = digest::write(self.draft, &dropped, &summaries, room);
        let before = edits.dropped.len();
        edits.dropped.extend(dropped.iter().flat_map(|step| step.turns.clone()));
        let messages = edits.dropped.len() - before;
        let what = if summaries.is_empty() { "a digest" } else { "summaries and a digest" };
        edits.steps.push(format!("replaced {messages} old messages with {what} of {} tokens", digest.tokens));
        digest
    }

    /// Old texts get their fixed size, and the flexible ones share what was set aside for them and `spare`.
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

    /// An old text is shrunk towards the question of its own time, so that it reads the same on every request.
    fn shrink_text(
        &self,
        step: &Step,
        place: (usize, usize),
        part: &Part,
        room: usize,
        is_live: bool,
        edits: &mut Edits,
    ) {
        if part.tokens <= room {
            return;
        }
        let mut query = if is_live {
            self.query.clone()
        } else {
            question::query(self.draft.turns, step.asked.map(|(turn, _)| turn))
        };
        if part.from_tool {
            let calls = self.draft.turns[step.turns.clone()].iter().take(4).flat_map(|turn| &turn.calls).take(8);
            query = calls.fold(query, |query, call| query.with(&argument_values(call), 0.3));
        }
        let focus = Focus { query: &query, indexes: self.draft.indexes };
        let is_attachment = self.draft.turns[place.0].role == Role::User;
        let cut = match part.from_tool {
            false => shrink::cut_message,
            // A line before data would make it invalid, and its gaps give their sizes.
            true if is_attachment || (room >= MIN_ROOM_FOR_SHARE && !literal::is_literal(&part.text)) => {
                shrink::cut_document
            }
            true => shrink::cut,
        };
        edits.shrunk.insert(place, cut(&part.text, part.tokens, room, focus));
    }
}

/// What a call searched for. A path says where it looked, and would match by chance.
fn argument_values(call: &str) -> String {
    let arguments = call.split_once(' ').map_or("", |(_, arguments)| arguments);
    let values = literal::leaves(arguments).take(16).map(|leaf| leaf.value);
    values.filter(|value| value.len() <= 200 && !value.contains('/')).collect::<Vec<_>>().join(" ")
}
