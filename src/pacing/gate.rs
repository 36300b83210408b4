//! The async interface to the scheduler: locking, the clock and waiting.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::ready;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

use super::key::Grant;
use super::scheduler::{Call, Entry, LONGEST_WAIT, Place, Scheduler};
use super::{Estimate, KeyId, Limits, Permit, Refusal, Request, Seconds, Snapshot};

/// Callers choose the names of models and agents. Only this many bytes of one are kept.
const MAX_NAME: usize = 256;
const AVOIDED_FOR: Seconds = 120.0;

/// Admits calls to one upstream.
pub struct Gate {
    scheduler: Mutex<Scheduler>,
    epoch: Instant,
    // These let a request's tokens be estimated outside the lock, and only when they are needed.
    tokens_configured: AtomicBool,
    tokens_announced: AtomicBool,
}

struct Entered {
    entry: Entry,
    /// Whether the call's tokens were estimated.
    estimated: bool,
}

impl Gate {
    /// With an empty pool, callers bring their own keys.
    pub fn new(limits: Limits, pool: Vec<KeyId>) -> Arc<Self> {
        Arc::new(Self {
            epoch: Instant::now(),
            tokens_configured: AtomicBool::new(limits.tpm.is_some()),
            tokens_announced: AtomicBool::new(false),
            scheduler: Mutex::new(Scheduler::new(limits, pool)),
        })
    }

    /// Applies new limits and keys, keeping the waiting calls and the learned limits.
    pub fn reconfigure(&self, limits: Limits, pool: Vec<KeyId>) {
        let (mut scheduler, now) = self.lock();
        self.tokens_configured.store(limits.tpm.is_some(), Relaxed);
        scheduler.reconfigure(limits, pool, now);
        scheduler.wake_everyone();
    }

    /// Waits for the call's turn. A call that need not wait is admitted even past its deadline. Dropping the future
    /// leaves the queue.
    pub async fn admit(self: &Arc<Self>, request: &Request<'_>) -> Result<Permit, Refusal> {
        // The wait is boxed, so that the calls that never wait do not carry its timer around.
        let waiting = match self.enter(request) {
            Entered { entry: Entry::Decided(verdict), .. } => {
                return verdict.map(|grant| Permit::new(self, grant, request));
            }
            entered => Box::pin(self.wait(request, entered)),
        };
        waiting.await
    }

    /// The same count as in a snapshot, but much cheaper.
    pub fn queued(&self) -> usize {
        self.scheduler.lock().waiting()
    }

    /// A pool key on which to retry a call that the keys in `tried` were refused for.
    pub fn untried_key(&self, tried: &[KeyId], model: &str) -> Option<KeyId> {
        let (scheduler, now) = self.lock();
        scheduler.keyring.untried_key(tried, shorten(model), now)
    }

    /// Makes calls for `model` prefer other keys to these, for a while.
    pub fn avoid(&self, keys: &[KeyId], model: &str) {
        let (mut scheduler, now) = self.lock();
        for key in keys {
            scheduler
                .keyring
                .lane(*key, shorten(model), now)
                .into_iter()
                .for_each(|lane| lane.avoided_until = now + AVOIDED_FOR);
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let (mut scheduler, now) = self.lock();
        let mut snapshot = scheduler.snapshot(now);
        drop(scheduler);
        snapshot.lanes.sort_by(|a, b| (a.key, &a.model).cmp(&(b.key, &b.model)));
        snapshot
    }

    /// The clock is read under the lock, so the scheduler never sees it run backwards.
    pub(super) fn lock(&self) -> (MutexGuard<'_, Scheduler>, Seconds) {
        (self.scheduler.lock(), self.seconds(Instant::now()))
    }

    fn seconds(&self, moment: Instant) -> Seconds {
        moment.saturating_duration_since(self.epoch).as_secs_f64()
    }

    /// Rounds up, so that a timer never fires early.
    fn instant(&self, moment: Seconds, now: Seconds) -> Instant {
        self.epoch + Duration::from_secs_f64(moment.clamp(now, now + LONGEST_WAIT) + 1e-7)
    }

    fn limits_tokens(&self) -> bool {
        self.tokens_configured.load(Relaxed) || self.tokens_announced.load(Relaxed)
    }

    /// Makes waiting calls estimate their tokens when the upstream first announces a token limit.
    pub(super) fn note_token_limit(&self, scheduler: &Scheduler) {
        if !self.tokens_announced.swap(true, Relaxed) {
            scheduler.wake_everyone();
        }
    }

    fn enter(&self, request: &Request<'_>) -> Entered {
        let estimated = self.limits_tokens();
        let call = Call {
            ticket: request.ticket,
            model: shorten(request.model),
            agent: shorten(request.agent),
            priority: request.priority,
            choice: request.choice,
            tokens: if estimated { (request.tokens)() } else { Estimate::default() },
            deadline: self.seconds(request.deadline),
        };
        let (mut scheduler, now) = self.lock();
        Entered { entry: scheduler.enter(&call, now), estimated }
    }

    async fn wait(self: &Arc<Self>, request: &Request<'_>, mut entered: Entered) -> Result<Permit, Refusal> {
        loop {
            let Entered { entry, estimated } = entered;
            let verdict = match entry {
                Entry::Decided(verdict) => verdict,
                Entry::Queued(place) => self.wait_in_queue(request, place, estimated).await,
                Entry::StandAside(until) => {
                    let _counted = BackingOff::new(self);
                    sleep_until(self.instant(until, self.seconds(Instant::now()))).await;
                    entered = self.enter(request);
                    continue;
                }
            };
            return verdict.map(|grant| Permit::new(self, grant, request));
        }
    }

    async fn wait_in_queue(&self, request: &Request<'_>, place: Place, mut estimated: bool) -> Result<Grant, Refusal> {
        let mut queued = Queued { gate: self, place: Some(place) };
        let mut timer = pin!(sleep_until(self.epoch));
        poll_fn(|context| {
            loop {
                // A token limit may be announced during the wait.
                let tokens = (!estimated && self.limits_tokens()).then(request.tokens);
                let (mut scheduler, now) = self.lock();
                if let Some(tokens) = tokens {
                    scheduler.set_tokens(place, tokens);
                    estimated = true;
                }
                let (verdict, look_again) = scheduler.poll(place, context.waker(), now);
                drop(scheduler);
                if verdict.is_ready() {
                    queued.place = None;
                    return verdict;
                }
                timer.as_mut().reset(self.instant(look_again, now));
                ready!(timer.as_mut().poll(context));
            }
        })
        .await
    }
}

fn shorten(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME)]
}

/// Gives up a place in the queue if its future is dropped.
struct Queued<'a> {
    gate: &'a Gate,
    place: Option<Place>,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            let (mut scheduler, now) = self.gate.lock();
            scheduler.leave(place, now);
        }
    }
}

/// Counts a call as queued while it waits outside the queue.
struct BackingOff<'a>(&'a Gate);

impl<'a> BackingOff<'a> {
    fn new(gate: &'a Gate) -> Self {
        gate.scheduler.lock().backing_off += 1;
        Self(gate)
    }
}

impl Drop for BackingOff<'_> {
    fn drop(&mut self) {
        self.0.scheduler.lock().backing_off -= 1;
    }
}
