//! State kept for refused calls between attempts.

use rustc_hash::FxHashMap;

use crate::pacing::{Seconds, Ticket};

/// How long a record is kept. A refused call is retried at once or never, but may then queue for a long time.
const LIFETIME: Seconds = 600.0;
const MAX_RECORDS: usize = 100_000;

#[derive(Clone, Copy, Default)]
pub struct Record {
    pub refusals: u32,
    pub refused_at: Seconds,
    /// This call is refused while others pass, so the call itself is the cause.
    pub singled_out: bool,
    pub not_before: Seconds,
}

/// Usually empty, in which case lookups skip hashing.
#[derive(Default)]
pub struct Records(FxHashMap<Ticket, Record>);

impl Records {
    pub fn get(&self, ticket: Ticket) -> Option<Record> {
        self.0.get(&ticket).copied()
    }

    pub fn keep(&mut self, ticket: Ticket, record: Record) {
        if self.0.len() >= MAX_RECORDS {
            // Most records belong to callers who left. Other calls will count as new, but the lane still limits them.
            self.0.clear();
        }
        self.0.insert(ticket, record);
    }

    pub fn forget(&mut self, ticket: Ticket) {
        if !self.0.is_empty() {
            self.0.remove(&ticket);
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn sweep(&mut self, now: Seconds) {
        self.0.retain(|_, record| now < record.not_before.max(record.refused_at) + LIFETIME);
    }
}
