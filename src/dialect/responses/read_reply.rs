//! Reads a Responses reply, whole or streamed, as the shared events.
//!
//! A stream says everything three times: in deltas, in each finished item, and in the finished response. Servers leave
//! out any of these, so each is used for what the earlier ones lacked.

use std::collections::BTreeMap;

use crate::dialect::codec::*;
use crate::dialect::{RESPONSES, finish};
use crate::json::{Escaped, Node};

#[derive(Default)]
pub struct Reader {
    /// Deltas have come since the last finished item.
    has_open_text: bool,
    has_open_reasoning: bool,
    has_text: bool,
    has_reasoning: bool,
    /// By `output_index`.
    calls: BTreeMap<u64, PartialCall>,
}

#[derive(Default)]
struct PartialCall {
    id: String,
    name: String,
    arguments: Escaped<'static>,
}

impl Reader {
    fn say(&mut self, words: Node, emit: &mut dyn FnMut(Event)) {
        self.has_text |= words.has_content();
        emit(Event::Text(Escaped::of(words)));
    }

    fn refuse(&mut self, words: Node, emit: &mut dyn FnMut(Event)) {
        self.has_text |= words.has_content();
        emit(Event::Refusal(Escaped::of(words)));
    }

    fn note_call(&mut self, index: u64, item: Node) {
        let [id, name, arguments] = item.pick(["call_id", "name", "arguments"]);
        // A server that gives no index, or the same one, tells its calls apart by their ids.
        let is_another = |call: &PartialCall| id.has_content() && !call.id.is_empty() && !id.is(&call.id);
        let index = match self.calls.get(&index).is_some_and(is_another) {
            true => self.calls.last_key_value().map_or(0, |(last, call)| last.saturating_add(is_another(call).into())),
            false => index,
        };
        let call = self.calls.entry(index).or_default();
        for (kept, given) in [(&mut call.id, id), (&mut call.name, name)] {
            if given.has_content() {
                *kept = text(given);
            }
        }
        if arguments.has_content() {
            call.arguments = Arguments::of(arguments).encoded().into_owned();
        }
    }

    fn finish_item(&mut self, index: u64, item: Node, emit: &mut dyn FnMut(Event)) {
        let [kind, id, content, summary, sealed] = item.pick(["type", "id", "content", "summary", "encrypted_content"]);
        match &*text(kind) {
            "message" if std::mem::take(&mut self.has_open_text) => {}
            "message" => {
                for [words, refusal] in content.items().map(|part| part.pick(["text", "refusal"])) {
                    self.say(words, emit);
                    self.refuse(refusal, emit);
                }
            }
            "reasoning" => {
                self.has_reasoning = true;
                if !std::mem::take(&mut self.has_open_reasoning) {
                    let pieces = if summary.has_content() { summary } else { content };
                    let pieces: Vec<_> = pieces.items().map(|piece| Escaped::of(piece.get("text"))).collect();
                    emit(Event::Reasoning(Escaped::join(&pieces, "\n\n")));
                }
                if sealed.has_content() {
                    emit(Event::Seal(Seal::new(SealKind::Encrypted, Escaped::of(sealed))));
                } else if content.has_content() {
                    emit(Event::Seal(Seal::new(SealKind::Plain, Escaped::of(id))));
                }
            }
            "function_call" => self.note_call(index, item),
            _ => {}
        }
    }

    fn finish_response(&mut self, response: Node, summary: &mut Summary, emit: &mut dyn FnMut(Event)) {
        let [status, output, usage, details, error] =
            response.pick(["status", "output", "usage", "incomplete_details", "error"]);
        summary.note_usage(RESPONSES, usage, "output_tokens_details");
        if error.has_content() || status.is("failed") {
            return summary.error = Some(response.raw().into());
        }
        let (had_text, had_reasoning) = (self.has_text, self.has_reasoning);
        if output.items().any(|item| item.get("type").is("function_call") && item.get("arguments").has_content()) {
            self.calls.clear();
        }
        let had_calls = !self.calls.is_empty();
        for (index, item) in output.items().enumerate() {
            let is_known = match &*text(item.get("type")) {
                "message" => had_text,
                "reasoning" => had_reasoning,
                _ => had_calls,
            };
            if !is_known {
                self.finish_item(index as u64, item, emit);
            }
        }
        summary.stop = match &*text(status) {
            "queued" | "in_progress" | "cancelled" => None,
            "incomplete" if finish::stop_of(details.get("reason")) == Stop::Blocked => Some(Stop::Blocked),
            "incomplete" => Some(Stop::Length),
            _ => Some(Stop::Done),
        };
    }
}

impl ReplyReader for Reader {
    fn read(&mut self, document: Node, summary: &mut Summary, emit: &mut dyn FnMut(Event)) {
        let names = ["type", "delta", "output_index", "item", "response", "output", "summary_index", "error"];
        let [kind, delta, index, item, response, output, summary_index, error] = document.pick(names);
        let index = index.u64().unwrap_or(0);
        match &*kind.text().unwrap_or_default() {
            "response.refusal.delta" => {
                self.has_open_text |= delta.has_content();
                self.refuse(delta, emit);
            }
            "response.output_text.delta" => {
                self.has_open_text |= delta.has_content();
                self.say(delta, emit);
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" | "response.reasoning.delta" => {
                self.has_open_reasoning = true;
                emit(Event::Reasoning(Escaped::of(delta)));
            }
            "response.reasoning_summary_part.added" if summary_index.u64() > Some(0) => {
                emit(Event::Reasoning(Escaped::from_text("\n\n")))
            }
            "response.function_call_arguments.delta" => {
                self.calls.entry(index).or_default().arguments.push(&Escaped::of(delta))
            }
            "response.function_call_arguments.done" => self.note_call(index, document),
            "response.output_item.added" if item.get("type").is("function_call") => self.note_call(index, item),
            "response.output_item.done" => self.finish_item(index, item, emit),
            "response.completed" | "response.incomplete" | "response.done" | "response.cancelled" => {
                self.finish_response(response, summary, emit)
            }
            kind if matches!(kind, "error" | "response.failed") || error.has_content() => {
                summary.error = Some(document.raw().into())
            }
            _ if output.is_array() => self.finish_response(document, summary, emit),
            _ => {}
        }
    }

    fn finish(&mut self, emit: &mut dyn FnMut(Event)) {
        for PartialCall { id, name, arguments } in std::mem::take(&mut self.calls).into_values() {
            emit(Event::Call { id, name, arguments: arguments.text().into_owned() });
        }
    }
}
