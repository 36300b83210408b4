//! Works out a hidden limit from refusals alone. A pure state machine: it is told what happened and when.
//!
//! A lane starts open. Every refusal but the `strays` stops it briefly (`hold`). Once several calls have been refused
//! it is paced (`rate`); if refusals keep coming at the same number of calls in flight, it is capped instead
//! (`concurrency`); and once the limit has held nobody back for a while, it is open again.
//!
//! A call counts as passed from the moment it is sent until it is refused, so a slow reply delays no measurement.

mod concurrency;
mod hold;
mod rate;
mod strays;

use concurrency::Cap;
pub use hold::Backoff;
use hold::Hold;
use rate::Pace;
use strays::Strays;

use super::{NEVER, Seconds};

const FORGET_AFTER: Seconds = 120.0;
/// The bounds on one step of probing upward. It grows with what a refusal has been seen to cost.
const SHORTEST_STEP: Seconds = 3.0;
const LONGEST_STEP: Seconds = 90.0;
/// A longer stop is an outage or a spent quota, and says no more about the rate.
const LONGEST_WINDOW: Seconds = 60.0;
/// How often in one run of refusals the end of a call may cut the wait short.
const EARLY_PROBES: u32 = 2;

/// The controller's note of a call, handed back with the call's fate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub at: Seconds,
    number: u64,
    refused: u64,
    finished: u64,
}

/// Where things stood at a refusal.
#[derive(Clone, Copy, Debug)]
struct Mark {
    at: Seconds,
    number: u64,
    /// Calls sent before it and not refused.
    passed: f64,
    /// Calls that the upstream was serving: some that were in flight at sending had ended when the refusal came.
    most_in_flight: u32,
    least_in_flight: u32,
}

impl Mark {
    fn same_level(self, other: Self) -> bool {
        self.least_in_flight <= other.most_in_flight && other.least_in_flight <= self.most_in_flight
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Belief {
    /// Holds nothing back under a cap.
    pace: Option<Pace>,
    cap: Option<Cap>,
    /// Refusals in a row at one number of calls in flight.
    agreeing: u32,
    /// Caps that proved wrong. Each makes the next harder to adopt.
    wrong_caps: u32,
    /// The most calls that the upstream has been seen to serve at once.
    served_at_once: u32,
}

/// The refusals of calls that were all sent before the first of them was heard. They are one piece of news, so each
/// refines the same revision of `before`.
#[derive(Debug)]
struct Episode {
    /// The first call sent in the knowledge of it.
    next_number: u64,
    mark: Mark,
    previous: Option<Mark>,
    before: Belief,
    /// The pace as it was when calls stopped passing. Each refused probe corrects what was measured then.
    unmeasured: Option<Pace>,
    /// Probes refused in a row, and since when nothing has passed.
    streak: u32,
    blocked_since: Seconds,
    early_probes: u32,
    /// Of the wait before the next probe.
    doublings: u32,
}

#[derive(Debug, Default)]
pub struct Controller {
    sent: u64,
    refused: u64,
    finished: u64,
    hold: Hold,
    belief: Belief,
    episode: Option<Box<Episode>>,
    strays: Strays,
    /// A call of one to two seconds ago, and one of up to a second ago.
    checkpoints: [Sent; 2],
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

    /// When the next call may go, or never if one must end first.
    pub fn ready_at(&mut self, now: Seconds) -> Seconds {
        self.forget_if_stale(now);
        self.hold.ready_at().max(match (&self.belief.cap, &self.belief.pace) {
            (Some(cap), _) if !cap.allows(self.in_flight()) => NEVER,
            (None, Some(pace)) => pace.ready_at(),
            _ => now,
        })
    }

    /// The moment before which nothing will go, whatever happens.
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

    /// Whether a long pause was given up, so that one call can test it.
    pub fn recheck(&mut self, now: Seconds) -> bool {
        self.hold.recheck(now)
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
        self.strays.send();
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
            && let Some(episode) = self.episode.as_mut().filter(|episode| episode.streak > 0)
            && call.number < episode.next_number
        {
            episode.early_probes += 1;
            self.hold.lift_backoff();
        }
    }

    /// Whether a refusal is put down to chance, in which case the call is to be `dismissed`.
    pub fn excuses(&mut self, call: Sent, refusal: Refused) -> bool {
        let expected = match (&self.belief.cap, &self.belief.pace) {
            (Some(cap), _) => cap.is_on_trial(),
            (None, pace) => pace.is_some_and(|pace| pace.is_on_trial()),
        };
        refusal.retry_after == 0.0
            && !self.hold.is_active()
            && self.is_news(call)
            && self.strays.excuse(call.number, refusal.first_time, expected)
    }

    /// Keeps the lane for a call that was excused, if that is cheap. Returns whether it did.
    pub fn wait_for_stray(&mut self, length: Seconds, now: Seconds) -> bool {
        self.hold.pause(length, now)
    }

    fn is_news(&self, call: Sent) -> bool {
        self.episode.as_ref().is_none_or(|episode| call.number >= episode.next_number)
    }

    /// Ends a call whose refusal says nothing about the lane.
    pub fn dismissed(&mut self, call: Sent) {
        self.refused += 1;
        self.hold.answered(call.number, false);
    }

    /// Ends a refused call. `first_time` tells a newly refused request from one that keeps coming back.
    pub fn refused(&mut self, call: Sent, refusal: Refused, random: &mut fastrand::Rng, now: Seconds) {
        let mark = self.mark(call);
        self.refused += 1;
        self.bound_at = now;
        let was_held = self.hold.is_active();
        self.hold.time_refusal(now - call.at);
        self.hold.ask(now + refusal.retry_after, now);

        let is_news = self.is_news(call);
        self.strays.count(refusal.first_time, is_news && !was_held);
        if is_news {
            self.open_episode(mark, refusal.retry_after);
        } else if let Some(Episode { mark: latest, .. }) = self.episode.as_deref_mut() {
            if call.number > latest.number {
                *latest = mark;
            } else {
                latest.passed -= 1.0;
                latest.most_in_flight = latest.most_in_flight.saturating_sub(1);
                latest.least_in_flight = latest.least_in_flight.saturating_sub(1);
            }
        }
        self.count_overtakers();
        let was_open = self.belief.pace.is_none();
        self.revise();
        if let Some(episode) = self.episode.as_mut().filter(|_| was_open && self.belief.pace.is_some()) {
            // From here on the wait starts at the interval between calls.
            episode.doublings = 0;
        }
        if is_news {
            let doublings = self.episode.as_ref().map_or(0, |episode| episode.doublings);
            let interval = self.learned(now).0.map_or(0.0, f64::recip);
            self.hold.back_off(now + refusal.backoff.paced(interval).delay(doublings, random));
        }
    }

    /// Takes every refusal heard so far to be of an earlier call, which is true of an episode's last.
    fn mark(&self, call: Sent) -> Mark {
        let passed = call.number.saturating_sub(self.refused);
        let in_flight = |finished| u32::try_from(passed.saturating_sub(finished)).unwrap_or(u32::MAX);
        Mark {
            at: call.at,
            number: call.number,
            passed: call.number as f64 - self.refused.max(call.refused) as f64,
            most_in_flight: in_flight(call.finished),
            least_in_flight: in_flight(self.finished),
        }
    }

    fn open_episode(&mut self, mark: Mark, retry_after: Seconds) {
        let last = self.episode.take();
        let blocked = last.as_ref().filter(|last| mark.number == last.next_number || mark.passed <= last.mark.passed);
        let blocked_since = blocked.map_or(mark.at, |last| last.blocked_since);
        let cost = (3.0 * (mark.at - blocked_since)).max(12.0 * retry_after).max(12.0 * self.hold.verdict());
        let kept = if blocked.is_some() { self.step } else { 0.8 * self.step };
        self.step = cost.max(kept).clamp(SHORTEST_STEP, LONGEST_STEP);
        self.episode = Some(Box::new(Episode {
            next_number: self.sent,
            mark,
            previous: last.as_ref().map(|last| last.mark),
            before: self.belief,
            unmeasured: blocked.map_or(self.belief.pace.filter(|_| self.belief.cap.is_none()), |last| last.unmeasured),
            streak: blocked.map_or(0, |last| last.streak.saturating_add(1)),
            blocked_since,
            doublings: blocked.map_or(0, |last| last.doublings.saturating_add(1)),
            early_probes: blocked.map_or(0, |last| last.early_probes),
        }));
    }

    /// Calls sent together arrive in any order, so some that went after the refused one may have taken its room.
    fn count_overtakers(&mut self) {
        let in_flight = self.in_flight();
        let on_the_way = self.duration.map_or(0.0, |duration| (self.hold.latency() / duration).min(1.0));
        if let Some(Episode { mark, .. }) = self.episode.as_deref_mut() {
            mark.most_in_flight = mark.most_in_flight.max(in_flight);
            mark.least_in_flight = mark.least_in_flight.max((f64::from(in_flight) * (1.0 - on_the_way)).round() as u32);
        }
    }

    fn revise(&mut self) {
        let Some(&Episode { mark, previous, before, unmeasured, streak, blocked_since, .. }) = self.episode.as_deref()
        else {
            return;
        };
        // A window may be spent at any point, but it always opens at the same one. So measurements run between the
        // last moments at which calls were known not to pass.
        let spent = Mark { at: mark.at.max(self.hold.needed_until()).min(blocked_since + LONGEST_WINDOW), ..mark };
        let mut belief = before;
        belief.served_at_once = before.served_at_once.max(mark.least_in_flight);
        match (&mut belief.pace, previous) {
            (Some(pace), Some(previous)) => {
                match unmeasured.filter(|_| before.cap.is_none()) {
                    Some(earlier) => *pace = earlier.measured(spent),
                    None => pace.count_from(spent),
                }
                if let Some(cap) = before.cap {
                    (belief.cap, belief.agreeing) = (cap.refused(mark, previous, streak > 0), 0);
                    if belief.cap.is_none() {
                        belief.wrong_caps += 1;
                        pace.take_over();
                    }
                } else if !mark.same_level(previous) || mark.most_in_flight == 0 || !self.can_count_in_flight() {
                    belief.agreeing = 0;
                } else if streak == 0 {
                    belief.agreeing += 1;
                    // Steady pacing also keeps the number in flight steady, so it takes more to believe in a cap
                    // that the upstream has been seen to exceed.
                    let exceeded = mark.most_in_flight < belief.served_at_once;
                    let needed = (1 + 2 * u32::from(exceeded)) << belief.wrong_caps.min(4);
                    belief.cap = (belief.agreeing >= needed).then(|| Cap::new(mark));
                }
            }
            _ if self.strays.show_a_limit(self.share_refused(), streak > 1) => {
                let Sent { at: since, number, refused, .. } = self.checkpoints[0];
                let passed = (number - refused) as f64;
                belief.pace = Some(Pace::search(spent, ((mark.passed - passed).max(0.0), (mark.at - since).max(0.0))));
            }
            _ => {}
        }
        self.belief = belief;
    }

    /// Of the last second or two.
    fn share_refused(&self) -> f64 {
        (self.refused - self.checkpoints[0].refused) as f64 / (self.sent - self.checkpoints[0].number) as f64
    }

    /// Where calls spend much of their time on the way, the number in flight says little of the number being served.
    fn can_count_in_flight(&self) -> bool {
        self.duration.is_none_or(|duration| duration > 3.0 * self.hold.latency())
    }

    fn may_probe_early(&self) -> bool {
        self.episode.as_ref().is_some_and(|episode| episode.early_probes < EARLY_PROBES)
    }

    fn forget_if_stale(&mut self, now: Seconds) {
        let at_cap = self.belief.cap.is_some_and(|cap| self.in_flight() >= cap.limit());
        if self.episode.is_some() && !at_cap && now - self.bound_at.max(self.hold.ready_at()) > FORGET_AFTER {
            (self.belief, self.episode, self.step) = (Belief::default(), None, 0.0);
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Refused {
    pub retry_after: Seconds,
    pub first_time: bool,
    pub backoff: Backoff,
}
