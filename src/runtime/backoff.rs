//! Exponential backoff with jitter.

use std::time::Duration;

/// A delay that starts at `first` and doubles up to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub fn ceiling(self, doublings: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(doublings)).min(self.longest)
    }

    /// The delay that follows `delay`, with no jitter.
    pub fn after(self, delay: Duration) -> Duration {
        delay.saturating_mul(2).min(self.longest)
    }

    /// 50 to 100 % of the ceiling, so that callers who failed together do not retry together. `random` is in `0..1`.
    pub fn delay(self, doublings: u32, random: f64) -> Duration {
        self.ceiling(doublings).mul_f64(0.5 + random / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_the_longest_delay() {
        let backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(10) };
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|doublings| backoff.ceiling(doublings).as_secs()), [2, 4, 8, 10, 10]);
        assert_eq!([4, 8].map(|seconds| backoff.after(Duration::from_secs(seconds)).as_secs()), [8, 10]);
        assert_eq!([0.0, 1.0].map(|random| backoff.delay(1, random).as_secs()), [2, 4]);
    }
}
