//! Notices when slowing down does not help. Under a limit, a cut in the pace is followed by a long run of calls that
//! pass, and the measured rate stays put. Under refusals at random, the runs are as short at any pace, and the
//! measured rate follows the pace down.

/// A run of this many calls that pass cancels one refusal.
const LONG_RUN: f64 = 40.0;
/// The refusals that must be left over, and how far the measured rate must have fallen while they came.
const EVIDENCE: f64 = 6.0;
const FALL: f64 = 0.42;
/// The weight of earlier measurements, since one that spans a few calls can be far out.
const SMOOTHING: f64 = 0.6;

#[derive(Debug, Default)]
pub struct RandomRefusalDetector {
    evidence: f64,
    /// The highest rate since there was last no evidence.
    fastest: f64,
    /// The measured rate, smoothed.
    rate: f64,
    last_refused: u64,
    /// Verdicts that a limit then proved wrong. Each calls for a deeper fall.
    mistakes: i32,
}

impl RandomRefusalDetector {
    /// Takes in the refusal of `call`, in a lane that is measured at `rate` and has run since call `resumed`. Returns
    /// the rate to go back to, if slowing down has proved useless.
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
