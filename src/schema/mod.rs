//! Checks tool arguments and results against a JSON Schema, and repairs the slips that have one reading only.
//!
//! Schemas and values both come from strangers, so nothing here does I/O and all work is bounded. A false alarm costs
//! a second model call, so every doubt is settled in the value's favour.

mod coerce;
mod compiled;
mod draft;
mod effort;
mod explain;
mod judge;
mod spelling;
mod syntax;
#[cfg(test)]
mod tests;
mod translate;

pub use compiled::Schema;
pub use draft::{Draft, Tolerance};
pub use judge::{Verdict, judge};
pub use spelling::{is_respelling, lookup_object, words};
