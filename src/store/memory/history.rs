use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::{Memory, done};
use crate::store::backend::{HistoryBackend, StoreFuture};
use crate::store::{Append, Log, LogEntry, Page, Search};

/// Each log's size limit is divided by this, since memory is scarcer than disk space.
const SHARE: u64 = 8;

/// Each log's entries, oldest first, and their bytes.
pub type Logs = HashMap<Log, (VecDeque<LogEntry>, u64)>;

impl HistoryBackend for Memory {
    fn append(&self, append: Arc<Append>) -> StoreFuture<'_, ()> {
        let mut logs = self.history.lock();
        let (entries, bytes) = logs.entry(append.log).or_default();
        // Skip an entry larger than the limit: it would evict all the others, and then itself.
        for entry in append.entries.iter().filter(|entry| entry.text.len() as u64 <= append.max_bytes / SHARE) {
            *bytes += entry.text.len() as u64;
            entries.insert(entries.partition_point(|other| other.at <= entry.at), entry.clone());
        }
        while let Some(oldest) =
            entries.pop_front_if(|entry| entry.at < append.oldest || *bytes > append.max_bytes / SHARE)
        {
            *bytes -= oldest.text.len() as u64;
        }
        done(())
    }

    fn search(&self, search: Search) -> StoreFuture<'_, Page> {
        let logs = self.history.lock();
        let Some((entries, _)) = logs.get(&search.log) else { return done(Page::default()) };
        let before = entries.range(..entries.partition_point(|entry| entry.at < search.times.end)).rev();
        let within = before.take_while(|entry| entry.at >= search.times.start);
        done(search.page(within.map(|entry| (entry.at, &entry.text))))
    }
}
