//! Tokens and money, as every other module counts them.

mod money;
mod usage;

pub use money::Money;
pub use usage::{Tier, Usage};
