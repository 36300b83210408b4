//! Tool definitions in a request, and tool calls in a reply with the places where they can be rewritten.

use std::collections::HashMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::json;

use super::{Dialect, Payload};
use crate::json::{self, Node, Splice};

/// Where some or all of a call's name or arguments stand.
#[derive(Clone, Copy)]
pub enum Site<'a> {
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
    sites: Vec<Site<'a>>,
}

impl<'a> Part<'a> {
    /// Takes in a piece of a stream.
    pub(super) fn append(&mut self, node: Node<'a>) {
        match node.text() {
            Some(piece) => {
                self.text.push_str(&piece);
                self.sites.push(Site::Fragment(node));
            }
            None if node.is_set() => self.assign(node),
            None => {}
        }
    }

    /// Takes in the whole value, as a string that holds it or as itself.
    pub(super) fn assign(&mut self, node: Node<'a>) {
        match node.text() {
            Some(text) => {
                self.text = text.into_owned();
                self.sites.push(Site::Text(node));
            }
            None => self.assign_value(node),
        }
    }

    pub(super) fn assign_value(&mut self, node: Node<'a>) {
        if node.is_set() {
            self.text = String::from_utf8_lossy(node.raw()).into_owned();
            self.sites.push(Site::Value(node));
        }
    }

    pub fn can_change(&self) -> bool {
        !self.sites.is_empty()
    }

    pub fn rewrite(&self, splice: &mut Splice, value: &str) {
        let mut unsent = value;
        for site in &self.sites {
            match *site {
                Site::Fragment(node) => splice.replace(node, json::quote(std::mem::take(&mut unsent))),
                Site::Text(node) => splice.replace(node, json::quote(value)),
                // A line break would end an event's data. In valid JSON it is only white space.
                Site::Value(node) => splice.replace(node, value.replace(['\n', '\r'], " ")),
            }
        }
    }
}

#[derive(Default)]
pub struct ToolCall<'a> {
    pub name: Part<'a>,
    pub arguments: Part<'a>,
}

#[derive(Default)]
pub struct Calls<'a> {
    pub calls: Vec<ToolCall<'a>>,
    /// A second answer would stop the same way, repeat the provider's own tools, or not match up with the first.
    pub is_final: bool,
    /// The output ran out, so a call that looks whole or empty may not be.
    pub cut_short: bool,
}

/// A quick test that spares most replies a closer look.
pub fn may_hold_calls(reply: &[u8]) -> bool {
    static MARKS: LazyLock<[Finder; 3]> =
        LazyLock::new(|| ["\"tool_calls\"", "\"function_call\"", "\"tool_use\""].map(Finder::new));
    let is_null = |rest: &[u8]| rest.iter().find(|byte| !b": ".contains(byte)) == Some(&b'n');
    MARKS.iter().any(|mark| mark.find_iter(reply).any(|at| !is_null(&reply[at + mark.needle().len()..])))
}

/// The tools that a request offers.
pub struct Declared<'a> {
    /// Each one's schema by its name; a missing node where it has none.
    pub schemas: HashMap<String, Node<'a>>,
    /// No other name can be called. Not so with no tools, or with tools that are loaded on demand.
    pub is_complete: bool,
}

pub fn declared(request: Node) -> Declared {
    let [tools, functions] = request.pick(["tools", "functions"]);
    let mut declared = Declared { schemas: HashMap::new(), is_complete: tools.or(functions).has_content() };
    for tool in tools.or(functions).items() {
        let [kind, function, custom] = tool.pick(["type", "function", "custom"]);
        let [name, parameters, input_schema] =
            function.or(custom).or(tool).pick(["name", "parameters", "input_schema"]);
        let kind = kind.text().unwrap_or_default();
        declared.is_complete &=
            !["search_tool", "tool_search", "namespace", "toolset"].iter().any(|k| kind.contains(k));
        if let Some(name) = name.text() {
            declared.schemas.insert(name.into_owned(), parameters.or(input_schema));
        }
    }
    declared
}

/// The request with one more turn from the user. It does not echo the bad answer as the model's own turn, which
/// providers would check for signatures, reasoning and well-formed arguments.
pub fn with_remark(dialect: &dyn Dialect, request: &Payload, remark: &str) -> Option<Payload> {
    let remark = json!({"role": "user", "content": remark}).to_string();
    let turns = request.root().get(dialect.turns_name());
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
