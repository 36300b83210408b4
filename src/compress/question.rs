//! Extracts the question from a message that also holds a document, and builds a query from it.

use std::ops::Range;

use super::rank::Query;
use super::{literal, segments};
use crate::conversation::Turn;

/// A longer paragraph at either end is taken for a part of the document.
const MAX_OPENING: usize = 1200;
const MAX_CLOSING: usize = 2400;
const MAX_SENTENCES: usize = 320;
/// A closing paragraph up to this long, such as "Answer:", may follow the question.
const MAX_CUE: usize = 160;
/// A message up to this long is treated entirely as the question.
pub const MAX_PLAIN_BYTES: usize = 2000;
/// A question with fewer words is combined with the previous one.
const MIN_WORDS: usize = 2;
/// The query weights of the latest question and of the two before it.
const WEIGHTS: [f32; 3] = [1.0, 0.45, 0.2];
pub const QUESTIONS_WEIGHED: usize = WEIGHTS.len();
pub const QUESTION_MARKS: [char; 3] = ['?', '？', '؟'];

/// Where the document lies, between the opening and the closing paragraph.
pub fn body(text: &str) -> Range<usize> {
    let (start, end) = (text.len() - text.trim_start().len(), text.trim_end().len());
    if start >= end || literal::is_literal(text) {
        return 0..text.len();
    }
    let head = &text[start..text.floor_char_boundary((start + MAX_OPENING).min(end))];
    let first_break = ["\n\n", "\n\r\n", "\n"].iter().find_map(|gap| head.find(gap).map(|at| at + gap.len()));
    let first_sentence = || segments::sentences(head, 0..head.len(), 0).next().map_or(0, |span| span.end);
    let opening = start + first_break.unwrap_or_else(|| first_sentence().min(head.floor_char_boundary(MAX_SENTENCES)));

    let from = text.ceil_char_boundary(end.saturating_sub(MAX_CLOSING).max(opening));
    let tail = &text[from..end];
    let break_in =
        |text: &str| ["\n\n", "\n\r\n", "\n"].iter().find_map(|gap| text.rfind(gap).map(|at| at + gap.len()));
    let last_break = break_in(tail).map(|at| {
        let (before, cue) = (tail[..at].trim_end(), &tail[at..]);
        let follows_question =
            cue.len() <= MAX_CUE && !cue.contains(QUESTION_MARKS) && before.ends_with(QUESTION_MARKS);
        break_in(before).filter(|start| follows_question && at - start <= MAX_SENTENCES).unwrap_or(at)
    });
    let last_sentences = || {
        let mut starts = segments::sentences(tail, 0..tail.len(), 0).map(|span| span.start);
        let near_end = tail.len().saturating_sub(MAX_SENTENCES);
        starts.find(|start| *start >= near_end).unwrap_or(tail.ceil_char_boundary(near_end))
    };
    opening..from + last_break.unwrap_or_else(last_sentences)
}

/// Whether the turn is a single sentence that asks a question.
pub fn is_direct(turn: &Turn) -> bool {
    let text = turn.texts.last().map_or("", |part| part.text.trim());
    text.ends_with(QUESTION_MARKS) && segments::sentences(text, 0..text.len(), 0).nth(1).is_none()
}

/// What the user asks in `turns[at]`, with the question before it if this one may be a follow-up.
pub fn query(turns: &[Turn], at: Option<usize>) -> Query {
    let Some(at) = at else { return Query::default() };
    let query = add_turn(Query::default(), &turns[at], 1.0);
    match earlier_asks(turns, at).next() {
        Some(before) if query.words().count() < MIN_WORDS || is_direct(before) => add_turn(query, before, WEIGHTS[1]),
        _ => query,
    }
}

/// The query for a document. A follow-up seldom names its subject, so the earlier questions always weigh in.
pub fn with_subject(turns: &[Turn], at: Option<usize>) -> Query {
    let asks = at.into_iter().flat_map(|at| std::iter::once(&turns[at]).chain(earlier_asks(turns, at)));
    asks.zip(WEIGHTS).fold(Query::default(), |query, (turn, weight)| add_turn(query, turn, weight))
}

/// As [`with_subject`], for the texts of the user's messages, latest first.
pub fn of_texts(asks: &[String]) -> Query {
    asks.iter().zip(WEIGHTS).fold(Query::default(), |query, (text, weight)| match text.len() <= MAX_PLAIN_BYTES {
        true => query.with(text, weight),
        false => add_ends(query, text, weight),
    })
}

fn earlier_asks<'t, 'a>(turns: &'t [Turn<'a>], at: usize) -> impl Iterator<Item = &'t Turn<'a>> {
    turns[..at].iter().rev().take(16).filter(|turn| turn.asks())
}

fn add_turn(query: Query, turn: &Turn, weight: f32) -> Query {
    let texts = || turn.texts.iter().rev().take(16).filter(|part| !part.from_tool).map(|part| &*part.text);
    // If the turn also has a short text, the long one is probably just the document.
    let long_weight = if texts().any(|text| text.len() <= MAX_PLAIN_BYTES) { weight / 4.0 } else { weight };
    texts().fold(query, |query, text| {
        if text.len() <= MAX_PLAIN_BYTES { query.with(text, weight) } else { add_ends(query, text, long_weight) }
    })
}

/// Adds a long text's opening and closing paragraphs. One usually belongs to the document, so it weighs less.
fn add_ends(query: Query, text: &str, weight: f32) -> Query {
    let body = body(text);
    let (opening, closing) = (text[..body.start].trim(), text[body.end..].trim());
    let asks = |end: &str| end.contains(QUESTION_MARKS);
    let (first, last) = match (asks(opening), asks(closing)) {
        _ if opening.starts_with('#') => (0.0, 1.0),
        (true, false) => (1.0, 0.1),
        (false, true) => (0.1, 1.0),
        _ if opening.len() < closing.len() / 2 => (1.0, 0.5),
        _ => (0.5, 1.0),
    };
    let query = query.with(closing, weight * last);
    if first > 0.0 { query.with(opening, weight * first) } else { query }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_lies_between_the_first_and_last_paragraphs() {
        let text = "Read this.\nCarefully.\n\nOne.\n\nTwo.\n\nWhich?\nA or B\n";
        assert_eq!(&text[body(text)], "One.\n\nTwo.\n\n");
    }

    #[test]
    fn a_question_may_be_followed_by_a_cue() {
        let text = "Context:\n\nOne.\n\nQuestion: which?\n\nAnswer:";
        assert_eq!(&text[body(text)], "One.\n\n");
    }

    #[test]
    fn without_line_breaks_the_ends_are_sentences() {
        let text = format!("Read this. {}Who rang?", "The bell rang twice. ".repeat(500));
        let body = body(&text);
        assert_eq!(&text[..body.start], "Read this. ");
        assert!(text[body.end..].starts_with("The bell") && text.len() - body.end <= MAX_SENTENCES);
    }
}
