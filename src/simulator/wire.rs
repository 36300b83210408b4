//! A model's answer, and a provider's errors, as each dialect writes them.

use std::time::SystemTime;

use serde_json::{Value, json};

/// Streamed text and arguments arrive this many characters at a time.
const FRAGMENT: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Responses,
    Anthropic,
}

#[derive(Clone, Default)]
pub struct Completion {
    /// Used to build the ids of the response and its tool calls.
    pub serial: u64,
    pub model: String,
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Whether it was truncated by the output token limit.
    pub cut_short: bool,
    pub usage: Usage,
}

#[derive(Clone)]
pub struct ToolCall {
    pub name: String,
    /// The arguments as the model wrote them, so not always valid JSON.
    pub arguments: String,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Without the cached tokens.
    pub input: usize,
    pub cached: usize,
    pub output: usize,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Anthropic];

    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Anthropic => "/v1/messages",
        }
    }

    pub fn of(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dialect| path == dialect.path())
    }

    pub fn error(self, status: u16, code: &str, message: &str) -> Value {
        let kind = match (self, status) {
            (Self::Anthropic, 401) => "authentication_error",
            (Self::Anthropic, 404) => "not_found_error",
            (Self::Anthropic, 529) => "overloaded_error",
            (Self::Anthropic, 500..) => "api_error",
            (_, 429) => "rate_limit_error",
            (_, 500..) => "server_error",
            _ => "invalid_request_error",
        };
        match self {
            Self::Anthropic => json!({"type": "error", "error": {"type": kind, "message": message}}),
            _ => json!({"error": {"message": message, "type": kind, "param": null, "code": code}}),
        }
    }

    /// The body of the 400 for an input of `tokens`.
    pub fn overflow(self, tokens: usize, window: usize) -> Value {
        let message = match self {
            Self::Chat => format!(
                "This model's maximum context length is {window} tokens. \
                 However, your messages resulted in {tokens} tokens."
            ),
            Self::Responses => "Your input exceeds the context window of this model.".to_owned(),
            Self::Anthropic => format!("prompt is too long: {tokens} tokens > {window} maximum"),
        };
        self.error(400, "context_length_exceeded", &message)
    }

    /// The text of each event of a stream, with the dialect's terminator.
    pub fn frame(self, events: &[Value]) -> Vec<String> {
        let framed = events.iter().map(|event| match event["type"].as_str() {
            Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        });
        framed.chain((self == Self::Chat).then(|| "data: [DONE]\n\n".to_owned())).collect()
    }
}

impl Completion {
    /// The reply to a request that is not streamed.
    pub fn document(&self, dialect: Dialect) -> Value {
        match dialect {
            Dialect::Chat => self.completion(),
            Dialect::Responses => self.response(),
            Dialect::Anthropic => self.message(),
        }
    }

    /// The reply to a streamed `request`.
    pub fn events(&self, dialect: Dialect, request: &Value) -> Vec<Value> {
        match dialect {
            Dialect::Chat => completion_chunks(&self.completion(), request["stream_options"]["include_usage"] == true),
            Dialect::Responses => response_events(&self.response()),
            Dialect::Anthropic => message_events(&self.message()),
        }
    }

    fn numbered_calls(&self) -> impl Iterator<Item = (String, &ToolCall)> {
        self.calls.iter().enumerate().map(|(at, call)| (format!("{}_{at}", self.serial), call))
    }

    fn reason(&self, [cut_short, called, done]: [&'static str; 3]) -> &'static str {
        match (self.cut_short, self.calls.is_empty()) {
            (true, _) => cut_short,
            (false, false) => called,
            (false, true) => done,
        }
    }

    fn completion(&self) -> Value {
        let mut message = json!({"role": "assistant", "content": (!self.text.is_empty()).then_some(&self.text)});
        if !self.calls.is_empty() {
            let written = |(id, call): (String, &ToolCall)| {
                let function = json!({"name": call.name, "arguments": call.arguments});
                json!({"id": format!("call_{id}"), "type": "function", "function": function})
            };
            message["tool_calls"] = self.numbered_calls().map(written).collect();
        }
        let Usage { input, cached, output } = self.usage;
        let (id, reason) = (format!("chatcmpl-{}", self.serial), self.reason(["length", "tool_calls", "stop"]));
        json!({
            "id": id, "object": "chat.completion", "created": now(), "model": self.model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": input + cached, "completion_tokens": output, "total_tokens": input + cached + output,
                "prompt_tokens_details": {"cached_tokens": cached},
            },
        })
    }

    fn response(&self) -> Value {
        let message = (!self.text.is_empty()).then(|| {
            json!({
                "type": "message", "id": format!("msg_{}", self.serial), "role": "assistant", "status": "completed",
                "content": [{"type": "output_text", "text": self.text, "annotations": []}],
            })
        });
        let calls = self.numbered_calls().map(|(id, call)| {
            json!({
                "type": "function_call", "id": format!("fc_{id}"), "call_id": format!("call_{id}"),
                "name": call.name, "arguments": call.arguments, "status": "completed",
            })
        });
        let Usage { input, cached, output } = self.usage;
        json!({
            "id": format!("resp_{}", self.serial), "object": "response", "created_at": now(), "model": self.model,
            "status": self.reason(["incomplete", "completed", "completed"]), "error": null,
            "incomplete_details": self.cut_short.then(|| json!({"reason": "max_output_tokens"})),
            "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
            "output": message.into_iter().chain(calls).collect::<Value>(),
            "usage": {
                "input_tokens": input + cached, "input_tokens_details": {"cached_tokens": cached},
                "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": input + cached + output,
            },
        })
    }

    fn message(&self) -> Value {
        let text = (!self.text.is_empty()).then(|| json!({"type": "text", "text": self.text}));
        let calls = self.numbered_calls().map(|(id, call)| {
            let input = serde_json::from_str(&call.arguments).ok().filter(Value::is_object);
            let input = input.unwrap_or_else(|| call.arguments.as_str().into());
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": call.name, "input": input})
        });
        let Usage { input, cached, output } = self.usage;
        json!({
            "id": format!("msg_{}", self.serial), "type": "message", "role": "assistant", "model": self.model,
            "content": text.into_iter().chain(calls).collect::<Value>(),
            "stop_reason": self.reason(["max_tokens", "tool_use", "end_turn"]), "stop_sequence": null,
            "usage": {
                "input_tokens": input, "cache_read_input_tokens": cached, "cache_creation_input_tokens": 0,
                "output_tokens": output,
            },
        })
    }
}

fn completion_chunks(completion: &Value, with_usage: bool) -> Vec<Value> {
    let choice = &completion["choices"][0];
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(fragments(&choice["message"]["content"]).map(|text| json!({"content": text})));
    for (index, call) in items(&choice["message"]["tool_calls"]).enumerate() {
        let function = with(&call["function"], json!({"arguments": ""}));
        deltas.push(json!({"tool_calls": [with(call, json!({"index": index, "function": function}))]}));
        let delta = |text| json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]});
        deltas.extend(fragments(&call["function"]["arguments"]).map(delta));
    }
    let head = json!({
        "id": completion["id"], "object": "chat.completion.chunk", "created": completion["created"],
        "model": completion["model"],
    });
    let chunk = |delta, reason: &Value| {
        with(&head, json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}))
    };
    let mut chunks: Vec<_> = deltas.into_iter().map(|delta| chunk(delta, &Value::Null)).collect();
    chunks.push(chunk(json!({}), &choice["finish_reason"]));
    chunks.extend(with_usage.then(|| with(&head, json!({"choices": [], "usage": completion["usage"]}))));
    chunks
}

/// The stream events for `response`. Items other than messages and calls are sent in one piece.
pub fn response_events(response: &Value) -> Vec<Value> {
    let opening = with(response, json!({"status": "in_progress", "output": [], "usage": null}));
    let mut events = vec![json!({"type": "response.created", "response": opening})];
    for (index, item) in items(&response["output"]).enumerate() {
        let mut emit = |kind: &str, fields: Value| {
            let head = json!({"type": format!("response.{kind}"), "output_index": index, "item_id": item["id"]});
            events.push(with(&head, fields));
        };
        if item["type"] == "message" {
            let (part, place) = (&item["content"][0], json!({"content_index": 0, "logprobs": []}));
            emit("output_item.added", json!({"item": with(item, json!({"status": "in_progress", "content": []}))}));
            emit("content_part.added", json!({"content_index": 0, "part": with(part, json!({"text": ""}))}));
            fragments(&part["text"]).for_each(|text| emit("output_text.delta", with(&place, json!({"delta": text}))));
            emit("output_text.done", with(&place, json!({"text": part["text"]})));
            emit("content_part.done", json!({"content_index": 0, "part": part}));
        } else if item["type"] == "function_call" {
            emit("output_item.added", json!({"item": with(item, json!({"status": "in_progress", "arguments": ""}))}));
            fragments(&item["arguments"])
                .for_each(|text| emit("function_call_arguments.delta", json!({"delta": text})));
            emit("function_call_arguments.done", json!({"name": item["name"], "arguments": item["arguments"]}));
        } else {
            emit("output_item.added", json!({"item": item}));
        }
        emit("output_item.done", json!({"item": item}));
    }
    let status = response["status"].as_str().unwrap_or_default();
    events.push(json!({"type": format!("response.{status}"), "response": response}));
    events.iter_mut().enumerate().for_each(|(at, event)| event["sequence_number"] = at.into());
    events
}

/// The stream events for `message`. Blocks other than text and calls are sent in one piece.
pub fn message_events(message: &Value) -> Vec<Value> {
    let usage = with(&message["usage"], json!({"output_tokens": 1}));
    let opening = with(message, json!({"content": [], "stop_reason": null, "usage": usage}));
    let mut events = vec![json!({"type": "message_start", "message": opening})];
    for (index, block) in items(&message["content"]).enumerate() {
        let (emptied, deltas): (_, Vec<_>) = if block["type"] == "text" {
            let delta = |text| json!({"type": "text_delta", "text": text});
            (json!({"text": ""}), fragments(&block["text"]).map(delta).collect())
        } else if block["type"] == "tool_use" {
            let input = &block["input"];
            let written = if input.is_string() { input.clone() } else { input.to_string().into() };
            let delta = |text| json!({"type": "input_json_delta", "partial_json": text});
            (json!({"input": {}}), fragments(&written).map(delta).collect())
        } else {
            (json!({}), Vec::new())
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": with(block, emptied)}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": message["stop_reason"], "stop_sequence": null});
    let usage = json!({"output_tokens": message["usage"]["output_tokens"]});
    events.extend([json!({"type": "message_delta", "delta": delta, "usage": usage}), json!({"type": "message_stop"})]);
    events
}

/// `object`, with the members of `changes` added or replaced.
pub fn with(object: &Value, changes: Value) -> Value {
    let mut object = object.clone();
    if let (Value::Object(object), Value::Object(changes)) = (&mut object, changes) {
        object.extend(changes);
    }
    object
}

/// The items of an array, or none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fragments(text: &Value) -> impl Iterator<Item = String> {
    let mut characters = text.as_str().unwrap_or_default().chars();
    std::iter::from_fn(move || Some(characters.by_ref().take(FRAGMENT).collect::<String>()).filter(|s| !s.is_empty()))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
