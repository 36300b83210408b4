//! Follows the limits that an upstream announces, with a local copy of each of its buckets.
//!
//! A reading is old when it arrives, by 30 s if the reply took that long. So it is taken to describe the moment its
//! call was sent, and everything sent since is subtracted from it.

mod headers;
mod meter;

pub use headers::{Readings, Unit, read};
use meter::{Meter, REORDERING, Traffic};

use super::{Estimate, Seconds};
use crate::units::Usage;

/// What one call was charged, and where the lane's spending stood just afterwards. Indexed by [`Unit`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge {
    cost: [f32; 4],
    spent: [f64; 4],
    /// What was charged just before this call.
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

    /// Returns when the request limit will allow a call, and when the token limits will allow `tokens`.
    pub fn ready_at(&mut self, tokens: Estimate, now: Seconds) -> (Seconds, Seconds) {
        let costs = self.costs(tokens);
        let [requests, tokens, input, output] = Unit::ALL.map(|unit| {
            let slot = &mut self.meters[unit as usize];
            slot.take_if(|meter| meter.is_stale(now));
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

    /// Refunds a call that the upstream did not run, and so did not count in the reading that it returned.
    pub fn refund(&mut self, charge: &mut Charge, now: Seconds) {
        for (unit, cost) in charge.cost.into_iter().enumerate() {
            self.spend(unit, -f64::from(cost), now);
            charge.spent[unit] -= f64::from(cost);
        }
    }

    /// Corrects the input and output meters to actual usage, as providers with separate limits do. Providers with a
    /// combined limit keep their estimate.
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
            // Recent traffic approximates what was sent just after the call, unless it was sent too long after it.
            let recent = f64::from(self.recent[unit]);
            let too_late = if self.charged_at - sent_at > 4.0 * REORDERING { recent } else { 0.0 };
            let traffic = Traffic {
                sent_at,
                since,
                just_before: f64::from(charge.recent[unit]),
                just_after: (since - too_late).clamp(0.0, recent),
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
