//! Prose and Markdown: sentences in paragraphs under headings, and table rows under their header.

use super::passage::{Builder, Passage};
use crate::compress::rank::{Hits, InvertedIndex, Query, normalise, spread};
use crate::compress::segments::{self, MAX_SEGMENT};

const MIN_SENTENCE: usize = 24;
const MAX_HEADING: usize = 200;
/// A longer paragraph, or a longer stretch without a heading, counts as several.
const MAX_BLOCK: usize = 2400;
const MAX_SECTION: usize = 24_000;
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
    }
}

fn goes_on(line: &str) -> bool {
    line.trim_start().starts_with(|sign: char| sign.is_alphabetic() || matches!(sign, '(' | '"' | '['))
}

fn heading_level(line: &str) -> Option<usize> {
    let hashes = line.bytes().take_while(|byte| *byte == b'#').count();
    if line.len() > MAX_HEADING {
        None
    } else if (1..=6).contains(&hashes) && line[hashes..].starts_with(' ') {
        Some(hashes)
    } else {
        let is_chapter = line.starts_with('第') && line.chars().take(6).any(|sign| matches!(sign, '章' | '节' | '節'));
        (is_chapter && line.len() < MAX_HEADING / 2 && !line.contains('。')).then_some(7)
    }
}

/// Scores a passage by how well it, its neighbours, its block and its section match the question.
pub fn scores(passages: &[Passage], bag: &InvertedIndex, query: &Query) -> Vec<f32> {
    let hits = Hits::of(query, bag);
    let own = normalise(hits.scores(|at| at));
    let near = spread(&own, 0.7, 0.6);
    let block = normalise(hits.scores(|at| passages[at].block as usize));
    let section = normalise(hits.scores(|at| passages[at].section as usize));
    (0..passages.len())
        .map(|at| own[at] + 0.4 * near[at] + block[at] + 0.6 * section[at] + passages[at].base_score)
        .collect()
}
