//! Writes the shared events as a Messages reply. One block is open at a time, as Claude Code demands.

use http::StatusCode;

use crate::dialect::ANTHROPIC;
use crate::dialect::codec::*;
use crate::json::{Escaped, Node, Writer};
use crate::units::Usage;

pub struct MessagesWriter {
    head: ReplyHead,
    /// The type of the open block, which also names the member that holds its text.
    open: Option<&'static str>,
    index: usize,
    has_refused: bool,
    stop_sequence: Option<String>,
    /// These two are gathered only for a reply that is not streamed.
    text: Escaped<'static>,
    blocks: Writer,
}

impl MessagesWriter {
    pub fn new(head: ReplyHead) -> Self {
        Self {
            head,
            open: None,
            index: 0,
            has_refused: false,
            stop_sequence: None,
            text: Escaped::default(),
            blocks: Writer::default(),
        }
    }

    fn block_event(&self, kind: &str, out: &mut Writer, members: impl FnOnce(&mut Writer)) {
        write_event(kind, out, |json| members(json.member("index", self.index)));
    }

    fn delta(&self, kind: &str, name: &str, value: &Escaped, out: &mut Writer) {
        self.block_event("content_block_delta", out, |json| {
            json.object_member("delta", |json| _ = json.member("type", kind).member(name, value));
        });
    }

    fn start_block(&self, out: &mut Writer, members: impl FnOnce(&mut Writer)) {
        self.block_event("content_block_start", out, |json| _ = json.object_member("content_block", members));
    }

    fn stop_block(&mut self, out: &mut Writer) {
        self.block_event("content_block_stop", out, |_| {});
        self.index += 1;
    }

    fn append(&mut self, kind: &'static str, text: &Escaped, out: &mut Writer) {
        if self.open != Some(kind) {
            self.close(&Escaped::default(), out);
            self.open = Some(kind);
            if self.head.is_streamed {
                self.start_block(out, |json| write_text_block(kind, &Escaped::default(), &Escaped::default(), json));
            }
        }
        match self.head.is_streamed {
            true if text.is_empty() => {}
            true => self.delta(if kind == "text" { "text_delta" } else { "thinking_delta" }, kind, text, out),
            false => self.text.push(text),
        }
    }

    fn close(&mut self, signature: &Escaped, out: &mut Writer) {
        let Some(kind) = self.open.take() else { return };
        if !self.head.is_streamed {
            let text = std::mem::take(&mut self.text);
            self.blocks.object(|json| write_text_block(kind, &text, signature, json));
            return;
        }
        if !signature.is_empty() {
            self.delta("signature_delta", "signature", signature, out);
        }
        self.stop_block(out);
    }

    fn write_message(&self, reason: Option<&str>, usage: Usage, json: &mut Writer) {
        json.member("id", self.head.id("msg_", 0)).member("type", "message").member("role", "assistant");
        json.member("model", &self.head.model).array_member("content", |json| _ = json.verbatim(self.blocks.bytes()));
        write_usage(usage, json.member("stop_reason", reason).member("stop_sequence", &self.stop_sequence));
    }
}

fn write_text_block(kind: &str, text: &Escaped, signature: &Escaped, json: &mut Writer) {
    json.member("type", kind).member(kind, text).optional("signature", (kind == "thinking").then_some(signature));
}

fn write_usage(usage: Usage, json: &mut Writer) {
    json.object_member("usage", |json| {
        json.member("input_tokens", usage.input).member("output_tokens", usage.output);
        json.member("cache_creation_input_tokens", usage.cache_write.saturating_add(usage.cache_write_1h));
        json.member("cache_read_input_tokens", usage.cached_input);
    });
}

impl ReplyWriter for MessagesWriter {
    fn start(&mut self, out: &mut Writer) {
        if self.head.is_streamed {
            let estimate = Usage { input: self.head.estimated_input, ..Usage::default() };
            write_event("message_start", out, |json| {
                _ = json.object_member("message", |json| self.write_message(None, estimate, json))
            });
        }
    }

    fn text(&mut self, text: &Escaped, out: &mut Writer) {
        self.append("text", text, out);
    }

    fn refusal(&mut self, text: &Escaped, out: &mut Writer) {
        self.has_refused = true;
        self.text(text, out);
    }

    fn stopped_at(&mut self, stop: &str) {
        self.stop_sequence = Some(stop.into());
    }

    fn reasoning(&mut self, text: &Escaped, out: &mut Writer) {
        self.append("thinking", text, out);
    }

    fn seal(&mut self, wrapped: &Escaped, out: &mut Writer) {
        self.append("thinking", &Escaped::default(), out);
        self.close(wrapped, out);
    }

    fn call(&mut self, call: &ReplyCall, out: &mut Writer) {
        self.close(&Escaped::default(), out);
        let block = |input: &str, json: &mut Writer| {
            json.member("type", "tool_use").member("id", &call.id).member("name", &call.tool.name);
            json.member("input", Node::new(input.as_bytes()));
        };
        if !self.head.is_streamed {
            self.blocks.object(|json| block(&call.arguments, json));
            return;
        }
        self.start_block(out, |json| block("{}", json));
        self.delta("input_json_delta", "partial_json", &Escaped::from_text(&call.arguments), out);
        self.stop_block(out);
    }

    fn finish(&mut self, finish: Finish, out: &mut Writer) {
        self.close(&Escaped::default(), out);
        let reason = match finish.stop {
            Stop::Done if self.has_refused => "refusal",
            Stop::Done if self.stop_sequence.is_some() => "stop_sequence",
            Stop::Done => "end_turn",
            Stop::Calls => "tool_use",
            Stop::Length => "max_tokens",
            Stop::Blocked => "refusal",
        };
        if !self.head.is_streamed {
            out.object(|json| self.write_message(Some(reason), finish.usage, json));
            return;
        }
        write_event("message_delta", out, |json| {
            json.object_member("delta", |json| {
                _ = json.member("stop_reason", reason).member("stop_sequence", &self.stop_sequence)
            });
            write_usage(finish.usage, json);
        });
        write_event("message_stop", out, |_| {});
    }

    fn fail(&mut self, status: StatusCode, code: &str, message: &str, out: &mut Writer) {
        out.verbatim(ANTHROPIC.error_event(status, code, message).as_bytes());
    }

    fn keep_alive(&mut self, _: bool, out: &mut Writer) {
        out.verbatim(ANTHROPIC.keep_alive());
    }
}
