//! A learned limit on calls in flight.

use super::RefusalPoint;
use crate::pacing::Seconds;

/// Calls required per extra slot before trying it, so that a failed trial's refusals are a small share of calls.
const CALLS_PER_TRIAL: u32 = 50;
/// A cap is dropped when `doubts` reaches this. A new cap starts close to it.
const MOST_DOUBTS: u32 = 5;
const FIRST_DOUBTS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Cap {
    limit: u32,
    /// The limit at the last refusal. Increases since then are unconfirmed.
    settled: u32,
    /// The extra slots being tried above the limit.
    extra: u32,
    /// When the extra slots were first all in use.
    filled_at: Option<Seconds>,
    calls: u32,
    since: Seconds,
    /// Evidence against the cap: it rises with refusals that a fixed cap does not explain, and falls with the others.
    doubts: u32,
}

impl Cap {
    pub fn new(mark: RefusalPoint) -> Self {
        Self::at(mark.most_in_flight, mark.at, FIRST_DOUBTS)
    }

    fn at(limit: u32, since: Seconds, doubts: u32) -> Self {
        let limit = limit.max(1);
        Self { limit, settled: limit, extra: 0, filled_at: None, calls: 0, since, doubts }
    }

    pub fn is_on_trial(&self) -> bool {
        self.filled_at.is_some() || self.limit > self.settled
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
            let extra = 1 + self.limit / 64;
            if self.calls / extra >= CALLS_PER_TRIAL && now - self.since >= step {
                self.extra = extra;
            }
        } else if self.filled_at.is_some_and(|at| now - at > 2.0 * verdict) {
            self.limit = self.limit.saturating_add(self.extra);
            (self.extra, self.filled_at) = (self.extra.saturating_mul(2).min(1 + self.limit / 4), None);
        } else if !self.allows(in_flight) {
            self.filled_at.get_or_insert(now);
        }
    }

    /// The cap after a refusal, or `None` if refusals turn out not to depend on concurrency.
    pub fn refused(self, mark: RefusalPoint, previous: RefusalPoint, was_probe: bool) -> Option<Self> {
        let (limit, doubts) = if self.is_on_trial() && mark.most_in_flight >= self.settled {
            let limit = mark.least_in_flight.clamp(self.settled, self.limit);
            let has_moved = limit > self.settled + 1 + self.settled / 4;
            (limit, if has_moved { self.doubts + 2 } else { self.doubts.saturating_sub(1) })
        } else {
            let level = mark.most_in_flight.midpoint(mark.least_in_flight);
            // When the limit really drops, probes are refused at every level on the way down.
            let is_falling = was_probe && self.doubts < FIRST_DOUBTS;
            let doubts = if is_falling { 0 } else { 1 + u32::from(!mark.same_level(previous)) };
            (level.min(self.limit), self.doubts + doubts)
        };
        (doubts < MOST_DOUBTS).then(|| Self::at(limit, mark.at, doubts))
    }
}
