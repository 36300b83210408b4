//! Writes the kept passages of a text, with a marker for each gap between them.

use std::ops::Range;

use super::kind::Kind;
use super::outline::Outline;
use super::passage::{Passage, Shape};
use crate::compress::omission::{MARK_BYTES, mark};

/// `kept` are passages of `part` of the text, in order. `repeats` counts a log's omitted records by their template.
pub fn write(
    outline: &Outline,
    text: &str,
    kept: impl Iterator<Item = usize>,
    part: Range<usize>,
    mut repeats: Vec<u32>,
) -> Option<String> {
    let passages = &outline.passages;
    let (mut out, mut written, mut previous) = (String::new(), part.start, None);
    for at in kept {
        let passage = &passages[at];
        let span = passage.span.start.max(part.start)..passage.span.end.min(part.end);
        mark_gap(&mut out, outline, text, written..span.start, missing_items(passages, previous, Some(at)));
        out += &text[span.clone()];
        (written, previous) = (span.end, Some(at));
        let ends_record = passages.get(at + 1).is_none_or(|next| next.block != passage.block);
        if let Some(more) = repeats.get_mut(passage.section as usize).filter(|more| ends_record && **more > 0) {
            let line_break = out.split_off(out.trim_end_matches(['\r', '\n']).len());
            out += &format!(" [+{} similar]{line_break}", std::mem::take(more));
        }
    }
    previous?;
    mark_gap(&mut out, outline, text, written..part.end, missing_items(passages, previous, None));
    Some(out)
}

/// The items between two kept passages that belong to a list which either of them is part of.
fn missing_items(passages: &[Passage], before: Option<usize>, after: Option<usize>) -> usize {
    let gap = &passages[before.map_or(0, |at| at + 1)..after.unwrap_or(passages.len())];
    let continues = before.is_some_and(|at| passages[at].is_in_list() || passages[at].shape == Shape::Lead);
    let (ending, rest) = gap.split_at(gap.iter().take_while(|passage| continues && passage.is_in_list()).count());
    let leads_in = after.is_some_and(|at| passages[at].is_in_list());
    let beginning = rest.iter().rev().take_while(|passage| leads_in && passage.is_in_list());
    ending.iter().chain(beginning).filter(|passage| passage.shape == Shape::Item).count()
}

fn mark_gap(out: &mut String, outline: &Outline, text: &str, span: Range<usize>, items: usize) {
    let gap = &text[span.clone()];
    let starts_line = out.is_empty() || out.ends_with('\n');
    if gap.len() < MARK_BYTES {
        out.push_str(gap);
    } else if outline.kind != Kind::Prose && starts_line && gap.contains('\n') {
        let lines = memchr::memchr_iter(b'\n', gap.as_bytes()).count() + usize::from(!gap.ends_with('\n'));
        out.push_str(&(mark(lines, "line") + "\n"));
    } else {
        out.extend((items > 0).then(|| mark(items, "list item") + " "));
        out.push_str(&mark(outline.characters(text, span), "character"));
        out.push(if gap.ends_with('\n') || starts_line { '\n' } else { ' ' });
    }
}
