//! Shrinks one text, in the way that suits its kind.

mod chunks;
mod code;
mod data;
mod excerpt;
mod gaps;
mod indexed;
mod indexes;
mod kind;
mod log;
mod lossless;
mod outline;
mod passage;
mod prose;
mod rows;
mod severity;
mod table;
mod template;

use std::ops::Range;

pub use chunks::{Chunked, Similarity};
pub use excerpt::Excerpt;
pub use indexed::Indexed;
pub use indexes::{Focus, Indexes};
pub use lossless::tidy;

use super::omission::{omitted, share_note, shown_bytes};
use super::rank::Query;
use super::{budget, literal, question};
use crate::conversation::tokens::{count, estimate, within};
use data::Value;
use table::Delimited;

/// Shrinks one tool result to `max_tokens`; `None` if it fits as it is.
pub fn shrink(text: &str, max_tokens: usize, question: &str) -> Option<String> {
    if within(text, max_tokens).is_some() {
        return None;
    }
    let tidied = tidy(text);
    if tidied.len() < text.len() && within(&tidied, max_tokens).is_some() {
        return Some(tidied.into_owned());
    }
    let (query, indexes) = (Query::new(question), Indexes::new(0));
    Some(cut(&tidied, estimate(&tidied), max_tokens, Focus::new(&query, &indexes)).0)
}

/// Shrinks a text of about `tokens` to at most `room`, and counts the result. Empty if not even a marker fits.
pub fn cut(text: &str, tokens: usize, room: usize, focus: Focus) -> (String, usize) {
    excerpt(text, 0..text.len(), false, tokens, room, focus)
        .or_else(|| Some(counted(omitted(text))).filter(|(_, tokens)| *tokens <= room))
        .unwrap_or_default()
}

/// As [`cut`], and the excerpts say what share of the text they are.
pub fn cut_document(text: &str, tokens: usize, room: usize, focus: Focus) -> (String, usize) {
    excerpt(text, 0..text.len(), true, tokens, room, focus).unwrap_or_else(|| cut(text, tokens, room, focus))
}

/// As [`cut_document`], for what a person wrote: the opening and closing paragraphs stay whole if they can.
pub fn cut_message(text: &str, tokens: usize, room: usize, focus: Focus) -> (String, usize) {
    let with_ends = |states_share| excerpt(text, question::body(text), states_share, tokens, room, focus);
    with_ends(true).or_else(|| with_ends(false)).unwrap_or_else(|| cut_document(text, tokens, room, focus))
}

/// Shrinks `body`, and keeps the rest of the text.
fn excerpt(
    text: &str,
    body: Range<usize>,
    states_share: bool,
    tokens: usize,
    room: usize,
    focus: Focus,
) -> Option<(String, usize)> {
    let (opening, closing, body) = (&text[..body.start], &text[body.end..], &text[body]);
    let shrinker = Shrinker::new(body, focus);
    let gap = if closing.is_empty() { "" } else { "\n\n" };
    budget::fill(room, text.len() as f64 / tokens.max(1) as f64, |bytes| {
        let kept = shrinker.write(bytes.saturating_sub(opening.len() + closing.len()));
        let is_noted = states_share && kept != body && !matches!(shrinker, Shrinker::Table(_));
        let note = if is_noted { shrinker.note(shown_bytes(&kept), body.len()) + "\n" } else { String::new() };
        counted([opening, &note, if closing.is_empty() { &kept } else { kept.trim_end() }, gap, closing].concat())
    })
}

/// Whether the text is a log, a table of records or JSON data, rather than something that a person wrote.
pub fn is_records(text: &str) -> bool {
    kind::detect(text) == kind::Kind::Log
        || is_table_of_figures(text)
        || (text.trim_start().starts_with('[') && literal::is_literal(text))
}

/// Whether the text is a mostly numeric table. A table of sentences may be needed whole.
fn is_table_of_figures(text: &str) -> bool {
    let sample = &text.as_bytes()[..text.len().min(4096)];
    sample.iter().filter(|byte| byte.is_ascii_digit()).count() * 5 >= sample.len() && is_table(text)
}

pub fn is_table(text: &str) -> bool {
    Delimited::is_one(text)
}

pub fn counted(text: String) -> (String, usize) {
    let tokens = count(&text);
    (text, tokens)
}

/// A text that has been ranked once, and can be written at any size.
pub enum Shrinker<'a> {
    Data(Value<'a>),
    Table(Delimited<'a>),
    Text(&'a str, Excerpt),
}

impl<'a> Shrinker<'a> {
    pub fn new(text: &'a str, focus: Focus<'a>) -> Self {
        match literal::is_literal(text).then(|| Value::root(text.trim(), focus)).flatten() {
            Some(value) => Self::Data(value),
            None => Delimited::read(text, focus.query)
                .map_or_else(|| Self::Text(text, Excerpt::new(text, focus)), Self::Table),
        }
    }

    fn note(&self, shown: usize, whole: usize) -> String {
        match self {
            Self::Text(_, excerpt) => excerpt.note(shown, whole),
            Self::Data(_) | Self::Table(_) => share_note(shown, whole),
        }
    }

    /// The best of the text in about `bytes`.
    pub fn write(&self, bytes: usize) -> String {
        match self {
            Self::Data(value) => value.write(bytes),
            Self::Table(table) => table.write(bytes),
            Self::Text(text, excerpt) => excerpt.write(text, bytes),
        }
    }
}
