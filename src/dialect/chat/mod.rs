//! OpenAI Chat Completions.

mod markup;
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
use super::{Dialect, Progress, Signal, finish, inclusive_usage, joined_text, write_inclusive_usage};
use crate::json::{Node, Splice};
use crate::units::Usage;

pub struct Chat;

impl Codec for Chat {
    fn read_request<'a>(&self, body: Node<'a>, notes: &mut Adaptations) -> codec::Result<Request<'a>> {
        read_request::read(body, notes)
    }

    fn write_request(&self, request: &Request, profile: &Profile, notes: &mut Adaptations) -> codec::Result<Vec<u8>> {
        write_request::write(request, profile, notes)
    }

    fn reply_reader(&self, tools: Vec<String>) -> Box<dyn ReplyReader> {
        Box::new(read_reply::Reader::new(tools))
    }

    fn reply_writer(&self, head: ReplyHead, request: Node) -> Box<dyn ReplyWriter> {
        Box::new(write_reply::ChatWriter::new(head, request))
    }
}

impl Dialect for Chat {
    fn error_event(&self, status: StatusCode, code: &str, message: &str) -> String {
        format!("data: {}\n\n", self.error_body(status, code, message))
    }

    /// No blank line follows: after an event with an `id`, the Python SDK would take that for an empty event.
    fn keep_alive(&self) -> &'static [u8] {
        b": keep-alive\n"
    }

    fn read_event(&self, data: Node, progress: &mut Progress) -> Signal {
        if data.raw().starts_with(b"[DONE]") {
            // With nothing before it, this is how some relays say that their own upstream failed.
            progress.close_after_reason();
            return Signal::Preamble;
        }
        let [choices, usage, error, minimax] = data.pick(["choices", "usage", "error", "base_resp"]);
        progress.note_usage(self, usage);
        if error.has_content() {
            return progress.fail();
        }
        // No SDK raises on MiniMax's kind of error, so the gateway has to end the stream with its own.
        if finish::is_minimax_error(minimax) {
            return Signal::Aborted;
        }
        if !choices.has_content() {
            return match () {
                () if usage.is_object() => Signal::Usage,
                () if choices.is_missing() && data.get("object").is("error") => progress.fail(),
                () if choices.is_missing() && data.has_content() && !data.is_object() => Signal::Content,
                () => Signal::Preamble,
            };
        }
        let (mut text, mut call, mut finish) = (false, false, false);
        for choice in choices.items() {
            let [index, delta, legacy, reason] = choice.pick(["index", "delta", "text", "finish_reason"]);
            for (name, value) in delta.members().filter(|(_, value)| value.has_content()) {
                match &*name {
                    b"role" => {}
                    b"tool_calls" | b"function_call" => {
                        call = true;
                        let functions = value.items().map(|call| call.get("function")).chain([value]);
                        functions.for_each(|function| progress.note_output(function.get("arguments")));
                    }
                    _ => {
                        text = true;
                        progress.ran_hosted_tool |= tool_calls::is_hosted(&name, value);
                        progress.note_output(if value.is_string() { value } else { Node::default() });
                    }
                }
            }
            text |= legacy.has_content();
            progress.note_output(legacy);
            let bit = 1 << (if index.raw() == b"0" { 0 } else { index.u64().unwrap_or(0) % 128 });
            if finish::is_abnormal(reason) {
                return Signal::Aborted;
            } else if reason.has_content() {
                finish = true;
                progress.open_choices &= !bit;
            } else if text || call || !progress.finished {
                progress.open_choices |= bit;
            }
        }
        progress.finished = (progress.finished || finish) && progress.open_choices == 0;
        match () {
            () if call => Signal::ToolCall,
            () if finish => Signal::Content,
            () if text => Signal::Text,
            () => Signal::Preamble,
        }
    }

    fn delta_text<'a>(&self, data: Node<'a>) -> Node<'a> {
        let texts = data.get("choices").first().get("delta").pick(["content", "reasoning_content", "reasoning"]);
        texts.into_iter().find(|text| text.has_content()).unwrap_or_default()
    }

    fn usage_node<'a>(&self, document: Node<'a>) -> Node<'a> {
        document.get("usage")
    }

    fn read_usage(&self, node: Node, _earlier: Usage) -> Option<Usage> {
        let names =
            ["prompt_tokens", "completion_tokens", "prompt_tokens_details", "prompt_cache_hit_tokens", "total_tokens"];
        let [input, output, details, cache_hits, total] = node.pick(names);
        let Some(mut usage) = inclusive_usage(input, output, details, cache_hits) else {
            // Compaction reports in the Responses style, and some embedding servers give only a total.
            return super::RESPONSES
                .read_usage(node, Usage::default())
                .or(inclusive_usage(total, output, details, cache_hits));
        };
        // Gemini and xAI bill reasoning as output, yet count it only in the total.
        usage.output = usage.output.max(total.u64().unwrap_or(0).saturating_sub(usage.all_input()));
        Some(usage)
    }

    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage) {
        write_inclusive_usage(splice, node, total, ["prompt_tokens", "completion_tokens", "prompt_tokens_details"]);
    }

    fn transcript<'a>(&self, request: &'a [u8]) -> Option<Transcript<'a>> {
        transcript::read(request)
    }

    /// No output limit is set: its name differs between models, and reasoning would use it up.
    fn plain_request(&self, model: &str, instructions: &str, text: &str, _max_tokens: usize) -> Value {
        json!({"model": model, "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": text}]})
    }

    fn answer_text(&self, reply: Node) -> String {
        joined_text(reply.get("choices").first().get("message").get("content"))
    }

    fn tool_calls<'a>(&self, documents: &[Node<'a>]) -> Calls<'a> {
        tool_calls::read(documents)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_finished_only_when_every_choice_is() {
        let mut progress = Progress::default();
        let mut read = |choice: &str| {
            let signal = Chat.read_event(Node::new(format!(r#"{{"choices":[{choice}]}}"#).as_bytes()), &mut progress);
            (signal, progress.finished)
        };
        assert_eq!(
            read(r#"{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":""}"#),
            (Signal::Preamble, false)
        );
        assert_eq!(read(r#"{"index":1,"delta":{"reasoning_content":"a"}}"#), (Signal::Text, false));
        assert_eq!(read(r#"{"index":0,"delta":{},"finish_reason":"stop"}"#), (Signal::Content, false));
        assert_eq!(read(r#"{"index":1,"delta":{},"finish_reason":"stop"}"#), (Signal::Content, true));
        assert_eq!(read(r#"{"index":0,"delta":{"content":""},"finish_reason":null}"#), (Signal::Preamble, true));
    }

    #[test]
    fn cached_tokens_are_not_counted_twice() {
        let read = |text: &str| Chat.read_usage(Node::new(text.as_bytes()), Usage::default()).unwrap();
        let expected = Usage { input: 20, cached_input: 80, output: 5, ..Usage::default() };
        assert_eq!(
            read(r#"{"prompt_tokens":100,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":80}}"#),
            expected
        );
        assert_eq!(read(r#"{"prompt_tokens":100,"completion_tokens":5,"prompt_cache_hit_tokens":80}"#), expected);
    }
}
