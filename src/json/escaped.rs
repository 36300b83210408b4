//! Text kept in JSON-escaped form, so that it can be copied between documents without decoding.

use std::borrow::Cow;

use super::escapes::unescape;
use super::{Node, quote};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Escaped<'a>(Cow<'a, [u8]>);

impl<'a> Escaped<'a> {
    /// Empty if `node` is not a string.
    pub fn of(node: Node<'a>) -> Self {
        match node.raw() {
            [b'"', content @ .., b'"'] => Self(content.into()),
            _ => Self::default(),
        }
    }

    pub fn from_text(text: &str) -> Self {
        let mut quoted = quote(text);
        quoted.pop();
        quoted.remove(0);
        Self(quoted.into())
    }

    /// The pieces that are not empty, with `separator` between them.
    pub fn join<'b>(pieces: impl IntoIterator<Item = &'b Escaped<'a>>, separator: &str) -> Self
    where
        'a: 'b,
    {
        let mut pieces = pieces.into_iter().filter(|piece| !piece.is_empty());
        let mut joined = pieces.next().cloned().unwrap_or_default();
        for piece in pieces {
            joined.push(&Self::from_text(separator));
            joined.push(piece);
        }
        joined
    }

    pub fn push(&mut self, more: &Escaped) {
        self.0.to_mut().extend_from_slice(&more.0);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn text(&self) -> Cow<'_, str> {
        unescape(&self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        // Nearly every text starts with a visible character, which avoids decoding it.
        !self.0.first().is_some_and(|byte| byte.is_ascii_graphic() && *byte != b'\\') && self.text().trim().is_empty()
    }

    /// What follows `prefix`, which must hold nothing that JSON escapes.
    pub fn strip_prefix(&self, prefix: &str) -> Option<Self> {
        self.0.starts_with(prefix.as_bytes()).then(|| self.rest(prefix.len()))
    }

    /// The text on either side of the first `separator`, which must be punctuation that JSON does not escape.
    pub fn split_once(&self, separator: u8) -> Option<(String, Self)> {
        let at = memchr::memchr(separator, &self.0).filter(|at| !self.0[..*at].ends_with(b"\\"))?;
        Some((unescape(&self.0[..at]).into_owned(), self.rest(at + 1)))
    }

    pub fn into_owned(self) -> Escaped<'static> {
        Escaped(self.0.into_owned().into())
    }

    fn rest(&self, start: usize) -> Self {
        match self.0 {
            Cow::Borrowed(bytes) => Self(bytes[start..].into()),
            Cow::Owned(ref bytes) => Self(bytes[start..].to_vec().into()),
        }
    }
}
