//! The members of a response object that repeat its request. Strict clients demand every one.

use crate::json::{Node, Splice, Writer};

/// Request members that a response echoes, with their defaults.
const DEFAULTS: [(&str, &str); 17] = [
    ("previous_response_id", "null"),
    ("instructions", "null"),
    ("tool_choice", "\"auto\""),
    ("truncation", "\"disabled\""),
    ("parallel_tool_calls", "true"),
    ("top_p", "1"),
    ("presence_penalty", "0"),
    ("frequency_penalty", "0"),
    ("top_logprobs", "0"),
    ("temperature", "1"),
    ("max_output_tokens", "null"),
    ("max_tool_calls", "null"),
    ("store", "true"),
    ("service_tier", "\"default\""),
    ("metadata", "{}"),
    ("safety_identifier", "null"),
    ("prompt_cache_key", "null"),
];

/// The members, without braces around them.
pub fn members(request: Node) -> Vec<u8> {
    let (mut json, mut given) = (Writer::default(), [Node::default(); DEFAULTS.len()]);
    let [mut tools, mut text, mut reasoning] = [Node::default(); 3];
    for (name, value) in request.members() {
        match (&*name, DEFAULTS.iter().position(|(known, _)| *known.as_bytes() == *name)) {
            (_, Some(at)) => given[at] = value,
            (b"tools", _) => tools = value,
            (b"text", _) => text = value,
            (b"reasoning", _) => reasoning = value,
            _ => {}
        }
    }
    for ((name, default), given) in DEFAULTS.into_iter().zip(given) {
        json.member(name, given.or(Node::new(default.as_bytes())));
    }
    json.member("background", false).array_member("tools", |json| {
        for tool in tools.items() {
            let nullable =
                if tool.get("type").is("function") { &["description", "parameters", "strict"][..] } else { &[] };
            json.item(Node::new(&with_nulls(tool, nullable)));
        }
    });
    json.object_member("text", |json| match text.get("format").if_set() {
        Some(format) if format.get("type").is("json_schema") => {
            _ = json.member("format", Node::new(&with_nulls(format, &["description", "strict"])))
        }
        format => _ = json.member("format", format.unwrap_or(Node::new(br#"{"type":"text"}"#))),
    });
    json.object_member("reasoning", |json| {
        _ = json.member("effort", reasoning.get("effort")).member("summary", reasoning.get("summary"))
    });
    json.finish()
}

fn with_nulls(object: Node, names: &[&str]) -> Vec<u8> {
    let mut splice = Splice::new(object.raw());
    names.iter().filter(|name| object.get(name).is_missing()).for_each(|name| splice.set(object, name, "null"));
    splice.finish()
}
