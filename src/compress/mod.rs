//! Fits a conversation into a token budget. Pure functions: no I/O, no HTTP, no wire format.
//!
//! `docs/context.md` describes the pipeline and its limits.

mod action;
mod budget;
mod documents;
mod draft;
mod edits;
mod fit;
mod history;
mod instructions;
mod literal;
mod lookup;
pub mod omission;
mod options;
mod question;
mod rank;
mod reading;
mod segments;
mod shrink;
mod split;

pub use budget::fair_shares;
pub use documents::fit_safely;
pub use fit::{Fit, Fitted, fit};
pub use options::{Options, Piece, PieceId, SummaryOf};
pub use question::QUESTIONS_WEIGHED;
pub use reading::{Reading, reading};
pub use shrink::{Chunked, Indexed, Indexes, Similarity, shrink};
pub use split::split;

#[cfg(test)]
mod tests;
