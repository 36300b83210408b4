//! Adjusts the schedule to fit the latest turns: which steps are dropped, and each kept text's token budget.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::schedule::{Schedule, Shares};
use super::steps;
use super::turns::{BARE_NOTE_TOKENS, History};
use crate::compress::draft::Part;
use crate::compress::reading::MIN_DOCUMENT_BYTES;

/// Notes shrink to make space for recent turns, but not below this (or a share of a small budget).
const MIN_NOTES: usize = 1000;

pub struct Layout {
    pub shares: Shares,
    pub schedule: Schedule,
    /// The schedule's cut, or a later one if the recent turns need the room.
    pub cut: usize,
    /// The tokens requested for the digest.
    pub digest: usize,
    /// The tokens left for the notes.
    pub spare: usize,
    /// The tokens reserved for resizable texts, above their minimum.
    pub set_aside: usize,
    room: usize,
    recent: usize,
    /// Whether the recent turns are too long to stay whole.
    is_squeezed: bool,
    /// Whether the budget is too small even for a fair share of each text.
    is_bare: bool,
}

impl Layout {
    pub fn new(history: &History, shares: Shares, room: usize) -> Self {
        let History { draft, steps, options, .. } = history;
        let schedule = Schedule::replay(history, shares);
        let recent = steps::first_recent(steps, options.keep_recent);
        let (mut needed, mut older) = (0, 0);
        for (at, step) in steps.iter().enumerate() {
            *(if at >= recent || history.must_stay(at) { &mut needed } else { &mut older }) += step.whole(draft);
        }
        let droppable = (recent..steps.len()).filter(|at| !history.must_stay(*at)).map(|at| steps[at].whole(draft));
        let wanted = schedule.digest(shares, steps.len()) + shares.recall;
        let notes = wanted.min(MIN_NOTES).min(room * 7 / 10).max(BARE_NOTE_TOKENS);
        let is_squeezed = needed + notes.min(older) > room;
        let notes = notes.min(older + if is_squeezed { droppable.sum() } else { 0 });

        let cut = schedule.cut;
        let mut layout = Self {
            shares,
            schedule,
            cut,
            digest: 0,
            spare: 0,
            set_aside: 0,
            room,
            recent,
            is_squeezed,
            is_bare: false,
        };
        let mut least = layout.total(history, |claim| *claim.start());
        let mut has_dropped = (0..cut).any(|at| layout.drops(history, at));
        while least + if has_dropped { notes } else { 0 } > room && layout.cut + 1 < steps.len() {
            if !history.must_stay(layout.cut) {
                least -= layout.step_total(history, layout.cut, |claim| *claim.start());
                has_dropped = true;
            }
            layout.cut += 1;
        }
        if least + if has_dropped { BARE_NOTE_TOKENS } else { 0 } > room {
            (layout.is_bare, layout.schedule.anchor) = (true, None);
            least = layout.total(history, |claim| *claim.start());
        }
        let free = room.saturating_sub(least);
        let unmet = layout.total(history, |claim| *claim.end()) - least;
        layout.set_aside = unmet.min(free.saturating_sub(notes)).min(room / 2);
        layout.spare = free - layout.set_aside;
        layout.digest = layout.schedule.digest(shares, layout.cut);
        layout
    }

    pub fn drops(&self, history: &History, at: usize) -> bool {
        at < self.cut && !history.must_stay(at) && Some(at) != self.schedule.anchor
    }

    /// The minimum and maximum tokens for a text in step `at`.
    pub fn claim(&self, history: &History, at: usize, place: (usize, usize), part: &Part) -> RangeInclusive<usize> {
        let (whole, is_question) = (part.tokens, history.is_question(place, part));
        let is_live = at >= self.recent || history.must_stay(at);
        let old = if at < self.schedule.trimmed { self.shares.trimmed(part, self.schedule.level) } else { whole };
        match () {
            () if self.is_bare => history.floor(place, part)..=whole,
            () if is_live && (!self.is_squeezed || (is_question && whole <= self.longest_task(part))) => whole..=whole,
            () if is_live => history.floor(place, part).max(whole.min(self.room / 8))..=whole,
            // The prefix changes anyway, so earlier results for the same question get their share of the room.
            () if self.is_squeezed && Some(at) > history.asked => old..=whole,
            () => old..=old,
        }
    }

    /// The most tokens of a question that stay whole. The limit is lower if it may hold a pasted document.
    fn longest_task(&self, part: &Part) -> usize {
        if part.text.len() < MIN_DOCUMENT_BYTES { self.room * 7 / 8 } else { self.room / 2 }
    }

    /// The texts that the model will not see whole, and that are not shrunk towards the latest question.
    pub fn hidden(&self, history: &History) -> FxHashSet<(usize, usize)> {
        let mut hidden = FxHashSet::default();
        for (at, step) in history.steps.iter().enumerate() {
            let is_hidden = |(place, part): &(_, &Part)| {
                self.drops(history, at)
                    || (Some(at) < history.asked && *self.claim(history, at, *place, part).end() < part.tokens)
            };
            hidden.extend(step.parts(history.draft).filter(is_hidden).map(|(place, _)| place));
        }
        hidden
    }

    fn total(&self, history: &History, end: fn(RangeInclusive<usize>) -> usize) -> usize {
        let kept = (0..history.steps.len()).filter(|at| !self.drops(history, *at));
        kept.map(|at| self.step_total(history, at, end)).sum()
    }

    fn step_total(&self, history: &History, at: usize, end: fn(RangeInclusive<usize>) -> usize) -> usize {
        history.steps[at].tokens(history.draft, |place, part| end(self.claim(history, at, place, part)))
    }
}
