//! Takes out of a Chat answer the leading `<think>` that some servers leave in its text.

use memchr::memmem;

use crate::dialect::codec::holdback::Holdback;
use crate::dialect::codec::{Event, Seal, SealKind};
use crate::json::Escaped;

const THINK: &str = "<think>";
const END_OF_THINK: &str = "</think>";
/// More white space than this before a tag is text.
const MAX_LEADING_BYTES: usize = 64;

enum State {
    /// Holds the text so far, which may yet become the opening tag.
    Start(String),
    Thinking,
    /// White space after the closing tag is dropped.
    AfterThinking,
    Text,
}

pub struct ThinkTags {
    state: State,
    held: Holdback,
}

impl ThinkTags {
    pub fn new() -> Self {
        Self { state: State::Start(String::new()), held: Holdback::default() }
    }

    pub fn push(&mut self, piece: Escaped, emit: &mut dyn FnMut(Event)) {
        let may_open = || piece.bytes().contains(&b'<') || memmem::find(piece.bytes(), b"\\u003").is_some();
        match &self.state {
            State::Text => emit(Event::Text(piece)),
            State::Start(start) if start.is_empty() && !piece.is_blank() && !may_open() => {
                self.state = State::Text;
                emit(Event::Text(piece));
            }
            _ => self.push_text(&piece.text(), emit),
        }
    }

    fn push_text(&mut self, piece: &str, emit: &mut dyn FnMut(Event)) {
        match &mut self.state {
            State::Start(start) => {
                start.push_str(piece);
                if start.len() < MAX_LEADING_BYTES
                    && start.trim_start() != THINK
                    && THINK.starts_with(start.trim_start())
                {
                    return;
                }
                let text = std::mem::take(start);
                let thought = text.trim_start().strip_prefix(THINK);
                self.state = if thought.is_some() { State::Thinking } else { State::Text };
                self.push_text(thought.unwrap_or(&text), emit);
            }
            State::Thinking => {
                let (thought, rest) = self.held.push(piece, &[END_OF_THINK]);
                emit(Event::Reasoning(Escaped::from_text(&thought)));
                if let Some(rest) = rest {
                    self.end_thinking(emit);
                    self.push_text(&rest[END_OF_THINK.len()..], emit);
                }
            }
            State::AfterThinking if piece.trim_start().is_empty() => {}
            State::AfterThinking => {
                self.state = State::Text;
                self.push_text(piece.trim_start(), emit);
            }
            State::Text => emit(Event::Text(Escaped::from_text(piece))),
        }
    }

    fn end_thinking(&mut self, emit: &mut dyn FnMut(Event)) {
        emit(Event::Seal(Seal::new(SealKind::Tagged, Escaped::default())));
        self.state = State::AfterThinking;
    }

    pub fn finish(&mut self, emit: &mut dyn FnMut(Event)) {
        match std::mem::replace(&mut self.state, State::Text) {
            State::Thinking => {
                emit(Event::Reasoning(Escaped::from_text(&self.held.take())));
                self.end_thinking(emit);
            }
            State::Start(text) => emit(Event::Text(Escaped::from_text(&text))),
            State::AfterThinking | State::Text => {}
        }
    }
}
