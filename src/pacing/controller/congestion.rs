//! Handles a refusal: whether the lane pauses, for how long, and how its estimated limit changes.

use super::concurrency::Cap;
use super::rate::Pace;
use super::{Controller, LimitEstimate, ProbeBackoff, RefusalPoint, Sent};
use crate::pacing::Seconds;

/// The bounds on one step of probing upward.
const SHORTEST_STEP: Seconds = 3.0;
const LONGEST_STEP: Seconds = 90.0;
/// A longer pause means an outage or an exhausted quota, and says nothing more about the rate.
const LONGEST_WINDOW: Seconds = 60.0;

#[derive(Clone, Copy, Debug)]
pub struct Refused {
    pub retry_after: Seconds,
    /// Whether this is the request's first refusal.
    pub first_time: bool,
    pub backoff: ProbeBackoff,
}

/// The refusals of calls that were all sent before the first refusal arrived. They count as one signal, so each
/// recomputes the same update from `before`.
#[derive(Debug)]
pub struct CongestionEvent {
    /// The number of the first call sent after this event began.
    pub next_number: u64,
    mark: RefusalPoint,
    previous: Option<RefusalPoint>,
    before: LimitEstimate,
    /// The pace as it was when calls stopped passing. Each refused probe corrects what was measured then.
    unmeasured: Option<Pace>,
    /// Consecutive refused probes, and the time since which no call has passed.
    pub streak: u32,
    blocked_since: Seconds,
    pub early_probes: u32,
    /// How many times the wait before the next probe has doubled.
    doublings: u32,
}

impl Controller {
    /// Whether a refusal is treated as random. If so, end the call with `dismissed`.
    pub fn excuses(&mut self, call: Sent, refusal: Refused) -> bool {
        let expected = match (&self.belief.cap, &self.belief.pace) {
            (Some(cap), _) => cap.is_on_trial(),
            (None, pace) => pace.is_some_and(|pace| pace.is_on_trial()),
        };
        if refusal.retry_after > 0.0 || self.hold.is_active() || !self.is_news(call) {
            return false;
        }
        self.stop_slowing_if_random(call);
        self.noise.excuse(call.number, refusal.first_time, expected)
    }

    /// Restarts the rate search instead of removing the pace, so that a real limit is not hit by the whole queue at
    /// once.
    fn stop_slowing_if_random(&mut self, call: Sent) {
        if let (LimitEstimate { pace: Some(pace), cap: None, .. }, Some(congestion)) =
            (&mut self.belief, &self.congestion)
            && !self.noise.are_common()
            && let Some(rate) = pace.estimate()
            && let Some(per_second) = self.random_refusals.refused(call.number, congestion.next_number, rate)
        {
            pace.search_from(per_second);
            self.noise.expect_many();
        }
    }

    /// Pauses the lane for a randomly refused call, if that is cheap. Returns whether it did.
    pub fn wait_out_sporadic(&mut self, length: Seconds, now: Seconds) -> bool {
        self.hold.pause(length, now)
    }

    fn is_news(&self, call: Sent) -> bool {
        self.congestion.as_ref().is_none_or(|congestion| call.number >= congestion.next_number)
    }

    /// Ends a refused call.
    pub fn refused(&mut self, call: Sent, refusal: Refused, random: &mut fastrand::Rng, now: Seconds) {
        let mark = self.mark(call);
        self.refused += 1;
        self.bound_at = now;
        let was_held = self.hold.is_active();
        self.hold.time_refusal(now - call.at);
        self.hold.ask(now + refusal.retry_after, now);

        let is_news = self.is_news(call);
        if refusal.retry_after == 0.0 && self.noise.are_common() {
            self.random_refusals.was_mistaken();
        }
        self.noise.count(refusal.first_time, is_news && !was_held);
        if is_news {
            self.open_congestion(mark, refusal.retry_after);
        } else if let Some(CongestionEvent { mark: latest, .. }) = self.congestion.as_deref_mut() {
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
        if let Some(congestion) = self.congestion.as_mut().filter(|_| was_open && self.belief.pace.is_some()) {
            // The lane is now paced, so the backoff restarts from the interval between calls.
            congestion.doublings = 0;
        }
        if is_news {
            let doublings = self.congestion.as_ref().map_or(0, |congestion| congestion.doublings);
            let interval = self.learned(now).0.map_or(0.0, f64::recip);
            self.hold.back_off(now + refusal.backoff.paced(interval).delay(doublings, random));
        }
    }

    /// Assumes that all refusals so far were of earlier calls, which holds for the last one of a congestion event.
    fn mark(&self, call: Sent) -> RefusalPoint {
        let passed = call.number.saturating_sub(self.refused);
        let in_flight = |finished| u32::try_from(passed.saturating_sub(finished)).unwrap_or(u32::MAX);
        RefusalPoint {
            at: call.at,
            number: call.number,
            passed: call.number as f64 - self.refused.max(call.refused) as f64,
            most_in_flight: in_flight(call.finished),
            least_in_flight: in_flight(self.finished),
        }
    }

    fn open_congestion(&mut self, mark: RefusalPoint, retry_after: Seconds) {
        let last = self.congestion.take();
        let blocked = last.as_ref().filter(|last| mark.number == last.next_number || mark.passed <= last.mark.passed);
        let blocked_since = blocked.map_or(mark.at, |last| last.blocked_since);
        let cost = (3.0 * (mark.at - blocked_since)).max(12.0 * retry_after).max(12.0 * self.hold.verdict());
        let kept = if blocked.is_some() { self.step } else { 0.8 * self.step };
        self.step = cost.max(kept).clamp(SHORTEST_STEP, LONGEST_STEP);
        self.congestion = Some(Box::new(CongestionEvent {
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

    /// Calls sent together arrive in any order, so later ones may have taken the refused call's slot.
    fn count_overtakers(&mut self) {
        let in_flight = self.in_flight();
        let on_the_way = self.duration.map_or(0.0, |duration| (self.hold.latency() / duration).min(1.0));
        if let Some(CongestionEvent { mark, .. }) = self.congestion.as_deref_mut() {
            mark.most_in_flight = mark.most_in_flight.max(in_flight);
            mark.least_in_flight = mark.least_in_flight.max((f64::from(in_flight) * (1.0 - on_the_way)).round() as u32);
        }
    }

    /// Recomputes the estimated limits from those before the congestion event, and its latest mark.
    fn revise(&mut self) {
        let Some(&CongestionEvent { mark, previous, before, unmeasured, streak, blocked_since, .. }) =
            self.congestion.as_deref()
        else {
            return;
        };
        // A window can run out at any point, but always resets at the same one. So measure between the last moments at
        // which calls were known to be blocked.
        let spent =
            RefusalPoint { at: mark.at.max(self.hold.needed_until()).min(blocked_since + LONGEST_WINDOW), ..mark };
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
                    // Steady pacing also keeps concurrency steady, so require more evidence for a cap that the upstream
                    // has been seen to exceed.
                    let exceeded = mark.most_in_flight < belief.served_at_once;
                    let needed = (1 + 2 * u32::from(exceeded)) << belief.wrong_caps.min(4);
                    belief.cap = (belief.agreeing >= needed).then(|| Cap::new(mark));
                }
            }
            _ if self.noise.show_a_limit(self.share_refused(), streak > 1) => {
                let Sent { at: since, number, refused, .. } = self.checkpoints[0];
                let passed = (number - refused) as f64;
                belief.pace = Some(Pace::search(spent, ((mark.passed - passed).max(0.0), (mark.at - since).max(0.0))));
            }
            _ => {}
        }
        self.belief = belief;
    }

    /// The share of calls refused in the last second or two.
    fn share_refused(&self) -> f64 {
        (self.refused - self.checkpoints[0].refused) as f64 / (self.sent - self.checkpoints[0].number) as f64
    }

    /// If calls spend much of their time in transit, the number in flight is a poor measure of the number being served.
    fn can_count_in_flight(&self) -> bool {
        self.duration.is_none_or(|duration| duration > 3.0 * self.hold.latency())
    }
}
