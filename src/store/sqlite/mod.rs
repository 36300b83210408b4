//! The default store: one SQLite file in the data directory, which several processes may share.

mod documents;
mod file;
mod history;
mod ledger;
mod replies;
mod wal;
mod worker;

use std::path::Path;

use self::wal::Log;
use self::worker::{Role, Worker};
use super::{Clock, StoreError};

pub struct Sqlite {
    writer: Worker,
    /// A separate connection for reports, so that they do not block keyed calls.
    reader: Worker,
    log: Log,
}

impl Sqlite {
    pub async fn open(directory: &Path, clock: Clock) -> Result<Self, StoreError> {
        let directory = directory.to_owned();
        let open = move || {
            let path = file::prepare(&directory)?;
            let writer = Worker::start(file::connect(&path)?, Role::Writer, &path, clock.clone())?;
            let reader = Worker::start(file::connect(&path)?, Role::Reader, &path, clock.clone())?;
            Ok(Self { writer, reader, log: Log::open(&path, clock)? })
        };
        tokio::task::spawn_blocking(open).await.map_err(|_| StoreError::Stopped)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::backend::{ClaimAttempt, ClaimOutcome, Replies};
    use crate::store::record::Record;

    #[tokio::test]
    async fn a_full_disk_fails_only_what_needs_room_and_only_while_it_lasts() {
        let directory = tempfile::TempDir::new().unwrap();
        let store = Sqlite::open(directory.path(), Clock::System).await.unwrap();
        let ticket = |number| ClaimAttempt { key: [number; 32], fingerprint: [0; 32], token: [0; 16] };
        let commit = |number| store.commit(ticket(number), Record(vec![number; 100_000].into()), 60_000);
        let set_room = |pages: u32| {
            store.writer.call(move |connection, _| connection.pragma_update(None, "max_page_count", pages))
        };
        commit(0).await.unwrap();
        set_room(1).await.unwrap();

        // Block the writer, so that both calls land in its next transaction.
        let gate = std::sync::Arc::new(std::sync::Barrier::new(2));
        let held = gate.clone();
        drop(store.writer.call(move |_, _| Ok([held.wait(), held.wait()])));
        gate.wait();
        let (write, replay) = (commit(1), store.claim(ticket(0), u64::MAX));
        gate.wait();
        assert!(matches!(write.await, Err(StoreError::DiskFull { .. })));
        assert!(matches!(replay.await, Ok(ClaimOutcome::Stored { .. })));

        set_room(1_000).await.unwrap();
        assert!(commit(1).await.unwrap());
    }
}
