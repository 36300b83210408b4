//! Takes out of a Chat answer what some servers leave in its text: a leading `<think>`, and DeepSeek's DSML calls.

use memchr::memmem;

use crate::dialect::codec::holdback::Holdback;
use crate::dialect::codec::{Event, Seal, SealKind};
use crate::json::{self, Escaped, Node};

const THINK: &str = "<think>";
const END_OF_THINK: &str = "</think>";
const DSML: &str = "<｜DSML｜";
const END_OF_DSML: &str = "</｜DSML｜";
/// More white space than this before a tag is text.
const MAX_LEADING_BYTES: usize = 64;

enum State {
    /// With the text so far, which may yet become the opening tag.
    Start(String),
    Thinking,
    /// White space after the closing tag belongs to it.
    AfterThinking,
    Text,
    /// With the text from the first DSML tag on.
    Calls(String),
}

pub struct Markup {
    state: State,
    held: Holdback,
    tools: Vec<String>,
}

impl Markup {
    pub fn new(tools: Vec<String>) -> Self {
        Self { state: State::Start(String::new()), held: Holdback::default(), tools }
    }

    pub fn push(&mut self, piece: Escaped, emit: &mut dyn FnMut(Event)) {
        let may_open = || piece.bytes().contains(&b'<') || memmem::find(piece.bytes(), b"\\u003").is_some();
        match &self.state {
            State::Text if self.held.is_empty() && (self.tools.is_empty() || !may_open()) => emit(Event::Text(piece)),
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
            State::Text if self.tools.is_empty() => emit(Event::Text(Escaped::from_text(piece))),
            State::Text => {
                let (text, markup) = self.held.push(piece, &[DSML]);
                emit(Event::Text(Escaped::from_text(&text)));
                self.state = markup.map_or(State::Text, State::Calls);
            }
            State::Calls(markup) => markup.push_str(piece),
        }
    }

    fn end_thinking(&mut self, emit: &mut dyn FnMut(Event)) {
        emit(Event::Seal(Seal::new(SealKind::Tagged, Escaped::default())));
        self.state = State::AfterThinking;
    }

    /// Markup becomes calls only if it ends the answer and names declared tools. Anything else quotes it.
    pub fn finish(&mut self, has_real_calls: bool, emit: &mut dyn FnMut(Event)) {
        let held = Escaped::from_text(&self.held.take());
        match std::mem::replace(&mut self.state, State::Text) {
            State::Thinking => {
                emit(Event::Reasoning(held));
                self.end_thinking(emit);
            }
            State::Calls(markup)
                if !has_real_calls
                    && let Some(calls) = dsml_calls(&markup)
                    && calls.iter().all(|(name, _)| self.tools.contains(name)) =>
            {
                calls
                    .into_iter()
                    .for_each(|(name, arguments)| emit(Event::Call { id: String::new(), name, arguments }));
            }
            State::Start(text) | State::Calls(text) => emit(Event::Text(Escaped::from_text(&text))),
            State::AfterThinking | State::Text => emit(Event::Text(held)),
        }
    }
}

/// The name and arguments of each call.
fn dsml_calls(markup: &str) -> Option<Vec<(String, String)>> {
    let (_, mut invocations, rest) = element(markup, "function_calls").or_else(|| element(markup, "tool_calls"))?;
    let mut calls = Vec::new();
    while !invocations.trim().is_empty() {
        let (attributes, mut parameters, others) = element(invocations, "invoke")?;
        let mut members = Vec::new();
        while !parameters.trim().is_empty() {
            let (attributes, value, others) = element(parameters, "parameter")?;
            let value =
                if attribute(attributes, "string") == Some("false") { value.into() } else { json::quote(value) };
            members.push([&json::quote(attribute(attributes, "name")?)[..], b":", Node::new(&value).raw()].concat());
            json::is_valid(&value).then_some(())?;
            parameters = others;
        }
        let arguments = String::from_utf8([b"{", &members.join(&b',')[..], b"}"].concat()).ok()?;
        calls.push((attribute(attributes, "name")?.to_owned(), arguments));
        invocations = others;
    }
    Some(calls).filter(|calls| !calls.is_empty() && rest.trim().is_empty())
}

/// The attributes and content of the element that `text` starts with, and the text after it.
fn element<'a>(text: &'a str, name: &str) -> Option<(&'a str, &'a str, &'a str)> {
    let (attributes, rest) = text.trim_start().strip_prefix(DSML)?.strip_prefix(name)?.split_once('>')?;
    let (content, rest) = rest.split_once(&format!("{END_OF_DSML}{name}>"))?;
    Some((attributes, content, rest))
}

fn attribute<'a>(attributes: &'a str, name: &str) -> Option<&'a str> {
    attributes.split_once(&format!(" {name}=\""))?.1.split('"').next()
}
