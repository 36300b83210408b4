//! Keeps the best passages of a text, verbatim and in order, and marks the gaps.

use std::ops::Range;
use std::sync::Arc;

use super::indexes::Focus;
use super::kind::Kind;
use super::outline::Outline;
use super::{log, prose};
use crate::compress::omission::{MARK_BYTES, mark, omitted};
use crate::compress::rank::best_first;

pub struct Excerpt {
    outline: Arc<Outline>,
    /// Runs of passages, best first.
    order: Vec<Range<usize>>,
    /// In a log, how many records each template has.
    counts: Vec<u32>,
}

impl Excerpt {
    pub fn new(text: &str, focus: Focus) -> Self {
        let outline = focus.indexes.outline(text);
        if outline.kind == Kind::Log {
            let (order, counts) = log::rank(text, &outline.passages, &outline.bag, focus.query);
            return Self { outline, order, counts };
        }
        let mut scores = prose::scores(&outline.passages, &outline.bag, focus.query);
        // Favour the start, which introduces a text, and the end, which gives its outcome.
        for edge in [0, scores.len().saturating_sub(1)] {
            scores.get_mut(edge).into_iter().for_each(|score| *score += 1.0);
        }
        Self { outline, order: best_first(&scores).map(|at| at..at + 1).collect(), counts: Vec::new() }
    }

    pub fn write(&self, text: &str, bytes: usize) -> String {
        if text.len() <= bytes {
            return text.to_owned();
        }
        self.write_part(text, &self.choose(bytes), 0..text.len()).unwrap_or_else(|| {
            // No passage is short enough.
            let head = crate::compress::segments::head(text, bytes.saturating_sub(MARK_BYTES));
            format!("{head}{}", omitted(&text[head.len()..]))
        })
    }

    /// For each passage, whether it is among the best that fit in `bytes`.
    pub fn choose(&self, bytes: usize) -> Vec<bool> {
        let passages = &self.outline.passages;
        let (mut kept, mut left) = (vec![false; passages.len()], bytes.saturating_sub(MARK_BYTES));
        let mut added = Vec::new();
        for run in &self.order {
            if left < MARK_BYTES {
                break;
            }
            // A fast path: once the budget is nearly spent, most passages are too long.
            if !kept[run.start] && passages[run.start].span.len() > left + 2 * MARK_BYTES {
                continue;
            }
            let parents = std::iter::successors(passages[run.start].parent, |at| passages[*at as usize].parent);
            let (mut cost, mut refund) = (0, 0);
            added.clear();
            for at in run.clone().chain(parents.map(|at| at as usize)) {
                if !kept[at] {
                    let is_open = |side: Option<usize>| side.and_then(|side| kept.get(side)) == Some(&false);
                    // Keeping a passage splits, shortens or closes a gap.
                    let gaps = usize::from(is_open(at.checked_sub(1))) + usize::from(is_open(Some(at + 1)));
                    cost += passages[at].span.len() + gaps * MARK_BYTES;
                    refund += MARK_BYTES;
                    kept[at] = true;
                    added.push(at);
                }
            }
            match (left + refund).checked_sub(cost) {
                Some(rest) => left = rest,
                None => added.iter().for_each(|at| kept[*at] = false),
            }
        }
        kept
    }

    /// What is kept of `part` of the text, or `None` if nothing is.
    pub fn write_part(&self, text: &str, kept: &[bool], part: Range<usize>) -> Option<String> {
        let passages = &self.outline.passages;
        let inside = passages.partition_point(|passage| passage.span.end <= part.start)
            ..passages.partition_point(|passage| passage.span.start < part.end);
        let mut repeats = if part.len() == text.len() { self.omitted_repeats(kept) } else { Vec::new() };
        let (mut out, mut written) = (String::new(), part.start);
        for at in inside.filter(|at| kept[*at]) {
            let passage = &passages[at];
            let span = passage.span.start.max(part.start)..passage.span.end.min(part.end);
            self.mark(&mut out, text, written..span.start);
            out += &text[span.clone()];
            written = span.end;
            let ends_record = passages.get(at + 1).is_none_or(|next| next.block != passage.block);
            if let Some(more) = repeats.get_mut(passage.section as usize).filter(|more| ends_record && **more > 0) {
                let line_break = out.split_off(out.trim_end_matches(['\r', '\n']).len());
                out += &format!(" [+{} similar]{line_break}", std::mem::take(more));
            }
        }
        if out.is_empty() {
            return None;
        }
        self.mark(&mut out, text, written..part.end);
        Some(out)
    }

    /// For each template of a log, how many of its records are not shown.
    fn omitted_repeats(&self, kept: &[bool]) -> Vec<u32> {
        let mut repeats = self.counts.clone();
        for (passage, _) in self.outline.passages.iter().zip(kept).filter(|(_, kept)| **kept) {
            if let Some(more) = repeats.get_mut(passage.section as usize).filter(|_| passage.parent.is_none()) {
                *more -= 1;
            }
        }
        repeats
    }

    fn mark(&self, out: &mut String, text: &str, span: Range<usize>) {
        let gap = &text[span.clone()];
        let starts_line = out.is_empty() || out.ends_with('\n');
        if gap.len() < MARK_BYTES {
            out.push_str(gap);
        } else if self.outline.kind != Kind::Prose && starts_line && gap.contains('\n') {
            let lines = memchr::memchr_iter(b'\n', gap.as_bytes()).count() + usize::from(!gap.ends_with('\n'));
            out.push_str(&(mark(lines, "line") + "\n"));
        } else {
            out.push_str(&mark(self.outline.characters(text, span), "character"));
            out.push(if gap.ends_with('\n') || starts_line { '\n' } else { ' ' });
        }
    }
}
