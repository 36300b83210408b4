//! Emulates the stored responses of the Responses API, for an upstream that stores none.

use std::sync::Arc;

use bytes::Bytes;
use memchr::memmem;

use crate::json::{self, Node, Splice, Writer};

/// The most that references may add to a request. One item can be named any number of times.
const MAX_REFERENCED_BYTES: usize = 64 << 20;

pub enum ExpandError {
    /// An id is not stored. The string names the field that holds it.
    UnknownId(&'static str),
    TooLarge,
}

pub struct Expanded {
    pub body: Bytes,
    /// The whole input as a JSON list, unless the caller declined storage.
    pub input_to_keep: Option<Bytes>,
}

/// Replaces `previous_response_id` and each `item_reference` with the JSON list of items that `look_up` has for it.
pub fn expand(body: &Bytes, look_up: impl Fn(&str) -> Option<Arc<[u8]>>) -> Result<Expanded, ExpandError> {
    let root = Node::new(body);
    let [input, previous, store] = root.pick(["input", "previous_response_id", "store"]);
    let kept = |list: Bytes| (store.raw() != b"false").then_some(list);
    let has_references = memmem::find(input.raw(), b"\"item_reference\"").is_some();
    if input.is_array() && !previous.has_content() && !has_references {
        return Ok(Expanded { body: body.clone(), input_to_keep: kept(body.slice_ref(input.raw())) });
    }
    let stored = |id: Node, field| id.text().and_then(|id| look_up(&id)).ok_or(ExpandError::UnknownId(field));
    let mut list = Writer::default();
    if previous.has_content() {
        Node::new(&stored(previous, "`previous_response_id`")?).items().for_each(|item| _ = list.item(item));
    }
    if input.is_string() {
        list.object(|json| _ = json.member("role", "user").member("content", input));
    }
    let (mut items, most) = (input.items(), list.bytes().len() + body.len() + MAX_REFERENCED_BYTES);
    for item in items.by_ref() {
        if list.bytes().len() > most {
            return Err(ExpandError::TooLarge);
        }
        match item.pick(["type", "id"]) {
            [kind, id] if kind.is("item_reference") => {
                list.item(Node::new(&stored(id, "an `item_reference`")?).first())
            }
            _ => list.item(item),
        };
    }
    // A malformed list is left for the request's reader to refuse.
    if input.is_set() && !(input.is_string() || items.is_at_end()) {
        return Ok(Expanded { body: body.clone(), input_to_keep: None });
    }
    let (list, mut splice) = (json::array([list.finish()]), Splice::new(body));
    splice.replace(previous, "null");
    splice.set(root, "input", list.clone());
    Ok(Expanded { body: splice.finish().into(), input_to_keep: kept(list.into()) })
}

/// The reply of `/responses/compact`, from a response whose output is a `compaction` item.
pub fn compaction_object(response: &[u8]) -> Vec<u8> {
    let names = ["id", "created_at", "output", "usage"];
    Writer::document(|json| {
        json.member("object", "response.compaction");
        names.into_iter().zip(Node::new(response).pick(names)).for_each(|(name, value)| _ = json.member(name, value));
    })
}
