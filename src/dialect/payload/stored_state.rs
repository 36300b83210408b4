//! What a request says about state that a provider stores, and the ids of the state that a reply leaves there.

use std::borrow::Cow;

use crate::json::Node;

/// No dialect nests its own fields this deep.
const MAX_DEPTH: usize = 12;
/// Members of a request that are about stored state, though their names do not end in `_id`.
const STATEFUL: [&str; 7] =
    ["conversation", "thread", "container", "session", "cached_content", "cachedContent", "fallback_credit_token"];
/// Ids that point into the request itself, label it, or mean the same on every account.
const HARMLESS_IDS: [&str; 17] = [
    "call_id",
    "tool_call_id",
    "tool_use_id",
    "tool_id",
    "caller_id",
    "approval_request_id",
    "connector_id",
    "tab_id",
    "download_id",
    "user_id",
    "userId",
    "request_id",
    "requestId",
    "trace_id",
    "traceId",
    "correlation_id",
    "model_id",
];
/// Members that hold the caller's own data, in which any name may mean anything.
const CALLERS_DATA: [&str; 12] = [
    "metadata",
    "client_metadata",
    "trace",
    "parameters",
    "input_schema",
    "output_schema",
    "input_examples",
    "schema",
    "guided_json",
    "response_format",
    "arguments",
    "chat_template_kwargs",
];

/// Whether any field of `request` may name something that only one account holds.
pub(super) fn is_named_in(request: Node) -> bool {
    request.members().any(|(name, value)| match &*name {
        name if is_listed(&STATEFUL, name) => value.has_content(),
        b"prompt" => value.is_object(),
        b"input" => value.items().any(|item| needed_item(item).is_some() || is_within(item, 1)),
        name => is_in_member(name, value, 1),
    })
}

fn is_within(node: Node, depth: usize) -> bool {
    depth > MAX_DEPTH
        || node.members().any(|(name, value)| is_in_member(&name, value, depth + 1))
        || node.items().any(|item| is_within(item, depth + 1))
}

fn is_in_member(name: &[u8], value: Node, depth: usize) -> bool {
    match name {
        // Below the top, `input` is a tool call's arguments.
        name if name == b"input" || is_listed(&CALLERS_DATA, name) => false,
        b"container" if container_id(value).is_some() => true,
        b"audio" | b"voice" if value.get("id").has_content() => true,
        // Anthropic's tool makes a container, which the next call must find on the same key.
        b"type" if value.raw().starts_with(b"\"code_execution_2") => true,
        name if ["_id", "_ids", "Id", "Ids"].iter().any(|end| name.ends_with(end.as_bytes())) => {
            // Numbers are tokens, as in `stop_token_ids`.
            let id = value.first().or(value);
            id.is_string() && id.has_content() && !is_listed(&HARMLESS_IDS, name)
        }
        // How Qwen and Kimi name an uploaded file.
        _ if value.is_string() => value.raw().starts_with(b"\"fileid://") || value.raw().starts_with(b"\"ms://"),
        _ => is_within(value, depth),
    }
}

fn is_listed(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|listed| listed.as_bytes() == name)
}

/// The id in a `container` member, which may instead ask for a new one.
pub(super) fn container_id(container: Node) -> Option<Node> {
    let id = if container.is_object() { container.pick(["id"])[0] } else { container };
    (id.has_content() && !id.is("auto")).then_some(id)
}

/// The containers that a list of tools runs in.
pub(super) fn containers_of(tools: Node) -> impl Iterator<Item = Node> {
    tools.items().flat_map(|tool| {
        let [container, environment] = tool.pick(["container", "environment"]);
        container_id(container).into_iter().chain(container_id(environment.pick(["container_id"])[0]))
    })
}

/// The id of an input item that the provider has to look up, and whether the item is nothing but that id.
fn needed_item(item: Node) -> Option<(Node, bool)> {
    let [id, kind, role, encrypted] = item.pick(["id", "type", "role", "encrypted_content"]);
    let is_reference = kind.is("item_reference") || !(kind.is_set() || role.is_set());
    let is_needed = is_reference || (kind.is("reasoning") && !encrypted.has_content());
    (is_needed && id.has_content()).then_some((id, is_reference))
}

/// A request's mention of state that an earlier call left with the provider.
#[derive(Debug, PartialEq)]
pub struct Reference {
    /// The request field that holds the id, for error messages.
    pub field: &'static str,
    pub id: String,
    /// The id is in history that the caller sends back, so it may come from a provider that stores nothing.
    pub is_echo: bool,
}

/// The responses, items, threads, conversations and containers that `request` would read or continue.
pub(super) fn references(request: Node) -> impl Iterator<Item = Reference> {
    let reference = |field, id: Node, is_echo| {
        let id = id.text().unwrap_or_else(|| String::from_utf8_lossy(id.raw())).into_owned();
        Reference { field, id, is_echo }
    };
    // Servers differ on which of two members with one name counts, and some ignore a name's case.
    request.members().flat_map(move |(name, value)| {
        let name = name.to_ascii_lowercase();
        let single = match &*name {
            b"previous_response_id" => Some(("previous_response_id", value)),
            b"conversation" => Some(("conversation", value.pick(["id"])[0].or(value))),
            b"thread" => Some(("thread", value.pick(["previous_message_id"])[0])),
            b"container" => container_id(value).map(|id| ("container", id)),
            _ => None,
        };
        let single = single.filter(|(_, id)| id.has_content()).map(|(field, id)| reference(field, id, false));
        let list = |wanted: &[u8]| if name == wanted { value } else { Node::default() };
        let in_tools = containers_of(list(b"tools")).map(move |id| reference("tools", id, false));
        let in_items = list(b"input").items().flat_map(move |item| {
            let own = needed_item(item).map(|(id, is_reference)| reference("input", id, !is_reference));
            let added = containers_of(item.pick(["tools"])[0]).map(move |id| reference("input", id, false));
            let used = container_of_item(item).map(|id| reference("input", id, true));
            own.into_iter().chain(added).chain(used)
        });
        single.into_iter().chain(in_tools).chain(in_items)
    })
}

fn container_of_item(item: Node) -> Option<Node> {
    let [container, environment] = item.pick(["container_id", "environment"]);
    container_id(container.or(environment.get("container_id")))
}

/// The ids of what a reply, or one event of it, says that the provider now stores. A container outlives even a reply
/// that is not itself stored.
pub fn stored_ids(document: Node<'_>, is_stored: bool) -> Vec<Cow<'_, str>> {
    let [response, message, delta, item] = document.pick(["response", "message", "delta", "item"]);
    let [id, container, output] = response.or(message).or(delta).or(document).pick(["id", "container", "output"]);
    let items = || output.items().chain([item]);
    let parts = [id].into_iter().chain(items().map(|item| item.get("id"))).filter(|_| is_stored);
    let containers = container_id(container).into_iter().chain(items().filter_map(container_of_item));
    parts.chain(containers).filter_map(Node::text).filter(|id| !id.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(text: &str) -> Node<'_> {
        Node::new(text.as_bytes())
    }

    #[test]
    fn any_field_that_may_name_stored_state_counts() {
        for request in [
            r#"{"thread":{"type":"create"}}"#,
            r#"{"prompt":{"id":"pmpt_1"}}"#,
            r#"{"container":{"skills":[{"skill_id":"s"}]}}"#,
            r#"{"tools":[{"type":"code_interpreter","container":"cntr_1"}]}"#,
            r#"{"tools":[{"type":"code_interpreter","container":{"type":"auto","file_ids":["f"]}}]}"#,
            r#"{"tools":[{"type":"shell","environment":{"type":"container_reference","container_id":"c"}}]}"#,
            r#"{"tools":[{"type":"file_search","vector_store_ids":["v"]}]}"#,
            r#"{"tools":[{"type":"retrieval","retrieval":{"knowledge_id":"1"}}]}"#,
            r#"{"tools":[{"type":"code_execution_20250825","name":"code_execution"}]}"#,
            r#"{"input":[{"id":"msg_1"}]}"#,
            r#"{"input":[{"type":"reasoning","id":"rs_1","summary":[]}]}"#,
            r#"{"messages":[{"role":"assistant","audio":{"id":"audio_1"}}]}"#,
            r#"{"messages":[{"content":[{"content":[{"source":{"file_id":"x"}}]}]}]}"#,
            r#"{"messages":[{"role":"system","content":"fileid://file-1"}]}"#,
            r#"{"extra_body":{"memory_store_id":"m"}}"#,
            r#"{"chatId":"c"}"#,
        ] {
            assert!(is_named_in(node(request)), "{request}");
        }
    }

    #[test]
    fn ordinary_calls_name_nothing() {
        for request in [
            r#"{"enable_thinking":false,"top_k":5,"stop_token_ids":[2],"request_id":"r","provider":{"order":["a"]}}"#,
            r#"{"previous_response_id":null,"thread":null,"conversation":"","prompt":"Once"}"#,
            r#"{"metadata":{"order_id":"1"},"user":"u","prompt_cache_key":"k"}"#,
            r#"{"tools":[{"type":"code_interpreter","container":{"type":"auto"}}]}"#,
            r#"{"tools":[{"function":{"parameters":{"default":{"file_id":"file-1","container":"c"}}}}]}"#,
            r#"{"messages":[{"tool_calls":[{"id":"c"}]},{"tool_call_id":"c","content":"{\"file_id\":\"f\"}"}]}"#,
            r#"{"messages":[{"content":[{"type":"tool_use","id":"t","input":{"file_id":"file-1"}}]}]}"#,
            r#"{"input":[{"type":"function_call","id":"fc_1","call_id":"c"},{"role":"assistant","id":"msg_1"}]}"#,
            r#"{"input":[{"type":"reasoning","id":"rs_1","encrypted_content":"e"}]}"#,
        ] {
            assert!(!is_named_in(node(request)), "{request}");
        }
    }

    #[test]
    fn nesting_past_the_limit_is_not_followed() {
        assert!(is_named_in(node(&format!(r#"{{"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000)))));
    }

    #[test]
    fn every_spelling_of_a_reference_is_found() {
        let request = r#"{"previous_response_id":"a","Previous_Response_\u0049d":"b","conversation":{"id":"c"},
            "container":{"id":"d"},"thread":{"previous_message_id":"e"},"tools":[{"container":"f"}],
            "input":[{"id":"g"},{"type":"additional_tools","tools":[{"environment":{"container_id":"h"}}]}]}"#;
        assert_eq!(references(node(request)).map(|reference| reference.id).collect::<String>(), "abcdefgh");
    }

    #[test]
    fn only_ids_that_the_provider_chose_count_as_stored() {
        let reply = r#"{"id":"r","metadata":{"id":"x"},"previous_response_id":"x","tools":[{"container":"x"}],
            "output":[{"id":"i","container_id":"c"}]}"#;
        assert_eq!(stored_ids(node(reply), true), ["r", "i", "c"]);
        assert_eq!(stored_ids(node(&format!(r#"{{"response":{reply}}}"#)), false), ["c"]);
        assert_eq!(stored_ids(node(r#"{"delta":{"container":{"id":"c"}}}"#), false), ["c"]);
    }
}
