//! OpenAI Responses.

mod echo;
mod read_reply;
mod read_request;
pub mod stored_items;
mod tool_calls;
mod transcript;
mod write_reply;
mod write_request;

use http::StatusCode;
use serde_json::{Value, json};

use super::codec::{self, Adaptations, Codec, Profile, ReplyHead, ReplyReader, ReplyWriter, Request};
use super::tools::Calls;
use super::transcript::Transcript;
use super::{Dialect, Progress, Signal, finish, joined_text, structured, usage};
use crate::json::{Node, Splice};
use crate::units::Usage;
use tool_calls::is_hosted;

pub struct Responses;

impl Codec for Responses {
    fn read_request<'a>(&self, body: Node<'a>, notes: &mut Adaptations) -> codec::Result<Request<'a>> {
        read_request::read(body, notes)
    }

    fn write_request(&self, request: &Request, profile: &Profile, notes: &mut Adaptations) -> codec::Result<Vec<u8>> {
        Ok(write_request::write(request, profile, notes))
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::Reader::default())
    }

    fn reply_writer(&self, head: ReplyHead, request: Node) -> Box<dyn ReplyWriter> {
        Box::new(write_reply::ResponsesWriter::new(head, request))
    }
}

impl Dialect for Responses {
    /// The error is both flat, as the dialect specifies, and nested, which makes the Python SDK raise.
    fn error_event(&self, status: StatusCode, code: &str, message: &str) -> String {
        let error = self.error_body(status, code, message)["error"].take();
        let data = json!({"type": "error", "code": code, "message": message, "param": null, "error": error});
        format!("event: error\ndata: {data}\n\n")
    }

    fn keep_alive(&self) -> &'static [u8] {
        super::CHAT.keep_alive()
    }

    fn read_event(&self, data: Node, progress: &mut Progress) -> Signal {
        let [kind, delta, item, response, error] = data.pick(["type", "delta", "item", "response", "error"]);
        if response.is_set() {
            let [usage, tier] = response.pick(["usage", "service_tier"]);
            progress.note_usage(self, usage);
            progress.note_tier(tier);
            progress.usage.iter_mut().for_each(|usage| usage.is_itemised |= progress.ran_hosted_tool);
        }
        match &*kind.text().unwrap_or_default() {
            "response.incomplete" if finish::is_abnormal(response.get("incomplete_details").get("reason")) => {
                Signal::Aborted
            }
            "response.completed" | "response.incomplete" | "response.cancelled" | "response.done" => progress.close(),
            "response.failed" | "error" => progress.fail(),
            kind @ ("response.output_item.added" | "response.output_item.done") => {
                let item = item.get("type");
                progress.ran_hosted_tool |= is_hosted(item);
                match () {
                    () if item.is("function_call") => Signal::ToolCall,
                    () if kind.ends_with("added") && (item.is("message") || item.is("reasoning")) => Signal::Preamble,
                    () => Signal::Content,
                }
            }
            "" if error.has_content() => progress.fail(),
            "response.created" | "response.queued" | "response.in_progress" | "response.content_part.added" => {
                Signal::Preamble
            }
            "keepalive" | "ping" | "" => Signal::Preamble,
            kind => {
                progress.note_output(if kind.contains("audio") { Node::default() } else { delta });
                Signal::Content
            }
        }
    }

    fn delta_text<'a>(&self, data: Node<'a>) -> Node<'a> {
        data.get("delta")
    }

    fn usage_node<'a>(&self, document: Node<'a>) -> Node<'a> {
        document.get("response").or(document).get("usage")
    }

    fn read_usage(&self, node: Node, _earlier: Usage) -> Option<Usage> {
        usage::read_inclusive(node, usage::RESPONSES_NAMES)
    }

    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage) {
        usage::write_inclusive(splice, node, total, usage::RESPONSES_NAMES);
    }

    fn transcript<'a>(&self, request: &'a [u8]) -> Option<Transcript<'a>> {
        transcript::read(request)
    }

    fn turns_name(&self) -> &'static str {
        "input"
    }

    fn plain_request(&self, model: &str, instructions: &str, text: &str, _max_tokens: usize) -> Value {
        json!({"model": model, "instructions": instructions, "input": [{"role": "user", "content": text}], "store": false})
    }

    fn answer_text(&self, reply: Node) -> String {
        let messages = reply.get("output").items().filter(|item| item.get("type").is("message"));
        messages.map(|message| joined_text(message.get("content"))).collect()
    }

    fn output_schema<'a>(&self, request: Node<'a>) -> Option<Node<'a>> {
        let format = request.get("text").get("format");
        structured::schema_of(format, format.get("schema"))
    }

    fn final_text<'a>(&self, reply: Node<'a>) -> Option<Node<'a>> {
        let [status, output] = reply.pick(["status", "output"]);
        let is_said = |item: &Node| !item.get("type").is("reasoning") && !is_hosted(item.get("type"));
        let part = structured::only(structured::only(output.items().filter(is_said))?.get("content").items())?;
        Some(part.get("text")).filter(|text| text.is_string() && (status.is("completed") || !status.is_set()))
    }

    fn tool_calls<'a>(&self, documents: &[Node<'a>]) -> Calls<'a> {
        tool_calls::read(documents)
    }
}
