//! How well an upstream serves a model that others serve too.
//!
//! After a few failed or slow calls in a row it is passed over. One call then probes it now and then, at growing
//! intervals, and a good answer brings it back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::runtime::backoff::Backoff;

const STRIKES_TO_LEAVE: u32 = 3;
const PROBES: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(30) };
/// A call is slow if it takes this many times as long as on the fastest peer, and this much more.
const SLOW_FACTOR: u32 = 3;
const SLOW_MARGIN: Duration = Duration::from_millis(300);
/// Calls that have all had no answer for this long, and for far longer than the peers take, are hanging.
const SHORTEST_HANG: Duration = Duration::from_secs(5);

/// Keyed by the model's configured name on this upstream, so callers cannot make the map grow.
#[derive(Default)]
pub struct HealthByModel(Mutex<HashMap<String, Arc<Mutex<Health>>>>);

impl HealthByModel {
    pub fn of(&self, model: &str) -> Arc<Mutex<Health>> {
        let mut models = self.0.lock();
        models.get(model).cloned().unwrap_or_else(|| models.entry(model.into()).or_default().clone())
    }
}

#[derive(Default)]
pub struct Health {
    strikes: u32,
    /// While it is passed over: when the next call probes it, and the interval before that.
    next_probe: Option<(Instant, Duration)>,
    /// The calls under way, and since when none of them has been answered.
    waiting: u32,
    silent_since: Option<Instant>,
    pub latency: Latency,
    pub answered: u64,
}

/// Moving averages. Whole replies and streams are not comparable, so each has its own.
#[derive(Clone, Copy, Default)]
pub struct Latency {
    /// The time per hundred tokens of a whole reply, and the time to a stream's first content.
    pace: [Option<Duration>; 2],
    /// The wait for a reply of either kind, whatever its length.
    wait: Option<Duration>,
}

impl Latency {
    pub fn fastest(self, other: Self) -> Self {
        let lower = |a: Option<Duration>, b: Option<Duration>| a.into_iter().chain(b).min();
        Self { pace: [0, 1].map(|at| lower(self.pace[at], other.pace[at])), wait: lower(self.wait, other.wait) }
    }
}

/// How long a reply took to begin.
pub struct Timing {
    pub wait: Duration,
    /// `None` for a stream.
    pub output_tokens: Option<u64>,
}

impl Health {
    pub fn is_passed_over(&self) -> bool {
        self.next_probe.is_some()
    }

    /// Whether a call may come now. `peers` is the fastest of the other upstreams.
    pub fn is_available(&mut self, peers: Latency, now: Instant) -> bool {
        let longest = peers.wait.map(|wait| (wait * 10).max(SHORTEST_HANG));
        let hangs = self.silent_since.zip(longest).is_some_and(|(since, longest)| now > since + longest);
        if hangs && self.waiting >= STRIKES_TO_LEAVE && self.next_probe.is_none() {
            self.next_probe = Some((now + PROBES.longest, PROBES.longest));
        }
        self.next_probe.is_none_or(|(at, _)| now >= at)
    }

    pub fn begin(&mut self, now: Instant) {
        self.waiting += 1;
        self.silent_since.get_or_insert(now);
        if let Some((at, interval)) = self.next_probe.as_mut().filter(|(at, _)| now >= *at) {
            *interval = PROBES.after(*interval);
            *at = now + *interval;
        }
    }

    /// Follows each `begin`, however the call ended.
    pub fn end(&mut self, now: Instant) {
        self.waiting -= 1;
        self.silent_since = (self.waiting > 0).then_some(now);
    }

    pub fn succeeded(&mut self, timing: Timing, peers: Latency, now: Instant) {
        let (kind, hundreds) =
            (usize::from(timing.output_tokens.is_none()), timing.output_tokens.unwrap_or(0) as f64 / 100.0);
        let pace = timing.wait.div_f64(1.0 + hundreds);
        let blend = |average: Option<Duration>, value| Some(average.map_or(value, |average| (average * 7 + value) / 8));
        (self.latency.pace[kind], self.latency.wait) =
            (blend(self.latency.pace[kind], pace), blend(self.latency.wait, timing.wait));
        self.answered += 1;
        match peers.pace[kind].is_some_and(|fastest| pace > fastest * SLOW_FACTOR + SLOW_MARGIN) {
            true => self.failed(false, now),
            false => (self.strikes, self.next_probe) = (0, None),
        }
    }

    /// `is_lasting` is for a failure that the next call would meet too, such as spent credit.
    pub fn failed(&mut self, is_lasting: bool, now: Instant) {
        self.strikes = self.strikes.saturating_add(1);
        if is_lasting || self.strikes >= STRIKES_TO_LEAVE {
            self.next_probe.get_or_insert((now + PROBES.first, PROBES.first));
        }
    }
}
