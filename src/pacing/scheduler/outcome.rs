//! Records a call's outcome: the upstream's answer, the tokens used, and the release of its permit.

use std::sync::Arc;
use std::time::Duration;

use super::records::Record;
use super::{LONGEST_WAIT, Scheduler, owner};
use crate::pacing::announced::Readings;
use crate::pacing::controller::{ProbeBackoff, Refused};
use crate::pacing::key::Grant;
use crate::pacing::keyring::Choice;
use crate::pacing::{Feedback, KeyAdvice, Seconds, Ticket, may_be_too_large};
use crate::units::Usage;

/// Why a call was not served.
pub enum UnservedReason {
    Refused(Refused),
    /// Never sent, or rejected for a reason other than the lane's limits.
    Dismissed,
    /// The call failed after passing the upstream's limits, so it counts against them.
    Failed,
}

/// One attempt at a call.
pub struct Attempt<'a> {
    pub grant: &'a mut Grant,
    pub ticket: Ticket,
    pub choice: Choice,
    pub size: u64,
}

impl Scheduler {
    /// Records the upstream's answer. Any answer but acceptance frees the call's slot.
    pub fn answered(&mut self, attempt: Attempt<'_>, answer: Feedback, readings: &Readings, now: Seconds) -> KeyAdvice {
        let Attempt { grant, ticket, choice, size } = attempt;
        let mut next = KeyAdvice::Done;
        match answer {
            Feedback::Accepted => {}
            Feedback::Failed => self.end_unserved(grant, UnservedReason::Failed, now),
            Feedback::Throttled { retry_after } => {
                let retry_after = retry_after.map_or(0.0, |wait| wait.as_secs_f64().min(LONGEST_WAIT));
                self.throttled(Attempt { grant, ticket, choice, size }, retry_after, now);
            }
            Feedback::KeyRevoked | Feedback::KeyExhausted => {
                self.end_unserved(grant, UnservedReason::Dismissed, now);
                if let Some(key) = self.keyring.key(grant.key).filter(|_| owner(choice).is_none()) {
                    key.start_cooldown(if answer == Feedback::KeyRevoked { "revoked" } else { "exhausted" }, now);
                }
                if owner(choice).is_none() && self.keyring.has_healthy_key() {
                    self.records
                        .keep(ticket, Record { refused_at: now, ..self.records.get(ticket).unwrap_or_default() });
                    next = KeyAdvice::AnotherKey;
                }
            }
        }
        if let Some(key) = self.keyring.key(grant.key) {
            if answer == Feedback::Accepted {
                key.worked(grant.sent.at);
            }
            if let Some(lane) = key.lanes.get_mut(&grant.model) {
                lane.announced.hear(readings, &grant.charge, grant.sent.at, now);
                if answer == Feedback::Accepted {
                    lane.controller.accepted(grant.sent);
                    lane.note_size(size);
                }
            }
        }
        if answer == Feedback::Accepted {
            self.records.forget(ticket);
        }
        self.dispatch_key(grant.key, now);
        next
    }

    fn throttled(&mut self, Attempt { grant, ticket, choice, size }: Attempt<'_>, retry_after: Seconds, now: Seconds) {
        let line = self.line(choice, Arc::clone(&grant.model), now);
        let waiting = self.rooms.get(&owner(choice)).map_or(0, |room| room.queue.waiting_in(&line));
        let backoff = ProbeBackoff::new(self.keyring.limits.base_delay, self.keyring.limits.max_delay);
        let mut record = self.records.get(ticket).unwrap_or_default();
        let refusal =
            Refused { retry_after, first_time: record.refusals == 0, backoff: backoff.shared_by(1 + waiting) };
        // In a pool, pausing the lane moves the call to another key. The last open key stays open for smaller calls.
        let has_other_key = line.pinned.is_none() && self.keyring.has_other_open_key(grant.key, &grant.model, now);
        let Some(lane) = self.keyring.lane(grant.key, &grant.model, now) else { return };
        let waits_alone =
            !has_other_key && may_be_too_large(size, Duration::from_secs_f64(retry_after)) && lane.is_outsized(size);
        let controller = &mut lane.controller;
        record.singled_out |= record.refusals >= 2 && controller.passed_since(record.refused_at);
        // Random refusals hit some calls repeatedly, and every refusal must count for a limit to be detected.
        record.singled_out &= !controller.refuses_at_random();
        record.singled_out |= waits_alone;
        let is_sporadic = !record.singled_out && controller.excuses(grant.sent, refusal);
        let delay = backoff.delay(record.refusals, &mut self.random).max(retry_after);
        let lane_waits = is_sporadic && waiting > 0 && controller.wait_out_sporadic(delay, now);

        let is_dismissed = is_sporadic || record.singled_out;
        self.end_unserved(
            grant,
            if is_dismissed { UnservedReason::Dismissed } else { UnservedReason::Refused(refusal) },
            now,
        );
        record.not_before = if lane_waits {
            now
        } else if is_dismissed {
            now + delay
        } else if record.refusals > 0 {
            // Let another call probe next. Its result shows whether this call or the lane is at fault.
            let lane = self.keyring.lane(grant.key, &grant.model, now).filter(|_| line.pinned.is_some());
            let next_probe = lane.map_or(now, |lane| lane.controller.next_probe(now));
            next_probe + backoff.delay(0, &mut self.random)
        } else {
            now
        };
        self.records.keep(ticket, Record { refusals: record.refusals.saturating_add(1), refused_at: now, ..record });
    }

    /// Frees the slot and the tokens of a call that the upstream did not serve.
    pub(super) fn end_unserved(&mut self, grant: &mut Grant, fate: UnservedReason, now: Seconds) {
        let Some(key) = self.keyring.key(grant.key) else { return };
        key.settle(grant, 0.0, now);
        key.in_flight -= 1;
        self.in_flight -= 1;
        if let Some(lane) = key.lanes.get_mut(&grant.model) {
            match fate {
                UnservedReason::Refused(refusal) => lane.controller.refused(grant.sent, refusal, &mut self.random, now),
                UnservedReason::Dismissed => lane.controller.dismissed(grant.sent),
                UnservedReason::Failed => return lane.controller.finished(grant.sent, now),
            }
            lane.announced.refund(&mut grant.charge, now);
        }
    }

    pub fn settle(&mut self, grant: &mut Grant, used: Usage, now: Seconds) {
        let Some(key) = self.keyring.key(grant.key) else { return };
        key.settle(grant, used.all_input() as f64 + used.output as f64, now);
        if let Some(lane) = key.lanes.get_mut(&grant.model) {
            lane.announced.settle(&grant.charge, used, now);
        }
    }

    /// Releases a permit. Tokens that are still reserved count as used.
    pub fn release(&mut self, grant: &mut Grant, holds_slot: bool, now: Seconds) {
        let Some(key) = self.keyring.key(grant.key) else { return };
        key.settle(grant, grant.reserved, now);
        key.in_flight -= u32::from(holds_slot);
        self.in_flight -= usize::from(holds_slot);
        if let Some(lane) = key.lanes.get_mut(&grant.model) {
            (lane.permits, lane.used_at) = (lane.permits - 1, now);
            if holds_slot {
                lane.controller.finished(grant.sent, now);
            }
        }
        self.dispatch_key(grant.key, now);
    }
}
