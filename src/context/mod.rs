//! Fits a conversation into a token budget. Pure functions: no I/O, no HTTP, no wire format.
//!
//! `docs/context.md` describes the pipeline and its limits.

mod allot;
mod conversation;
mod documents;
mod draft;
mod edits;
mod fit;
mod history;
mod indexes;
mod literal;
mod lookup;
mod lossless;
mod question;
mod rank;
mod reading;
mod segments;
mod shrink;
mod split;
mod standing;
mod tokens;

pub use conversation::{Conversation, Role, Text, Turn};
pub use documents::fit_safely;
pub use fit::{Fit, Fitted, Item, Options, Piece, PieceId, SummaryOf, fit};
pub use indexes::Indexes;
pub use reading::{Reading, reading};
pub use shrink::shrink;
pub use split::split;
pub use tokens::{count, within};

#[cfg(test)]
mod tests;
