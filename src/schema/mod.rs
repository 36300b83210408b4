//! Validates tool arguments and results against a JSON Schema, and repairs unambiguous mistakes.
//!
//! Schemas and values are both untrusted, so nothing here does I/O and all work is bounded. A false rejection costs a
//! second model call, so a value is accepted when in doubt.

mod coerce;
mod compiled;
mod correction;
mod cost_limit;
mod explain;
mod judge;
mod normalise;
mod spelling;
mod syntax;
#[cfg(test)]
mod tests;

pub use compiled::Schema;
pub use correction::{InvalidArguments, Tolerance};
pub use judge::{Verdict, judge};
pub use spelling::{is_respelling, lookup_object, words};
