//! Scores passages against a question, in any script.

mod bm25;
mod impacts;
mod inverted_index;
mod query;
mod terms;

pub use bm25::{Hits, best_first, normalise, spread};
pub use impacts::Impacts;
pub use inverted_index::InvertedIndex;
pub use query::Query;
