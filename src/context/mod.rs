//! Fits a conversation into a token budget. Pure functions: no I/O, no HTTP, no wire format.
//!
//! `docs/context.md` describes the pipeline and its limits.

mod conversation;
mod fit;
mod indexes;
mod reading;
mod shrink;
mod split;
mod tokens;

pub use conversation::{Conversation, Role, Text, Turn};
pub use fit::{Fit, Fitted, Item, Options, Piece, PieceId, fit};
pub use indexes::Indexes;
pub use reading::{Reading, reading};
pub use shrink::shrink;
pub use split::split;
pub use tokens::count;
