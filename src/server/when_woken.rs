//! Spares a future the polls that were meant for something else in its task.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;

/// Polls its future only once that has been woken. hyper wakes a connection's task several times for each request, and
/// each of those polls would otherwise go down through every layer.
pub struct WhenWoken<F> {
    future: F,
    signal: Arc<Signal>,
    waker: Waker,
}

struct Signal {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.task.wake();
    }
}

impl<F> WhenWoken<F> {
    pub fn new(future: F) -> Self {
        let signal = Arc::new(Signal { is_woken: AtomicBool::new(true), task: AtomicWaker::new() });
        Self { future, waker: signal.clone().into(), signal }
    }
}

impl<F: Future + Unpin> Future for WhenWoken<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Self { future, signal, waker } = self.get_mut();
        signal.task.register(context.waker());
        match signal.is_woken.swap(false, Ordering::Acquire) {
            true => future.poll_unpin(&mut Context::from_waker(waker)),
            false => Poll::Pending,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_is_polled_at_first_and_when_woken() {
        let (polls, mut sleep) = (Cell::new(0), Box::pin(tokio::time::sleep(std::time::Duration::from_secs(1))));
        let mut counted = WhenWoken::new(std::future::poll_fn(|context| {
            polls.set(polls.get() + 1);
            sleep.poll_unpin(context)
        }));
        assert_eq!([(); 3].map(|()| (&mut counted).now_or_never()), [None; 3]);
        counted.await;
        assert_eq!(polls.get(), 2);
    }
}
