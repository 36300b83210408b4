//! Cuts a long text into overlapping pieces.

use std::ops::Range;

use super::segments;
use crate::conversation::tokens::{count, within};

/// Pieces of at most `max_tokens` that cover `text` in order, each starting with the end of the one before.
///
/// A paragraph or a table is cut only if it is too long for a piece: then between lines, else between sentences.
/// A character is never cut, even if it alone is too long.
pub fn split(text: &str, max_tokens: usize, overlap_tokens: usize) -> Vec<&str> {
    if within(text, max_tokens).is_some() {
        return vec![text];
    }
    let overlap_tokens = overlap_tokens.min(max_tokens / 2);
    let mut blocks = Vec::new();
    divide(text, 0..text.len(), Level::Blocks, max_tokens, &mut blocks);

    let (mut pieces, mut next, mut last_start) = (Vec::new(), 0, 0);
    while let Some((first, first_tokens)) = blocks.get(next) {
        let overlap = overlap_tokens.min(max_tokens.saturating_sub(*first_tokens));
        let mut start = first.start - ending(&text[last_start..first.start], overlap).len();
        let mut tokens = count(&text[start..first.start]);
        let fitting = blocks[next..].iter().take_while(|(_, more)| {
            tokens += more;
            tokens <= max_tokens
        });
        let mut taken = fitting.count().max(1);
        // Token counts are not exactly additive when texts are joined.
        while within(&text[start..blocks[next + taken - 1].0.end], max_tokens).is_none() {
            if taken == 1 {
                start = first.start;
                break;
            }
            taken -= taken.div_ceil(16);
        }
        next += taken;
        pieces.push(&text[start..blocks[next - 1].0.end]);
        last_start = start;
    }
    pieces
}

#[derive(Clone, Copy)]
enum Level {
    Blocks,
    Lines,
    Sentences,
    Halves,
}

/// Adds the largest parts of `span` that fit, with their tokens.
fn divide(text: &str, span: Range<usize>, level: Level, most: usize, out: &mut Vec<(Range<usize>, usize)>) {
    let (inner, start) = (&text[span.clone()], span.start);
    let (ends, finer): (Vec<_>, _) = match level {
        Level::Blocks => (block_ends(inner), Level::Lines),
        Level::Lines => (segments::lines(inner, 8).map(|line| line.end).collect(), Level::Sentences),
        Level::Sentences => (segments::sentences(inner, 0..inner.len(), 8).map(|s| s.end).collect(), Level::Halves),
        Level::Halves => {
            let half = segments::head(inner, inner.len() / 2).len().max(inner.ceil_char_boundary(1));
            (vec![half, inner.len()], Level::Halves)
        }
    };
    let mut from = start;
    for to in ends.into_iter().map(|end| start + end) {
        let part = &text[from..to];
        match within(part, most) {
            _ if part.is_empty() => {}
            Some(tokens) => out.push((from..to, tokens)),
            None if part.chars().nth(1).is_none() => out.push((from..to, count(part))),
            None => divide(text, from..to, finer, most, out),
        }
        from = to;
    }
}

/// A block ends after its blank lines, before a heading, or where a table starts or ends. A heading stays with what
/// follows it, and fenced code is one block.
fn block_ends(text: &str) -> Vec<usize> {
    let (mut ends, mut previous, mut is_fenced, mut after_heading) = (Vec::new(), "", false, false);
    for span in segments::lines(text, 0) {
        let line = text[span.clone()].trim();
        let is_new = previous.is_empty() || line.starts_with('#') || line.starts_with('|') != previous.starts_with('|');
        if !line.is_empty() {
            ends.extend((is_new && !is_fenced && !after_heading).then_some(span.start));
            after_heading = !is_fenced && line.starts_with('#');
        }
        is_fenced ^= line.starts_with("```");
        previous = line;
    }
    ends.push(text.len());
    ends
}

/// The end of `text`, at most `most` tokens long, from the start of a line or a sentence if one is near.
fn ending(text: &str, most: usize) -> &str {
    let mut tail = &text[text.ceil_char_boundary(text.len().saturating_sub(most.saturating_mul(6)))..];
    loop {
        let tokens = count(tail);
        if tokens <= most {
            break;
        }
        tail = &tail[tail.ceil_char_boundary(tail.len() - tail.len() * most / (tokens + 1))..];
    }
    let first_half = &tail[..tail.floor_char_boundary(tail.len() / 2)];
    let start = ["\n", ". ", "。", " "].iter().find_map(|gap| first_half.find(gap).map(|at| at + gap.len()));
    &tail[start.unwrap_or(0)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_and_paragraphs_stay_whole_and_pieces_overlap() {
        let table = |n: usize| (0..8).map(|row| format!("| 套装{n}-{row} | {row}元 |")).collect::<Vec<_>>().join("\n");
        let blocks: Vec<_> = (0..40).flat_map(|n| [format!("Section {n} is short. ").repeat(9), table(n)]).collect();
        let text = blocks.join("\n\n");
        let pieces = split(&text, 500, 50);
        assert!(pieces.iter().all(|piece| count(piece) <= 500) && pieces.len() < count(&text) / 300);
        assert!(blocks.iter().all(|block| pieces.iter().any(|piece| piece.contains(block))));
        for pair in pieces.windows(2) {
            assert!(pair[1].contains(&pair[0][pair[0].floor_char_boundary(pair[0].len() - 20)..]));
        }
    }

    #[test]
    fn a_limit_below_one_character_still_ends() {
        assert_eq!(split("𒀀𒀁", 0, 5), ["𒀀", "𒀁"]);
    }
}
