//! A document that is indexed once and asked many times. A question costs little more than copying its passages.

use std::ops::Range;
use std::sync::Arc;

use super::chunks::{self, Chunked, Similarity};
use super::outline::Outline;
use super::passage::Shape;
use super::{gaps, prose};
use crate::compress::omission::{share_note, unmatched_note};
use crate::compress::question;
use crate::compress::rank::{Impacts, best_first, normalise};
use crate::conversation::tokens::count;

/// The most tokens that a gap's marker takes, and that the note on the share shown takes.
const GAP_TOKENS: usize = 14;
const NOTE_TOKENS: usize = 44;
/// The lowest score to show, as a share of the best. Weaker matches are not worth paying for.
const MIN_SCORE: f32 = 0.12;
/// The shares of the previous and the next chunk's scores that a chunk gains, under the same heading.
const NEIGHBOUR_SHARES: [f32; 2] = [0.35, 0.2];
/// No chunk is much shorter, which bounds how many can be chosen.
const SMALL_CHUNK_TOKENS: usize = 40;
/// A first line up to this long is a title or a table's header, and is always shown.
const MAX_TITLE_TOKENS: u32 = 100;

pub struct Indexed {
    text: Arc<str>,
    id: [u8; 32],
    outline: Outline,
    chunks: Vec<Range<usize>>,
    impacts: Impacts,
    /// The tokens of each passage, and their total.
    tokens: Vec<u32>,
    all_tokens: usize,
    /// The passages to show when nothing matches, best first.
    overview: Vec<u32>,
    /// For each chunk, whether it is under the same heading as the one before.
    continues: Vec<bool>,
}

impl Indexed {
    pub fn new(text: Arc<str>) -> Self {
        let outline = Outline::new(&text);
        let chunks = chunks::of(&outline);
        let impacts = Impacts::new(chunks.iter().map(|chunk| chunks::text(&text, &outline, chunk)));
        let tokens: Vec<_> = outline.passages.iter().map(|passage| count(&text[passage.span.clone()]) as u32).collect();
        Self {
            id: blake3::hash(text.as_bytes()).into(),
            all_tokens: tokens.iter().map(|tokens| *tokens as usize).sum(),
            overview: best_first(&prose::outline_scores(&outline.passages)).map(|at| at as u32).collect(),
            continues: chunks.iter().map(|chunk| outline.passages[chunk.start].shape != Shape::Heading).collect(),
            text,
            outline,
            chunks,
            impacts,
            tokens,
        }
    }

    pub fn has_a_word_of(&self, asks: &[String]) -> bool {
        self.impacts.has_a_word_of(&question::of_texts(asks))
    }

    /// The text itself if it fits, else what bears on `asks`, which are the user's messages, latest first.
    pub fn passages(&self, asks: &[String], max_tokens: usize, similarity: Option<Similarity>) -> String {
        if self.all_tokens <= max_tokens {
            return self.text.to_string();
        }
        let query = question::of_texts(asks);
        let texts = || self.chunks.iter().map(|chunk| chunks::text(&self.text, &self.outline, chunk)).collect();
        let by_meaning = similarity
            .and_then(|of| of(&Chunked { id: self.id, count: self.chunks.len(), texts: &texts }, query.text()));
        let (most, is_matched) = (max_tokens / SMALL_CHUNK_TOKENS + 1, self.impacts.has_a_word_of(&query));
        let (wanted, note): (Vec<_>, fn(usize, usize) -> String) = if is_matched || by_meaning.is_some() {
            (self.best_chunks(self.impacts.scores(&query), by_meaning, most), share_note)
        } else {
            (self.overview.iter().take(4 * most).map(|at| *at as usize..*at as usize + 1).collect(), unmatched_note)
        };
        let kept = self.fill(wanted, max_tokens.saturating_sub(NOTE_TOKENS));
        let shown = kept.iter().map(|at| self.outline.passages[*at].span.len()).sum();
        let excerpts = gaps::write(&self.outline, &self.text, kept.into_iter(), 0..self.text.len(), Vec::new());
        [note(shown, self.text.len()), excerpts.unwrap_or_default()].join("\n")
    }

    fn best_chunks(&self, by_words: Vec<f32>, by_meaning: Option<Vec<f32>>, most: usize) -> Vec<Range<usize>> {
        let mut own = normalise(by_words);
        if let Some(similarities) = by_meaning {
            own.iter_mut().zip(normalise(chunks::by_rank(&similarities))).for_each(|(score, more)| *score += more);
        }
        let score = |at: usize| {
            let before = if at > 0 && self.continues[at] { own[at - 1] } else { 0.0 };
            let after = if self.continues.get(at + 1) == Some(&true) { own[at + 1] } else { 0.0 };
            own[at] + NEIGHBOUR_SHARES[0] * before + NEIGHBOUR_SHARES[1] * after
        };
        let mut ranked: Vec<_> = (0..own.len()).map(|at| (score(at), at)).filter(|it| it.0 >= MIN_SCORE).collect();
        let by_score =
            |left: &(f32, usize), right: &(f32, usize)| right.0.total_cmp(&left.0).then(left.1.cmp(&right.1));
        if ranked.len() > most {
            ranked.select_nth_unstable_by(most, by_score);
            ranked.truncate(most);
        }
        ranked.sort_unstable_by(by_score);
        ranked.into_iter().map(|(_, at)| self.chunks[at].clone()).collect()
    }

    /// The passages of the `wanted` runs that fit, each with its headings, in the order of the text.
    fn fill(&self, wanted: Vec<Range<usize>>, mut left: usize) -> Vec<usize> {
        let title = self.tokens.first().filter(|tokens| **tokens <= MAX_TITLE_TOKENS).map(|_| 0..1);
        let (mut is_kept, mut kept) = (vec![false; self.tokens.len()], Vec::new());
        for run in title.into_iter().chain(wanted) {
            let above = || chunks::ancestors(&self.outline, &run).filter(|at| !is_kept[*at]);
            let added = run.clone().filter(|at| !is_kept[*at]).chain(above());
            let cost = added.map(|at| self.tokens[at] as usize).sum::<usize>() + GAP_TOKENS * (1 + above().count());
            let Some(rest) = left.checked_sub(cost) else { continue };
            let before = kept.len();
            kept.extend(run.clone().filter(|at| !is_kept[*at]).chain(above()));
            kept[before..].iter().for_each(|at| is_kept[*at] = true);
            left = rest;
        }
        kept.sort_unstable();
        kept
    }
}
