//! Fits a conversation into a token budget. Pure functions: no I/O, no HTTP, no wire format.
//!
//! `docs/context.md` describes the pipeline and its limits.

mod allot;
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

pub use documents::fit_safely;
pub use fit::{Fit, Fitted, Options, Piece, PieceId, SummaryOf, fit};
pub use indexes::Indexes;
pub use reading::{Reading, reading};
pub use shrink::shrink;
pub use split::split;

#[cfg(test)]
mod tests;
