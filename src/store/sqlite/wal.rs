//! Flushes the write-ahead log to disk, and truncates it when idle.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};

use super::file;
use super::worker::{Role, Worker};
use crate::store::{Clock, StoreError};

pub struct Log {
    path: PathBuf,
    /// A separate connection, which reports do not block and which never waits for a lock.
    checkpointer: Worker,
    /// The log's length at the last sync.
    frames: AtomicI64,
}

impl Log {
    pub fn open(database: &Path, clock: Clock) -> Result<Self, StoreError> {
        let mut connection = file::connect(database)?;
        connection.busy_handler(Some(|_| false)).map_err(|error| file::explain(database, &error))?;
        let checkpointer = Worker::start(connection, Role::Reader, database, clock)?;
        // SQLite keeps the log beside the target of a symlink.
        let mut path = database.canonicalize().map_err(|error| file::io_error(database, &error))?.into_os_string();
        path.push("-wal");
        Ok(Self { path: path.into(), checkpointer, frames: AtomicI64::new(0) })
    }

    pub async fn sync(&self) -> Result<(), StoreError> {
        // A checkpoint syncs the log only if it can copy some of it, which another program's open read prevents.
        // SQLite keeps no lock on this file, so closing it drops none.
        let path = self.path.clone();
        let sync =
            move || File::open(&path).and_then(|log| log.sync_data()).map_err(|error| file::io_error(&path, &error));
        tokio::task::spawn_blocking(sync).await.map_err(|_| StoreError::Stopped)??;

        let frames = self.checkpoint("PRAGMA wal_checkpoint(PASSIVE)").await?;
        // Later writes would overwrite the log's copies of purged replies. When idle, truncate the log instead.
        if self.frames.swap(frames, Ordering::Relaxed) == frames && frames > 0 {
            self.checkpoint("PRAGMA wal_checkpoint(TRUNCATE)").await?;
        }
        Ok(())
    }

    /// Returns the log's length in frames.
    async fn checkpoint(&self, pragma: &'static str) -> Result<i64, StoreError> {
        self.checkpointer.call(move |connection, _| connection.query_row(pragma, [], |row| row.get(1))).await
    }
}
