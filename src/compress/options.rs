//! What a caller of [`fit`](super::fit()) passes in.

use std::sync::Arc;

use super::shrink::{Indexes, Similarity};

pub type PieceId = [u8; 32];

/// Looks up the summary of a piece of history.
pub type SummaryOf<'a> = &'a dyn Fn(&PieceId) -> Option<Arc<str>>;

pub struct Options<'a> {
    pub budget: usize,
    /// How many recent turns are shrunk only as a last resort.
    pub keep_recent: usize,
    pub indexes: &'a Indexes,
    pub summaries: Option<SummaryOf<'a>>,
    pub similarity: Option<Similarity<'a>>,
}

/// Omitted history, rendered for a summariser.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub id: PieceId,
    pub text: String,
    pub max_summary_tokens: usize,
}
