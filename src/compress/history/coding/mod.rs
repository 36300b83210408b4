//! Fits a coding agent's run. An agent can repeat a read or a command, but cannot edit text that it only half sees. So
//! results are kept whole or omitted whole, the least useful first, and the user's words are not touched.

mod eviction;
mod work;

use super::quoting::sanitised;
use super::turns::History;
use crate::compress::edits::Edits;
use crate::compress::omission::mark_with;
use crate::compress::shrink::counted;
use eviction::{Form, Plan, Presence};
use work::Work;

/// `None` if this is not a coding run, or eviction cannot make it fit. `steady_room` is `room`, rounded down.
pub fn fit(history: &History, room: usize, steady_room: usize) -> Option<Edits> {
    let work = Work::of(history, room)?;
    let plan = Plan::replay(history, &work, steady_room).or_else(|| Plan::replay(history, &work, room))?;
    if history.options.summaries.is_some() && plan.presence.iter().any(|presence| *presence != Presence::Kept) {
        return None;
    }
    let (draft, mut edits) = (history.draft, Edits::default());
    for (text, form) in
        work.texts.iter().zip(&plan.forms).filter(|(text, _)| plan.presence[text.step] == Presence::Kept)
    {
        let (step, part) = (&history.steps[text.step], &draft.entries[text.place.0].parts[text.place.1]);
        let shrunk = match *form {
            Form::Whole => continue,
            Form::Excerpt(room) => history.shrunk(step, text.place, part, room, false),
            Form::Blank => text.blank.clone(),
        };
        edits.shrunk.insert(text.place, shrunk);
    }
    let steps: Vec<_> = (0..history.steps.len()).collect();
    let is_kept = |at: usize| plan.presence[at] == Presence::Kept;
    for run in steps.chunk_by(|left, right| is_kept(*left) == is_kept(*right)).filter(|run| !is_kept(run[0])) {
        omit(history, &work, &plan, run, &mut edits);
    }
    if !edits.dropped.is_empty() {
        edits.steps.push(format!("replaced {} old messages with a list of the work done", edits.dropped.len()));
    }
    let instructions = draft.entries.iter().filter(|entry| entry.is_instruction).map(|entry| entry.tokens());
    (edits.tokens(draft) <= room + instructions.sum::<usize>()).then_some(edits)
}

/// Replaces a run of steps with an account of them, in their place, so that a view never seems newer than an edit.
fn omit(history: &History, work: &Work, plan: &Plan, run: &[usize], edits: &mut Edits) {
    let turns = run.iter().flat_map(|at| history.steps[*at].turns.clone());
    let mut lines: Vec<_> =
        run.iter().filter(|at| plan.presence[**at] == Presence::Listed).map(|at| &*work.steps[*at].account.0).collect();
    lines.dedup();
    let note = match (turns.clone().count(), sanitised(&lines.concat())) {
        (messages, lines) if lines.is_empty() => mark_with(messages, "message", " here"),
        (messages, lines) => mark_with(messages, "message", &format!(" here, in which you:\n{lines}")),
    };
    edits.dropped.extend(turns);
    // Some models refuse a user's message after a result, so the note joins the result.
    let before = run[0].checked_sub(1).and_then(|at| history.steps[at].parts(history.draft).last());
    match before.filter(|(_, part)| part.from_tool) {
        Some((place, part)) => {
            let text = edits.shrunk.get(&place).map_or(&*part.text, |(text, _)| text);
            let joined = format!("{text}\n\n{note}");
            let tokens = history.draft.indexes.count(&joined);
            edits.shrunk.insert(place, (joined, tokens));
        }
        None => {
            let (note, tokens) = counted(note);
            edits.notes.push((history.steps[run[0]].turns.start, note, tokens));
        }
    }
}
