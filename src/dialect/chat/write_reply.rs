//! Writes the shared events as a Chat reply.

use http::StatusCode;

use crate::dialect::CHAT;
use crate::dialect::codec::*;
use crate::json::{Escaped, NULL, Node, Writer};

pub struct ChatWriter {
    head: ReplyHead,
    id: String,
    wants_usage: bool,
    call_count: usize,
    /// These four are gathered only for a reply that is not streamed.
    text: Escaped<'static>,
    refusal: Escaped<'static>,
    reasoning: Escaped<'static>,
    calls: Writer,
}

impl ChatWriter {
    pub fn new(head: ReplyHead, request: Node) -> Self {
        let wants_usage = head.is_streamed && request.get("stream_options").get("include_usage").is_true();
        let (text, refusal, reasoning, calls) = Default::default();
        Self { id: head.id("chatcmpl-", 0), head, wants_usage, call_count: 0, text, refusal, reasoning, calls }
    }

    fn write_head(&self, object: &str, json: &mut Writer) {
        json.member("id", &self.id)
            .member("object", object)
            .member("created", self.head.created)
            .member("model", &self.head.model);
    }

    fn chunk(&self, out: &mut Writer, members: impl FnOnce(&mut Writer)) {
        out.verbatim(b"data: ").object(|json| {
            self.write_head("chat.completion.chunk", json);
            members(json);
        });
        out.verbatim(b"\n\n");
    }

    fn delta(&self, out: &mut Writer, reason: Option<&str>, members: impl FnOnce(&mut Writer)) {
        self.chunk(out, |json| write_choice("delta", reason, members, json));
    }
}

fn write_choice(name: &str, reason: Option<&str>, members: impl FnOnce(&mut Writer), json: &mut Writer) {
    json.array_member("choices", |json| {
        json.object(|json| {
            _ = json
                .member("index", 0_u64)
                .object_member(name, members)
                .member("logprobs", NULL)
                .member("finish_reason", reason)
        });
    });
}

fn write_usage(finish: Finish, json: &mut Writer) {
    json.object_member("usage", |json| finish.write_inclusive_usage("prompt", "completion", json));
}

impl ReplyWriter for ChatWriter {
    fn start(&mut self, out: &mut Writer) {
        if self.head.is_streamed {
            self.delta(out, None, |json| _ = json.member("role", "assistant").member("content", ""));
        }
    }

    fn text(&mut self, text: &Escaped, out: &mut Writer) {
        match self.head.is_streamed {
            true => self.delta(out, None, |json| _ = json.member("content", text)),
            false => self.text.push(text),
        }
    }

    fn refusal(&mut self, text: &Escaped, out: &mut Writer) {
        match self.head.is_streamed {
            true => self.delta(out, None, |json| _ = json.member("refusal", text)),
            false => self.refusal.push(text),
        }
    }

    fn reasoning(&mut self, text: &Escaped, out: &mut Writer) {
        match self.head.is_streamed {
            true => self.delta(out, None, |json| _ = json.member("reasoning_content", text)),
            false => self.reasoning.push(text),
        }
    }

    /// Chat has no field for reasoning state.
    fn seal(&mut self, _: &Escaped, _: &mut Writer) {}

    fn call(&mut self, call: &ReplyCall, out: &mut Writer) {
        let index = self.head.is_streamed.then_some(self.call_count);
        let (kind, member, value) = match call.kind {
            ToolKind::Custom => ("custom", "input", call.input()),
            ToolKind::Function | ToolKind::Search => ("function", "arguments", Escaped::from_text(&call.arguments)),
        };
        let members = |json: &mut Writer| {
            json.optional("index", index).member("id", &call.id).member("type", kind);
            json.object_member(kind, |json| _ = json.member("name", &call.tool.name).member(member, value));
        };
        match self.head.is_streamed {
            true => self.delta(out, None, |json| _ = json.array_member("tool_calls", |json| _ = json.object(members))),
            false => _ = self.calls.object(members),
        }
        self.call_count += 1;
    }

    fn finish(&mut self, finish: Finish, out: &mut Writer) {
        let reason = Some(match finish.stop {
            Stop::Done => "stop",
            Stop::Calls => "tool_calls",
            Stop::Length => "length",
            Stop::Blocked => "content_filter",
        });
        if self.head.is_streamed {
            self.delta(out, reason, |_| {});
            if self.wants_usage {
                self.chunk(out, |json| write_usage(finish, json.array_member("choices", |_| {})));
            }
            out.verbatim(b"data: [DONE]\n\n");
            return;
        }
        let message = |json: &mut Writer| {
            let content =
                Some(&self.text).filter(|text| !text.is_empty() || (self.call_count == 0 && self.refusal.is_empty()));
            json.member("role", "assistant")
                .member("content", content)
                .member("refusal", Some(&self.refusal).filter(|text| !text.is_empty()));
            json.optional("reasoning_content", Some(&self.reasoning).filter(|text| !text.is_empty()));
            if self.call_count > 0 {
                json.array_member("tool_calls", |json| _ = json.verbatim(self.calls.bytes()));
            }
        };
        out.object(|json| {
            self.write_head("chat.completion", json);
            write_choice("message", reason, message, json);
            write_usage(finish, json);
        });
    }

    fn fail(&mut self, status: StatusCode, code: &str, message: &str, out: &mut Writer) {
        out.verbatim(CHAT.error_event(status, code, message).as_bytes());
    }

    fn keep_alive(&mut self, _: bool, out: &mut Writer) {
        out.verbatim(CHAT.keep_alive());
    }
}
