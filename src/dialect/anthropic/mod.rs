//! Anthropic Messages.

mod read_reply;
mod read_request;
mod tool_calls;
mod transcript;
mod write_reply;
mod write_request;

use http::StatusCode;
use serde_json::{Value, json};

use super::codec::{self, Adaptations, Codec, Profile, ReplyHead, ReplyReader, ReplyWriter, Request};
use super::tools::Calls;
use super::transcript::Transcript;
use super::{Dialect, Progress, Signal, finish, joined_text, structured};
use crate::json::{Node, Splice};
use crate::units::{Tier, Usage};
use tool_calls::is_hosted;

const USAGE_NAMES: [&str; 4] =
    ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];

pub struct Anthropic;

impl Codec for Anthropic {
    fn read_request<'a>(&self, body: Node<'a>, notes: &mut Adaptations) -> codec::Result<Request<'a>> {
        read_request::read(body, notes)
    }

    fn write_request(&self, request: &Request, profile: &Profile, notes: &mut Adaptations) -> codec::Result<Vec<u8>> {
        Ok(write_request::write(request, profile, notes))
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::Reader::default())
    }

    fn reply_writer(&self, head: ReplyHead, _request: Node) -> Box<dyn ReplyWriter> {
        Box::new(write_reply::MessagesWriter::new(head))
    }
}

impl Dialect for Anthropic {
    fn error_body(&self, status: StatusCode, code: &str, message: &str) -> Value {
        let kind = match status.as_u16() {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            504 => "timeout_error",
            529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": message, "code": code}})
    }

    fn error_event(&self, status: StatusCode, code: &str, message: &str) -> String {
        format!("event: error\ndata: {}\n\n", self.error_body(status, code, message))
    }

    fn keep_alive(&self) -> &'static [u8] {
        b"event: ping\ndata: {\"type\": \"ping\"}\n\n"
    }

    fn read_event(&self, data: Node, progress: &mut Progress) -> Signal {
        let [kind, delta, block, message, usage, error] =
            data.pick(["type", "delta", "content_block", "message", "usage", "error"]);
        progress.note_usage(self, usage.or(message.get("usage")));
        match &*kind.text().unwrap_or_default() {
            "content_block_delta" => {
                progress.note_output(self.delta_text(data));
                Signal::Content
            }
            "content_block_start" => {
                let [kind, text] = block.pick(["type", "text"]);
                progress.ran_hosted_tool |= is_hosted(kind);
                match () {
                    () if kind.is("tool_use") => Signal::ToolCall,
                    () if is_hosted(kind) || text.has_content() => Signal::Content,
                    () => Signal::Preamble,
                }
            }
            "message_delta" if finish::is_abnormal(delta.get("stop_reason")) => Signal::Aborted,
            "message_delta" => {
                progress.finished |= delta.get("stop_reason").has_content();
                Signal::Content
            }
            "message_stop" => progress.close_after_reason(),
            "error" => progress.fail(),
            _ if error.has_content() => progress.fail(),
            "message_start" | "ping" | "" => Signal::Preamble,
            _ => Signal::Content,
        }
    }

    fn delta_text<'a>(&self, data: Node<'a>) -> Node<'a> {
        let [text, thinking, arguments] = data.get("delta").pick(["text", "thinking", "partial_json"]);
        text.or(thinking).or(arguments)
    }

    fn usage_node<'a>(&self, document: Node<'a>) -> Node<'a> {
        document.get("usage")
    }

    /// Later events restate counts or leave them out, and relays restate them as zero; none ever falls.
    fn read_usage(&self, node: Node, earlier: Usage) -> Option<Usage> {
        let [input, read, written, output] = USAGE_NAMES;
        let names = [
            input,
            read,
            written,
            output,
            "cache_creation",
            "speed",
            "inference_geo",
            "iterations",
            "server_tool_use",
            "cost",
        ];
        let [input, read, written, output, creation, speed, region, itemised @ ..] = node.pick(names);
        let counts = [input, read, written, output].map(Node::u64);
        counts.iter().find_map(|count| *count)?;
        let [input, read, written, output] = counts.map(|count| count.unwrap_or(0));
        let (read, written) =
            (read.max(earlier.cached_input), written.max(earlier.cache_write.saturating_add(earlier.cache_write_1h)));
        let for_an_hour = creation.get("ephemeral_1h_input_tokens").u64().unwrap_or(0);
        let cache_write_1h = for_an_hour.max(earlier.cache_write_1h).min(written);
        Some(Usage {
            input: match counts[0] {
                // Some relays first count the whole prompt as input, and only then say that it was cached.
                Some(0) => earlier.all_input().saturating_sub(read.saturating_add(written)),
                Some(_) => input,
                None => earlier.input,
            },
            cached_input: read,
            cache_write: written - cache_write_1h,
            cache_write_1h,
            output: output.max(earlier.output),
            estimated: false,
            tier: if speed.is_set() { Tier::of(speed.raw()) } else { earlier.tier },
            is_regional: earlier.is_regional || region.raw() == b"\"us\"",
            is_itemised: itemised.iter().any(|node| node.has_content()),
        })
    }

    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage) {
        let written = total.cache_write.saturating_add(total.cache_write_1h);
        let counts = USAGE_NAMES.into_iter().zip([total.input, total.cached_input, written, total.output]);
        for (name, count) in counts.filter(|(_, count)| *count > 0) {
            splice.set(node, name, count.to_string());
        }
    }

    fn transcript<'a>(&self, request: &'a [u8]) -> Option<Transcript<'a>> {
        transcript::read(request)
    }

    fn plain_request(&self, model: &str, instructions: &str, text: &str, max_tokens: usize) -> Value {
        json!({"model": model, "max_tokens": max_tokens, "system": instructions, "messages": [{"role": "user", "content": text}]})
    }

    fn answer_text(&self, reply: Node) -> String {
        joined_text(reply.get("content"))
    }

    fn output_schema<'a>(&self, request: Node<'a>) -> Option<Node<'a>> {
        let [config, legacy, messages] = request.pick(["output_config", "output_format", "messages"]);
        let format = config.get("format").or(legacy);
        structured::schema_of(format, format.get("schema")).filter(|_| !structured::is_prefilled(messages))
    }

    fn final_text<'a>(&self, reply: Node<'a>) -> Option<Node<'a>> {
        let [reason, content] = reply.pick(["stop_reason", "content"]);
        let text = structured::only(content.items().filter(|block| block.get("type").is("text")))?.get("text");
        Some(text).filter(|text| text.is_string() && reason.is("end_turn"))
    }

    fn tool_calls<'a>(&self, documents: &[Node<'a>]) -> Calls<'a> {
        tool_calls::read(documents)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streamed_usage_is_overwritten_and_excludes_the_cache() {
        let mut progress = Progress::default();
        let start = r#"{"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":80,
            "cache_creation_input_tokens":30,"cache_creation":{"ephemeral_1h_input_tokens":5},"output_tokens":1}}}"#;
        let end = r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":0,"output_tokens":7}}"#;
        assert_eq!(Anthropic.read_event(Node::new(start.as_bytes()), &mut progress), Signal::Preamble);
        Anthropic.read_event(Node::new(end.as_bytes()), &mut progress);
        let expected =
            Usage { input: 10, cached_input: 80, cache_write: 25, cache_write_1h: 5, output: 7, ..Usage::default() };
        assert_eq!((progress.usage, progress.finished), (Some(expected), true));
    }
}
