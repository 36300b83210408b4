//! What calls cost, who spent it, and who may spend more.

mod admission;
mod budget;
mod calendar;
mod ledger;
mod price;
mod prices;
mod render;
mod report;
mod tally;
#[cfg(test)]
mod tests;
mod worker;

pub use budget::{Budget, BudgetError, BudgetState, Reservation, Spender};
pub use ledger::{Currency, Ledger, Rules};
pub use price::Price;
pub use prices::Prices;
pub use render::align;
pub use report::{By, Grouping, Query, Report};
pub use tally::{Entry, Event};
