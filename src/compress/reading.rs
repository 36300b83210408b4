//! Separates a question from the documents that it is about.

use std::ops::Range;

use super::question::{self, MAX_PLAIN_BYTES};
use crate::conversation::{Conversation, Role};

/// A shorter text is an instruction or a remark.
pub const MIN_DOCUMENT_BYTES: usize = 8000;

#[derive(Debug)]
pub struct Reading {
    pub question: String,
    /// The turn, the text and the byte range of each document.
    pub documents: Vec<(usize, usize, Range<usize>)>,
}

/// `None` if there is no question or no document.
pub fn reading(conversation: &Conversation) -> Option<Reading> {
    let asked = conversation.question()?;
    let longest = conversation.turns.iter().flat_map(|turn| &turn.texts).map(|part| part.text.len()).max()?;
    let (mut asks, mut documents) = (Vec::new(), Vec::new());
    for (at, turn) in conversation.turns.iter().enumerate() {
        let has_short_ask = turn.texts.iter().any(|part| !part.from_tool && part.text.len() <= MAX_PLAIN_BYTES);
        for (index, part) in turn.texts.iter().enumerate() {
            let text = &*part.text;
            let is_ask = at == asked && !part.from_tool;
            // Long instructions beside a far longer document are still instructions.
            let least =
                if turn.role == Role::System { MIN_DOCUMENT_BYTES.max(longest / 8) } else { MIN_DOCUMENT_BYTES };
            if text.len() < least && (is_ask || !turn.chunk) {
                asks.extend(is_ask.then_some(text));
            } else if is_ask && !has_short_ask {
                let body = question::body(text);
                asks.extend([text[..body.start].trim(), text[body.end..].trim()]);
                documents.push((at, index, body));
            } else if turn.role == Role::System && !turn.chunk {
                documents.push((at, index, question::body(text)));
            } else {
                documents.push((at, index, 0..text.len()));
            }
        }
    }
    // A document's first and last paragraphs stay in the request. Only those of the latest message join the question.
    asks.retain(|ask| !ask.is_empty());
    (!documents.is_empty()).then(|| Reading { question: asks.join("\n\n"), documents })
}
