//! Where CPU-heavy work runs: off the I/O threads, and no more of it at once than there are cores.

use std::num::NonZero;
use std::sync::LazyLock;

use tokio::sync::Semaphore;

/// Work on more bytes than this has a queue of its own, so that it never holds up small jobs.
const LARGE_BYTES: usize = 1 << 20;

static SMALL_JOBS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores().max(2)));
static LARGE_JOBS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    run_for(0, work).await
}

/// Runs work whose cost grows with `bytes`.
pub async fn run_for<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = if bytes < LARGE_BYTES { &SMALL_JOBS } else { &LARGE_JOBS }.acquire().await;
    let task = tokio::task::spawn_blocking(move || {
        let _held_even_if_the_caller_leaves = permit;
        work()
    });
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs one quick pass over `bytes` bytes, in place if that costs less than a hop to another thread.
pub async fn pass<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < LARGE_BYTES { work() } else { Box::pin(run_for(bytes, work)).await }
}
