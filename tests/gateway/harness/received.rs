//! A reply, read as an SDK would read it.

use http::HeaderMap;
use serde_json::Value;

use super::wire::{Dialect, items};

pub struct Received {
    pub dialect: Dialect,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The connection broke before the body's end.
    pub broke: bool,
}

impl Received {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn number(&self, header: &str) -> u64 {
        self.header(header).parse().unwrap_or_else(|_| panic!("no `{header}` on {} {}", self.status, self.text()))
    }

    #[track_caller]
    pub fn attempts(&self) -> u64 {
        self.number("x-outrigger-attempts")
    }

    pub fn is_replay(&self) -> bool {
        self.header("idempotent-replayed") == "true"
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {} {}", self.status, self.text()))
    }

    /// The whole reply, or the data of each event.
    pub fn documents(&self) -> Vec<Value> {
        if !self.header("content-type").starts_with("text/event-stream") {
            return vec![serde_json::from_slice(&self.body).unwrap_or_default()];
        }
        let data = self.text().lines().filter_map(|line| line.strip_prefix("data:"));
        data.filter(|data| data.trim() != "[DONE]").map(|data| serde_json::from_str(data).unwrap()).collect()
    }

    /// The status and `error.code`, as in `429 queue_full`. In a stream, the last event's.
    pub fn error(&self) -> String {
        let last = self.documents().pop().unwrap_or_default();
        format!("{} {}", self.status, string(&last["error"]["code"]))
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!((self.error().as_str(), self.broke), ("200 ", false), "{:.3000}", self.text());
        self
    }

    /// The answer's text.
    #[track_caller]
    pub fn said(&self) -> String {
        assert_eq!(self.status, 200, "{}", self.text());
        let pointers = match self.dialect {
            Dialect::Chat => ["/choices/0/message/content", "/choices/0/delta/content"],
            Dialect::Responses => ["/output/0/content/0/text", "/delta"],
            Dialect::Anthropic => ["/content/0/text", "/delta/text"],
        };
        let documents = self.documents();
        let spoken = documents.iter().filter(|document| !string(&document["type"]).contains("function_call"));
        spoken.flat_map(|document| pointers.map(|pointer| document.pointer(pointer).map_or("", string))).collect()
    }

    /// Each tool call as `name arguments`, put together from its fragments.
    #[track_caller]
    pub fn calls(&self) -> Vec<String> {
        assert_eq!(self.status, 200, "{}", self.text());
        let mut calls: Vec<String> = Vec::new();
        let mut take = |name: &Value, arguments: &Value| {
            calls.extend(name.as_str().map(|name| format!("{name} ")));
            if let Some(call) = calls.last_mut().filter(|_| !arguments.is_null()) {
                call.push_str(&arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned));
            }
        };
        for document in self.documents() {
            let choice = &document["choices"][0];
            for call in items(&choice["message"]["tool_calls"]).chain(items(&choice["delta"]["tool_calls"])) {
                take(&call["function"]["name"], &call["function"]["arguments"]);
            }
            items(&document["output"]).for_each(|item| take(&item["name"], &item["arguments"]));
            items(&document["content"]).for_each(|block| take(&block["name"], &block["input"]));
            match string(&document["type"]) {
                "response.output_item.added" => take(&document["item"]["name"], &document["item"]["arguments"]),
                "response.function_call_arguments.delta" => take(&Value::Null, &document["delta"]),
                "content_block_start" => take(&document["content_block"]["name"], &Value::Null),
                "content_block_delta" => take(&Value::Null, &document["delta"]["partial_json"]),
                _ => {}
            }
        }
        calls
    }

    /// The latest counts of input and output tokens.
    pub fn usage(&self) -> [u64; 2] {
        let documents = self.documents();
        let latest = |names: [&str; 2]| {
            let holders = documents.iter().rev().flat_map(|whole| [whole, &whole["response"], &whole["message"]]);
            holders.flat_map(|holder| names.map(|name| holder["usage"][name].as_u64())).flatten().next().unwrap_or(0)
        };
        [["input_tokens", "prompt_tokens"], ["output_tokens", "completion_tokens"]].map(latest)
    }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
