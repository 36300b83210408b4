//! OpenAI Chat Completions.

mod read_reply;
mod read_request;
pub mod recovery;
mod think_tags;
mod tool_calls;
pub mod tool_markup;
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

pub struct Chat;

impl Codec for Chat {
    fn read_request<'a>(&self, body: Node<'a>, notes: &mut Adaptations) -> codec::Result<Request<'a>> {
        read_request::read(body, notes)
    }

    fn write_request(&self, request: &Request, profile: &Profile, notes: &mut Adaptations) -> codec::Result<Vec<u8>> {
        write_request::write(request, profile, notes)
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(read_reply::Reader::new())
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
            // Some relays send a bare `[DONE]` when their own upstream failed.
            progress.close_after_reason();
            return Signal::Preamble;
        }
        let [choices, usage, error, minimax, groq, tier] =
            data.pick(["choices", "usage", "error", "base_resp", "x_groq", "service_tier"]);
        progress.note_usage(self, if groq.is_set() { usage.or(groq.get("usage")) } else { usage });
        progress.note_tier(tier);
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
            let [index, delta, legacy, reason, usage_in_choice] =
                choice.pick(["index", "delta", "text", "finish_reason", "usage"]);
            if !usage.is_set() {
                progress.note_usage(self, usage_in_choice);
            }
            for (name, value) in delta.members().filter(|(_, value)| value.has_content()) {
                match &*name {
                    b"role" => {}
                    b"function_call" if tool_calls::is_blank(value) => {}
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
        let [usage, choices, groq] = document.pick(["usage", "choices", "x_groq"]);
        if usage.is_set() { usage } else { choices.first().get("usage").or(groq.get("usage")) }
    }

    fn read_usage(&self, node: Node, _earlier: Usage) -> Option<Usage> {
        // Compaction reports in the Responses style, and some embedding servers give only a total.
        usage::read_inclusive(node, usage::CHAT_NAMES)
            .or_else(|| usage::read_inclusive(node, usage::RESPONSES_NAMES))
            .or_else(|| Some(Usage { input: node.get("total_tokens").u64()?, ..Usage::default() }))
    }

    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage) {
        usage::write_inclusive(splice, node, total, usage::CHAT_NAMES);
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

    fn output_schema<'a>(&self, request: Node<'a>) -> Option<Node<'a>> {
        let [format, messages] = request.pick(["response_format", "messages"]);
        structured::schema_of(format, format.get("json_schema").get("schema"))
            .filter(|_| !structured::is_prefilled(messages))
    }

    fn final_text<'a>(&self, reply: Node<'a>) -> Option<Node<'a>> {
        let [message, reason] = structured::only(reply.get("choices").items())?.pick(["message", "finish_reason"]);
        let [content, refusal, audio] = message.pick(["content", "refusal", "audio"]);
        let is_done = finish::meaning(reason) == crate::providers::Finish::Done;
        Some(content).filter(|content| content.is_string() && is_done && !refusal.has_content() && !audio.is_set())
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
