//! Counts the bytes of all bodies held in memory, for `server.max_buffered`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

/// A body this small costs less than its connection, so it is not counted and never refused.
const UNCOUNTED_BYTES: usize = 16 << 10;
/// How much of one body is gathered before the thread's other connections get a turn.
const BYTES_PER_TURN: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Buffers(Arc<AtomicUsize>);

impl Buffers {
    pub fn held(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// `expected` is the length that the sender announced.
    pub fn collector(&self, expected: usize) -> Collector<'_> {
        Collector { buffers: self, expected, first: Bytes::new(), joined: Vec::new(), claim: None, yielded_at: 0 }
    }

    /// A new, empty claim on the count.
    pub fn claim(&self) -> Claim {
        Claim { buffers: self.clone(), bytes: 0 }
    }

    /// Counts `bytes` for as long as any part of them lives.
    pub fn count(&self, bytes: Bytes) -> Bytes {
        let mut collector = self.collector(0);
        collector.push(bytes);
        collector.finish()
    }
}

/// Gathers a body, with no copy if it comes in one piece.
pub struct Collector<'a> {
    buffers: &'a Buffers,
    expected: usize,
    first: Bytes,
    joined: Vec<u8>,
    claim: Option<Claim>,
    yielded_at: usize,
}

impl Collector<'_> {
    pub fn len(&self) -> usize {
        self.first.len() + self.joined.len()
    }

    /// Whether this body is counted, and all that are counted come to more than `limit`.
    pub fn exceeds(&self, limit: usize) -> bool {
        self.claim.is_some() && self.buffers.held() > limit
    }

    pub fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.first = chunk;
        } else {
            // Memory that is reserved and not yet written costs nothing.
            self.joined.reserve(self.expected.saturating_sub(self.joined.len()));
            self.joined.extend_from_slice(&std::mem::take(&mut self.first));
            self.joined.extend_from_slice(&chunk);
        }
        let length = self.len();
        if length > UNCOUNTED_BYTES {
            self.claim.get_or_insert_with(|| self.buffers.claim()).resize(length);
        }
    }

    /// A sender that never pauses would otherwise keep the thread until its whole body has come.
    pub async fn yield_if_due(&mut self) {
        if self.len() - self.yielded_at >= BYTES_PER_TURN {
            self.yielded_at = self.len();
            // The yield needs a task of its own: hyper polls this one again at once, before any socket is looked at.
            let _ = tokio::spawn(tokio::task::yield_now()).await;
        }
    }

    pub fn finish(self) -> Bytes {
        let bytes = if self.joined.is_empty() { self.first } else { self.joined.into() };
        match self.claim {
            Some(claim) => Bytes::from_owner(Counted { bytes, _claim: claim }),
            None => bytes,
        }
    }
}

/// A number of bytes that stay counted until the claim is dropped.
pub struct Claim {
    buffers: Buffers,
    bytes: usize,
}

impl Claim {
    pub fn resize(&mut self, bytes: usize) {
        // Wrapping arithmetic lets the same addition shrink the count.
        self.buffers.0.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)), Ordering::Relaxed);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.buffers.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct Counted {
    bytes: Bytes,
    _claim: Claim,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_body_counts_until_its_last_part_is_dropped() {
        let buffers = Buffers::default();
        let mut collector = buffers.collector(0);
        (0..3).for_each(|byte| collector.push(vec![byte; 10_000].into()));
        assert!(collector.exceeds(29_999) && !collector.exceeds(30_000));
        let part = collector.finish().slice(9_999..10_001);
        assert_eq!((&part[..], buffers.held()), (&[0, 1][..], 30_000));
        drop(part);
        assert_eq!(buffers.held(), 0);
    }

    #[tokio::test]
    async fn a_large_body_gives_way_once_a_turn_however_often_it_is_polled() {
        let buffers = Buffers::default();
        let mut collector = buffers.collector(0);
        for _ in 0..2 {
            collector.push(vec![0; BYTES_PER_TURN - 1].into());
            assert_eq!(collector.yield_if_due().now_or_never(), Some(()));
            collector.push(vec![0].into());
            let mut pause = std::pin::pin!(collector.yield_if_due());
            assert!((0..16).all(|_| pause.as_mut().now_or_never().is_none()));
            pause.await;
        }
    }
}
