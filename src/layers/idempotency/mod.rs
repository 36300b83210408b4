//! One upstream call for each key: duplicates join it while it runs and are replayed once it has succeeded.
//! A call with no key that its caller gave up on can still be adopted by that caller's retry.

mod adoption;
mod flight;
mod hedge;
mod spool;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::route::answering_model;
use crate::call::{Body, Buffers, Call, Code, Failure, Outcome, Request};
use crate::config::{self, ContextMode};
use crate::cost::{Entry, Event, Ledger};
use crate::dialect::{Kind, clients};
use crate::layers::support::async_layer::Next;
use crate::runtime::digest;
use crate::store::{Claim, Digest, Store};
use crate::telemetry::{Step, Telemetry};
use crate::units::Money;
use adoption::Orphans;
use flight::{Flight, Publisher};
use spool::Spill;

/// The most calls that one key has under way: the first, and the hedges of an SDK's retries.
const MAX_CALLS_PER_KEY: usize = 3;

/// The calls under way, which outlive a reload of the configuration.
pub struct Calls {
    /// Keyed by idempotency key and fingerprint. The store detects a key that is used with two fingerprints.
    flights: Mutex<HashMap<(Digest, Digest), Arc<Flight>>>,
    orphans: Orphans,
    store: Store,
    ledger: Arc<Ledger>,
    telemetry: Arc<Telemetry>,
    buffers: Buffers,
    /// Shutdown waits for these.
    tasks: TaskTracker,
}

impl Calls {
    pub fn new(
        store: Store,
        ledger: Arc<Ledger>,
        telemetry: Arc<Telemetry>,
        buffers: Buffers,
        tasks: TaskTracker,
    ) -> Self {
        Self { flights: Mutex::default(), orphans: Orphans::default(), store, ledger, telemetry, buffers, tasks }
    }

    /// Accounts for a request that another's call answered.
    fn note_saving(&self, request: &Request, model: &str, saved: Option<Money>) {
        let caller = &request.caller;
        self.ledger.record(Entry {
            agent: &caller.agent,
            client: caller.client.as_deref(),
            model,
            event: Event::Replay { saved },
        });
        request.trace.record().cost = saved.map(|_| Money::default());
    }
}

pub struct Idempotency {
    settings: config::Idempotency,
    context: config::Context,
    spill: Arc<Spill>,
    calls: Arc<Calls>,
    next: Next,
}

impl Idempotency {
    pub fn new(config: &config::Config, calls: &Arc<Calls>, next: Next) -> Self {
        Self {
            settings: config.idempotency,
            context: config.context.clone(),
            spill: Arc::new(Spill::new(config)),
            calls: calls.clone(),
            next,
        }
    }

    pub async fn call(&self, call: Call) -> Outcome {
        let endpoint = &call.request.endpoint;
        // Two identical uploads or batches are meant to be two.
        let is_repeatable = !endpoint.is_read() && !matches!(endpoint.kind, Kind::Account | Kind::Other);
        let is_keyed = call.request.idempotency_key.is_some() && !endpoint.is_read();
        if is_keyed || (self.settings.content_keys && is_repeatable) {
            return Box::pin(self.once(call)).await;
        }
        if !is_repeatable || self.settings.adopt_for.is_zero() {
            return self.next.run(call).await;
        }
        adoption::run(&self.calls, &self.next, call, self.settings.adopt_for).await
    }

    async fn once(&self, call: Call) -> Outcome {
        let (request, payload) = (call.request.clone(), call.payload.clone());
        let fingerprint = fingerprint(&call).await;
        let key = match &request.idempotency_key {
            Some((_, key)) => digest(&[&request.caller.scope, b"key", key]),
            None => digest(&[&request.caller.scope, self.content_label(&request).as_bytes(), &fingerprint]),
        };

        let (mut first, mut timeouts) = (None, 0);
        let waiter = {
            let mut flights = self.calls.flights.lock();
            match flights.get(&(key, fingerprint)) {
                Some(flight) => {
                    timeouts = request.sdk_retries().filter(|_| !flight.is_awaited()).unwrap_or(0);
                    flight.join()
                }
                None => {
                    let (hedge, hedges) = mpsc::channel(1);
                    let (flight, waiter) = Flight::begin(request.clone(), hedge);
                    flights.insert((key, fingerprint), flight.clone());
                    first = Some((Publisher::new(self.calls.clone(), (key, fingerprint), flight), hedges));
                    waiter
                }
            }
        };
        if let Some((publisher, hedges)) = first {
            // A task of its own, so that the call runs on if its caller leaves.
            self.calls.tasks.spawn(run_once(self.next.clone(), call.clone(), hedges, publisher, self.spill.clone()));
        }

        let (mut outcome, answered_by) = tokio::select! {
            biased;
            answer = waiter.outcome() => answer,
            () = hedge::due(&call, timeouts), if timeouts > 0 => {
                waiter.hedge(&call);
                waiter.outcome().await
            }
        };
        let is_conflict =
            outcome.as_ref().is_err_and(|failure| matches!(failure.own, Some((Code::IDEMPOTENCY_KEY_CONFLICT, _))));
        let result = match () {
            () if is_conflict => "conflict",
            () if answered_by.is_none() => "replayed",
            () if answered_by == Some(request.id) => "new",
            () => "joined",
        };
        self.calls.telemetry.metrics.idempotency.with_label_values(&[result]).inc();
        if let ("replayed" | "joined", Ok(reply)) = (result, &mut outcome) {
            request.trace.note(Step::Replayed { how: result });
            reply.headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
            let (calls, flight, model) = (self.calls.clone(), waiter.flight(), answering_model(reply, payload.model()));
            reply.on_end(move |_| calls.note_saving(&request, &model, flight.cost()));
        }
        if let Ok(reply) = &mut outcome {
            // The caller counts as waiting for as long as it reads.
            reply.on_end(move |_| drop(waiter));
        }
        outcome
    }

    /// Tells apart requests with the same content that are fitted differently. The label is part of a stored key.
    fn content_label(&self, request: &Request) -> String {
        let mode = match request.context_mode.unwrap_or(self.context.mode) {
            ContextMode::Auto if !clients::compacts_by_itself(&request.headers) => "",
            ContextMode::Auto | ContextMode::Off => " off",
            ContextMode::Fit => " fit",
            ContextMode::MapReduce => " map-reduce",
        };
        let cap = self.context.max_input_tokens_by_agent.get(&*request.caller.agent);
        // Without a key, a question asked again after a document has changed wants the new answer.
        let documents = request.documents.iter().flat_map(|named| named.found.iter().flatten());
        let versions: String = documents.map(|it| format!(" {}/{}", it.info.version, it.info.max_tokens)).collect();
        format!("content{mode}{}{versions}", cap.map(|cap| format!(" {cap}")).unwrap_or_default())
    }
}

/// Claims the key, makes the call and publishes its outcome.
async fn run_once(
    next: Next,
    call: Call,
    mut hedges: mpsc::Receiver<Call>,
    mut publisher: Publisher,
    spill: Arc<Spill>,
) {
    let (key, fingerprint) = publisher.id;
    let lease = match publisher.calls.store.claim(key, fingerprint).await {
        Ok(Claim::Won(lease)) => lease,
        Ok(Claim::Stored(reply)) => return publisher.replay(&reply),
        Ok(Claim::Conflict) => {
            let message = "this idempotency key was used for a different request; use a new key for each new request";
            return publisher.fail(Failure::own(Code::IDEMPOTENCY_KEY_CONFLICT, message));
        }
        Err(error) => {
            let message = format!("the call was not made, since its idempotency key cannot be recorded: {error}");
            return publisher.fail(Failure::own(Code::STORE_UNAVAILABLE, message));
        }
    };
    let dialect = call.dialect();
    let send = |call: Call| {
        let request = call.request.clone();
        next.run(call).map(|outcome| (outcome, request))
    };
    let mut running = FuturesUnordered::from_iter([send(call)]);
    // Whichever ends first is the key's one answer.
    let (outcome, request) = loop {
        tokio::select! {
            biased;
            Some(ended) = running.next() => break ended,
            Some(hedge) = hedges.recv(), if running.len() < MAX_CALLS_PER_KEY => running.push(send(hedge)),
        }
    };
    drop((running, hedges));
    publisher.answer_with(request);
    match outcome {
        Ok(reply) => match reply.body {
            Body::Whole { bytes, .. } => publisher.deliver(lease, reply.status, reply.headers, bytes).await,
            Body::Flow(flow) => publisher.relay(lease, reply.status, reply.headers, flow, dialect, &spill).await,
        },
        Err(failure) => {
            lease.release().await;
            publisher.fail(failure);
        }
    }
}

/// Covers the method, the path, the whole body and the names of any documents. It is stored, so it must never change.
async fn fingerprint(call: &Call) -> Digest {
    let (request, bytes) = (call.request.clone(), call.payload.bytes.clone());
    crate::runtime::cpu::pass(bytes.len() * 4, move || {
        let content_type = request.headers.get(http::header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        // An SDK draws a new boundary each time that it sends the same form.
        let boundary = content_type.and_then(|text| text.split_once("boundary=")?.1.split(';').next());
        let body =
            match boundary.map(|boundary| boundary.trim_matches([' ', '"'])).filter(|boundary| !boundary.is_empty()) {
                Some(boundary) => {
                    let mut start = 0;
                    let ends = memchr::memmem::find_iter(&bytes, boundary).chain([bytes.len()]);
                    digest(
                        &ends
                            .map(|end| &bytes[std::mem::replace(&mut start, end + boundary.len())..end])
                            .collect::<Vec<_>>(),
                    )
                }
                None => crate::json::fingerprint(&bytes),
            };
        let (endpoint, documents) = (&request.endpoint, request.document_names());
        let (method, query) = (endpoint.method.as_str(), endpoint.query().unwrap_or_default());
        let parts = [method.as_bytes(), endpoint.path().as_bytes(), query.as_bytes(), &body, documents.as_bytes()];
        digest(&parts[..parts.len() - usize::from(documents.is_empty())])
    })
    .await
}
