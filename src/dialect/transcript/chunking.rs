//! Splits messages that are too long for a relay into several.

use super::{CHUNK_TAG, Transcript};
use crate::conversation::{Role, Text, tokens};
use crate::json::{self, Node, Splice};

#[derive(Clone, Copy, Debug)]
pub struct Chunking {
    pub max_tokens: usize,
    pub overlap: usize,
    pub tags: bool,
}

/// How a text is made short enough for one message.
pub trait Cutter {
    fn split<'a>(&self, text: &'a str, chunking: Chunking) -> Vec<&'a str>;

    /// `None` if the text fits as it is.
    fn shrink(&self, text: &str, max_tokens: usize, question: &str) -> Option<String>;
}

impl Transcript<'_> {
    /// The request with no message above the limit, or `None` if it has none.
    pub fn chunked(&self, chunking: Chunking, cutter: &dyn Cutter) -> Option<Vec<u8>> {
        let (mut messages, mut changed, mut tagged) = (Vec::new(), false, false);
        for (at, source) in self.sources.iter().enumerate().filter(|(_, source)| !source.message.is_missing()) {
            let turn = &self.conversation.turns[at];
            if source.message.raw().len() <= chunking.max_tokens || self.text_tokens(at) <= chunking.max_tokens {
                messages.push(source.message.raw().to_vec());
                continue;
            }
            changed = true;
            if turn.role == Role::Tool || !turn.calls.is_empty() || !source.thinking.is_empty() {
                messages.push(self.shrunk(at, chunking.max_tokens, cutter));
                continue;
            }
            tagged = chunking.tags;
            let old_tag = source.message.get(CHUNK_TAG).text();
            let stem = old_tag.as_deref().map_or_else(|| format!("chunk-{at}"), str::to_owned);
            for (number, content) in self.pieces(at, chunking, cutter).into_iter().enumerate() {
                let mut splice = Splice::new(source.message.raw());
                splice.set(source.message, "content", content);
                if chunking.tags || old_tag.is_some() {
                    splice.set(source.message, CHUNK_TAG, json::quote(&format!("{stem}-{number}")));
                }
                messages.push(splice.finish());
            }
        }
        changed.then(|| {
            let (root, mut splice) = (Node::new(self.request), Splice::new(self.request));
            splice.replace(self.list, json::array(messages));
            if tagged {
                splice.set(root, "mcp_chunked", "true");
                splice.set(root, "mcp_overlap", chunking.overlap.to_string());
            }
            splice.finish()
        })
    }

    /// The content of each message that a long one becomes: a piece of its text, or one of its other parts.
    fn pieces(&self, at: usize, chunking: Chunking, cutter: &dyn Cutter) -> Vec<Vec<u8>> {
        let split = |text: &str| -> Vec<_> { cutter.split(text, chunking).into_iter().map(json::quote).collect() };
        let content = self.sources[at].message.get("content");
        if let Some(text) = content.text() {
            return split(&text);
        }
        let mut contents = Vec::new();
        for part in content.items() {
            let [node, kind] = part.pick(["text", "type"]);
            let mut pieces = node.text().map(|text| split(&text)).unwrap_or_default();
            let mut last = Splice::new(part.raw());
            last.replace(node, pieces.pop().unwrap_or_else(|| node.raw().to_vec()));
            // Only the last piece keeps the part's other members: a request may hold few cache marks.
            let bare = |piece: Vec<u8>| {
                [br#"[{"type":"#, kind.or(Node::new(br#""text""#)).raw(), br#","text":"#, &piece, b"}]"].concat()
            };
            contents.extend(pieces.into_iter().map(bare));
            contents.push(json::array([last.finish()]));
        }
        contents
    }

    /// A call has exactly one result, so a long result is shrunk rather than split.
    fn shrunk(&self, at: usize, max_tokens: usize, cutter: &dyn Cutter) -> Vec<u8> {
        let turns = &self.conversation.turns;
        let asked = turns[..at].iter().rev().find(|turn| turn.role == Role::User).and_then(|turn| turn.texts.last());
        let question = asked.map_or("", |asked| &asked.text);
        let share = max_tokens / turns[at].texts.len().max(1);
        // The user's own words beside a result are not the gateway's to cut.
        let may_shrink = |text: &Text| text.from_tool || turns[at].role == Role::Assistant;
        let shrink = |text: &Text| may_shrink(text).then(|| cutter.shrink(&text.text, share, question)).flatten();
        let texts: Vec<_> = turns[at].texts.iter().map(shrink).collect();
        self.message(at, &texts)
    }

    fn text_tokens(&self, at: usize) -> usize {
        self.conversation.turns[at].texts.iter().map(|text| tokens::count(&text.text)).sum()
    }
}
