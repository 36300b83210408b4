//! A conversation as the dialects present it: what may be rewritten, what may be dropped, and what belongs together.

pub mod tokens;

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    /// Any turn that carries tool results.
    Tool,
}

#[derive(Clone, Debug)]
pub struct Text<'a> {
    pub text: Cow<'a, str>,
    /// False for the user's own words, which a tool turn may hold too.
    pub from_tool: bool,
    /// The call that a tool's result answers: its turn, and its index among that turn's calls.
    pub call: Option<(usize, usize)>,
}

#[derive(Clone, Debug)]
pub struct Turn<'a> {
    pub role: Role,
    /// Text parts, which may be rewritten.
    pub texts: Vec<Text<'a>>,
    /// Tool calls as `name arguments`: counted and digested, never rewritten.
    pub calls: Vec<Cow<'a, str>>,
    /// Images, thinking and the overhead of the message itself.
    pub opaque_tokens: usize,
    /// Kept or dropped together with the turn before it.
    pub attached: bool,
    /// Never dropped, though its texts may shrink.
    pub pinned: bool,
    /// One piece of a document that the caller cut up.
    pub chunk: bool,
}

#[derive(Clone, Debug)]
pub struct Conversation<'a> {
    pub turns: Vec<Turn<'a>>,
    /// Tool definitions and whatever else is sent whole with every request.
    pub fixed_tokens: usize,
}

impl Conversation<'_> {
    /// The latest turn in which the user speaks.
    pub fn question(&self) -> Option<usize> {
        self.turns.iter().rposition(Turn::asks)
    }
}

impl Turn<'_> {
    pub fn asks(&self) -> bool {
        self.role == Role::User && !self.texts.is_empty()
    }
}

/// One entry of a conversation that has been fitted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// `texts` is empty, or has one entry per text of the turn, where `None` means unchanged.
    Kept { turn: usize, texts: Vec<Option<String>> },
    /// Text in the user's role that stands for what was omitted.
    Note(String),
}
