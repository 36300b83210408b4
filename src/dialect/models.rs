//! Model lists, which every dialect gives as `{"data": [{"id": …}]}`.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::json;

use crate::json::{self, Node, Splice};

pub fn is_list(body: &[u8]) -> bool {
    Node::new(body).get("data").is_array()
}

pub fn is_anthropic_list(list: &[u8]) -> bool {
    Node::new(list).get("data").first().get("type").is("model")
}

pub fn names(list: &[u8]) -> impl Iterator<Item = Cow<'_, str>> {
    Node::new(list).get("data").items().filter_map(|model| model.get("id").text())
}

/// The first list, with the models of the others and then `extra` names added; each name stands once.
pub fn merge<'a>(lists: &[impl AsRef<[u8]>], extra: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let mut seen = HashSet::new();
    let listed = lists.iter().flat_map(|list| Node::new(list.as_ref()).get("data").items());
    let mut models: Vec<Cow<[u8]>> = listed
        .filter(|model| model.get("id").text().is_some_and(|id| seen.insert(id.into_owned())))
        .map(|model| model.raw().into())
        .collect();
    for name in extra.filter(|name| seen.insert((*name).to_owned())) {
        // The members of both OpenAI's and Anthropic's entries.
        let model = json!({
            "id": name, "object": "model", "created": 0, "owned_by": "outrigger",
            "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
        });
        models.push(model.to_string().into_bytes().into());
    }
    let first = lists.iter().map(AsRef::as_ref).find(|list| is_list(list));
    let frame = first.unwrap_or(br#"{"object":"list","data":[]}"#);
    let mut splice = Splice::new(frame);
    splice.replace(Node::new(frame).get("data"), json::array(models));
    splice.finish()
}
