//! Writes the shared events as a Responses reply. Each item goes through its whole life cycle, as the SDKs demand.

use http::StatusCode;

use super::echo;
use crate::dialect::RESPONSES;
use crate::dialect::codec::*;
use crate::json::{Escaped, NULL, Node, Writer};

pub struct ResponsesWriter {
    head: ReplyHead,
    echo: Vec<u8>,
    sequence: u64,
    /// The output index of the open item, or else of the next.
    index: usize,
    open: Option<OpenItem>,
    /// The finished items, with commas between them.
    items: Writer,
}

struct OpenItem {
    kind: &'static TextKind,
    id: String,
    text: Escaped<'static>,
}

/// The names that differ between an answer, a refusal and reasoning.
#[derive(PartialEq)]
struct TextKind {
    id_prefix: &'static str,
    part_type: &'static str,
    text_name: &'static str,
    index_name: &'static str,
    /// The names of the events for: part added, text delta, text done, part done.
    events: [&'static str; 4],
}

const MESSAGE: &TextKind = &TextKind {
    id_prefix: "msg_",
    part_type: "output_text",
    text_name: "text",
    index_name: "content_index",
    events: [
        "response.content_part.added",
        "response.output_text.delta",
        "response.output_text.done",
        "response.content_part.done",
    ],
};
const REFUSAL: &TextKind = &TextKind {
    part_type: "refusal",
    text_name: "refusal",
    events: [
        "response.content_part.added",
        "response.refusal.delta",
        "response.refusal.done",
        "response.content_part.done",
    ],
    ..*MESSAGE
};
/// Reasoning is written as a summary, since OpenAI refuses a replayed item that has `content`.
const REASONING: &TextKind = &TextKind {
    id_prefix: "rs_",
    part_type: "summary_text",
    text_name: "text",
    index_name: "summary_index",
    events: [
        "response.reasoning_summary_part.added",
        "response.reasoning_summary_text.delta",
        "response.reasoning_summary_text.done",
        "response.reasoning_summary_part.done",
    ],
};

impl OpenItem {
    fn write_part(&self, json: &mut Writer) {
        json.member("type", self.kind.part_type).member(self.kind.text_name, &self.text);
        if self.kind == MESSAGE {
            json.array_member("annotations", |_| {}).array_member("logprobs", |_| {});
        }
    }

    fn document(&self, status: &str, sealed: Option<&Escaped>) -> Vec<u8> {
        let parts = |json: &mut Writer| {
            if !self.text.is_empty() {
                json.object(|json| self.write_part(json));
            }
        };
        Writer::document(|json| match self.kind != REASONING {
            true => {
                _ = json
                    .member("id", &self.id)
                    .member("type", "message")
                    .member("role", "assistant")
                    .member("status", status)
                    .array_member("content", parts)
            }
            false => {
                _ = json
                    .member("id", &self.id)
                    .member("type", "reasoning")
                    .array_member("summary", parts)
                    .optional("encrypted_content", sealed)
            }
        })
    }
}

impl ResponsesWriter {
    pub fn new(head: ReplyHead, request: Node) -> Self {
        Self { head, echo: echo::members(request), sequence: 0, index: 0, open: None, items: Writer::default() }
    }

    fn event(&mut self, kind: &str, out: &mut Writer, members: impl FnOnce(&Self, &mut Writer)) {
        if self.head.is_streamed {
            write_event(kind, out, |json| members(self, json.member("sequence_number", self.sequence)));
            self.sequence += 1;
        }
    }

    /// An event about a part of the item `id`.
    fn item_event(&mut self, kind: &str, id: &str, out: &mut Writer, members: impl FnOnce(&mut Writer)) {
        self.event(kind, out, |this, json| members(json.member("item_id", id).member("output_index", this.index)));
    }

    fn add_item(&mut self, item: &[u8], out: &mut Writer) {
        self.event("response.output_item.added", out, |this, json| {
            _ = json.member("output_index", this.index).member("item", Node::new(item))
        });
    }

    fn finish_item(&mut self, item: &[u8], out: &mut Writer) {
        self.event("response.output_item.done", out, |this, json| {
            _ = json.member("output_index", this.index).member("item", Node::new(item))
        });
        self.items.item(Node::new(item));
        self.index += 1;
    }

    /// The open item of this kind, which is opened if need be.
    fn take_open(&mut self, kind: &'static TextKind, out: &mut Writer) -> OpenItem {
        self.open.take_if(|open| open.kind == kind).unwrap_or_else(|| {
            self.close("completed", None, out);
            let item = OpenItem { kind, id: self.head.id(kind.id_prefix, self.index), text: Escaped::default() };
            self.add_item(&item.document("in_progress", None), out);
            item
        })
    }

    fn append(&mut self, kind: &'static TextKind, text: &Escaped, out: &mut Writer) {
        let mut item = self.take_open(kind, out);
        if item.text.is_empty() {
            self.part_event(kind.events[0], &item, out);
        }
        self.text_event(kind.events[1], &item, "delta", text, out);
        item.text.push(text);
        self.open = Some(item);
    }

    fn part_event(&mut self, kind: &str, item: &OpenItem, out: &mut Writer) {
        self.item_event(kind, &item.id, out, |json| {
            _ = json.member(item.kind.index_name, 0_u64).object_member("part", |json| item.write_part(json))
        });
    }

    fn text_event(&mut self, kind: &str, item: &OpenItem, name: &str, text: &Escaped, out: &mut Writer) {
        self.item_event(kind, &item.id, out, |json| {
            json.member(item.kind.index_name, 0_u64).member(name, text);
            json.optional("logprobs", (item.kind == MESSAGE).then_some(Node::new(b"[]")));
        });
    }

    fn close(&mut self, status: &str, sealed: Option<&Escaped>, out: &mut Writer) {
        let Some(item) = self.open.take() else { return };
        if !item.text.is_empty() {
            self.text_event(item.kind.events[2], &item, item.kind.text_name, &item.text, out);
            self.part_event(item.kind.events[3], &item, out);
        }
        self.finish_item(&item.document(status, sealed), out);
    }

    fn write_response(&self, status: &str, finish: Option<Finish>, error: Option<(&str, &str)>, json: &mut Writer) {
        json.member("id", self.head.id("resp_", 0))
            .member("object", "response")
            .member("created_at", self.head.created);
        json.member("completed_at", (status == "completed").then_some(self.head.created));
        json.member("status", status).member("model", &self.head.model);
        match finish.map(|finish| finish.stop) {
            Some(Stop::Length) => json.member("incomplete_details", Node::new(br#"{"reason":"max_output_tokens"}"#)),
            Some(Stop::Blocked) => json.member("incomplete_details", Node::new(br#"{"reason":"content_filter"}"#)),
            _ => json.member("incomplete_details", NULL),
        };
        match error {
            Some((code, message)) => {
                json.object_member("error", |json| _ = json.member("code", code).member("message", message))
            }
            None => json.member("error", NULL),
        };
        json.array_member("output", |json| {
            _ = json.verbatim(if status == "in_progress" { b"" } else { self.items.bytes() })
        });
        match finish {
            Some(finish) => json.object_member("usage", |json| finish.write_inclusive_usage("input", "output", json)),
            None => json.member("usage", NULL),
        };
        json.verbatim(b",").verbatim(&self.echo);
    }

    fn response_event(
        &mut self,
        kind: &str,
        status: &str,
        finish: Option<Finish>,
        error: Option<(&str, &str)>,
        out: &mut Writer,
    ) {
        self.event(kind, out, |this, json| {
            _ = json.object_member("response", |json| this.write_response(status, finish, error, json))
        });
    }
}

impl ReplyWriter for ResponsesWriter {
    fn start(&mut self, out: &mut Writer) {
        self.response_event("response.created", "in_progress", None, None, out);
        self.response_event("response.in_progress", "in_progress", None, None, out);
    }

    fn text(&mut self, text: &Escaped, out: &mut Writer) {
        self.append(MESSAGE, text, out);
    }

    fn refusal(&mut self, text: &Escaped, out: &mut Writer) {
        self.append(REFUSAL, text, out);
    }

    fn reasoning(&mut self, text: &Escaped, out: &mut Writer) {
        self.append(REASONING, text, out);
    }

    fn seal(&mut self, wrapped: &Escaped, out: &mut Writer) {
        self.open = Some(self.take_open(REASONING, out));
        self.close("completed", Some(wrapped), out);
    }

    fn call(&mut self, call: &ReplyCall, out: &mut Writer) {
        self.close("completed", None, out);
        let (kind, prefix, name, value, events) = match call.kind {
            ToolKind::Function => (
                "function_call",
                "fc_",
                "arguments",
                Escaped::from_text(&call.arguments),
                "response.function_call_arguments",
            ),
            ToolKind::Custom => ("custom_tool_call", "ctc_", "input", call.input(), "response.custom_tool_call_input"),
            ToolKind::Search => ("tool_search_call", "tsc_", "arguments", Escaped::default(), ""),
        };
        let id = self.head.id(prefix, self.index);
        let item = |status: &str, value: &Escaped| {
            Writer::document(|json| {
                json.member("id", &id).member("type", kind).member("status", status).member("call_id", &call.id);
                if call.kind == ToolKind::Search {
                    json.member("execution", "client").member(name, Node::new(call.arguments.as_bytes()));
                    return;
                }
                json.optional("namespace", Some(&call.tool.namespace).filter(|namespace| !namespace.is_empty()));
                json.member("name", &call.tool.name).member(name, value);
            })
        };
        self.add_item(&item("in_progress", &Escaped::default()), out);
        if call.kind != ToolKind::Search {
            self.item_event(&format!("{events}.delta"), &id, out, |json| _ = json.member("delta", &value));
            self.item_event(&format!("{events}.done"), &id, out, |json| {
                _ = json.member("name", &call.tool.name).member(name, &value)
            });
        }
        self.finish_item(&item("completed", &value), out);
    }

    fn compaction(&mut self, wrapped: &Escaped, out: &mut Writer) {
        let id = self.head.id("cmp_", self.index);
        let item = Writer::document(|json| {
            _ = json.member("id", id).member("type", "compaction").member("encrypted_content", wrapped)
        });
        self.add_item(&item, out);
        self.finish_item(&item, out);
    }

    fn finish(&mut self, finish: Finish, out: &mut Writer) {
        let status = if matches!(finish.stop, Stop::Done | Stop::Calls) { "completed" } else { "incomplete" };
        self.close(status, None, out);
        self.response_event(&format!("response.{status}"), status, Some(finish), None, out);
        if !self.head.is_streamed {
            out.object(|json| self.write_response(status, Some(finish), None, json));
        }
    }

    /// Codex reads only `response.failed`, and the SDKs raise only on `error`.
    fn fail(&mut self, status: StatusCode, code: &str, message: &str, out: &mut Writer) {
        self.response_event("response.failed", "failed", None, Some((code, message)), out);
        let error = RESPONSES.error_body(status, code, message)["error"].to_string();
        self.event("error", out, |_, json| {
            json.member("code", code)
                .member("message", message)
                .member("param", NULL)
                .member("error", Node::new(error.as_bytes()));
        });
    }

    fn keep_alive(&mut self, wants_event: bool, out: &mut Writer) {
        match wants_event {
            true => self.response_event("response.in_progress", "in_progress", None, None, out),
            false => _ = out.verbatim(RESPONSES.keep_alive()),
        }
    }

    fn items(&self) -> Option<Vec<u8>> {
        Some([b"[", self.items.bytes(), b"]"].concat())
    }
}
