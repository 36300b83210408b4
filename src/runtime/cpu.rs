//! Runs CPU-heavy work off the I/O threads, with concurrency limited by the number of cores.

use std::any::Any;
use std::num::NonZero;
use std::sync::LazyLock;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

/// Work on more bytes than this has a queue of its own, so that it never holds up small jobs.
const LARGE_BYTES: usize = 1 << 20;

type Boxed = Box<dyn Any + Send>;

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
    run_in(if bytes < LARGE_BYTES { &SMALL_JOBS } else { &LARGE_JOBS }, work).await
}

async fn run_in<T: Send + 'static>(jobs: &'static Semaphore, work: impl FnOnce() -> T + Send + 'static) -> T {
    let result = run_boxed(jobs, Box::new(|| Box::new(work()))).await;
    *result.downcast().expect("it is what `work` returned")
}

/// Not generic, so that tokio's task code is compiled once rather than for each job.
async fn run_boxed(jobs: &'static Semaphore, work: Box<dyn FnOnce() -> Boxed + Send>) -> Boxed {
    let start = |permit: Option<SemaphorePermit<'static>>| {
        tokio::task::spawn_blocking(move || {
            let _held_even_if_the_caller_leaves = permit;
            work()
        })
    };
    let result = match jobs.try_acquire() {
        Ok(permit) => start(Some(permit)).await,
        // Wait in a spawned task: a permit granted to a future that nobody polls would never be released.
        Err(_) => {
            AbortOnDropHandle::new(tokio::spawn(async { start(jobs.acquire().await.ok()).await })).await.flatten()
        }
    };
    match result.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs one quick pass over `bytes` bytes, inline if that is cheaper than switching threads.
pub async fn pass<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < LARGE_BYTES { work() } else { Box::pin(run_for(bytes, work)).await }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_job_that_is_not_polled_holds_up_no_other() {
        static JOBS: Semaphore = Semaphore::const_new(1);
        let busy = JOBS.acquire().await;
        let mut neglected = Box::pin(run_in(&JOBS, || 1));
        assert_eq!(neglected.as_mut().now_or_never(), None);
        drop(busy);
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), run_in(&JOBS, || 2)).await, Ok(2));
        assert_eq!(neglected.await, 1);
    }
}
