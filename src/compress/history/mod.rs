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
mod turns;
mod user_words;
mod views;

pub use turns::History;

use super::budget;
use super::draft::Part;
use super::edits::{Edits, TOKENS_PER_NOTE};
use super::question;
use super::shrink::Focus;
use digest::Digest;
use layout::Layout;
use recall::Recall;
use schedule::Shares;
use steps::Step;
use turns::BARE_NOTE_TOKENS;

/// Below this budget providers cache little or nothing, so the digest takes all free tokens.
const UNCACHED_ROOM: usize = 2000;
/// Below this budget, recall for a direct question may evict kept turns and so break the cached prefix.
const TIGHT_ROOM: usize = 12_000;
const MAX_TIGHT_RECALL: usize = 4000;
const AMPLE_RECALL: usize = 2000;

impl History<'_> {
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
}
