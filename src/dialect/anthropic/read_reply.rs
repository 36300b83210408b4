//! Reads a Messages reply, whole or streamed, as the shared events.

use std::collections::BTreeMap;

use crate::dialect::codec::*;
use crate::dialect::{ANTHROPIC, finish};
use crate::json::{Escaped, Node};

#[derive(Default)]
pub struct Reader {
    /// The open blocks, by index. Some relays interleave blocks.
    open: BTreeMap<u64, Block>,
}

enum Block {
    Thinking {
        signature: Escaped<'static>,
    },
    /// `whole` is the input in the block's start, which deltas replace.
    Call {
        id: String,
        name: String,
        whole: String,
        deltas: Escaped<'static>,
    },
}

impl Reader {
    fn open(&mut self, index: u64, block: Node, emit: &mut dyn FnMut(Event)) {
        self.close(index, emit);
        let [kind, words, thinking, signature, data, id, name, input] =
            block.pick(["type", "text", "thinking", "signature", "data", "id", "name", "input"]);
        match &*text(kind) {
            "text" => emit(Event::Text(Escaped::of(words))),
            "thinking" => {
                emit(Event::Reasoning(Escaped::of(thinking)));
                self.open.insert(index, Block::Thinking { signature: Escaped::of(signature).into_owned() });
            }
            "redacted_thinking" => emit(Event::Seal(Seal::new(SealKind::Redacted, Escaped::of(data)))),
            "tool_use" => {
                let whole =
                    if input.has_content() { String::from_utf8_lossy(input.raw()).into_owned() } else { String::new() };
                self.open
                    .insert(index, Block::Call { id: text(id), name: text(name), whole, deltas: Escaped::default() });
            }
            _ => {}
        }
    }

    fn add(&mut self, index: u64, delta: Node, emit: &mut dyn FnMut(Event)) {
        let [words, thinking, new_signature, arguments] = delta.pick(["text", "thinking", "signature", "partial_json"]);
        match self.open.get_mut(&index) {
            _ if words.is_set() => emit(Event::Text(Escaped::of(words))),
            _ if thinking.is_set() => emit(Event::Reasoning(Escaped::of(thinking))),
            Some(Block::Thinking { signature }) if new_signature.has_content() => {
                *signature = Escaped::of(new_signature).into_owned()
            }
            Some(Block::Call { deltas, .. }) => deltas.push(&Escaped::of(arguments)),
            _ => {}
        }
    }

    fn close(&mut self, index: u64, emit: &mut dyn FnMut(Event)) {
        match self.open.remove(&index) {
            Some(Block::Thinking { signature }) => emit(Event::Seal(Seal::new(SealKind::Signature, signature))),
            Some(Block::Call { id, name, whole, deltas }) => {
                emit(Event::Call {
                    id,
                    name,
                    arguments: if deltas.is_empty() { whole } else { deltas.text().into_owned() },
                });
            }
            None => {}
        }
    }

    fn read_blocks(&mut self, content: Node, emit: &mut dyn FnMut(Event)) {
        for block in content.items() {
            self.open(0, block, emit);
            self.close(0, emit);
        }
    }
}

impl ReplyReader for Reader {
    fn read(&mut self, document: Node, summary: &mut Summary, emit: &mut dyn FnMut(Event)) {
        let names = ["type", "index", "delta", "content_block", "message", "content", "usage", "stop_reason", "error"];
        let [kind, index, delta, block, message, content, usage, reason, error] = document.pick(names);
        let index = index.u64().unwrap_or(0);
        summary.note_usage(ANTHROPIC, usage.or(message.get("usage")), "output_tokens_details");
        match &*kind.text().unwrap_or_default() {
            "content_block_delta" => self.add(index, delta, emit),
            "content_block_start" => self.open(index, block, emit),
            "content_block_stop" => self.close(index, emit),
            "message_start" => self.read_blocks(message.get("content"), emit),
            "message_delta" if delta.get("stop_reason").has_content() => {
                summary.stop = Some(finish::stop_of(delta.get("stop_reason")))
            }
            "message_stop" => summary.note_end_marker(),
            kind if kind == "error" || error.has_content() => summary.error = Some(document.raw().into()),
            _ if content.is_array() => {
                self.read_blocks(content, emit);
                summary.stop = Some(finish::stop_of(reason));
            }
            _ => {}
        }
    }

    fn finish(&mut self, emit: &mut dyn FnMut(Event)) {
        while let Some(index) = self.open.keys().next().copied() {
            self.close(index, emit);
        }
    }
}
