//! Divides omitted history into pieces that stay the same from one request to the next, and looks up their summaries.

use std::ops::Range;

use super::layout::Layout;
use super::quoting::speaker;
use super::steps::Step;
use super::turns::History;
use crate::compress::options::{Piece, PieceId};
use crate::compress::rank::Query;
use crate::compress::shrink::{self, Focus};
use crate::conversation::tokens::count;

/// A piece is at most this long, so that a small model can read it.
const MAX_PIECE_TOKENS: usize = 24_000;
const SUMMARY_TOKENS: Range<usize> = 48..1000;

pub struct Summary {
    pub turns: Range<usize>,
    pub text: String,
}

/// The latest pieces' summaries that fit in most of `room`, in order. Adds pieces without one to `wanted`.
pub fn gather(history: &History, layout: &Layout, room: usize, wanted: &mut Vec<Piece>) -> Vec<Summary> {
    let Some(look_up) = history.options.summaries else { return Vec::new() };
    let most = (layout.shares.room / 2).clamp(SUMMARY_TOKENS.end, MAX_PIECE_TOKENS);
    let query = Query::default();
    let focus = Focus::new(&query, history.draft.indexes);
    let (mut summaries, mut left) = (Vec::new(), room * 3 / 4);
    for (steps, tokens) in pieces(history, &layout.schedule.cuts, most).into_iter().rev() {
        let max_summary_tokens = (tokens / 12).clamp(SUMMARY_TOKENS.start, SUMMARY_TOKENS.end);
        let Some(rest) = left.checked_sub(max_summary_tokens) else { break };
        left = rest;
        let id = identify(history, steps, most);
        let Some(summary) = look_up(&id) else {
            wanted.push(Piece { id, text: render(history, steps, most, focus), max_summary_tokens });
            continue;
        };
        let tokens = count(&summary);
        let shrunk = (tokens > max_summary_tokens).then(|| shrink::cut(&summary, tokens, max_summary_tokens, focus).0);
        let turns = steps[0].turns.start..steps[steps.len() - 1].turns.end;
        summaries.push(Summary { turns, text: shrunk.unwrap_or_else(|| summary.trim().to_owned()) });
    }
    summaries.reverse();
    wanted.reverse();
    summaries
}

/// A piece ends when it is full, or at an earlier cut point unless it would be too small to summarise alone.
fn pieces<'h>(history: &'h History, cuts: &[usize], most: usize) -> Vec<(&'h [Step], usize)> {
    let (mut pieces, mut start, mut tokens) = (Vec::new(), 0, 0);
    for end in 1..=cuts.last().copied().unwrap_or(0) {
        tokens += history.steps[end - 1].tokens(history.draft, |_, part| part.tokens.min(most / 4));
        if tokens >= most || (tokens >= most / 4 && cuts.binary_search(&end).is_ok()) {
            pieces.push((&history.steps[start..end], tokens.min(most)));
            (start, tokens) = (end, 0);
        }
    }
    pieces
}

fn identify(history: &History, steps: &[Step], most: usize) -> PieceId {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&most.to_le_bytes());
    for turn in steps.iter().flat_map(|step| &history.draft.turns[step.turns.clone()]) {
        for text in turn.texts.iter().map(|part| &part.text).chain(&turn.calls) {
            hasher.update(&[turn.role as u8]).update(&text.len().to_le_bytes()).update(text.as_bytes());
        }
    }
    hasher.finalize().into()
}

fn render(history: &History, steps: &[Step], most: usize, focus: Focus) -> String {
    let mut text = String::new();
    for at in steps.iter().flat_map(|step| step.turns.clone()) {
        let (turn, entry) = (&history.draft.turns[at], &history.draft.entries[at]);
        for part in entry.parts.iter().filter(|_| !entry.is_instruction) {
            let shrunk = (part.tokens > most / 4).then(|| shrink::cut(&part.text, part.tokens, most / 4, focus).0);
            text += &format!("{}: {}\n\n", speaker(turn.role, part.from_tool), shrunk.as_deref().unwrap_or(&part.text));
        }
        for call in &turn.calls {
            text += &format!("call: {}\n\n", shrink::shrink(call, most / 4, "").as_deref().unwrap_or(call));
        }
    }
    shrink::shrink(&text, most * 5 / 4, "").unwrap_or(text)
}
