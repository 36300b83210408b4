//! A learned rate limit. A refusal means that the upstream's allowance is used up, so the rate is the number of calls
//! that passed between two refusals, divided by the time between them.

use super::RefusalPoint;
use crate::pacing::Seconds;

/// A count can be off by one call, so a reliable measurement needs this many.
const FIRM: f64 = 40.0;
/// Steps of gradual increase before assuming that the limit was raised, and searching again.
const CREEP_STEPS: f64 = 4.0;
/// Timers fire this late, and the pace may catch up by as much.
const TIMER_SLACK: Seconds = 0.004;
/// A waiting call sent up to this late was delayed by a busy machine, so the lane does not count as idle.
const LONGEST_STALL: Seconds = 0.5;
/// How many back-to-back calls, over how long, show that the pace is the bottleneck.
const BUSY_CALLS: u32 = 8;
const BUSY_FOR: Seconds = 0.05;
/// The share of a pause left out of a measurement: a token bucket refills during it, but a fixed window does not.
const HOLD_DISCOUNT: f64 = 0.7;
/// The minimum time for a search to raise the pace by a factor of e: normally, and when no limit is expected.
const RISE: Seconds = 0.7;
const QUICK_RISE: Seconds = 0.2;
const SLOWEST: f64 = 1.0 / 120.0;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The refusal that measurements count from.
    anchor: RefusalPoint,
    /// The measured limit, if there is one yet.
    estimate: Option<f64>,
    /// From 0 to 1. With low confidence, the pace rises past the estimate sooner.
    confidence: f64,
    /// Steps of gradual increase since the last refusal.
    progress: f64,
    per_second: f64,
    rise: Seconds,
    next_at: Seconds,
    /// The calls that passed just before the first refusal, and their time span. They show the upstream's burst size.
    opening: (f64, Seconds),
    /// Idle time since the anchor.
    idle: Seconds,
    /// How much longer than necessary the last pause may have been.
    overheld: Seconds,
    /// Calls sent since the pace last had spare capacity.
    busy: u32,
    /// A call has been told to wait for `next_at`.
    is_awaited: bool,
    /// A slightly earlier pace, old enough for any refusal of it to have arrived.
    trailing: f64,
}

impl Pace {
    /// Starts a search from a guess: most limits allow about a second's worth at once.
    pub fn search(anchor: RefusalPoint, opening: (f64, Seconds)) -> Self {
        Self {
            anchor,
            estimate: None,
            confidence: 0.0,
            progress: CREEP_STEPS,
            per_second: (0.7 * opening.0 / opening.1.max(1.0)).max(2.0),
            rise: RISE,
            next_at: anchor.at,
            opening,
            idle: 0.0,
            overheld: 0.0,
            busy: BUSY_CALLS,
            is_awaited: false,
            trailing: 0.0,
        }
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    pub fn estimate(&self) -> Option<f64> {
        self.estimate
    }

    pub fn ready_at(&self) -> Seconds {
        self.next_at
    }

    /// Records that a call is ready to be sent.
    pub fn ask(&mut self, now: Seconds) {
        self.is_awaited |= now < self.next_at;
    }

    /// Whether the pace is above the estimate, so that a refusal is expected.
    pub fn is_on_trial(&self) -> bool {
        self.estimate.is_some() && (1.0..CREEP_STEPS).contains(&self.progress)
    }

    /// Resumes without accumulating credit for the pause.
    pub fn resume(&mut self, needed_until: Seconds, now: Seconds) {
        self.overheld += (now - self.next_at.max(needed_until)).max(0.0);
        self.next_at = self.next_at.max(now);
    }

    /// Starts the next measurement at this refusal.
    pub fn count_from(&mut self, mark: RefusalPoint) {
        (self.anchor, self.next_at, self.idle, self.overheld) = (mark, mark.at, 0.0, 0.0);
    }

    /// Discards an estimate that random refusals had lowered.
    pub fn search_from(&mut self, per_second: f64) {
        *self = Self { per_second, rise: QUICK_RISE, ..Self::search(self.anchor, self.opening) };
    }

    /// Resumes pacing after a concurrency cap proved wrong.
    pub fn take_over(&mut self) {
        self.confidence = self.confidence.min(0.25);
    }

    /// Returns whether the pace is the bottleneck. `step` is the minimum time for one step of increase, and `verdict`
    /// is how long a refusal takes to arrive.
    pub fn send(&mut self, step: Seconds, verdict: Seconds, now: Seconds) -> bool {
        let interval = 1.0 / self.per_second;
        let burst = self.estimate.map_or(0.0, |rate| (self.opening.0 - rate * self.opening.1).max(0.0) / 2.0);
        let late = now - self.next_at;
        let credit = TIMER_SLACK + burst * interval;
        let stalled = std::mem::take(&mut self.is_awaited) && late < LONGEST_STALL;
        let idle = if stalled { 0.0 } else { (late - credit).max(0.0) };
        self.idle += idle;
        self.next_at = self.next_at.max(now - credit) + interval;
        self.busy = if idle > 0.0 { 0 } else { self.busy.saturating_add(1) };
        let binds = self.busy >= BUSY_CALLS && f64::from(self.busy) * interval >= BUSY_FOR;
        self.trailing += (self.per_second - self.trailing) * (interval / (step / 3.0 + verdict)).min(0.3);
        match self.estimate {
            Some(estimate) if self.progress < CREEP_STEPS => {
                self.progress += (interval / step).min(1.0 / FIRM) / self.confidence;
                self.per_second = estimate * pace_factor(self.progress);
            }
            _ if binds => self.per_second *= 1.0 + (interval / (4.0 * verdict).max(self.rise)).min(0.1),
            _ => {}
        }
        binds
    }

    /// The pace after a refusal.
    pub fn measured(mut self, mark: RefusalPoint) -> Self {
        self.measure(mark);
        Self { next_at: mark.at, overheld: 0.0, rise: RISE, ..self }
    }

    fn measure(&mut self, mark: RefusalPoint) {
        let (calls, span) = (mark.passed - self.anchor.passed, mark.at - self.anchor.at);
        if calls < 1.0 || span <= 0.0 {
            return;
        }
        let measured = calls / (span - HOLD_DISCOUNT * self.overheld.min(span));
        if self.idle > 0.3 * span {
            // The upstream may have had unused allowance, so the count is only a lower bound.
            let from = match self.estimate {
                // Only a faster pace was refused, which says nothing against the estimate.
                Some(estimate) if self.per_second > estimate => estimate.max(0.5 * self.trailing),
                _ => 0.7 * self.per_second,
            }
            .max(measured);
            (self.estimate, self.confidence) = (Some(from.max(SLOWEST)), 0.25);
            (self.anchor, self.idle) = (mark, 0.0);
        } else {
            let (estimate, confidence) = match self.estimate.filter(|_| self.confidence >= 1.0) {
                // Too few calls to contradict a firm estimate.
                Some(firm) if calls < FIRM && (firm * span - calls).abs() <= 1.0 => (firm.min(measured * 1.02), 1.0),
                // A real drop will show again at once; a brief upstream slowdown will not.
                Some(firm) if calls >= FIRM && measured < 0.7 * firm => (0.7 * firm, 0.5),
                _ => (
                    self.optimistic_rate(measured),
                    (calls / FIRM).min(1.2 - 2.0 * self.overheld / span).clamp(0.15, 1.0),
                ),
            };
            (self.estimate, self.confidence) = (Some(estimate.max(SLOWEST)), confidence);
            if calls >= FIRM {
                (self.anchor, self.idle) = (mark, 0.0);
            }
        }
        self.progress = 0.0;
        self.per_second = self.estimate.unwrap_or(measured) * pace_factor(0.0);
        self.trailing = self.per_second;
    }

    /// If more calls passed than expected, the upstream may have had spare allowance, so the last pace is nearer its
    /// limit than the average. If that is wrong, the next refusal soon corrects it.
    fn optimistic_rate(&self, measured: f64) -> f64 {
        let surprise = match self.estimate {
            Some(_) if self.progress >= CREEP_STEPS && self.confidence < 1.0 => 1.0,
            estimate => estimate.map_or(0.0, |estimate| measured / estimate - 1.0),
        };
        (measured * (1.0 + 4.0 * surprise).min(1.5)).min(0.97 * self.trailing).max(measured)
    }
}

/// The pace as a share of the estimate: just under it for a step, then above it ever faster.
fn pace_factor(steps: f64) -> f64 {
    0.96 + 0.025 * steps + 0.005 * steps.powi(3)
}
