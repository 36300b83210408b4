//! State that outlives a request: idempotent replies, the ledger, documents, history, and shared rate limits.
//!
//! [`Store`] is the only entry point. Memory, SQLite and Redis each implement the traits in `backend`.

mod backend;
mod cache;
mod clock;
mod documents;
mod error;
mod handle;
mod history;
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
pub use documents::{DocumentInfo, MAX_DOCUMENT_BYTES, MAX_DOCUMENTS_PER_OWNER, PutOutcome};
pub use error::StoreError;
pub use handle::{Claim, Store};
pub use history::{Append, Log, LogEntry, Page, Search};
pub use lease::{Lease, new_token};
pub use ledger::{Balance, Counts, Holds, Names, Posting, Spend, UsageRow, Watch, waiting_since_key};
pub use owners::{Owner, Owners};
pub use record::StoredReply;
pub use settings::{Location, Settings};

pub use crate::runtime::Digest;
