//! The tools that a request offers, and whether it may have others that the gateway cannot see.

use std::collections::HashMap;

use crate::json::Node;

/// Beginnings of the types of tools that the caller runs, or with which the provider only reads.
const HARMLESS_TOOLS: &[&str] = &[
    "function",
    "custom",
    "namespace",
    "apply_patch",
    "bash_",
    "computer",
    "local_shell",
    "memory_",
    "text_editor_",
    "file_search",
    "tool_search",
    "web_search",
];

const ROLES: &[&str] = &["system", "developer", "user", "assistant", "tool", "function"];

/// Items whose `tools` are read like the request's own. Codex puts its tools there, as does a search for tools.
const TOOL_LISTS: &[&str] = &["additional_tools", "tool_search_output"];

/// Items and blocks that neither add a tool nor change one.
const PLAIN_PARTS: &[&str] = &[
    // Chat Completions
    "text",
    "image_url",
    "input_audio",
    "file",
    "refusal",
    // Responses
    "message",
    "input_text",
    "input_image",
    "input_file",
    "output_text",
    "reasoning",
    "reasoning_text",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
    "apply_patch_call",
    "apply_patch_call_output",
    "computer_call",
    "computer_call_output",
    "local_shell_call",
    "local_shell_call_output",
    "shell_call",
    "shell_call_output",
    "file_search_call",
    "tool_search_call",
    "web_search_call",
    // Messages
    "image",
    "document",
    "search_result",
    "thinking",
    "redacted_thinking",
    "tool_use",
    "tool_result",
    "tool_reference",
    "server_tool_use",
    "tool_search_tool_result",
    "web_fetch_tool_result",
    "web_search_tool_result",
];

#[derive(Default)]
pub struct Declared<'a> {
    /// Each tool's schema by its qualified name; a missing node where it has none, or two.
    schemas: HashMap<String, Node<'a>>,
    /// Tools whose input is any text.
    freeform: Vec<String>,
    /// Whether only these names can be called. False with no tools, or with tools that are loaded on demand.
    is_complete: bool,
    /// Answering this request may make the provider act, with a shell or an MCP server, say.
    pub may_act: bool,
}

impl<'a> Declared<'a> {
    /// For a request whose tools are not known.
    pub fn unknown() -> Self {
        Self { may_act: true, ..Self::default() }
    }

    pub fn schema(&self, tool: &str) -> Option<Node<'a>> {
        self.schemas.get(tool).copied().filter(|schema| schema.is_object())
    }

    /// There is certainly no such tool.
    pub fn lacks(&self, tool: &str) -> bool {
        self.is_complete && !self.schemas.contains_key(tool)
    }

    pub fn is_freeform(&self, tool: &str) -> bool {
        self.freeform.iter().any(|name| name == tool)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.schemas.keys().map(String::as_str)
    }

    fn add(&mut self, tool: Node<'a>, namespace: &str) {
        let [kind, function, custom, deferred, members] =
            tool.pick(["type", "function", "custom", "defer_loading", "tools"]);
        let [name, parameters, input_schema] =
            function.or(custom).or(tool).pick(["name", "parameters", "input_schema"]);
        let (kind, schema) = (kind.text().unwrap_or_default(), parameters.or(input_schema));
        let is_harmless = kind.is_empty() || HARMLESS_TOOLS.iter().any(|known| kind.starts_with(known));
        self.may_act |= !is_harmless;
        self.is_complete &= is_harmless
            && name.is_string()
            && !deferred.is_true()
            && !["tool_search", "namespace", "toolset"].iter().any(|k| kind.contains(k));
        let Some(name) = name.text() else { return };
        if kind == "namespace" && namespace.is_empty() && !name.is_empty() {
            return members.items().for_each(|tool| self.add(tool, &name));
        }
        let name = qualified(namespace, &name);
        if kind == "custom" && !schema.is_set() {
            self.freeform.push(name.clone());
        }
        let known = self.schemas.entry(name).or_insert(schema);
        if known.raw() != schema.raw() {
            *known = Node::default();
        }
    }
}

/// Plain functions may also be listed in a namespace of their own.
pub fn qualified(namespace: &str, name: &str) -> String {
    if matches!(namespace, "" | "functions") { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// The tools that a request lists. They are all that it has only if it [`shows_all_tools`].
pub fn declared(request: Node) -> Declared {
    let [tools, functions, input, servers] = request.pick(["tools", "functions", "input", "mcp_servers"]);
    let (tools, may_act) = (tools.or(functions), servers.has_content());
    let mut declared = Declared { is_complete: tools.has_content() && !may_act, may_act, ..Declared::default() };
    tools.items().for_each(|tool| declared.add(tool, ""));
    for added in input.items().map(|item| item.get("tools")).filter(|tools| tools.has_content()) {
        declared.is_complete = false;
        added.items().for_each(|tool| declared.add(tool, ""));
    }
    declared
}

/// False if a tool may have been added or changed: in state stored upstream, or by anything not known to be plain.
pub fn shows_all_tools(request: Node) -> bool {
    let [messages, input, system, stored @ ..] =
        request.pick(["messages", "input", "system", "previous_response_id", "conversation", "prompt", "thread"]);
    !stored.iter().any(|state| state.has_content())
        && [messages, input, system].into_iter().flat_map(Node::items).all(|turn| is_plain(turn, 0))
}

fn is_plain(part: Node, depth: usize) -> bool {
    let [kind, role, content, output, tools] = part.pick(["type", "role", "content", "output", "tools"]);
    let is_among = |node: Node, names: &[&str]| node.text().is_some_and(|text| names.contains(&&*text));
    if part.is_string() || (depth == 0 && is_among(kind, TOOL_LISTS)) {
        return true;
    }
    let is_known = if kind.is_set() { is_among(kind, PLAIN_PARTS) } else { is_among(role, ROLES) };
    let holds_parts = !kind.is_set() || kind.is("message") || kind.is("tool_result") || kind.is("function_call_output");
    let inner = if holds_parts { content.or(output) } else { Node::default() };
    let mut parts = inner.items().chain(inner.is_object().then_some(inner));
    is_known && !tools.has_content() && parts.all(|part| depth < 2 && is_plain(part, depth + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tools_are_found_in_namespaces_and_among_the_turns() {
        let request = Node::new(
            br#"{"tools":[{"name":"g","parameters":{"n":3}}],"input":[{"type":"additional_tools","tools":[
            {"type":"namespace","name":"functions","tools":[{"name":"f","parameters":{"n":1}}]},
            {"type":"namespace","name":"mcp","tools":[{"name":"f","parameters":{"n":2}}]},
            {"name":"g","parameters":{"n":4}}]}]}"#,
        );
        let declared = declared(request);
        let schema_in = |namespace| declared.schema(&qualified(namespace, "f")).and_then(|found| found.get("n").u64());
        assert_eq!(["", "functions", "mcp", "other"].map(schema_in), [Some(1), Some(1), Some(2), None]);
        assert!(declared.schema("g").is_none() && !declared.lacks("h") && shows_all_tools(request));
    }

    #[test]
    fn a_deferred_or_unknown_tool_means_that_others_may_be_called() {
        let lacks_b = |tool: &str| declared(Node::new(format!(r#"{{"tools":[{tool}]}}"#).as_bytes())).lacks("b");
        let tools = [r#"{"name":"a"}"#, r#"{"name":"a","defer_loading":true}"#, r#"{"name":"a","type":"new"}"#];
        assert_eq!(tools.map(lacks_b), [true, false, false]);
    }

    #[test]
    fn only_known_parts_leave_the_tools_as_listed() {
        let shows = |turn: &str| shows_all_tools(Node::new(format!(r#"{{"messages":[{turn}]}}"#).as_bytes()));
        assert!(shows(r#"{"role":"user","content":[{"type":"tool_result","content":[{"type":"image"}]}]}"#));
        assert!(shows(r#"{"role":"assistant","content":null,"tool_calls":[{"type":"function"}]}"#));
        for turn in [
            r#"{"role":"system","content":[{"type":"tool_removal"}]}"#,
            r#"{"role":"system","tools":[{"name":"a"}]}"#,
            r#"{"role":"user","content":[{"type":"tool_result","content":[{"type":"new"}]}]}"#,
            r#"{"role":"new","content":"a"}"#,
            r#"{"id":"item_1"}"#,
        ] {
            assert!(!shows(turn), "{turn}");
        }
    }
}
