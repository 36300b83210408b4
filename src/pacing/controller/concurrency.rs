//! A learned limit on calls in flight.

use super::Mark;
use crate::pacing::Seconds;

/// Calls between two attempts to raise the cap, so that a failed attempt is a small share of them.
const CALLS_PER_TRIAL: u32 = 50;

#[derive(Clone, Copy, Debug)]
pub struct Cap {
    limit: u32,
    /// The slots on trial above the limit.
    extra: u32,
    /// When the slots on trial were first all in use.
    filled_at: Option<Seconds>,
    calls: u32,
    since: Seconds,
    /// Refusals that a fixed cap does not explain, less those that it does.
    doubts: u32,
}

impl Cap {
    pub fn new(mark: Mark) -> Self {
        Self { limit: mark.most_in_flight.max(1), extra: 0, filled_at: None, calls: 0, since: mark.at, doubts: 0 }
    }

    pub fn limit(&self) -> u32 {
        self.limit
    }

    pub fn allows(&self, in_flight: u32) -> bool {
        in_flight < self.limit.saturating_add(self.extra)
    }

    /// `in_flight` includes the call being sent.
    pub fn send(&mut self, in_flight: u32, step: Seconds, verdict: Seconds, now: Seconds) {
        self.calls = self.calls.saturating_add(1);
        if self.extra == 0 {
            if self.calls >= CALLS_PER_TRIAL && now - self.since >= step {
                self.extra = 1 + self.limit / 64;
            }
        } else if self.filled_at.is_some_and(|at| now - at > 2.0 * verdict) {
            self.limit = self.limit.saturating_add(self.extra);
            (self.extra, self.filled_at) = (self.extra.saturating_mul(2).min(1 + self.limit / 4), None);
        } else if !self.allows(in_flight) {
            self.filled_at.get_or_insert(now);
        }
    }

    /// The cap after a refusal, or none if refusals do not follow the number in flight after all.
    pub fn refused(self, mark: Mark, previous: Mark) -> Option<Self> {
        let failed_trial = mark.most_in_flight >= self.limit;
        let doubts = match (failed_trial, mark.same_level(previous)) {
            (true, true) => self.doubts.saturating_sub(1),
            (false, false) => self.doubts + 1,
            _ => self.doubts,
        };
        let limit = if failed_trial { self.limit } else { mark.most_in_flight.midpoint(mark.least_in_flight) };
        (doubts < 2 && limit > 0).then_some(Self { limit, doubts, ..Self::new(mark) })
    }
}
