//! The user's messages in a request of any dialect, read without the rest of the conversation.

use super::{Dialect, Payload};
use crate::json::{self, Node};

/// The texts of each message in which the user speaks, latest first.
fn asks<'a>(dialect: &dyn Dialect, request: Node<'a>) -> impl Iterator<Item = Vec<Node<'a>>> + use<'a> {
    let turns = request.get(dialect.turns_name());
    let by_user = turns.items().filter(|turn| turn.get("role").is("user")).map(|turn| turn.get("content"));
    let contents: Vec<_> = by_user.chain([turns].into_iter().filter(|turns| turns.is_string())).collect();
    contents.into_iter().rev().map(texts).filter(|texts| !texts.is_empty())
}

/// A string, or the text parts of a list.
fn texts(content: Node<'_>) -> Vec<Node<'_>> {
    content.items().map(|part| part.get("text")).chain([content]).filter(|text| text.is_string()).collect()
}

/// The user's latest messages, latest first.
pub fn latest(dialect: &dyn Dialect, request: &Payload, count: usize) -> Vec<String> {
    let joined = |texts: Vec<Node>| Vec::from_iter(texts.into_iter().filter_map(Node::text)).join("\n\n");
    asks(dialect, request.root()).take(count).map(joined).collect()
}

/// Puts `text` at the start of the user's latest message, which leaves all before it for the prompt cache.
pub fn with_preface(dialect: &dyn Dialect, request: &Payload, text: &str) -> Option<Payload> {
    let first = asks(dialect, request.root()).next()?[0];
    let mut joined = json::quote(text);
    joined.pop();
    joined.extend_from_slice(&first.raw()[1..]);
    Some(request.edit(|splice, _| splice.replace(first, joined)))
}

/// The longest text among the instructions and the first two messages, as it is written in the request.
pub fn longest_opening_text<'a>(dialect: &dyn Dialect, request: &'a Payload) -> &'a [u8] {
    let [system, instructions, turns] = request.root().pick(["system", "instructions", dialect.turns_name()]);
    let contents = turns.items().take(2).map(|turn| turn.get("content"));
    let strings = [system, instructions].into_iter().chain(Some(turns).filter(|turns| turns.is_string()));
    strings.chain(contents).flat_map(texts).map(Node::raw).max_by_key(|text| text.len()).unwrap_or_default()
}
