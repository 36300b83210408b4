//! The local copy of one announced limit.

use super::headers::{Reading, Reset};
use crate::pacing::bucket::Bucket;
use crate::pacing::{NEVER, Seconds};

/// Calls sent this close together may reach the upstream in any order.
pub const REORDERING: Seconds = 0.25;
/// Headroom for calls that bunch up in transit: the smaller of this much refill time and this share of the capacity.
const MARGIN: Seconds = 0.1;
const MARGIN_SHARE: f64 = 0.05;
/// Reset times are rounded to seconds by some providers.
const RESET_ROUNDING: Seconds = 1.5;
/// A reading is trusted this long at most, so that a changed plan is noticed even while nothing may be sent.
const TRUSTED_FOR: Seconds = 300.0;

/// The quota used by other calls sent around the call whose reply carried a reading.
pub struct Traffic {
    pub sent_at: Seconds,
    /// Quota used by later calls, which is subtracted from the reading.
    pub since: f64,
    /// Quota used by slightly earlier calls, which the reading may not include yet.
    pub just_before: f64,
    /// Quota used by slightly later calls, which the reading may already include.
    pub just_after: f64,
}

/// One announced limit. The headers do not say over what period it counts, nor whether it refills steadily or all
/// at once, so both are read from how the reset time behaves.
#[derive(Debug)]
pub struct Meter {
    pub limit: f64,
    pub per_second: f64,
    pub bucket: Bucket,
    most_remaining: f64,
    least_remaining: f64,
    longest_reset: Seconds,
    /// The reset time last announced, and the highest `remaining` seen with that reset time.
    landmark: (Seconds, f64),
    /// Set only for a fixed window: the allowance refills all at once at this time.
    window_ends: Option<Seconds>,
    /// When the call with the newest reading was sent, and when a reading last arrived.
    read_at: Seconds,
    heard_at: Seconds,
}

impl Meter {
    pub fn new(reading: &Reading, traffic: &Traffic, now: Seconds) -> Self {
        let mut meter = Self {
            limit: reading.limit,
            per_second: reading.limit / 60.0,
            bucket: Bucket::full(0.0, reading.limit, now),
            most_remaining: 0.0,
            least_remaining: reading.limit,
            longest_reset: 0.0,
            landmark: (-NEVER, 0.0),
            window_ends: None,
            read_at: traffic.sent_at,
            heard_at: now,
        };
        meter.hear(reading, &Traffic { just_after: 0.0, ..*traffic }, now);
        meter
    }

    pub fn is_stale(&self, now: Seconds) -> bool {
        now - self.heard_at > TRUSTED_FOR
    }

    pub fn ready_at(&mut self, cost: f64, now: Seconds) -> Seconds {
        self.roll_window(now);
        let ready = match self.window_ends {
            Some(end) => self.bucket.ready_at(cost, now).min(end),
            None => {
                let margin = (self.per_second * MARGIN).min(self.bucket.capacity * MARGIN_SHARE);
                self.bucket.ready_at(cost + margin, now)
            }
        };
        ready.min(self.heard_at + TRUSTED_FOR + 1.0)
    }

    fn roll_window(&mut self, now: Seconds) {
        if let Some(end) = self.window_ends.filter(|end| *end <= now) {
            let period = self.limit / self.per_second;
            self.window_ends = Some(end + period * (1.0 + ((now - end) / period).floor()));
            self.bucket.set(self.limit, now);
        }
    }

    pub fn hear(&mut self, reading: &Reading, traffic: &Traffic, now: Seconds) {
        self.roll_window(now);
        self.bucket.set(self.bucket.level(now), now);
        self.heard_at = now;
        let reset = reading.reset.map(|reset| match reset {
            Reset::After(seconds) => seconds,
            Reset::FromNow(seconds) => (now + seconds - traffic.sent_at).max(0.0),
        });
        self.learn_shape(reading.remaining, reset);
        if traffic.sent_at < self.read_at - REORDERING {
            return;
        }
        self.read_at = self.read_at.max(traffic.sent_at);
        if let Some(reset) = reset {
            let expected_end = self.window_ends;
            self.learn_window(reading.remaining, traffic.sent_at, reset);
            if self.skip_past_windows(expected_end, now) {
                self.bucket.per_second = 0.0;
                return;
            }
        }
        self.bucket.per_second = if self.window_ends.is_some() { 0.0 } else { self.per_second };
        let level = reading.remaining + (now - traffic.sent_at) * self.bucket.per_second - traffic.since;
        // Keep the local level if it is within the range that the reading allows; otherwise clamp it.
        self.bucket.set(self.bucket.level(now).min(level + traffic.just_after).max(level - traffic.just_before), now);
    }

    /// A slow reply may describe a window that has ended. Its reset time still shows when windows end, but it must not
    /// refill the bucket. Returns whether the reading was that old.
    fn skip_past_windows(&mut self, expected_end: Option<Seconds>, now: Seconds) -> bool {
        let period = self.limit / self.per_second;
        let Some(end) = self.window_ends.as_mut().filter(|end| **end <= now + RESET_ROUNDING) else { return false };
        let windows = match expected_end {
            Some(expected) => ((expected - *end) / period).round(),
            None => ((now - *end) / period).ceil(),
        };
        *end += windows.max(0.0) * period;
        windows >= 1.0
    }

    fn learn_shape(&mut self, remaining: f64, reset: Option<Seconds>) {
        self.most_remaining = self.most_remaining.max(remaining);
        self.least_remaining = self.least_remaining.min(remaining);
        let Some(reset) = reset else { return };
        self.longest_reset = self.longest_reset.max(reset);
        let seen_full_and_low =
            self.most_remaining + 1.0 >= 0.9 * self.limit && self.least_remaining <= self.limit / 2.0;
        if reset > 90.0 && self.window_ends.is_none() {
            // An hourly or daily allowance, as Groq's requests are.
            self.per_second = (self.limit - remaining).max(1.0) / reset;
        } else if self.longest_reset > 90.0 {
            self.per_second = self.per_second.min(self.limit / self.longest_reset);
        } else if seen_full_and_low && self.longest_reset <= 15.0 {
            // The period is shorter than a minute: half of a per-minute allowance could not refill this fast.
            self.per_second = self.limit / self.longest_reset.max(1.0);
        } else {
            self.per_second = self.limit / 60.0;
        }
        // A minute's limit may be enforced in slices, so that far less than all of it is ever available.
        self.bucket.capacity = (remaining + reset * self.per_second).max(self.most_remaining + 1.0).min(self.limit);
    }

    /// Detects a fixed window: spending delays a token bucket's reset time, but does not move a window's.
    fn learn_window(&mut self, remaining: f64, sent_at: Seconds, reset: Seconds) {
        let (ends, (known_end, most)) = (sent_at + reset, self.landmark);
        if (ends - known_end).abs() > RESET_ROUNDING {
            self.landmark = (ends, remaining);
            let moved_early = ends > known_end && sent_at < known_end - RESET_ROUNDING;
            self.window_ends = self.window_ends.filter(|_| !moved_early).map(|_| ends + MARGIN);
        } else if self.window_ends.is_some() || (most - remaining) / self.per_second > 2.0 * RESET_ROUNDING {
            self.window_ends = Some(ends.max(known_end) + MARGIN);
        } else {
            self.landmark.1 = most.max(remaining);
        }
        if self.window_ends.is_some() {
            self.bucket.capacity = self.limit;
        }
    }
}
