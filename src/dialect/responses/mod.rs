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
use super::{Dialect, Progress, Signal, finish, inclusive_usage, joined_text, write_inclusive_usage};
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

    fn reply_reader(&self, _tools: Vec<String>) -> Box<dyn ReplyReader> {
        Box::new(read_reply::Reader::default())
    }

    fn reply_writer(&self, head: ReplyHead, request: Node) -> Box<dyn ReplyWriter> {
        Box::new(write_reply::ResponsesWriter::new(head, request))
    }
}

impl Dialect for Responses {
    /// Flat, as the dialect has it, and nested too, which is what makes the Python SDK raise.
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
        progress.note_usage(self, response.get("usage"));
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
        let [input, output, details] = node.pick(["input_tokens", "output_tokens", "input_tokens_details"]);
        inclusive_usage(input, output, details, Node::default())
    }

    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage) {
        write_inclusive_usage(splice, node, total, ["input_tokens", "output_tokens", "input_tokens_details"]);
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

    fn tool_calls<'a>(&self, documents: &[Node<'a>]) -> Calls<'a> {
        tool_calls::read(documents)
    }
}
