//! Infers a hidden limit from refusals alone. A pure state machine: the caller supplies events and their times.
//!
//! A lane starts unlimited. Each refusal pauses it briefly (`congestion`, `hold`), unless it looks random (`noise`).
//! After several refusals the lane is paced (`rate`). If refusals keep coming at the same number of calls in flight, it
//! is capped instead (`concurrency`). A limit that has delayed no call for a while is removed. If slowing down does not
//! reduce refusals (`random_refusals`), they are all treated as random and the lane speeds up.
//!
//! A call counts as passed from when it is sent until it is refused, so slow replies do not delay measurements.

mod concurrency;
mod congestion;
mod hold;
mod noise;
mod random_refusals;
mod rate;

use concurrency::Cap;
use congestion::CongestionEvent;
pub use congestion::Refused;
use hold::Hold;
pub use hold::ProbeBackoff;
use noise::NoiseFilter;
use random_refusals::RandomRefusalDetector;
use rate::Pace;

use super::{NEVER, Seconds};

const FORGET_AFTER: Seconds = 120.0;
/// How many times in one run of refusals a finished call may trigger an early probe.
const EARLY_PROBES: u32 = 2;

/// A record of a sent call, passed back with its outcome.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub at: Seconds,
    /// How many calls had been sent, refused and finished before this one.
    number: u64,
    refused: u64,
    finished: u64,
}

/// A snapshot of the counters at a refusal.
#[derive(Clone, Copy, Debug)]
struct RefusalPoint {
    at: Seconds,
    number: u64,
    /// How many calls were sent before the refused one, and not refused.
    passed: f64,
    /// Bounds on the calls that the upstream was serving. Some in flight at sending had ended before the refusal.
    most_in_flight: u32,
    least_in_flight: u32,
}

impl RefusalPoint {
    fn same_level(self, other: Self) -> bool {
        self.least_in_flight <= other.most_in_flight && other.least_in_flight <= self.most_in_flight
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct LimitEstimate {
    /// Not enforced while there is a cap.
    pace: Option<Pace>,
    cap: Option<Cap>,
    /// How many consecutive refusals came at the same number of calls in flight.
    agreeing: u32,
    /// Caps that proved wrong. Each makes the next harder to adopt.
    wrong_caps: u32,
    /// The most calls that the upstream has been seen to serve at once.
    served_at_once: u32,
}

#[derive(Debug, Default)]
pub struct Controller {
    sent: u64,
    refused: u64,
    finished: u64,
    hold: Hold,
    belief: LimitEstimate,
    congestion: Option<Box<CongestionEvent>>,
    noise: NoiseFilter,
    random_refusals: RandomRefusalDetector,
    /// The counters from one to two seconds ago, and from up to a second ago.
    checkpoints: [Sent; 2],
    /// The minimum time between tries at a higher limit. It grows with the observed cost of a refusal.
    step: Seconds,
    /// How long a call that passes takes, on average.
    duration: Option<Seconds>,
    /// When a refusal or the learned limit last held a call back.
    bound_at: Seconds,
    /// When the latest call that is known to have passed was sent.
    passed_at: Seconds,
}

impl Controller {
    pub fn in_flight(&self) -> u32 {
        u32::try_from(self.sent - self.refused - self.finished).unwrap_or(u32::MAX)
    }

    /// When the next call may be sent, or `NEVER` if another must finish first.
    pub fn ready_at(&mut self, now: Seconds) -> Seconds {
        self.forget_if_stale(now);
        if let Some(pace) = &mut self.belief.pace {
            pace.ask(now);
        }
        self.hold.ready_at().max(match (&self.belief.cap, &self.belief.pace) {
            (Some(cap), _) if !cap.allows(self.in_flight()) => NEVER,
            (None, Some(pace)) => pace.ready_at(),
            _ => now,
        })
    }

    /// The earliest time that any call can be sent.
    pub fn held_until(&self) -> Seconds {
        if self.may_probe_early() && self.in_flight() > 0 { self.hold.asked_until() } else { self.hold.until() }
    }

    /// When the call after a refusal is expected to go.
    pub fn next_probe(&self, now: Seconds) -> Seconds {
        let paced = self.belief.pace.filter(|_| self.belief.cap.is_none()).map_or(now, |pace| pace.ready_at());
        self.held_until().max(paced).max(now)
    }

    /// The learned rate and concurrency, of which one at most applies.
    pub fn learned(&mut self, now: Seconds) -> (Option<f64>, Option<u32>) {
        self.forget_if_stale(now);
        let cap = self.belief.cap.map(|cap| cap.limit());
        (self.belief.pace.filter(|_| cap.is_none()).map(|pace| pace.per_second()), cap)
    }

    pub fn passed_since(&self, moment: Seconds) -> bool {
        self.passed_at >= moment
    }

    pub fn refuses_at_random(&self) -> bool {
        self.noise.are_common()
    }

    /// Drops a long pause so that one call can test the limit, and returns whether it did. The learned limits are reset
    /// too, since the refusals behind such a pause do not measure a rate.
    pub fn recheck(&mut self, now: Seconds) -> bool {
        let is_lifted = self.hold.recheck(now);
        if is_lifted {
            self.forget();
        }
        is_lifted
    }

    pub fn send(&mut self, now: Seconds) -> Sent {
        let call = Sent { at: now, number: self.sent, refused: self.refused, finished: self.finished };
        match now - self.checkpoints[1].at {
            _ if self.sent == 0 => self.checkpoints = [call; 2],
            ..1.0 => {}
            ..2.0 => self.checkpoints = [self.checkpoints[1], call],
            _ => self.checkpoints = [call; 2],
        }
        self.sent += 1;
        self.noise.send(self.in_flight());
        let was_held = self.hold.is_active();
        if let Some(probe_at) = self.hold.send(call.number, now) {
            self.passed_at = probe_at;
        }
        let (in_flight, verdict) = (self.in_flight(), self.hold.verdict());
        if let Some(cap) = &mut self.belief.cap {
            cap.send(in_flight, 1.5 * self.step, verdict, now);
        } else if let Some(pace) = &mut self.belief.pace {
            if was_held {
                pace.resume(self.hold.needed_until(), now);
            }
            if pace.send(self.step, verdict, now) {
                self.bound_at = now;
            }
        }
        call
    }

    pub fn accepted(&mut self, call: Sent) {
        self.passed_at = self.passed_at.max(call.at);
        self.hold.answered(call.number, true);
    }

    /// Ends any call that was not refused.
    pub fn finished(&mut self, call: Sent, now: Seconds) {
        if self.belief.cap.is_some_and(|cap| self.in_flight() >= cap.limit()) {
            self.bound_at = now;
        }
        self.finished += 1;
        self.duration = Some(self.duration.map_or(now - call.at, |average| 0.9 * average + 0.1 * (now - call.at)));
        self.hold.answered(call.number, false);
        // If the limit is on concurrency, there is room now.
        if self.hold.until() > now
            && self.may_probe_early()
            && let Some(congestion) = self.congestion.as_mut().filter(|congestion| congestion.streak > 0)
            && call.number < congestion.next_number
        {
            congestion.early_probes += 1;
            self.hold.lift_backoff();
        }
    }

    /// Ends a call whose refusal says nothing about the lane.
    pub fn dismissed(&mut self, call: Sent) {
        self.refused += 1;
        self.hold.answered(call.number, false);
    }

    fn may_probe_early(&self) -> bool {
        self.congestion.as_ref().is_some_and(|congestion| congestion.early_probes < EARLY_PROBES)
    }

    fn forget_if_stale(&mut self, now: Seconds) {
        let at_cap = self.belief.cap.is_some_and(|cap| self.in_flight() >= cap.limit());
        if self.congestion.is_some() && !at_cap && now - self.bound_at.max(self.hold.ready_at()) > FORGET_AFTER {
            self.forget();
        }
    }

    fn forget(&mut self) {
        (self.belief, self.congestion, self.step) = (LimitEstimate::default(), None, 0.0);
        self.random_refusals = RandomRefusalDetector::default();
    }
}
