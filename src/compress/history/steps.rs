//! Groups the history into steps: turns that are kept or dropped together.

use std::ops::Range;

use crate::compress::draft::{Draft, Part};

pub struct Step {
    pub turns: Range<usize>,
    /// Never dropped.
    pub stays: bool,
    /// The latest user turn up to the end of this step, and the step that contains it.
    pub asked: Option<(usize, usize)>,
}

/// Leaves out the steps that hold only instructions or pieces of a document.
pub fn of(draft: &Draft) -> Vec<Step> {
    let (mut steps, mut start, mut asked) = (Vec::new(), 0, None);
    for group in draft.turns.chunk_by(|_, next| next.attached) {
        let turns = start..start + group.len();
        start = turns.end;
        let instructions = draft.entries[turns.clone()].iter().filter(|entry| entry.is_instruction).count();
        if instructions < group.len() {
            let asks = |at: &usize| draft.turns[*at].asks() && !draft.entries[*at].is_instruction;
            asked = turns.clone().rfind(asks).map(|turn| (turn, steps.len())).or(asked);
            steps.push(Step { turns, stays: instructions > 0 || group.iter().any(|turn| turn.pinned), asked });
        }
    }
    steps
}

impl Step {
    /// Each text, with its turn index and text index.
    pub fn parts<'d>(&self, draft: &'d Draft) -> impl Iterator<Item = ((usize, usize), &'d Part<'d>)> + use<'d> {
        let turns = self.turns.clone().filter(|at| !draft.entries[*at].is_instruction);
        turns.flat_map(|at| draft.entries[at].parts.iter().enumerate().map(move |(index, part)| ((at, index), part)))
    }

    /// The step's tokens, with `size` giving those of each text.
    pub fn tokens(&self, draft: &Draft, size: impl Fn((usize, usize), &Part) -> usize) -> usize {
        let entries = draft.entries[self.turns.clone()].iter().filter(|entry| !entry.is_instruction);
        let unshrinkable: usize = entries.map(|entry| entry.unshrinkable).sum();
        unshrinkable + self.parts(draft).map(|(place, part)| size(place, part)).sum::<usize>()
    }

    pub fn whole(&self, draft: &Draft) -> usize {
        self.tokens(draft, |_, part| part.tokens)
    }
}

/// The first of the steps that hold the last `keep_recent` turns, and at least the last step.
pub fn first_recent(steps: &[Step], keep_recent: usize) -> usize {
    let from = steps.last().map_or(0, |last| last.turns.end.saturating_sub(keep_recent.max(1)));
    steps.partition_point(|step| step.turns.end <= from)
}
