//! A token bucket that can be refunded, overdrawn and resized, none of which governor offers.

use super::{NEVER, Seconds};

#[derive(Clone, Debug)]
pub struct Bucket {
    pub per_second: f64,
    pub capacity: f64,
    level: f64,
    at: Seconds,
}

impl Bucket {
    pub fn full(per_second: f64, capacity: f64, now: Seconds) -> Self {
        Self { per_second, capacity, level: capacity, at: now }
    }

    pub fn level(&self, now: Seconds) -> f64 {
        (self.level + (now - self.at).max(0.0) * self.per_second).min(self.capacity)
    }

    pub fn set(&mut self, level: f64, now: Seconds) {
        (self.level, self.at) = (level.min(self.capacity), now);
    }

    /// A negative amount is a charge, and may leave a debt.
    pub fn add(&mut self, amount: f64, now: Seconds) {
        self.set(self.level(now) + amount, now);
    }

    /// When `amount` can be taken. An amount above the capacity can be taken once the bucket is full.
    pub fn ready_at(&self, amount: f64, now: Seconds) -> Seconds {
        let missing = amount.min(self.capacity) - self.level(now);
        if missing <= 1e-6 {
            now
        } else if self.per_second > 0.0 {
            now + missing / self.per_second
        } else {
            NEVER
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debt_is_worked_off_and_an_oversized_amount_waits_for_a_full_bucket() {
        let mut bucket = Bucket::full(10.0, 100.0, 0.0);
        assert_eq!(bucket.ready_at(5000.0, 0.0), 0.0);
        bucket.add(-150.0, 0.0);
        assert_eq!(bucket.ready_at(10.0, 0.0), 6.0);
        assert_eq!(bucket.ready_at(5000.0, 0.0), 15.0);
        bucket.add(1000.0, 1.0);
        assert_eq!(bucket.level(1.0), 100.0);
    }
}
