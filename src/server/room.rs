//! How many callers the file descriptors leave room for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For the store, the runtimes and MCP servers.
const OTHER_DESCRIPTORS: usize = 64;
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// Each caller holds a clone, and so is counted.
pub struct Room {
    descriptors: usize,
    is_full: AtomicBool,
}

impl Room {
    /// Raises the limit on descriptors, usually 1,024, as far as it goes.
    pub fn new() -> Arc<Self> {
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(limit.maximum.unwrap_or(10_240)), ..limit });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(u32::MAX.into()) as usize;
        Self::of(descriptors.saturating_sub(OTHER_DESCRIPTORS).max(2))
    }

    fn of(descriptors: usize) -> Arc<Self> {
        Arc::new(Self { descriptors, is_full: AtomicBool::new(false) })
    }

    /// Waits until one more caller fits. Each needs its own descriptor and, unless it is `queued`, the upstream's.
    pub async fn wait(self: &Arc<Self>, queued: impl Fn() -> usize) {
        loop {
            let callers = Arc::strong_count(self);
            // One connection can cause several queued calls, as map-reduce does.
            let is_full = 2 * callers > self.descriptors && 2 * callers - queued().min(callers - 1) > self.descriptors;
            self.is_full.store(is_full, Ordering::Relaxed);
            if !is_full {
                return;
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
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
    async fn a_queued_caller_takes_half_the_room_of_another() {
        for (queued, expected) in [(0, 50), (40, 70), (1000, 99)] {
            let (room, mut callers) = (Room::of(100), Vec::new());
            while timeout(LOOK_AGAIN * 5, room.wait(|| queued)).await.is_ok() {
                callers.push(room.clone());
            }
            assert_eq!((callers.len(), room.is_full()), (expected, true));
            callers.pop();
            assert!(timeout(LOOK_AGAIN * 5, room.wait(|| queued)).await.is_ok() && !room.is_full());
        }
    }
}
