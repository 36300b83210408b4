//! Follows the limits that an upstream announces, with a local copy of each of its buckets.
//!
//! A reading is old when it arrives, by 30 s if the reply took that long. So it is taken to describe the moment its
//! call was sent, and everything sent since is subtracted from it.

use super::bucket::Bucket;
use super::headers::{Reading, Readings, Reset, Unit};
use super::{Estimate, NEVER, Seconds};
use crate::usage::Usage;

/// Calls sent this close together may reach the upstream in any order.
const REORDERING: Seconds = 0.25;
/// Part of the allowance is left alone, for calls that bunch up on the way: this long's worth, or this share.
const MARGIN: Seconds = 0.1;
const MARGIN_SHARE: f64 = 0.05;
/// Reset times are rounded to seconds by some providers.
const RESET_ROUNDING: Seconds = 1.5;
/// A reading is trusted this long at most, so that a changed plan is noticed even while nothing may be sent.
const TRUSTED_FOR: Seconds = 300.0;

/// What one call was charged, and where the lane's spending stood just afterwards. Indexed by [`Unit`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge {
    cost: [f32; 4],
    spent: [f64; 4],
    recent: [f32; 4],
}

#[derive(Debug, Default)]
pub struct Announced {
    meters: [Option<Box<Meter>>; 4],
    /// Everything charged so far. It is counted before any limit is known, since the first reading needs it.
    spent: [f64; 4],
    /// What was charged within about [`REORDERING`] of `charged_at`.
    recent: [f32; 4],
    charged_at: Seconds,
    /// The share of an input estimate that misses the cache, and the length of a reply, on average.
    uncached: Option<f64>,
    output: Option<f64>,
}

impl Announced {
    fn costs(&self, tokens: Estimate) -> [f64; 4] {
        let (input, output) = (tokens.input as f64, tokens.output as f64);
        [1.0, input.max(output), input * self.uncached.unwrap_or(1.0), output.min(self.output.unwrap_or(0.0))]
    }

    /// When a request, and when these tokens, will fit.
    pub fn ready_at(&mut self, tokens: Estimate, now: Seconds) -> (Seconds, Seconds) {
        let costs = self.costs(tokens);
        let [requests, tokens, input, output] = Unit::ALL.map(|unit| {
            let slot = &mut self.meters[unit as usize];
            slot.take_if(|meter| now - meter.heard_at > TRUSTED_FOR);
            slot.as_mut().map_or(now, |meter| meter.ready_at(costs[unit as usize], now))
        });
        (requests, tokens.max(input).max(output))
    }

    pub fn charge(&mut self, tokens: Estimate, now: Seconds) -> Charge {
        let costs = self.costs(tokens);
        let kept = (1.0 / (1.0 + (now - self.charged_at).max(0.0) / REORDERING)).powi(2) as f32;
        self.charged_at = now;
        let earlier = self.recent.map(|recent| recent * kept);
        for (unit, cost) in costs.into_iter().enumerate() {
            self.recent[unit] = earlier[unit] + cost as f32;
            self.spend(unit, cost, now);
        }
        Charge { cost: costs.map(|cost| cost as f32), spent: self.spent, recent: earlier }
    }

    fn spend(&mut self, unit: usize, amount: f64, now: Seconds) {
        self.spent[unit] += amount;
        if let Some(meter) = &mut self.meters[unit] {
            meter.bucket.add(-amount, now);
        }
    }

    /// For a call that the upstream did not run.
    pub fn refund(&mut self, charge: &Charge, now: Seconds) {
        for (unit, cost) in charge.cost.into_iter().enumerate() {
            self.spend(unit, -f64::from(cost), now);
        }
    }

    /// Providers that count input and output apart correct their own estimate afterwards; the others do not.
    pub fn settle(&mut self, charge: &Charge, used: Usage, now: Seconds) {
        let (all, output) = (used.all_input() as f64, used.output as f64);
        let uncached = all - used.cached_input as f64;
        for (unit, amount) in [(Unit::Input as usize, uncached), (Unit::Output as usize, output)] {
            if let Some(meter) = &mut self.meters[unit] {
                meter.bucket.add(f64::from(charge.cost[unit]) - amount.min(meter.limit), now);
            }
        }
        let blend = |average: Option<f64>, value| Some(average.map_or(value, |average| 0.8 * average + 0.2 * value));
        self.output = blend(self.output, output);
        if all > 0.0 {
            self.uncached = blend(self.uncached, uncached / all);
        }
    }

    pub fn hear(&mut self, readings: &Readings, charge: &Charge, sent_at: Seconds, now: Seconds) {
        for (unit, reading) in readings.iter().enumerate() {
            let Some(reading) = reading else { continue };
            let since = (self.spent[unit] - charge.spent[unit]).max(0.0);
            let traffic = Traffic {
                sent_at,
                since,
                just_before: f64::from(charge.recent[unit]),
                just_after: since.min(f64::from(self.recent[unit])),
            };
            match &mut self.meters[unit] {
                Some(meter) if meter.limit == reading.limit => meter.hear(reading, &traffic, now),
                slot => *slot = Some(Box::new(Meter::new(reading, &traffic, now))),
            }
        }
    }

    pub fn per_second(&self, unit: Unit) -> Option<f64> {
        self.meters[unit as usize].as_ref().map(|meter| meter.per_second)
    }
}

/// What else was sent around the call that brought a reading.
struct Traffic {
    sent_at: Seconds,
    since: f64,
    /// Sent earlier, but perhaps not yet counted in the reading.
    just_before: f64,
    /// Sent later, but perhaps already counted.
    just_after: f64,
}

/// One announced limit. The headers do not say over what period it counts, nor whether it refills steadily or all
/// at once, so both are read from how the reset time behaves.
#[derive(Debug)]
struct Meter {
    limit: f64,
    per_second: f64,
    bucket: Bucket,
    most_remaining: f64,
    least_remaining: f64,
    longest_reset: Seconds,
    /// The reset time lately announced, and the most that remained with it.
    landmark: (Seconds, f64),
    /// Set for a fixed window: nothing comes back before this moment, and everything at it.
    window_ends: Option<Seconds>,
    /// When the call with the newest reading was sent, and when that was heard.
    read_at: Seconds,
    heard_at: Seconds,
}

impl Meter {
    fn new(reading: &Reading, traffic: &Traffic, now: Seconds) -> Self {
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

    fn ready_at(&mut self, cost: f64, now: Seconds) -> Seconds {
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

    fn hear(&mut self, reading: &Reading, traffic: &Traffic, now: Seconds) {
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
            self.learn_window(reading.remaining, traffic.sent_at, reset);
            if self.window_ends.is_some() && traffic.sent_at + reset <= now {
                return;
            }
        }
        self.bucket.per_second = if self.window_ends.is_some() { 0.0 } else { self.per_second };
        let level = reading.remaining + (now - traffic.sent_at) * self.bucket.per_second - traffic.since;
        // The local count stands unless the reading rules it out.
        self.bucket.set(self.bucket.level(now).min(level + traffic.just_after).max(level - traffic.just_before), now);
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
            // Half of a minute's allowance could not come back so soon.
            self.per_second = self.limit / self.longest_reset.max(1.0);
        } else {
            self.per_second = self.limit / 60.0;
        }
        // A minute's limit may be enforced in slices, so that far less than all of it is ever available.
        self.bucket.capacity = (remaining + reset * self.per_second).max(self.most_remaining + 1.0).min(self.limit);
    }

    /// Spending pushes a bucket's reset time back, but leaves a window's where it is.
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
