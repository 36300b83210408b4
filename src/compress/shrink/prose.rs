//! Prose and Markdown: sentences in paragraphs under headings, and table rows under their header.

use super::passage::{Builder, Passage, Shape};
use crate::compress::rank::{Hits, normalise, spread};
use crate::compress::segments::{self, MAX_SEGMENT};

const MIN_SENTENCE: usize = 24;
const MAX_HEADING: usize = 200;
/// A longer paragraph, or a longer stretch without a heading, counts as several.
const MAX_BLOCK: usize = 2400;
const MAX_SECTION: usize = 24_000;
/// In the paragraph under a matching heading, each sentence gets this share of the previous one's score.
const OPENING_DECAY: f32 = 0.96;
const LIST_SHARE: f32 = 0.8;
/// A line of this length that does not end a sentence is hard-wrapped, and continues on the next.
const WRAPPED: std::ops::Range<usize> = 50..130;

pub fn outline(text: &str, least: usize, out: &mut Builder) {
    let mut headings: Vec<(usize, u32)> = Vec::new();
    let (mut table, mut is_fenced) = (None, false);
    let (mut block_start, mut section_start, mut blocks) = (0, 0, 0.0f32);
    let mut lines = segments::lines(text, least).peekable();
    while let Some(mut span) = lines.next() {
        let line = text[span.clone()].trim();
        is_fenced ^= line.starts_with("```");
        if line.is_empty() && out.extend(span.end, 2 * MAX_SEGMENT) {
            out.start_block();
            (table, block_start, blocks) = (None, span.end, blocks + 1.0);
            continue;
        }
        if let Some(level) = heading_level(line).filter(|_| !is_fenced && span.len() <= MAX_SEGMENT) {
            headings.retain(|(outer, _)| *outer < level);
            out.start_section();
            let heading = out.push(span.end, headings.last().map(|(_, at)| *at), 0.0);
            out.passages[heading as usize].shape = Shape::Heading;
            headings.push((level, heading));
            (table, section_start, blocks) = (None, span.end, 0.0);
            continue;
        }
        let is_row = line.starts_with('|');
        let is_rule = is_row && line.bytes().all(|byte| b"|-: ".contains(&byte));
        if is_rule && table.is_some() && out.extend(span.end, 2 * MAX_SEGMENT) {
            continue;
        }
        let mut last = line;
        while !is_row && !is_fenced && WRAPPED.contains(&last.len()) && !last.ends_with(['.', '。', ':', '?', '!']) {
            let Some(next) = lines.next_if(|next| goes_on(&text[next.clone()])) else { break };
            (span.end, last) = (next.end, text[next].trim());
        }
        table = table.filter(|_| is_row);
        let (first, is_item) = (out.passages.len(), !is_fenced && starts_item(line));
        for sentence in segments::sentences(text, span, if is_row { MAX_SEGMENT } else { least.max(MIN_SENTENCE) }) {
            if sentence.start.saturating_sub(block_start) > MAX_BLOCK {
                out.start_block();
                (block_start, blocks) = (sentence.start, blocks + 1.0);
            }
            if sentence.start == block_start && sentence.start.saturating_sub(section_start) > MAX_SECTION {
                out.start_section();
                (section_start, blocks) = (sentence.start, 1.0);
            }
            // When nothing matches, prefer the first paragraphs of each section.
            let at = out.push(sentence.end, table.or(headings.last().map(|(_, at)| *at)), 0.02 / blocks.max(1.0));
            table = table.or(is_row.then_some(at));
        }
        if is_item {
            mark_item(text, &mut out.passages, first);
        }
    }
}

/// Whether the line starts with a list marker, such as `- `, `3. `, `3、` or `（三）`.
fn starts_item(line: &str) -> bool {
    let is_numeral = |character: char| character.is_ascii_digit() || "一二三四五六七八九十".contains(character);
    let numbered = line.trim_start_matches(['(', '（']);
    let rest = numbered.trim_start_matches(is_numeral);
    let is_numbered = (1..=6).contains(&(numbered.len() - rest.len()))
        && [". ", ") ", "、", "）"].iter().any(|after| rest.starts_with(after));
    is_numbered || ["- ", "* ", "+ ", "• "].iter().any(|bullet| line.starts_with(bullet))
}

fn mark_item(text: &str, passages: &mut [Passage], first: usize) {
    let (before, item) = passages.split_at_mut(first);
    for (at, passage) in item.iter_mut().enumerate() {
        passage.shape = if at == 0 { Shape::Item } else { Shape::ItemRest };
    }
    if let Some(lead) = before.last_mut().filter(|lead| lead.shape == Shape::Plain)
        && text[lead.span.clone()].trim_end().ends_with([':', '：'])
    {
        lead.shape = Shape::Lead;
    }
}

fn goes_on(line: &str) -> bool {
    line.trim_start().starts_with(|character: char| character.is_alphabetic() || matches!(character, '(' | '"' | '['))
}

fn heading_level(line: &str) -> Option<usize> {
    let hashes = line.bytes().take_while(|byte| *byte == b'#').count();
    if line.len() > MAX_HEADING {
        None
    } else if (1..=6).contains(&hashes) && line[hashes..].starts_with(' ') {
        Some(hashes)
    } else {
        let is_chapter =
            line.starts_with('第') && line.chars().take(6).any(|character| matches!(character, '章' | '节' | '節'));
        (is_chapter && line.len() < MAX_HEADING / 2 && !line.contains('。')).then_some(7)
    }
}

/// Scores a passage by how well it, its neighbours, its block and its section match the question.
pub fn scores(passages: &[Passage], hits: &Hits) -> Vec<f32> {
    let own = normalise(hits.scores(|at| at));
    let near = spread(&own, 0.7, 0.6);
    let block = normalise(hits.scores(|at| passages[at].block as usize));
    let section = normalise(hits.scores(|at| passages[at].section as usize));
    let mut scores: Vec<_> = (0..passages.len())
        .map(|at| own[at] + 0.4 * near[at] + block[at] + 0.6 * section[at] + passages[at].base_score)
        .collect();
    for heading in (0..passages.len()).filter(|at| passages[*at].shape == Shape::Heading && own[*at] > 0.0) {
        let opening = opening_paragraph(passages, heading);
        let mut share = scores[heading] + own[heading];
        for score in &mut scores[opening] {
            share *= OPENING_DECAY;
            *score = score.max(share);
        }
    }
    scores
}

fn opening_paragraph(passages: &[Passage], heading: usize) -> std::ops::Range<usize> {
    let rest = &passages[heading + 1..];
    let is_opening = |passage: &&Passage| passage.shape != Shape::Heading && passage.block == rest[0].block;
    heading + 1..heading + 1 + rest.iter().take_while(is_opening).count()
}

/// Gives all of a short list nearly the score of its best part, so that it tends to stay whole.
pub fn level_lists(passages: &[Passage], scores: &mut [f32]) {
    let mut start = 0;
    for list in passages.chunk_by(|last, next| (last.is_in_list() || last.shape == Shape::Lead) && next.is_in_list()) {
        let scores = &mut scores[start..start + list.len()];
        if list.len() > 1 && list[list.len() - 1].span.end - list[0].span.start <= MAX_BLOCK {
            let least = scores.iter().copied().fold(0.0, f32::max) * LIST_SHARE;
            scores.iter_mut().for_each(|score| *score = score.max(least));
        }
        start += list.len();
    }
}

/// Scores that put the headings first, the outermost before the others, and then the start of each section.
pub fn outline_scores(passages: &[Passage]) -> Vec<f32> {
    let depth = |passage: &Passage| std::iter::successors(passage.parent, |at| passages[*at as usize].parent).count();
    let score = |passage: &Passage| match passage.shape {
        Shape::Heading => 1.0 - depth(passage) as f32 / 10.0,
        _ => passage.base_score,
    };
    passages.iter().map(score).collect()
}
