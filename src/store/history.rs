//! The stored history of requests: logs of JSON texts in order of time, each bounded in age and size.

use std::ops::Range;
use std::sync::Arc;

use super::{Store, StoreError};

/// One search reads at most this many entries, and one append removes at most this many beyond those that it adds.
pub(super) const BATCH_ENTRIES: usize = 2000;

/// Each log has its own size limit, so that a flood of one kind of entry cannot evict the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Log {
    Succeeded,
    Failed,
    /// Rejected requests from unauthenticated callers.
    Refused,
    FailedBodies,
    OtherBodies,
}

impl Log {
    /// The name is persisted, so it must not change.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::FailedBodies => "bodies",
            Self::OtherBodies => "other bodies",
        }
    }

    fn max_bytes(self) -> u64 {
        match self {
            Self::Succeeded | Self::Failed => 64 << 20,
            Self::Refused => 1 << 20,
            Self::FailedBodies | Self::OtherBodies => 128 << 20,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogEntry {
    /// Microseconds since 1970.
    pub at: i64,
    pub text: String,
}

pub struct Append {
    pub log: Log,
    pub entries: Vec<LogEntry>,
    /// Entries older than `oldest` are removed, then the oldest remaining ones until the log fits `max_bytes`.
    pub oldest: i64,
    pub max_bytes: u64,
}

pub struct Search {
    pub log: Log,
    pub times: Range<i64>,
    /// Substrings that an entry must all contain.
    pub needles: Vec<String>,
    pub limit: usize,
}

/// One page of matching entries, newest first.
#[derive(Debug, Default)]
pub struct Page {
    pub texts: Vec<String>,
    /// The time of the last entry that was read, unless there are no more.
    pub reached: Option<i64>,
}

impl Search {
    /// Reads one page from `entries`, which must be within `self.times` and sorted newest first.
    pub(super) fn page<T: AsRef<str>>(&self, entries: impl Iterator<Item = (i64, T)>) -> Page {
        let mut texts = Vec::new();
        for (read, (at, text)) in (1..).zip(entries) {
            if self.needles.iter().all(|needle| text.as_ref().contains(needle)) {
                texts.push(text.as_ref().to_owned());
            }
            if texts.len() >= self.limit || read == BATCH_ENTRIES {
                return Page { texts, reached: Some(at) };
            }
        }
        Page { texts, reached: None }
    }
}

impl Store {
    /// In Redis the history shares memory with stored replies, so a small `store.max_size` makes it smaller too.
    pub fn history_limit(&self, log: Log) -> u64 {
        if self.is_shared() { log.max_bytes().min(self.0.limit / 20) } else { log.max_bytes() }
    }

    pub async fn append_history(&self, append: Arc<Append>) -> Result<(), StoreError> {
        self.0.history.append(append).await
    }

    pub async fn search_history(&self, search: Search) -> Result<Page, StoreError> {
        self.0.history.search(search).await
    }
}
