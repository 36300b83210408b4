//! An SDK that times out hangs up and sends the same request again. The first call is kept for it to adopt.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Calls, digest};
use crate::call::{Call, Handler, Outcome, Request, Step};
use crate::layers::route::answering_model;
use crate::store::Digest;

/// Past this many, a call whose caller leaves is cancelled at once.
const MAX_ORPHANS: usize = 10_000;

#[derive(Default)]
pub struct Orphans {
    /// Read without the lock, so that a request is hashed only while there is something to adopt.
    count: AtomicUsize,
    /// Each orphan's task waits to be told where to send its call.
    waiting: Mutex<HashMap<Digest, Vec<oneshot::Sender<oneshot::Sender<Running>>>>>,
}

struct Running {
    /// The request that began the call.
    origin: Arc<Request>,
    outcome: BoxFuture<'static, Outcome>,
}

/// Runs `call`. With `keep_for`, it may adopt an orphan, and becomes one if its own caller leaves.
pub async fn run<H: Handler>(calls: &Arc<Calls>, inner: &Arc<H>, call: Call, keep_for: Option<Duration>) -> Outcome {
    let start = |call: Call| {
        let inner = inner.clone();
        Running { origin: call.request.clone(), outcome: Box::pin(async move { inner.call(call).await }) }
    };
    let Some(keep_for) = keep_for else { return start(call).outcome.await };
    let mut parent = Parent { calls, keep_for, call: call.clone(), running: None };
    if calls.orphans.count.load(Ordering::Relaxed) > 0
        && let Some(orphan) = calls.orphans.adopt(&identity(&call).await).await
    {
        let origin = orphan.origin.clone();
        origin.waiting.store(1, Ordering::Relaxed);
        // If it failed, this request is the retry that it deserves.
        if let Ok(mut reply) = parent.wait_for(orphan).await {
            calls.telemetry.metrics.idempotency.with_label_values(&["adopted"]).inc();
            call.trace().note(Step::Replayed { how: "adopted" });
            let saved = origin.trace.record().known_cost();
            calls.note_saving(&call.request, &answering_model(&reply, call.payload.model()), saved);
            reply.headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
            return Ok(reply);
        }
    }
    parent.wait_for(start(call)).await
}

/// A retry has the very same bytes.
fn identity(call: &Call) -> BoxFuture<'static, Digest> {
    let request = call.request.clone();
    call.on_payload(move |payload| {
        let (path, query) = (request.endpoint.path(), request.endpoint.query().unwrap_or_default());
        digest(&[&request.caller.scope, path.as_bytes(), query.as_bytes(), &payload.bytes])
    })
}

/// The request that is waiting for a call. Dropped while it waits, it leaves an orphan.
struct Parent<'a> {
    calls: &'a Arc<Calls>,
    keep_for: Duration,
    call: Call,
    running: Option<Running>,
}

impl Parent<'_> {
    async fn wait_for(&mut self, running: Running) -> Outcome {
        let outcome = (&mut self.running.insert(running).outcome).await;
        self.running = None;
        outcome
    }
}

impl Drop for Parent<'_> {
    fn drop(&mut self) {
        let Some(running) = self.running.take().filter(|running| running.origin.trace.record().under_way > 0) else {
            return;
        };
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
    let adopter = tokio::select! {
        adopter = &mut adoption => adopter,
        outcome = &mut running.outcome => {
            if outcome.is_err() {
                return;
            }
            running.outcome = Box::pin(std::future::ready(outcome));
            adoption.await
        }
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
