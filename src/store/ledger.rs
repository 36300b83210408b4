//! What the ledger writes and reads. Amounts are in billionths of a dollar.

use std::collections::HashMap;
use std::ops::AddAssign;
use std::sync::Arc;

/// The agent, client and model that usage is recorded under. `client` is empty where there is none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Names {
    pub agent: String,
    pub client: String,
    pub model: String,
}

/// Declares the counters once, for the struct and for the stores, which know them by these names.
macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counts {
            $($(#[$doc])* pub $name: u64),*
        }

        impl Counts {
            pub(super) const NAMES: &[&str] = &[$(stringify!($name)),*];

            pub(super) fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }

            pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut u64> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)*
                    _ => None,
                }
            }
        }

        impl AddAssign for Counts {
            fn add_assign(&mut self, other: Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }
        }
    };
}

counts! {
    requests,
    /// Uncached input tokens only.
    input_tokens,
    cached_input_tokens,
    cache_write_tokens,
    output_tokens,
    cost,
    estimated_requests,
    unpriced_requests,
    replays,
    saved_tokens,
    saved,
    /// Replays and compressions with no known price.
    unpriced_savings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UsageRow {
    /// The start of the hour, in seconds since 1970.
    pub hour: i64,
    pub names: Arc<Names>,
    pub counts: Counts,
}

/// An addition to the running total that a budget is checked against.
pub struct Spend {
    pub period: String,
    pub account: String,
    pub amount: u64,
}

/// What one ledger has reserved for in-flight calls, by account.
pub type Holds = HashMap<String, u64>;

/// The key in `Holds` for the arrival time, in milliseconds, of a ledger's oldest call waiting on `account`.
pub fn waiting_since_key(account: &str) -> String {
    format!("waiting:{account}")
}

/// One batch of writes from one ledger. A store applies each `sequence` of a `writer` once, so a batch is safe to
/// resend.
pub struct Posting {
    pub writer: String,
    pub sequence: i64,
    pub rows: Vec<UsageRow>,
    pub spend: Vec<Spend>,
    /// Replaces the writer's earlier reservations, atomically with adding the cost of the calls that they covered.
    pub holds: Option<Holds>,
}

#[derive(Default)]
pub struct Watch {
    /// The writer whose reservations are excluded.
    pub writer: String,
    pub periods: [String; 2],
    pub accounts: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    /// The amount spent in each of the watched periods.
    pub spent: [u64; 2],
    pub held_by_others: u64,
    /// When the oldest call waiting in any other ledger arrived; see [`waiting_since_key`].
    pub others_wait_since: Option<u64>,
}
