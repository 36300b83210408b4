//! Scores passages against a question, in any script.

mod bag;
mod bm25;
mod query;
mod terms;

pub use bag::Bag;
pub use bm25::{Hits, best_first, normalise, spread};
pub use query::Query;
