//! Limits client connections to what the file descriptor limit allows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::Instant;

/// Descriptors reserved for the store, the runtimes and MCP servers.
const OTHER_DESCRIPTORS: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Connections in the listen backlog are accepted within this time of capacity freeing up.
const BACKLOG_CLEARS: Duration = Duration::from_secs(1);
/// The warning is repeated only after this long below the limit.
const WARNING_QUIET_PERIOD: Duration = Duration::from_secs(60);

/// Each connection holds a clone of the `Arc`, so its reference count is the connection count.
pub struct ConnectionLimit {
    descriptors: usize,
    is_full: AtomicBool,
    last_full: Mutex<Option<Instant>>,
}

impl ConnectionLimit {
    /// Raises the limit on descriptors, usually 1,024, as far as it goes.
    pub fn new() -> Arc<Self> {
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(limit.maximum.unwrap_or(10_240)), ..limit });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(u32::MAX.into()) as usize;
        Self::of(descriptors.saturating_sub(OTHER_DESCRIPTORS).max(2))
    }

    fn of(descriptors: usize) -> Arc<Self> {
        Arc::new(Self { descriptors, is_full: AtomicBool::new(false), last_full: Mutex::default() })
    }

    /// Waits until another connection fits. Each needs one descriptor, and another for the upstream unless `queued`.
    pub async fn wait(self: &Arc<Self>, queued: impl Fn() -> usize) {
        loop {
            let callers = Arc::strong_count(self);
            // The queue may release all its calls at once, so most descriptors stay reserved for them.
            let is_full =
                2 * callers > self.descriptors && 2 * callers > self.descriptors + queued().min(self.descriptors / 4);
            self.is_full.store(is_full, Ordering::Relaxed);
            if !is_full {
                return;
            }
            if self.last_full.lock().replace(Instant::now()).is_none_or(|last| last.elapsed() > WARNING_QUIET_PERIOD) {
                tracing::warn!(
                    connections = callers - 1,
                    "the gateway has all the connections that it can hold, so new ones wait; raise the hard `ulimit -n`"
                );
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Whether a connection accepted now may have waited in the backlog.
    pub fn was_just_full(&self) -> bool {
        self.last_full.lock().is_some_and(|last| last.elapsed() < BACKLOG_CLEARS)
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn some_queued_callers_take_half_the_room_of_others() {
        for (queued, expected) in [(0, 50), (20, 60), (1000, 62)] {
            let (room, mut callers) = (ConnectionLimit::of(100), Vec::new());
            while timeout(POLL_INTERVAL * 5, room.wait(|| queued)).await.is_ok() {
                callers.push(room.clone());
            }
            assert_eq!((callers.len(), room.is_full()), (expected, true));
            callers.pop();
            assert!(timeout(POLL_INTERVAL * 5, room.wait(|| queued)).await.is_ok() && !room.is_full());
            assert!(room.was_just_full());
            tokio::time::sleep(BACKLOG_CLEARS).await;
            assert!(!room.was_just_full());
        }
    }
}
