//! A thread that owns one connection. The writer commits whatever has queued up as one transaction.

use std::path::{Path, PathBuf};

use rusqlite::Connection;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use super::file;
use crate::store::backend::StoreFuture;
use crate::store::{Clock, StoreError};

const MAX_QUEUE: usize = 100_000;
const MAX_GROUP: usize = 256;

#[derive(Clone, Copy)]
pub enum Role {
    Writer,
    Reader,
}

pub struct Worker {
    queue: mpsc::Sender<Box<dyn Job>>,
    path: PathBuf,
}

trait Job: Send {
    /// Runs again if its transaction was rolled back for another job's failure.
    fn run(&mut self, connection: &Connection, now: i64) -> rusqlite::Result<()>;
    fn finish(self: Box<Self>, outcome: Result<(), StoreError>);
}

struct Call<T, F> {
    work: F,
    value: Option<T>,
    answer: oneshot::Sender<Result<T, StoreError>>,
}

impl<T: Send, F: Fn(&Connection, i64) -> rusqlite::Result<T> + Send> Job for Call<T, F> {
    fn run(&mut self, connection: &Connection, now: i64) -> rusqlite::Result<()> {
        self.value = Some((self.work)(connection, now)?);
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: Result<(), StoreError>) {
        // The caller may have been cancelled.
        let _ = self.answer.send(outcome.and(self.value.ok_or(StoreError::Stopped)));
    }
}

impl Worker {
    pub fn start(connection: Connection, role: Role, path: &Path, clock: Clock) -> Result<Self, StoreError> {
        let (queue, jobs) = mpsc::channel(MAX_QUEUE);
        let thread = Thread { connection, path: path.into(), clock };
        std::thread::Builder::new()
            .name("sqlite".into())
            .spawn(move || match role {
                Role::Writer => thread.write(jobs),
                Role::Reader => thread.read(jobs),
            })
            .map_err(|error| file::io_error(path, &error))?;
        Ok(Self { queue, path: path.into() })
    }

    /// Queues `work` at once, so jobs run in the order of these calls. `work` is given the time in milliseconds.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<'static, T> {
        let (answer, answered) = oneshot::channel();
        let queued = self.queue.try_send(Box::new(Call { work, value: None, answer })).map_err(|error| match error {
            TrySendError::Full(_) => StoreError::Busy {
                path: self.path.clone(),
                cause: "its disk cannot keep up; move the data directory to a faster one",
            },
            TrySendError::Closed(_) => StoreError::Stopped,
        });
        Box::pin(async move {
            queued?;
            answered.await.unwrap_or(Err(StoreError::Stopped))
        })
    }
}

struct Thread {
    connection: Connection,
    path: PathBuf,
    clock: Clock,
}

impl Thread {
    fn read(self, mut jobs: mpsc::Receiver<Box<dyn Job>>) {
        while let Some(mut job) = jobs.blocking_recv() {
            let outcome = job.run(&self.connection, self.clock.millis());
            job.finish(outcome.map_err(|error| file::explain(&self.path, &error)));
        }
    }

    fn write(self, mut jobs: mpsc::Receiver<Box<dyn Job>>) {
        let mut group = Vec::new();
        while jobs.blocking_recv_many(&mut group, MAX_GROUP) > 0 {
            match self.transact(&mut group) {
                Err(error @ StoreError::Busy { .. }) => {
                    // Fail the queued jobs too, since they have been waiting on the same lock.
                    group.extend(std::iter::from_fn(|| jobs.try_recv().ok()).take(MAX_QUEUE));
                    group.drain(..).for_each(|job| job.finish(Err(error.clone())));
                }
                // Retry each job alone, so that one failure does not fail the rest: a full disk must not stop replays.
                Err(_) if group.len() > 1 => {
                    for mut job in group.drain(..) {
                        let outcome = self.transact(std::slice::from_mut(&mut job));
                        job.finish(outcome);
                    }
                }
                outcome => group.drain(..).for_each(|job| job.finish(outcome.clone())),
            }
        }
    }

    fn transact(&self, group: &mut [Box<dyn Job>]) -> Result<(), StoreError> {
        let connection = &self.connection;
        let explain = |error| file::explain(&self.path, &error);
        let execute = |sql| connection.prepare_cached(sql).and_then(|mut statement| statement.execute([]));
        let outcome = (|| {
            execute("BEGIN IMMEDIATE").map_err(explain)?;
            // A newer Outrigger may have converted the file since this one opened it.
            let version = connection.prepare_cached("PRAGMA user_version");
            let version = version.and_then(|mut statement| statement.query_row([], |row| row.get(0)));
            file::check_version(&self.path, version.map_err(explain)?)?;
            let now = self.clock.millis();
            group.iter_mut().try_for_each(|job| job.run(connection, now)).map_err(explain)?;
            execute("COMMIT").map(drop).map_err(explain)
        })();
        if !connection.is_autocommit()
            && let Err(error) = execute("ROLLBACK")
        {
            tracing::warn!(%error, "a failed write was not rolled back");
        }
        outcome
    }
}
