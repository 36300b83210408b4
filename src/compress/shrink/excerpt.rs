//! Keeps the best passages of a text, verbatim and in order, and marks the gaps.

use std::ops::Range;
use std::sync::Arc;

use super::indexes::Focus;
use super::kind::Kind;
use super::outline::Outline;
use super::{chunks, gaps, log, prose};
use crate::compress::omission::{MARK_BYTES, omitted, share_note, unmatched_note};
use crate::compress::rank::{Hits, best_first};

pub struct Excerpt {
    outline: Arc<Outline>,
    /// Runs of passages, best first.
    order: Vec<Range<usize>>,
    /// In a log, how many records each template has.
    counts: Vec<u32>,
    /// The text has no word of the question, so its outline is kept.
    is_unmatched: bool,
}

impl Excerpt {
    pub fn new(text: &str, focus: Focus) -> Self {
        let outline = focus.indexes.outline(text);
        if outline.kind == Kind::Log {
            let (order, counts) = log::rank(text, &outline.passages, &outline.bag, focus.query);
            return Self { outline, order, counts, is_unmatched: false };
        }
        let (hits, passages) = (Hits::of(focus.query, &outline.bag), &outline.passages);
        let by_meaning = focus
            .similarity
            .and_then(|similarity| chunks::score_passages(text, &outline, focus.query.text(), similarity));
        let is_unmatched = outline.kind == Kind::Prose
            && focus.query.words().count() > 0
            && !hits.has_a_word()
            && by_meaning.is_none();
        let mut scores = if is_unmatched { prose::outline_scores(passages) } else { prose::scores(passages, &hits) };
        scores.iter_mut().zip(by_meaning.unwrap_or_default()).for_each(|(score, more)| *score += more);
        prose::level_lists(passages, &mut scores);
        // Favour the start, which introduces a text, and the end, which gives its outcome.
        for edge in [0, scores.len().saturating_sub(1)] {
            scores.get_mut(edge).into_iter().for_each(|score| *score += 1.0);
        }
        Self { outline, order: best_first(&scores).map(|at| at..at + 1).collect(), counts: Vec::new(), is_unmatched }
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
        let repeats = if part.len() == text.len() { self.omitted_repeats(kept) } else { Vec::new() };
        gaps::write(&self.outline, text, inside.filter(|at| kept[*at]), part, repeats)
    }

    /// Tells the model that it sees `shown` of `whole` bytes.
    pub fn note(&self, shown: usize, whole: usize) -> String {
        if self.is_unmatched { unmatched_note(shown, whole) } else { share_note(shown, whole) }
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
}
