//! Shrinks one text, in the way that suits its kind.

mod code;
mod data;
mod excerpt;
mod kind;
mod log;
mod outline;
mod prose;
mod rows;
mod severity;
mod template;

pub use excerpt::{Excerpt, omitted};
pub use outline::Outline;

use super::indexes::Indexes;
use super::rank::Query;
use super::tokens::{count, estimate, within};
use super::{allot, literal, lossless, question};
use data::Value;

/// Shrinks one tool result to `max_tokens`; `None` if it fits as it is.
pub fn shrink(text: &str, max_tokens: usize, question: &str) -> Option<String> {
    if within(text, max_tokens).is_some() {
        return None;
    }
    let tidied = lossless::tidy(text);
    if tidied.len() < text.len() && within(&tidied, max_tokens).is_some() {
        return Some(tidied.into_owned());
    }
    let (query, indexes) = (Query::new(question), Indexes::new(0));
    Some(cut(&tidied, estimate(&tidied), max_tokens, Focus { query: &query, indexes: &indexes }).0)
}

/// What to shrink towards.
#[derive(Clone, Copy)]
pub struct Focus<'a> {
    pub query: &'a Query,
    pub indexes: &'a Indexes,
}

/// A text of about `tokens`, in at most `room`, with its exact count. Empty if not even a marker fits.
pub fn cut(text: &str, tokens: usize, room: usize, focus: Focus) -> (String, usize) {
    between("", text, "", text.len() as f64 / tokens.max(1) as f64, room, focus)
        .or_else(|| Some(counted(omitted(text))).filter(|(_, tokens)| *tokens <= room))
        .unwrap_or_default()
}

/// As [`cut`], for what a person wrote: the opening and closing paragraphs stay whole if they can.
pub fn cut_message(text: &str, tokens: usize, room: usize, focus: Focus) -> (String, usize) {
    let (body, density) = (question::body(text), text.len() as f64 / tokens.max(1) as f64);
    between(&text[..body.start], &text[body.clone()], &text[body.end..], density, room, focus)
        .unwrap_or_else(|| cut(text, tokens, room, focus))
}

fn between(
    opening: &str,
    body: &str,
    closing: &str,
    bytes_per_token: f64,
    room: usize,
    focus: Focus,
) -> Option<(String, usize)> {
    let shrinker = Shrinker::new(body, focus);
    let gap = if closing.is_empty() { "" } else { "\n\n" };
    allot::fill(room, bytes_per_token, |bytes| {
        let kept = shrinker.write(bytes.saturating_sub(opening.len() + closing.len()));
        counted([opening, if closing.is_empty() { &kept } else { kept.trim_end() }, gap, closing].concat())
    })
}

pub fn counted(text: String) -> (String, usize) {
    let tokens = count(&text);
    (text, tokens)
}

/// A text that has been ranked once, and can be written at any size.
pub enum Shrinker<'a> {
    Data(Value<'a>),
    Text(&'a str, Excerpt),
}

impl<'a> Shrinker<'a> {
    pub fn new(text: &'a str, focus: Focus<'a>) -> Self {
        match literal::is_literal(text).then(|| Value::root(text.trim(), focus)).flatten() {
            Some(value) => Self::Data(value),
            None => Self::Text(text, Excerpt::new(text, focus)),
        }
    }

    /// The best of the text in about `bytes`.
    pub fn write(&self, bytes: usize) -> String {
        match self {
            Self::Data(value) => value.write(bytes),
            Self::Text(text, excerpt) => excerpt.write(text, bytes),
        }
    }
}
