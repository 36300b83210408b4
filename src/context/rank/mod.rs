//! Scores passages against a question, in any script.

mod bm25;
mod query;
mod terms;

pub use bm25::{Bag, Hits, normalise, spread};
pub use query::Query;
