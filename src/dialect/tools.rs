//! Tool definitions in a request, and tool calls in a reply with the places where they can be rewritten.

use std::collections::HashMap;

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
    pub namespace: String,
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
    // The ends of `tool_calls`, `function_call` and `tool_use`.
    let mut rests = memchr::memchr_iter(b'_', reply).filter_map(|at| match &reply[at + 1..] {
        [b'c', b'a', b'l', b'l', b's', b'"', rest @ ..]
        | [b'c', b'a', b'l', b'l', b'"', rest @ ..]
        | [b'u', b's', b'e', b'"', rest @ ..] => Some(rest),
        _ => None,
    });
    rests.any(|rest| rest.iter().find(|byte| !b": ".contains(byte)) != Some(&b'n'))
}

/// The tools that a request offers.
pub struct Declared<'a> {
    /// Each one's schema by its name; a missing node where it has none.
    pub schemas: HashMap<String, Node<'a>>,
    /// No other name can be called. Not so with no tools, or with tools that are loaded on demand.
    pub is_complete: bool,
}

impl<'a> Declared<'a> {
    pub fn schema_of(&self, call: &ToolCall) -> Option<Node<'a>> {
        self.schemas.get(&qualified(&call.namespace, &call.name.text)).copied()
    }

    fn add(&mut self, tool: Node<'a>, namespace: &str) {
        let [kind, function, custom, deferred, members] =
            tool.pick(["type", "function", "custom", "defer_loading", "tools"]);
        let [name, parameters, input_schema] =
            function.or(custom).or(tool).pick(["name", "parameters", "input_schema"]);
        let kind = kind.text().unwrap_or_default();
        self.is_complete &= !deferred.is_true()
            && !["search_tool", "tool_search", "namespace", "toolset"].iter().any(|k| kind.contains(k));
        match name.text() {
            Some(name) if kind == "namespace" && namespace.is_empty() && !name.is_empty() => {
                members.items().for_each(|tool| self.add(tool, &name))
            }
            Some(name) => drop(self.schemas.insert(qualified(namespace, &name), parameters.or(input_schema))),
            None => {}
        }
    }
}

/// Plain functions may also be listed in a namespace of their own.
fn qualified(namespace: &str, name: &str) -> String {
    if matches!(namespace, "" | "functions") { name.to_owned() } else { format!("{namespace}.{name}") }
}

pub fn declared(request: Node) -> Declared {
    let [tools, functions, input] = request.pick(["tools", "functions", "input"]);
    let mut declared = Declared { schemas: HashMap::new(), is_complete: tools.or(functions).has_content() };
    tools.or(functions).items().for_each(|tool| declared.add(tool, ""));
    // Codex puts its tools among the turns, as does a search for tools.
    for added in input.items().map(|item| item.get("tools")).filter(|tools| tools.has_content()) {
        declared.is_complete = false;
        added.items().for_each(|tool| declared.add(tool, ""));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tools_are_found_in_namespaces_and_among_the_turns() {
        let request = br#"{"input":[{"type":"additional_tools","tools":[
            {"type":"namespace","name":"functions","tools":[{"name":"f","parameters":1}]},
            {"type":"namespace","name":"mcp","tools":[{"name":"f","parameters":2}]}]}]}"#;
        let declared = declared(Node::new(request));
        let schema_in = |namespace: &str| {
            let mut call = ToolCall { namespace: namespace.into(), ..ToolCall::default() };
            call.name.assign(Node::new(br#""f""#));
            declared.schema_of(&call).and_then(Node::u64)
        };
        assert_eq!(["", "functions", "mcp", "other"].map(schema_in), [Some(1), Some(1), Some(2), None]);
        assert!(!declared.is_complete);
    }

    #[test]
    fn a_deferred_tool_means_that_others_may_be_called() {
        assert!(declared(Node::new(br#"{"tools":[{"name":"a"}]}"#)).is_complete);
        assert!(!declared(Node::new(br#"{"tools":[{"name":"a","defer_loading":true}]}"#)).is_complete);
    }
}
