//! The pause after a refusal: wait, send one call as a probe, and let the rest follow only if it passes.

use std::time::Duration;

use crate::pacing::{LONGEST_TRUSTED_HOLD, NEVER, Seconds};
use crate::runtime::backoff::Backoff;

/// The first wait after a refusal, unless `base_delay` is shorter still.
const FIRST_DELAY: Seconds = 0.05;
const SHORTEST_DELAY: Seconds = 0.002;
/// The largest share of time that a lane may pause for random refusals.
const PAUSED_SHARE: f64 = 0.02;

/// The backoff between the probes of a rate-limited lane.
#[derive(Clone, Copy, Debug)]
pub struct ProbeBackoff {
    first: Seconds,
    longest: Seconds,
    max_delay: Seconds,
}

impl ProbeBackoff {
    pub fn new(base_delay: Duration, max_delay: Duration) -> Self {
        let first = base_delay.as_secs_f64().clamp(SHORTEST_DELAY, FIRST_DELAY);
        let max_delay = max_delay.as_secs_f64().max(SHORTEST_DELAY);
        Self { first, longest: max_delay, max_delay }
    }

    /// One probe serves all waiting callers, so probes may be more frequent when many wait.
    pub fn shared_by(self, callers: usize) -> Self {
        Self { longest: (self.longest / callers.clamp(1, 8) as f64).max(self.first.min(self.longest)), ..self }
    }

    pub fn delay(self, doublings: u32, random: &mut fastrand::Rng) -> Seconds {
        let [first, longest] =
            [self.first, self.longest].map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        Backoff { first, longest }.delay(doublings, random.f64()).as_secs_f64()
    }

    /// The backoff for a lane whose calls go `interval` apart. An earlier probe is wasted, and probes at nearly that
    /// rate would be a large share of the lane's calls.
    pub fn paced(self, interval: Seconds) -> Self {
        let longest = self.longest.max((10.0 * interval).min(self.max_delay));
        Self { first: self.first.max(interval), longest, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Probe {
    #[default]
    None,
    Due,
    Out {
        number: u64,
        at: Seconds,
    },
}

#[derive(Debug, Default)]
pub struct Hold {
    /// The end of the wait that the upstream requested.
    asked_until: Seconds,
    backoff_until: Seconds,
    next_pause: Seconds,
    probe: Probe,
    /// How long a refusal takes to arrive, biased high.
    latency: Seconds,
}

impl Hold {
    pub fn asked_until(&self) -> Seconds {
        self.asked_until
    }

    /// `Retry-After` comes in whole seconds, so it may overstate the wait by one.
    pub fn needed_until(&self) -> Seconds {
        self.asked_until - 1.0
    }

    pub fn until(&self) -> Seconds {
        self.asked_until.max(self.backoff_until)
    }

    pub fn latency(&self) -> Seconds {
        self.latency
    }

    /// How long to wait before assuming that a probe passed. A refusal is immediate, but acceptance may take 30 s.
    pub fn verdict(&self) -> Seconds {
        (1.5 * self.latency + 0.005).min(10.0)
    }

    pub fn ready_at(&self) -> Seconds {
        match self.probe {
            Probe::Out { at, .. } => self.until().max(at + self.verdict()),
            Probe::None | Probe::Due => self.until(),
        }
    }

    pub fn is_active(&self) -> bool {
        self.probe != Probe::None
    }

    /// Records a sent call. If it follows a probe that was not refused, returns the time at which that probe was sent.
    pub fn send(&mut self, number: u64, now: Seconds) -> Option<Seconds> {
        match std::mem::take(&mut self.probe) {
            Probe::None => None,
            Probe::Due => {
                self.probe = Probe::Out { number, at: now };
                None
            }
            Probe::Out { at, .. } => Some(at),
        }
    }

    /// Stops waiting for this call's outcome. If it was inconclusive, the next call becomes the probe.
    pub fn answered(&mut self, call: u64, passed: bool) {
        if matches!(self.probe, Probe::Out { number, .. } if number == call) {
            self.probe = if passed { Probe::None } else { Probe::Due };
        }
    }

    pub fn time_refusal(&mut self, took: Seconds) {
        self.latency = if took > self.latency { took } else { 0.75 * self.latency + 0.25 * took };
    }

    pub fn ask(&mut self, until: Seconds, now: Seconds) {
        if until > now {
            (self.asked_until, self.probe) = (self.asked_until.max(until), Probe::Due);
        }
    }

    pub fn back_off(&mut self, until: Seconds) {
        (self.backoff_until, self.probe) = (until, Probe::Due);
    }

    /// Pauses the lane without a probe afterwards, unless it paused recently. Returns whether the lane is paused.
    pub fn pause(&mut self, length: Seconds, now: Seconds) -> bool {
        if now >= self.next_pause {
            (self.backoff_until, self.next_pause) = (now + length, now + length / PAUSED_SHARE);
        }
        now < self.backoff_until
    }

    pub fn lift_backoff(&mut self) {
        self.backoff_until = -NEVER;
    }

    /// Drops a long `Retry-After`, which may have applied to only one call. A refused probe restores it.
    pub fn recheck(&mut self, now: Seconds) -> bool {
        let due = self.asked_until - now > LONGEST_TRUSTED_HOLD.as_secs_f64();
        if due {
            self.asked_until = now;
            self.lift_backoff();
        }
        due
    }
}
