//! A learned limit on rate. At a refusal the upstream's allowance is spent, so the calls that passed between two
//! refusals, over the time between them, are its rate.

use super::Mark;
use crate::pacing::Seconds;

/// A count is off by up to one call, so this many make a firm measurement.
const FIRM: f64 = 40.0;
/// How many steps the pace creeps for, before it takes the limit to have been raised and searches again.
const CREEP_STEPS: f64 = 4.0;
/// Timers fire this late, and the pace may catch up by as much.
const TIMER_SLACK: Seconds = 0.004;
const SLOWEST: f64 = 1.0 / 120.0;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The refusal that measurements count from.
    anchor: Mark,
    /// The measured limit, if there is one yet.
    estimate: Option<f64>,
    /// From 0 to 1. A loose estimate is left behind sooner.
    confidence: f64,
    /// Steps crept since the last refusal.
    progress: f64,
    per_second: f64,
    next_at: Seconds,
    /// The calls that passed just before the first refusal, and in how long: they show the upstream's burst.
    opening: (f64, Seconds),
    /// How long since the anchor nobody wanted to send.
    idle: Seconds,
}

impl Pace {
    /// Starts a search from a guess: most limits allow about a second's worth at once.
    pub fn search(anchor: Mark, opening: (f64, Seconds)) -> Self {
        Self {
            anchor,
            estimate: None,
            confidence: 0.0,
            progress: CREEP_STEPS,
            per_second: (0.7 * opening.0 / opening.1.max(1.0)).max(2.0),
            next_at: anchor.at,
            opening,
            idle: 0.0,
        }
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    pub fn ready_at(&self) -> Seconds {
        self.next_at
    }

    /// Gives up the credit that a hold would otherwise earn.
    pub fn restart(&mut self, now: Seconds) {
        self.next_at = self.next_at.max(now);
    }

    /// Returns whether the pace is what holds calls back. `step` is the shortest time for one step of creeping,
    /// and `verdict` how long a refusal takes to be heard.
    pub fn send(&mut self, step: Seconds, verdict: Seconds, now: Seconds) -> bool {
        let interval = 1.0 / self.per_second;
        let burst = self.estimate.map_or(0.0, |rate| (self.opening.0 - rate * self.opening.1).max(0.0) / 2.0);
        let late = now - self.next_at;
        let credit = TIMER_SLACK + burst * interval;
        self.idle += (late - credit).max(0.0);
        self.next_at = self.next_at.max(now - credit) + interval;
        match self.estimate {
            Some(estimate) if self.progress < CREEP_STEPS => {
                self.progress += (interval / step).min(1.0 / FIRM) / self.confidence;
                self.per_second = estimate * creep(self.progress);
            }
            _ => self.per_second *= 1.0 + (interval / (4.0 * verdict).max(0.7)).min(0.25),
        }
        late < interval + TIMER_SLACK
    }

    /// Takes in a refusal that came after some calls had passed.
    pub fn measure(&mut self, mark: Mark) {
        let (calls, span) = (mark.passed - self.anchor.passed, mark.at - self.anchor.at);
        if calls < 1.0 || span <= 0.0 {
            return;
        }
        let measured = calls / span;
        if self.idle > 0.3 * span {
            // The upstream's allowance may have sat full, so the count is only a lower bound.
            let from = (0.7 * self.estimate.unwrap_or(self.per_second).min(self.per_second)).max(measured);
            (self.estimate, self.confidence) = (Some(from.max(SLOWEST)), 0.25);
            (self.anchor, self.idle) = (mark, 0.0);
        } else {
            let (estimate, confidence) = match self.estimate.filter(|_| self.confidence >= 1.0) {
                // Too few calls to contradict a firm estimate.
                Some(firm) if calls < FIRM && (firm * span - calls).abs() <= 1.0 => (firm.min(measured * 1.02), 1.0),
                // A real fall shows again at once; a lull in the upstream does not.
                Some(firm) if calls >= FIRM && measured < 0.7 * firm => (0.7 * firm, 0.5),
                _ => (measured, (calls / FIRM).clamp(0.15, 1.0)),
            };
            (self.estimate, self.confidence) = (Some(estimate.max(SLOWEST)), confidence);
            if calls >= FIRM {
                (self.anchor, self.idle) = (mark, 0.0);
            }
        }
        self.progress = 0.0;
        self.per_second = self.estimate.unwrap_or(measured) * creep(0.0);
    }
}

/// The pace as a share of the estimate: just under it for a step, then above it ever faster.
fn creep(steps: f64) -> f64 {
    0.96 + 0.025 * steps + 0.005 * steps.powi(3)
}
