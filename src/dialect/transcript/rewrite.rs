//! Writes a fitted conversation back into its request.

use serde_json::json;

use super::Transcript;
use crate::conversation::{Item, Role};
use crate::json::{self, Node, Splice};

const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

/// What to do with signed thinking blocks, which an edit before them invalidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thinking {
    /// Keep them, and ask the provider to drop any that no longer verify.
    LetProviderDrop,
    /// Remove them all, for upstreams that do not know that option.
    Remove,
}

pub struct Rewritten {
    pub bytes: Vec<u8>,
    /// A value that `anthropic-beta` must now include.
    pub beta: Option<&'static str>,
}

/// A turn to write, or a note that stands alone.
enum Entry {
    Turn { at: usize, texts: Vec<Option<String>> },
    Note(String),
}

impl Transcript<'_> {
    pub fn rewrite(&self, items: Vec<Item>, thinking: Thinking) -> Rewritten {
        let entries = self.merge_notes(items);
        let is_untouched = |(place, entry): &(usize, &Entry)| matches!(entry, Entry::Turn { at, texts } if at == place && texts.iter().all(Option::is_none));
        let has_stale_thinking = (entries.iter().enumerate().skip_while(is_untouched))
            .any(|(_, entry)| matches!(entry, Entry::Turn { at, .. } if !self.sources[*at].thinking.is_empty()));
        let option = Node::new(self.request).get("thinking");
        let provider_drops = has_stale_thinking
            && thinking == Thinking::LetProviderDrop
            && option.is_object()
            && !option.get("type").is("disabled");

        let mut splice = Splice::new(self.request);
        if provider_drops {
            splice.set(option, "block_binding", r#"{"prefix_mismatch_behavior":"drop_block"}"#);
        }
        let mut messages = Vec::new();
        for entry in entries {
            match entry {
                Entry::Note(note) => messages.push(json!({"role": "user", "content": note}).to_string().into_bytes()),
                Entry::Turn { at, texts } if self.sources[at].message.is_missing() => {
                    self.write_texts(&mut splice, at, &texts)
                }
                Entry::Turn { at, texts } => {
                    let message = self.message(at, &texts);
                    let remove = has_stale_thinking && !provider_drops && !self.sources[at].thinking.is_empty();
                    messages.push(if remove { without_thinking(&message) } else { message });
                }
            }
        }
        if self.list.is_array() {
            splice.replace(self.list, json::array(messages));
        }
        Rewritten { bytes: splice.finish(), beta: provider_drops.then_some(BINDING_BETA) }
    }

    /// Joins each note to a neighbouring message of the user's, since some models refuse two in a row.
    fn merge_notes(&self, items: Vec<Item>) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut note: Option<String> = None;
        for item in items {
            let (at, mut texts) = match item {
                Item::Note(next) => {
                    note = Some(note.map_or_else(|| next.clone(), |earlier| format!("{earlier}\n\n{next}")));
                    continue;
                }
                Item::Kept { turn, texts } => (turn, texts),
            };
            texts.resize(self.sources[at].texts.len(), None);
            match (note.take(), entries.last_mut()) {
                (None, _) => {}
                (Some(note), _) if self.takes_notes(at) => {
                    texts[0] = Some(format!("{note}\n\n{}", self.text(at, &texts, 0)));
                }
                (Some(note), Some(Entry::Turn { at, texts })) if self.takes_notes(*at) => {
                    let last = texts.len() - 1;
                    texts[last] = Some(format!("{}\n\n{note}", self.text(*at, texts, last)));
                }
                (Some(note), _) => entries.push(Entry::Note(note)),
            }
            entries.push(Entry::Turn { at, texts });
        }
        entries
    }

    fn takes_notes(&self, at: usize) -> bool {
        let turn = &self.conversation.turns[at];
        turn.role == Role::User
            && !turn.chunk
            && !turn.texts.is_empty()
            && turn.texts.iter().all(|text| !text.from_tool)
    }

    fn text<'t>(&'t self, at: usize, texts: &'t [Option<String>], index: usize) -> &'t str {
        texts[index].as_deref().unwrap_or(&self.conversation.turns[at].texts[index].text)
    }

    pub(super) fn message(&self, at: usize, texts: &[Option<String>]) -> Vec<u8> {
        let mut splice = Splice::new(self.sources[at].message.raw());
        self.write_texts(&mut splice, at, texts);
        splice.finish()
    }

    fn write_texts(&self, splice: &mut Splice, at: usize, texts: &[Option<String>]) {
        for (node, text) in self.sources[at].texts.iter().zip(texts) {
            if let Some(text) = text {
                splice.replace(*node, json::quote(text));
            }
        }
    }
}

fn without_thinking(message: &[u8]) -> Vec<u8> {
    let content = Node::new(message).get("content");
    let is_thinking = |block: &Node| block.get("type").text().is_some_and(|kind| kind.ends_with("thinking"));
    let mut blocks: Vec<_> = content.items().filter(|block| !is_thinking(block)).map(Node::raw).collect();
    if blocks.is_empty() {
        blocks.push(br#"{"type":"text","text":"[thinking omitted]"}"#);
    }
    let mut splice = Splice::new(message);
    splice.replace(content, json::array(blocks));
    splice.finish()
}
