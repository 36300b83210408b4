//! The default store: one SQLite file in the data directory, which several processes may share.

mod books;
mod file;
mod replies;
mod worker;

use std::path::Path;

use self::worker::{Role, Worker};
use super::{Clock, StoreError};

pub struct Sqlite {
    writer: Worker,
    /// Takes the slow work that need not hold up a keyed call: reports, and syncing to the disk.
    reader: Worker,
}

impl Sqlite {
    pub async fn open(directory: &Path, clock: Clock) -> Result<Self, StoreError> {
        let directory = directory.to_owned();
        let open = move || {
            let path = file::prepare(&directory)?;
            let writer = Worker::start(file::connect(&path)?, Role::Writer, &path, clock.clone())?;
            let reader = Worker::start(file::connect(&path)?, Role::Reader, &path, clock)?;
            Ok(Self { writer, reader })
        };
        tokio::task::spawn_blocking(open).await.map_err(|_| StoreError::Stopped)?
    }
}
