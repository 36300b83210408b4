//! Admission to one upstream: who goes next, on which key, and when. `docs/rate-limits.md` gives the overview.
//!
//! [`Gate`] is the asynchronous shell. Everything behind its lock is told the time and never waits:
//! `scheduler` serves the fair `queue`s from the `keyring`; a `key` holds the configured limits (`quota`, `bucket`),
//! and one `lane` per model holds what the upstream `announced` and what the `controller` worked out from refusals.

mod announced;
mod bucket;
mod controller;
mod gate;
mod key;
mod keyring;
mod lane;
mod permit;
mod queue;
mod quota;
mod scheduler;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

#[cfg(any(test, feature = "fuzz"))]
pub use announced::read as read_announced_limits;
pub use gate::Gate;
pub use keyring::Choice;
pub use permit::Permit;

/// A length of time, or a moment counted from the gate's creation. No hint, however large, can overflow it.
type Seconds = f64;

/// A time that never comes: the wait ends only when another event occurs.
const NEVER: Seconds = f64::INFINITY;

/// What the user configured. These limits count per key, across models; learned ones count per key and model.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub per_second: Option<f64>,
    /// How many calls may be sent at once. Defaults to one second's worth.
    pub burst: Option<u32>,
    pub tpm: Option<u64>,
    pub concurrency: Option<u32>,
    pub max_queue: usize,
    pub base_delay: Duration,
    pub max_delay: Duration,
}

/// A digest of a credential, never the credential.
pub type KeyId = [u8; 16];

/// A call's place in the order of arrival. A refused call asks again with the same ticket, and so keeps its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

impl Ticket {
    pub fn next() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

pub struct Request<'a> {
    pub ticket: Ticket,
    pub model: &'a str,
    pub agent: &'a str,
    pub priority: Priority,
    pub choice: Choice,
    /// Estimates the call's tokens. It is called only if this upstream is known to limit tokens.
    pub tokens: &'a (dyn Fn() -> Estimate + Sync),
    /// A rough token count, from the request's length in bytes.
    pub size: u64,
    pub deadline: Instant,
}

/// A pause longer than this is tested with a real call before calls are rejected, since no SDK would wait it out.
pub const LONGEST_TRUSTED_HOLD: Duration = Duration::from_secs(60);

/// Whether a call of `size` may have been told to `wait` for being too large, so that smaller ones could pass.
pub fn may_be_too_large(size: u64, wait: Duration) -> bool {
    size >= 1000 && wait > Duration::from_secs(10)
}

/// The tokens that a call is expected to read, and may write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub input: u64,
    pub output: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    QueueFull {
        retry_after: Duration,
    },
    /// The deadline passed. Returned at once if the wait is already known to outlast the deadline.
    Timeout {
        retry_after: Duration,
    },
}

/// What the upstream said to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feedback {
    Accepted,
    Throttled {
        retry_after: Option<Duration>,
    },
    KeyRevoked,
    KeyExhausted,
    /// Any other error. It says nothing about limits.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyAdvice {
    Done,
    /// This pool key is now in cooldown and a healthy one remains: send the call again.
    AnotherKey,
}

#[derive(Clone, Debug, Serialize)]
pub struct Snapshot {
    pub queued: usize,
    pub in_flight: usize,
    /// Only the lanes that have a learned limit or are paused.
    pub lanes: Vec<LaneState>,
    pub keys: Vec<KeyState>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LaneState {
    /// The index in the pool, or none for a caller's own key.
    pub key: Option<usize>,
    pub model: String,
    pub learned_per_second: Option<f64>,
    pub learned_concurrency: Option<u32>,
    pub learned_tpm: Option<u64>,
    pub paused_ms: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct KeyState {
    pub index: usize,
    /// `ok`, `revoked` or `exhausted`.
    pub state: &'static str,
}
