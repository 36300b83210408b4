//! The three codecs together.

mod properties;
mod replies;
mod requests;

use serde_json::{Value, json};

use super::testing::*;
use super::*;
use crate::dialect::Api::{self, Chat, Messages, Responses};

fn sent_to(caller: Api, profile: &Profile, request: &Value) -> (Value, String) {
    let (body, _, notes) = translate_request(caller, profile, request.to_string().as_bytes()).unwrap();
    (serde_json::from_slice(&body).unwrap(), notes.to_string())
}

fn sent(caller: Api, upstream: Api, request: &Value) -> Value {
    sent_to(caller, &profile(upstream, "m"), request).0
}

fn pairs() -> impl Iterator<Item = (Api, Api)> {
    Api::ALL
        .into_iter()
        .flat_map(|caller| Api::ALL.map(|upstream| (caller, upstream)))
        .filter(|(one, other)| one != other)
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn chat_call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

/// A Chat stream of these deltas.
fn chat_stream(deltas: impl IntoIterator<Item = Value>, reason: &str) -> String {
    let choices =
        deltas.into_iter().map(|delta| json!({"delta": delta})).chain([json!({"delta": {}, "finish_reason": reason})]);
    choices.map(|choice| format!("data: {}\n\n", json!({"choices": [choice]}))).collect::<String>() + "data: [DONE]\n\n"
}

/// The plan for a request that declares the tools `f` and `g`.
fn plan() -> ReplyPlan {
    let request = json!({"messages": [user("Hi")], "tools": [{"name": "f"}, {"name": "g"}]});
    translate_request(Messages, &profile(Chat, "m"), request.to_string().as_bytes()).unwrap().1
}

fn whole(upstream: Api, caller: Api, reply: &str) -> Value {
    serde_json::from_slice(&translate_reply(upstream, caller, plan(), false, reply.as_bytes()).unwrap()).unwrap()
}
