//! The history in Redis: for each log, a sorted set by time and a count of its bytes.

use std::sync::Arc;

use super::{Redis, name};
use crate::store::backend::{HistoryBackend, StoreFuture};
use crate::store::history::BATCH_ENTRIES;
use crate::store::{Append, Log, Page, Search};

/// Kept small, since a running script blocks all other Redis clients.
const ENTRIES_PER_SCRIPT: usize = 500;

fn names(log: Log) -> [String; 2] {
    ["", ":bytes"].map(|end| name(format_args!("history:{}{end}", log.name())))
}

impl HistoryBackend for Redis {
    fn append(&self, append: Arc<Append>) -> StoreFuture<'_, ()> {
        Box::pin(async move {
            let only_pruning = append.entries.is_empty().then_some(&[][..]);
            for entries in append.entries.chunks(ENTRIES_PER_SCRIPT).chain(only_pruning) {
                let mut script = script!("append_history");
                script
                    .key(&names(append.log))
                    .arg(append.oldest)
                    .arg(append.max_bytes)
                    .arg(entries.len() + BATCH_ENTRIES);
                // An entry larger than the limit would evict all the others, and then itself.
                for entry in entries.iter().filter(|entry| entry.text.len() as u64 <= append.max_bytes) {
                    script.arg(entry.at).arg(&entry.text);
                }
                self.bulk.run::<()>(&script).await?;
            }
            Ok(())
        })
    }

    fn search(&self, search: Search) -> StoreFuture<'_, Page> {
        Box::pin(async move {
            let mut script = script!("search_history");
            script.key(&names(search.log)).arg(search.times.start).arg(search.times.end);
            script.arg(BATCH_ENTRIES).arg(search.limit).arg(&search.needles);
            let (texts, reached): (_, Option<f64>) = self.bulk.run(&script).await?;
            Ok(Page { texts, reached: reached.map(|at| at as i64) })
        })
    }
}
