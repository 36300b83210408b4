//! The scheduler, which runs under the gate's lock and matches waiting calls with keys.

mod outcome;
mod records;

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

pub use outcome::Attempt;
use outcome::UnservedReason;
use records::{Record, Records};
use rustc_hash::FxHashMap;

use super::key::{Blocked, Grant};
use super::keyring::{Choice, Keyring};
use super::queue::{LineId, Queue, Waiter, WaiterId};
use super::{Estimate, KeyId, Limits, NEVER, Priority, Refusal, Seconds, Snapshot, Ticket};

const SWEEP_EVERY: Seconds = 60.0;
pub const LONGEST_WAIT: Seconds = 7.0 * 86_400.0;

/// The parts of a call that admission needs.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub ticket: Ticket,
    pub model: &'a str,
    pub agent: &'a str,
    pub priority: Priority,
    pub choice: Choice,
    pub tokens: Estimate,
    pub deadline: Seconds,
}

/// Identifies a queue: a caller's own key, or `None` for the pool.
type Owner = Option<KeyId>;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    owner: Owner,
    id: WaiterId,
}

pub enum Entry {
    Decided(Result<Grant, Refusal>),
    Queued(Place),
    /// The call was refused, and must wait outside the queue until this time while others try.
    StandAside(Seconds),
}

/// A queue and its timer. There is no background task: one waiter, `timer_owner`, sleeps until `wake_at`.
struct WaitQueue {
    queue: Queue,
    wake_at: Seconds,
    timer_owner: Option<WaiterId>,
}

pub struct Scheduler {
    pub(super) keyring: Keyring,
    rooms: FxHashMap<Owner, WaitQueue>,
    /// Decisions that waiters have not collected yet.
    decided: FxHashMap<WaiterId, Result<Grant, Refusal>>,
    records: Records,
    next_id: WaiterId,
    queued: usize,
    pub backing_off: usize,
    in_flight: usize,
    swept_at: Seconds,
    random: fastrand::Rng,
}

impl Scheduler {
    pub fn new(limits: Limits, pool: Vec<KeyId>) -> Self {
        Self {
            keyring: Keyring::new(limits, pool),
            rooms: FxHashMap::default(),
            decided: FxHashMap::default(),
            records: Records::default(),
            next_id: 0,
            queued: 0,
            backing_off: 0,
            in_flight: 0,
            swept_at: 0.0,
            random: fastrand::Rng::new(),
        }
    }

    pub fn reconfigure(&mut self, limits: Limits, pool: Vec<KeyId>, now: Seconds) {
        self.keyring.reconfigure(limits, pool, now);
        for owner in self.rooms.keys().copied().collect::<Vec<_>>() {
            self.dispatch(owner, now);
        }
    }

    pub fn waiting(&self) -> usize {
        self.queued + self.backing_off
    }

    pub fn snapshot(&mut self, now: Seconds) -> Snapshot {
        self.sweep_if_due(now);
        let (lanes, keys) = (self.keyring.lane_states(now), self.keyring.key_states());
        Snapshot { queued: self.waiting(), in_flight: self.in_flight, lanes, keys }
    }

    pub fn enter(&mut self, call: &Call<'_>, now: Seconds) -> Entry {
        self.sweep_if_due(now);
        let record = self.records.get(call.ticket);
        if let Some(Record { not_before, .. }) = record.filter(|record| record.not_before > now) {
            if not_before <= call.deadline {
                return Entry::StandAside(not_before);
            }
            return Entry::Decided(Err(Refusal::Timeout { retry_after: retry_after(not_before, now) }));
        }
        let owner = owner(call.choice);
        if !self.rooms.contains_key(&owner)
            && let Ok(grant) = self.keyring.acquire(call.choice, call.model, call.tokens, &mut Vec::new(), now)
        {
            self.in_flight += 1;
            return Entry::Decided(Ok(grant));
        }
        let entry = self.enqueue(call, record.is_some(), now);
        let hopeless = matches!(entry, Entry::Decided(Err(Refusal::Timeout { .. })));
        if hopeless && record.is_none() && self.keyring.recheck(call.choice, call.model, now) {
            return self.enqueue(call, false, now);
        }
        entry
    }

    fn line(&self, choice: Choice, model: Arc<str>, now: Seconds) -> LineId {
        LineId { pinned: self.keyring.only_key(choice, now), model }
    }

    fn enqueue(&mut self, call: &Call<'_>, returning: bool, now: Seconds) -> Entry {
        let place = Place { owner: owner(call.choice), id: self.next_id };
        self.next_id += 1;
        let &Call { ticket, priority, choice, tokens, deadline, .. } = call;
        let (line, agent) = (self.line(choice, call.model.into(), now), call.agent.into());
        let waiter = Waiter { ticket, line, agent, priority, choice, tokens, deadline, waker: None };
        let empty = || WaitQueue { queue: Queue::default(), wake_at: NEVER, timer_owner: None };
        self.rooms.entry(place.owner).or_insert_with(empty).queue.insert(place.id, waiter, returning);
        self.queued += 1;

        let blocked = self.serve(place.owner, Some(place.id), now);
        let entry = self.decided.remove(&place.id).map(Entry::Decided).unwrap_or_else(|| {
            let ahead = self.rooms.get(&place.owner).map_or(0, |room| room.queue.ahead_of(place.id));
            let earliest = blocked.map_or(now, |blocked| blocked.held_until + ahead as f64 / blocked.per_second);
            // Report the whole wait until the call could go, since a client that retries has the same `max_wait`.
            let retry_after = retry_after(earliest, now);
            let refusal = if earliest > deadline || deadline <= now {
                Refusal::Timeout { retry_after }
            } else if self.queued > self.keyring.limits.max_queue && !returning {
                Refusal::QueueFull { retry_after }
            } else {
                return Entry::Queued(place);
            };
            self.leave(place, now);
            Entry::Decided(Err(refusal))
        });
        self.update_timer(place.owner);
        entry
    }

    /// The decision for this waiter, or else when to poll again.
    pub fn poll(&mut self, place: Place, waker: &Waker, now: Seconds) -> (Poll<Result<Grant, Refusal>>, Seconds) {
        if self.rooms.get(&place.owner).is_some_and(|room| room.wake_at <= now) {
            self.dispatch(place.owner, now);
        }
        if let Some(verdict) = self.decided.remove(&place.id) {
            return (Poll::Ready(verdict), now);
        }
        let mut wake_at = now;
        if let Some(room) = self.rooms.get_mut(&place.owner) {
            wake_at = room.wake_at;
            if let Some(waiter) = room.queue.get_mut(place.id).filter(|waiter| waiter.deadline > now) {
                waiter.waker = Some(waker.clone());
                let alarm = if room.timer_owner == Some(place.id) { wake_at } else { NEVER };
                return (Poll::Pending, waiter.deadline.min(alarm));
            }
        }
        self.leave(place, now);
        (Poll::Ready(Err(Refusal::Timeout { retry_after: retry_after(wake_at, now) })), now)
    }

    pub fn set_tokens(&mut self, place: Place, tokens: Estimate) {
        if let Some(waiter) = self.rooms.get_mut(&place.owner).and_then(|room| room.queue.get_mut(place.id)) {
            waiter.tokens = tokens;
        }
    }

    pub fn wake_everyone(&self) {
        self.rooms.values().flat_map(|room| room.queue.wakers()).for_each(Waker::wake_by_ref);
    }

    /// Takes a waiter out, and gives back whatever it had been granted but not collected.
    pub fn leave(&mut self, place: Place, now: Seconds) {
        if let Some(Ok(mut grant)) = self.decided.remove(&place.id) {
            self.end_unserved(&mut grant, UnservedReason::Dismissed, now);
            self.release(&mut grant, false, now);
        } else if self.rooms.get_mut(&place.owner).and_then(|room| room.queue.remove(place.id)).is_some() {
            self.queued -= 1;
            self.dispatch(place.owner, now);
        }
    }

    fn dispatch_key(&mut self, key: KeyId, now: Seconds) {
        if !self.rooms.is_empty() {
            self.dispatch(Some(key), now);
            if self.keyring.in_pool(key) {
                self.dispatch(None, now);
            }
        }
    }

    fn dispatch(&mut self, owner: Owner, now: Seconds) {
        self.serve(owner, None, now);
        self.update_timer(owner);
    }

    /// Admits every call that is ready, and rejects those that cannot meet their deadline. Returns what blocks the line
    /// of `watched`.
    fn serve(&mut self, owner: Owner, watched: Option<WaiterId>, now: Seconds) -> Option<Blocked> {
        let room = self.rooms.get_mut(&owner)?;
        let queue = &mut room.queue;
        let watched = watched.and_then(|id| queue.get_mut(id)).map(|waiter| waiter.line.clone());
        let mut decide = |id, waiter: Option<Waiter>, verdict: Result<Grant, Refusal>| {
            self.queued -= 1;
            self.in_flight += usize::from(verdict.is_ok());
            self.decided.insert(id, verdict);
            waiter.and_then(|waiter| waiter.waker).into_iter().for_each(Waker::wake);
        };
        let timeout = |until| Err(Refusal::Timeout { retry_after: retry_after(until, now) });
        'again: loop {
            let (mut claimed, mut wake_at, mut report) = (Vec::new(), NEVER, None);
            for id in queue.heads() {
                let Some(&mut Waiter { choice, tokens, deadline, ref line, .. }) = queue.get_mut(id) else { continue };
                let line = line.clone();
                let blocked = match self.keyring.acquire(choice, &line.model, tokens, &mut claimed, now) {
                    Ok(grant) => {
                        decide(id, queue.serve(id), Ok(grant));
                        continue 'again;
                    }
                    Err(blocked) => blocked,
                };
                while let Some(late) = queue.due_before(&line, blocked.held_until).filter(|_| blocked.held_until > now)
                {
                    decide(late, queue.remove(late), timeout(blocked.held_until));
                }
                if blocked.not_before > deadline.max(now) {
                    if let Some(waiter) = queue.remove(id) {
                        decide(id, Some(waiter), timeout(blocked.not_before));
                    }
                    continue 'again;
                }
                if blocked.needs_tokens {
                    queue.waits_for_tokens(id);
                }
                wake_at = wake_at.min(blocked.retry_at);
                report = report.or((watched.as_ref() == Some(&line)).then_some(blocked));
            }
            if wake_at < room.wake_at || room.wake_at <= now {
                room.timer_owner = None;
            }
            room.wake_at = wake_at;
            return report;
        }
    }

    /// Removes an empty queue, or ensures that one of its waiters wakes in time.
    fn update_timer(&mut self, owner: Owner) {
        let Some(room) = self.rooms.get_mut(&owner) else { return };
        if room.queue.is_empty() {
            self.rooms.remove(&owner);
        } else if room.timer_owner.and_then(|id| room.queue.get_mut(id)).is_none() {
            // The newest waiter is likely to stay the longest.
            room.timer_owner = room.queue.newest();
            if let Some(waker) = room.timer_owner.and_then(|id| room.queue.get_mut(id)?.waker.as_ref()) {
                waker.wake_by_ref();
            }
        }
    }

    fn sweep_if_due(&mut self, now: Seconds) {
        if now - self.swept_at >= SWEEP_EVERY || self.keyring.is_crowded() {
            self.swept_at = now;
            self.keyring.sweep(now);
            self.records.sweep(now);
        }
    }
}

#[cfg(test)]
impl Scheduler {
    /// The numbers of keys, lanes, queues, uncollected decisions and records.
    pub fn sizes(&self) -> [usize; 5] {
        let (keys, lanes) = self.keyring.sizes();
        [keys, lanes, self.rooms.len(), self.decided.len(), self.records.len()]
    }

    pub fn tries(&self) -> usize {
        self.keyring.tries
    }
}

fn owner(choice: Choice) -> Owner {
    match choice {
        Choice::Own(key) => Some(key),
        Choice::Any { .. } | Choice::Pinned(_) | Choice::Pooled(_) => None,
    }
}

/// The wait to report to the caller. It is one second if the real wait is shorter or unknown.
fn retry_after(until: Seconds, now: Seconds) -> Duration {
    Duration::from_secs_f64(if until.is_finite() { (until - now).clamp(1.0, LONGEST_WAIT) } else { 1.0 })
}
