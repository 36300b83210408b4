//! An SDK that times out hangs up and sends the same request again. The first call is kept for it to adopt.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::{Calls, hedge};
use crate::call::{Call, Outcome, Request};
use crate::layers::route::answering_model;
use crate::layers::support::async_layer::Next;
use crate::runtime::digest;
use crate::store::Digest;
use crate::telemetry::Step;

/// Past this many, a call whose caller leaves is cancelled at once.
const MAX_ORPHANS: usize = 10_000;
const MAX_ADOPTIONS: u32 = 2;

#[derive(Default)]
pub struct Orphans {
    /// Read without the lock, so that a request is hashed only while there is something to adopt.
    count: AtomicUsize,
    /// Each orphan's task waits to be told where to send its call.
    waiting: Mutex<HashMap<Digest, Vec<oneshot::Sender<oneshot::Sender<Running>>>>>,
}

struct Running {
    /// The latest request that waited for it.
    origin: Arc<Request>,
    /// `None` for a stream, which is cancelled with its caller. Its retry learns only that it hung.
    outcome: Option<BoxFuture<'static, Outcome>>,
    history: History,
}

#[derive(Clone, Copy, Default)]
struct History {
    adoptions: u32,
    /// How many callers left because they timed out, or may have. A caller who cancels says nothing of the call.
    timeouts: u32,
    surely_timed_out: bool,
}

/// Runs `call`. It may adopt an orphan, and becomes one for `keep_for` if its own caller leaves.
pub async fn run(calls: &Arc<Calls>, next: &Next, call: Call, keep_for: Duration) -> Outcome {
    let mut orphan = None;
    if calls.orphans.count.load(Ordering::Relaxed) > 0 {
        orphan = calls.orphans.adopt(&identity(&call).await).await;
    }
    let (history, outcome): (_, BoxFuture<'static, Outcome>) = match orphan {
        Some(orphan) => (
            History { adoptions: orphan.history.adoptions + 1, ..orphan.history },
            Box::pin(race(calls.clone(), next.clone(), call.clone(), orphan)),
        ),
        None => (History::default(), next.run(call.clone())),
    };
    let mut parent = Parent { calls, keep_for, call, history, outcome: None };
    let outcome = parent.outcome.insert(outcome).await;
    parent.outcome = None;
    outcome
}

/// Waits for an adopted call, and in time makes a new one too.
async fn race(calls: Arc<Calls>, next: Next, call: Call, orphan: Running) -> Outcome {
    let Running { origin, outcome, history } = orphan;
    let second = if history.surely_timed_out || history.timeouts > 1 { call.hedge() } else { call.clone() };
    let Some(adopted) = outcome else { return next.run(second).await };
    origin.waiting.store(1, Ordering::Relaxed);
    let request = call.request.clone();
    let adopted_failed = Notify::new();
    let own = async {
        let own = tokio::select! {
            () = hedge::due(&call, history.timeouts) => second,
            // The adopted call failed, so this request is an ordinary retry.
            () = adopted_failed.notified() => call.clone(),
        };
        next.run(own).await
    };
    let adopted = async { adopted.await.map_err(|_| adopted_failed.notify_one()) };
    let mut reply = tokio::select! {
        biased;
        Ok(reply) = adopted => reply,
        outcome = own => return outcome,
    };
    calls.telemetry.metrics.idempotency.with_label_values(&["adopted"]).inc();
    call.trace().note(Step::Replayed { how: "adopted" });
    let saved = origin.trace.record().known_cost();
    calls.note_saving(&request, &answering_model(&reply, call.payload.model()), saved);
    reply.headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
    Ok(reply)
}

/// The digest that matches a retry to its orphan. A retry has the same bytes, and is fitted in the same way.
fn identity(call: &Call) -> BoxFuture<'static, Digest> {
    let request = call.request.clone();
    call.on_payload(move |payload| {
        let (path, query) = (request.endpoint.path(), request.endpoint.query().unwrap_or_default());
        let fitting = format!("{:?}{} {}", request.context_mode, request.document_names(), request.caller.agent);
        digest(&[&request.caller.scope, path.as_bytes(), query.as_bytes(), fitting.as_bytes(), &payload.bytes])
    })
}

/// The request that is waiting for a call. Dropped while it waits, it leaves an orphan.
struct Parent<'a> {
    calls: &'a Arc<Calls>,
    keep_for: Duration,
    call: Call,
    history: History,
    outcome: Option<BoxFuture<'static, Outcome>>,
}

impl Drop for Parent<'_> {
    fn drop(&mut self) {
        let Some(outcome) = self.outcome.take() else { return };
        let origin = self.call.request.clone();
        let (is_upstream, timed_out) = (origin.trace.record().under_way > 0, origin.has_timed_out());
        let outcome = Some(outcome).filter(|_| !self.call.payload.stream && self.history.adoptions < MAX_ADOPTIONS);
        if !(is_upstream || self.history.adoptions > 0) || !(outcome.is_some() || timed_out) {
            return;
        }
        self.history.timeouts += u32::from(timed_out || origin.gives_up_at.is_none());
        self.history.surely_timed_out |= timed_out;
        let running = Running { origin, outcome, history: self.history };
        let orphans = &self.calls.orphans;
        let is_usable = !std::thread::panicking() && tokio::runtime::Handle::try_current().is_ok();
        if !is_usable || orphans.count.load(Ordering::Relaxed) >= MAX_ORPHANS {
            return;
        }
        running.origin.waiting.store(0, Ordering::Relaxed);
        orphans.count.fetch_add(1, Ordering::Relaxed);
        let (calls, identity, until) = (self.calls.clone(), identity(&self.call), Instant::now() + self.keep_for);
        tokio::spawn(async move {
            let (identity, (offer, adoption)) = (identity.await, oneshot::channel());
            calls.orphans.waiting.lock().entry(identity).or_default().push(offer);
            keep(running, adoption, until).await;
            calls.orphans.forget(&identity);
        });
    }
}

/// Drives an orphan until it is adopted or its time is up.
async fn keep(mut running: Running, adoption: oneshot::Receiver<oneshot::Sender<Running>>, until: Instant) {
    let mut adoption = std::pin::pin!(tokio::time::timeout_at(until, adoption));
    let adopter = match &mut running.outcome {
        None => adoption.await,
        Some(call) => tokio::select! {
            adopter = &mut adoption => adopter,
            outcome = &mut *call => {
                if outcome.is_err() {
                    return;
                }
                *call = Box::pin(std::future::ready(outcome));
                adoption.await
            }
        },
    };
    if let Ok(Ok(adopter)) = adopter {
        drop(adopter.send(running));
    }
}

impl Orphans {
    async fn adopt(&self, identity: &Digest) -> Option<Running> {
        loop {
            let offer = self.waiting.lock().get_mut(identity)?.pop()?;
            let (adopter, handed_over) = oneshot::channel();
            drop(offer.send(adopter));
            if let Ok(running) = handed_over.await {
                return Some(running);
            }
        }
    }

    fn forget(&self, identity: &Digest) {
        let mut waiting = self.waiting.lock();
        let offers = waiting.entry(*identity).or_default();
        offers.retain(|offer| !offer.is_closed());
        if offers.is_empty() {
            waiting.remove(identity);
        }
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}
