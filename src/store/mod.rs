//! State that outlives a request: idempotent replies, the ledger, and the rate limits that replicas share.
//!
//! [`Store`] is the only entry point. Memory, SQLite and Redis each implement the two traits in `backend`.

mod backend;
mod cache;
mod clock;
mod error;
mod handle;
mod lease;
mod ledger;
mod memory;
mod owners;
mod record;
mod recovery;
mod redis;
mod settings;
mod sqlite;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use self::redis::{Pace, Paced};
pub use clock::Clock;
pub use error::StoreError;
pub use handle::{Claim, Store};
pub use lease::{Lease, new_token};
pub use ledger::{Balance, Counts, Holds, Names, Posting, Spend, UsageRow, Watch, waiting_since_key};
pub use owners::{Owner, Owners};
pub use record::StoredReply;
pub use settings::{Location, Settings};

pub type Digest = [u8; 32];
