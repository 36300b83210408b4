//! Tool definitions in a request, and tool calls in a reply with the places where they can be rewritten.

mod declared;

use serde_json::json;

pub use declared::{Declared, declared, qualified, shows_all_tools};

use super::{Dialect, Payload};
use crate::json::{self, Node, Splice};

/// Where some or all of a call's name or arguments stand.
#[derive(Clone, Copy)]
pub enum ValueLocation<'a> {
    /// A string that the caller appends to those before it.
    Fragment(Node<'a>),
    /// A string with the whole value.
    Text(Node<'a>),
    /// The arguments as a JSON value.
    Value(Node<'a>),
}

/// A call's name or its arguments.
#[derive(Default)]
pub struct Part<'a> {
    pub text: String,
    locations: Vec<ValueLocation<'a>>,
    /// The locations hold different values, so they may belong to two calls that share an id.
    is_disputed: bool,
    /// Some fragment repeats or replaces others, so joining them all gives something else than `text`.
    pub is_restated: bool,
}

impl<'a> Part<'a> {
    /// Takes in a piece of a stream.
    pub(super) fn append(&mut self, node: Node<'a>) {
        match node.text() {
            Some(piece) => {
                self.text.push_str(&piece);
                self.locations.push(ValueLocation::Fragment(node));
            }
            None if node.is_set() => self.assign(node),
            None => {}
        }
    }

    /// Takes in the whole value, as a string that holds it or as itself.
    pub(super) fn assign(&mut self, node: Node<'a>) {
        match node.text() {
            Some(text) => {
                self.is_disputed |= !self.text.is_empty() && self.text != text;
                self.text = text.into_owned();
                self.locations.push(ValueLocation::Text(node));
            }
            None => self.assign_value(node),
        }
    }

    pub(super) fn assign_value(&mut self, node: Node<'a>) {
        if node.is_set() {
            self.is_disputed |= !self.text.is_empty() && self.text.as_bytes() != node.raw();
            self.text = String::from_utf8_lossy(node.raw()).into_owned();
            self.locations.push(ValueLocation::Value(node));
        }
    }

    /// Reads arguments whose fragments do not join into JSON, where that is only because of a spare `{}`, or because
    /// the last fragment says again all that came before it.
    pub(super) fn drop_restatements(&mut self) {
        let is_object = |text: &str| text.trim_start().starts_with('{') && json::is_valid(text.as_bytes());
        if self.locations.len() < 2 || is_object(&self.text) {
            return;
        }
        let fragment = |location: &ValueLocation<'a>| {
            if let ValueLocation::Fragment(node) = location { node.text() } else { None }
        };
        let mut pieces: Vec<_> = self.locations.iter().filter_map(fragment).filter(|piece| !piece.is_empty()).collect();
        if pieces.len() > 1 && pieces[0] == "{}" {
            pieces.remove(0);
        }
        let Some((last, earlier)) = pieces.split_last() else { return };
        let (all, before) = (pieces.concat(), earlier.concat());
        let restates = last.starts_with(&before)
            || earlier.iter().all(|piece| last.starts_with(piece.strip_suffix('}').unwrap_or(piece)));
        let readings = [Some(all), restates.then(|| last.to_string()), (last == "{}").then_some(before)];
        if let Some(text) = readings.into_iter().flatten().find(|text| is_object(text)) {
            (self.text, self.is_restated) = (text, true);
        }
    }

    pub fn can_change(&self) -> bool {
        !self.locations.is_empty() && !self.is_disputed
    }

    pub fn rewrite(&self, splice: &mut Splice, value: &str) {
        let mut unsent = value;
        for location in &self.locations {
            match *location {
                ValueLocation::Fragment(node) => splice.replace(node, json::quote(std::mem::take(&mut unsent))),
                ValueLocation::Text(node) => splice.replace(node, json::quote(value)),
                // A line break would end an event's data. In valid JSON it is only white space.
                ValueLocation::Value(node) => splice.replace(node, value.replace(['\n', '\r'], " ")),
            }
        }
    }
}

#[derive(Default)]
pub struct ToolCall<'a> {
    pub namespace: String,
    pub name: Part<'a>,
    pub arguments: Part<'a>,
}

#[derive(Default)]
pub struct Calls<'a> {
    pub calls: Vec<ToolCall<'a>>,
    /// The model must not be asked again: a second answer might repeat the provider's actions, or not match the first.
    pub is_final: bool,
    /// The answer did not end in a known, normal way, so a call that looks whole or empty may not be.
    pub cut_short: bool,
}

impl Calls<'_> {
    pub(super) fn note_ending(&mut self, reason: Node, normal: &[&str]) {
        let is_normal =
            |reason: &str| reason.is_empty() || normal.iter().any(|known| reason.eq_ignore_ascii_case(known));
        self.cut_short |= reason.text().is_some_and(|reason| !is_normal(&reason));
    }
}

/// Whether a call's `caller` is a program that the provider is running.
pub(super) fn is_from_program(caller: Node) -> bool {
    caller.has_content() && !caller.get("type").is("direct")
}

/// A quick test that spares most replies a closer look.
pub fn may_hold_calls(reply: &[u8]) -> bool {
    // The ends of `tool_calls`, `function_call` and `tool_use`.
    let mut rests = memchr::memchr_iter(b'_', reply).filter_map(|at| match &reply[at + 1..] {
        [b'c', b'a', b'l', b'l', b's', b'"', rest @ ..]
        | [b'c', b'a', b'l', b'l', b'"', rest @ ..]
        | [b'u', b's', b'e', b'"', rest @ ..] => Some(rest),
        _ => None,
    });
    rests.any(|rest| rest.iter().find(|byte| !b": ".contains(byte)) != Some(&b'n'))
}

/// The request with one more turn from the user. It does not echo the bad answer as the model's own turn, which
/// providers would check for signatures, reasoning and well-formed arguments.
pub fn with_remark(dialect: &dyn Dialect, request: &Payload, remark: &str) -> Option<Payload> {
    let mut remark = json!({"role": "user", "content": remark}).to_string();
    let turns = request.root().get(dialect.turns_name());
    // Mistral takes no user's turn right after a tool's. DeepSeek wants reasoning in every answer, if any has it.
    if turns.items().last().is_some_and(|turn| turn.get("role").is("tool")) {
        let mut answer = json!({"role": "assistant", "content": "(My reply is quoted below.)"});
        if turns.items().any(|turn| turn.get("reasoning_content").is_set()) {
            answer["reasoning_content"] = "".into();
        }
        remark = format!("{answer},{remark}");
    }
    (turns.is_array() || turns.is_string()).then(|| {
        request.edit(|splice, _| {
            if turns.is_array() {
                return splice.push(turns, remark.as_bytes());
            }
            let question = [br#"{"role":"user","content":"#, turns.raw(), b"}"].concat();
            splice.replace(turns, json::array([question, remark.into_bytes()]));
        })
    })
}
