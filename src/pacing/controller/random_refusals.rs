//! Detects when slowing down does not help. Under a real limit, slowing down gives a long run of successes, and the
//! measured rate is stable. Under random refusals, runs are equally short at any pace, and the measured rate falls with
//! the pace.

/// A run of this many calls that pass cancels one refusal.
const LONG_RUN: f64 = 40.0;
/// The evidence required: uncancelled refusals, and the fall in the measured rate over them.
const EVIDENCE: f64 = 6.0;
const FALL: f64 = 0.42;
/// The weight of earlier measurements, since one over a few calls can be very inaccurate.
const SMOOTHING: f64 = 0.6;

#[derive(Debug, Default)]
pub struct RandomRefusalDetector {
    evidence: f64,
    /// The highest rate since the evidence was last zero.
    fastest: f64,
    /// The measured rate, smoothed.
    rate: f64,
    last_refused: u64,
    /// Detections that a real limit later disproved. Each makes the next require a larger fall.
    mistakes: i32,
}

impl RandomRefusalDetector {
    /// Records the refusal of `call`, in a lane measured at `rate` that has run since call `resumed`. Returns the rate
    /// to restore if slowing down has not helped.
    pub fn refused(&mut self, call: u64, resumed: u64, rate: f64) -> Option<f64> {
        let run = call.saturating_sub(resumed.max(self.last_refused));
        self.last_refused = self.last_refused.max(call);
        self.rate = if self.rate > 0.0 { self.rate.powf(SMOOTHING) * rate.powf(1.0 - SMOOTHING) } else { rate };
        let rate = self.rate;
        let left = self.evidence - run as f64 / LONG_RUN;
        (self.evidence, self.fastest) = if left > 0.0 { (left + 1.0, self.fastest.max(rate)) } else { (1.0, rate) };
        let is_detected = self.evidence >= EVIDENCE && rate < self.fastest * FALL.powi(1 + self.mistakes);
        is_detected.then(|| {
            self.evidence = 0.0;
            self.fastest
        })
    }

    pub fn was_mistaken(&mut self) {
        self.mistakes = (self.mistakes + 1).min(3);
    }
}
