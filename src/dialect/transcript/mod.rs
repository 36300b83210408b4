//! The bridge between a request's JSON and the plain conversation that `compress` works on.

mod chunking;
mod parameters;
mod reader;
mod rewrite;
mod size;

pub use chunking::{Chunking, Cutter};
pub(super) use reader::Reader;
pub use rewrite::Thinking;

use crate::conversation::Conversation;
use crate::json::Node;

const CHUNK_TAG: &str = "mcp_chunk_id";

/// A conversation, and where each of its parts stands in the request.
pub struct Transcript<'a> {
    pub conversation: Conversation<'a>,
    /// The model reads something whose tokens only the provider knows: media, a file, encrypted state, a hosted tool.
    pub has_uncountable: bool,
    /// How many of the conversation's tokens are a guess at such content.
    pub guessed_tokens: usize,
    request: &'a [u8],
    list: Node<'a>,
    /// One for each turn.
    sources: Vec<Source<'a>>,
}

#[derive(Default)]
struct Source<'a> {
    /// Missing for a turn that is a member of the request rather than an item of its list.
    message: Node<'a>,
    /// One for each of the turn's texts.
    texts: Vec<Node<'a>>,
    thinking: Vec<Node<'a>>,
}

#[cfg(test)]
mod tests;
