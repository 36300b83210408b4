//! An upstream that enforces a limit and does not say what it is.

use std::time::Duration;

use crate::pacing::{NEVER, Seconds};

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    None,
    Bucket { per_second: f64, burst: f64 },
    Window { calls: f64, length: Seconds },
    Concurrent(u32),
}

impl Limit {
    /// Holds one second's worth.
    pub fn bucket(per_second: f64) -> Self {
        Self::Bucket { per_second, burst: per_second }
    }

    pub fn window(per_second: f64, length: Seconds) -> Self {
        Self::Window { calls: per_second * length, length }
    }

    /// The calls a second that it lets through, if each takes `reply`.
    pub fn per_second(self, reply: Seconds) -> f64 {
        match self {
            Self::None => NEVER,
            Self::Bucket { per_second, .. } => per_second,
            Self::Window { calls, length } => calls / length,
            Self::Concurrent(calls) => f64::from(calls) / reply,
        }
    }
}

/// The `Retry-After` of a refusal.
#[derive(Clone, Copy, Debug)]
pub enum Hint {
    Zero,
    /// The true wait, rounded up to whole seconds.
    Honest,
}

impl Hint {
    pub fn for_wait(self, wait: Seconds) -> Duration {
        match self {
            Self::Zero => Duration::ZERO,
            Self::Honest => Duration::from_secs_f64(wait.ceil().max(1.0)),
        }
    }
}

#[derive(Default)]
pub struct Provider {
    /// Where in a window the simulation starts, from 0 to 1.
    phase: f64,
    spent: f64,
    at: Seconds,
    pub serving: u32,
}

impl Provider {
    pub fn new(phase: f64) -> Self {
        Self { phase, ..Self::default() }
    }

    /// Starts to serve a call, or says how long until it could.
    pub fn take(&mut self, limit: Limit, now: Seconds) -> Result<(), Seconds> {
        let before = std::mem::replace(&mut self.at, now);
        let wait = match limit {
            Limit::None => 0.0,
            Limit::Bucket { per_second, burst } => {
                self.spent = (self.spent - (now - before) * per_second).clamp(0.0, burst);
                (self.spent + 1.0 - burst) / per_second
            }
            Limit::Window { calls, length } => {
                let window = |moment: Seconds| (moment / length + self.phase).floor();
                if window(now) > window(before) {
                    self.spent = 0.0;
                }
                if self.spent < calls { 0.0 } else { (window(now) + 1.0 - self.phase) * length - now }
            }
            Limit::Concurrent(calls) => f64::from(u8::from(self.serving >= calls)),
        };
        if wait > 1e-9 {
            return Err(wait);
        }
        self.spent += 1.0;
        self.serving += 1;
        Ok(())
    }
}
