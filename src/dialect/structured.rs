//! What the dialects share in asking for an answer in JSON.

use crate::json::Node;

/// `schema` for a `format` that has one, a missing node for one that takes any JSON, and `None` for plain text.
pub(super) fn schema_of<'a>(format: Node, schema: Node<'a>) -> Option<Node<'a>> {
    match &*format.get("type").text()? {
        "json_schema" => Some(if schema.is_object() { schema } else { Node::default() }),
        "json_object" => Some(Node::default()),
        _ => None,
    }
}

/// Whether the caller wrote the start of the answer, so that the reply holds only the rest.
pub(super) fn is_prefilled(messages: Node) -> bool {
    messages.items().last().is_some_and(|turn| turn.get("role").is("assistant"))
}

/// The item of a list that has exactly one.
pub(super) fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
