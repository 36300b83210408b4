//! A keyed call in flight: one task publishes its reply, and any number of callers read it from the start.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode, header};
use tokio::sync::{SemaphorePermit, mpsc, watch};

use super::Calls;
use super::spool::{Spill, Spool};
use crate::call::{Body, Call, Chunk, Code, End, Failure, Flow, MAX_HELD_REPLY, Outcome, Reply, Request, Stage};
use crate::dialect::{Dialect, Progress};
use crate::store::{Digest, Lease, StoreError, StoredReply};
use crate::units::Money;

pub struct Flight {
    /// The first caller's request.
    request: Arc<Request>,
    state: watch::Sender<State>,
    /// Takes a retry's call when the first is thought to hang.
    hedges: mpsc::Sender<Call>,
}

#[derive(Default)]
struct State {
    head: Option<Result<Head, Failure>>,
    spool: Spool,
    /// The reply's last bytes, which follow the spool's and are published together with `end`.
    tail: Bytes,
    end: Option<End>,
    /// The id of the request whose call answered; `None` if the store did.
    answered_by: Option<u64>,
    cost: Option<Money>,
}

#[derive(Clone)]
struct Head {
    status: StatusCode,
    headers: HeaderMap,
    shape: Shape,
}

#[derive(Clone)]
enum Shape {
    Whole(Bytes),
    Flow { is_events: bool },
}

impl Flight {
    /// A request starts out with its own caller counted as waiting.
    pub fn begin(request: Arc<Request>, hedges: mpsc::Sender<Call>) -> (Arc<Self>, Waiter) {
        let flight = Arc::new(Self { request, state: watch::Sender::default(), hedges });
        (flight.clone(), Waiter(flight))
    }

    pub fn is_awaited(&self) -> bool {
        self.request.is_awaited()
    }

    pub fn join(self: &Arc<Self>) -> Waiter {
        self.request.waiting.fetch_add(1, Ordering::Relaxed);
        Waiter(self.clone())
    }

    /// What the call cost, once it has ended.
    pub fn cost(&self) -> Option<Money> {
        self.state.borrow().cost
    }
}

/// A caller who is waiting for a flight.
pub struct Waiter(Arc<Flight>);

impl Waiter {
    pub fn flight(&self) -> Arc<Flight> {
        self.0.clone()
    }

    pub fn hedge(&self, call: &Call) {
        drop(self.0.hedges.try_send(call.hedge()));
    }

    /// The outcome, and the id of the request whose call produced it (`None` if it came from the store).
    pub async fn outcome(&self) -> (Outcome, Option<u64>) {
        let mut changes = self.0.state.subscribe();
        let (head, answered_by) = match changes.wait_for(|state| state.head.is_some()).await {
            Ok(state) => (state.head.clone(), state.answered_by),
            Err(_) => (None, Some(self.0.request.id)),
        };
        let outcome = head.unwrap_or_else(|| Err(interrupted())).map(|Head { status, headers, shape }| match shape {
            Shape::Whole(bytes) => Reply::whole(status, headers, bytes),
            Shape::Flow { is_events } => {
                let reader = Reader { changes, read: 0, progress: Progress::default() };
                Reply { status, headers, body: Body::Flow(Flow::staged(reader, is_events)) }
            }
        });
        (outcome, answered_by)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.request.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Reader {
    changes: watch::Receiver<State>,
    read: usize,
    progress: Progress,
}

impl Stage for Reader {
    async fn next(&mut self) -> Chunk {
        let read = self.read;
        let part = {
            let Ok(state) = self.changes.wait_for(|state| state.spool.len() > read || state.end.is_some()).await else {
                return Chunk::End(End::Broken);
            };
            if read >= state.spool.len() {
                self.progress.finished = state.end == Some(End::Complete);
                self.read = state.spool.len() + state.tail.len();
                let end = Chunk::End(state.end.unwrap_or(End::Broken));
                return if read < self.read { Chunk::Data(state.tail.clone()) } else { end };
            }
            state.spool.part(read)
        };
        let Ok(bytes) = part.read().await else { return Chunk::End(End::Broken) };
        self.read += bytes.len();
        Chunk::Data(bytes)
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}

/// The writing end of a flight. However it is dropped, the key is freed and no reader is left waiting.
pub struct Publisher {
    pub calls: Arc<Calls>,
    pub id: (Digest, Digest),
    flight: Arc<Flight>,
    /// The request whose call answers, and which bears its cost.
    request: Arc<Request>,
    /// The final state. It is published after the flight leaves the table, so a caller who then retries starts afresh.
    last: State,
}

impl Publisher {
    pub fn new(calls: Arc<Calls>, id: (Digest, Digest), flight: Arc<Flight>) -> Self {
        let request = flight.request.clone();
        Self { calls, id, flight, last: State { answered_by: Some(request.id), ..State::default() }, request }
    }

    pub fn answer_with(&mut self, request: Arc<Request>) {
        (self.last.answered_by, self.request) = (Some(request.id), request);
    }

    pub fn fail(mut self, failure: Failure) {
        self.last.head = Some(Err(failure));
    }

    pub fn replay(mut self, stored: &StoredReply) {
        let status = StatusCode::from_u16(stored.status).unwrap_or(StatusCode::OK);
        let head = Head { status, headers: stored.headers.clone(), shape: Shape::Whole(stored.body.clone()) };
        self.last = State { head: Some(Ok(head)), cost: stored.cost, ..State::default() };
    }

    pub async fn deliver(mut self, lease: Lease, status: StatusCode, headers: HeaderMap, bytes: Bytes) {
        let committed = self.commit(lease, status, &headers, Bytes::copy_from_slice(&bytes)).await;
        self.last.head = Some(committed.map(|()| Head { status, headers, shape: Shape::Whole(bytes) }));
    }

    pub async fn relay(
        mut self,
        lease: Lease,
        status: StatusCode,
        headers: HeaderMap,
        mut flow: Flow,
        dialect: &dyn Dialect,
        spill: &Spill,
    ) {
        let head = Head { status, headers: headers.clone(), shape: Shape::Flow { is_events: flow.is_events } };
        self.flight
            .state
            .send_modify(|state| (state.head, state.answered_by) = (Some(Ok(head)), Some(self.request.id)));
        // The final events are held until the reply is stored, so that no caller sees it complete before then.
        let (mut held, mut length) = (BytesMut::new(), 0);
        let end = loop {
            let chunk = match flow.next().await {
                Chunk::Data(chunk) => chunk,
                Chunk::End(end) => break Ok(end),
            };
            length += chunk.len();
            let kept = if length > MAX_HELD_REPLY {
                let message = "the reply passed the 256 MiB that can be kept under an idempotency key";
                Err(Failure::own(Code::UPSTREAM_BAD_RESPONSE, message))
            } else if flow.progress().finished || !held.is_empty() {
                held.extend_from_slice(&chunk);
                Ok(())
            } else {
                self.publish(&chunk, spill).await.map_err(|error| {
                    let message = format!(
                        "keyed streams have reached `server.max_buffered`, and no temporary file can be written ({error})"
                    );
                    Failure::own(Code::OVERLOADED, message)
                })
            };
            if let Err(failure) = kept {
                break Err(failure);
            }
        };
        let is_events = flow.is_events;
        drop(flow);
        let end = match self.whole(end.as_ref().is_ok_and(|end| *end == End::Complete), &held, spill).await {
            Some((body, _turn)) => self.commit(lease, status, &headers, body).await.and(end),
            None => {
                lease.release().await;
                end
            }
        };
        let (tail, end) = match end {
            Ok(end) => (held.freeze(), end),
            Err(failure) if is_events => (failure.into_event(dialect), End::Failed),
            Err(_) => (Bytes::new(), End::Broken),
        };
        (self.last.tail, self.last.end) = (tail, Some(end));
    }

    async fn publish(&self, chunk: &[u8], spill: &Spill) -> std::io::Result<()> {
        let (state, buffers) = (&self.flight.state, &self.calls.buffers);
        state.send_modify(|state| state.spool.push(chunk, buffers));
        let due = state.borrow().spool.due(spill, buffers);
        if let Some(write) = due {
            let file = write.run(spill).await?;
            state.send_modify(|state| state.spool.written(file));
        }
        Ok(())
    }

    /// The body to store, if the reply is complete. A body read from a file comes with the `storing` permit.
    async fn whole<'a>(
        &self,
        is_complete: bool,
        tail: &[u8],
        spill: &'a Spill,
    ) -> Option<(Bytes, Option<SemaphorePermit<'a>>)> {
        if !is_complete {
            return None;
        }
        let has_file = self.flight.state.borrow().spool.has_file();
        let turn = if has_file { spill.storing.acquire().await.ok() } else { None };
        let all = self.flight.state.borrow().spool.all();
        let body = all.followed_by(tail).read().await.inspect_err(|error| self.log_not_stored(error)).ok()?;
        Some((body, turn))
    }

    fn log_not_stored(&self, error: &dyn std::error::Error) {
        let id = crate::telemetry::RequestId(self.flight.request.id);
        tracing::error!(%id, %error, "a keyed reply was delivered but not stored, so a repeat may be paid for again");
    }

    /// Fails only if the key has another answer by now, so that this one must not be delivered.
    async fn commit(
        &mut self,
        lease: Lease,
        status: StatusCode,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<(), Failure> {
        self.last.cost = self.request.trace.record().known_cost();
        // Cookies are credentials. The values are copied so as not to keep a read buffer alive for a day.
        let kept = headers.iter().filter(|(name, _)| ![header::SET_COOKIE, header::DATE].contains(name));
        let headers =
            kept.filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?))).collect();
        match lease.commit(StoredReply { status: status.as_u16(), headers, body, cost: self.last.cost }).await {
            Ok(()) => {}
            Err(StoreError::Superseded) => {
                let message = "another replica took this idempotency key over; send the call again to get its answer";
                return Err(Failure::own(Code::STORE_UNAVAILABLE, message));
            }
            Err(error) => self.log_not_stored(&error),
        }
        Ok(())
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.calls.flights.lock().remove(&self.id);
        let last = std::mem::take(&mut self.last);
        self.flight.state.send_modify(|state| {
            state.head = state.head.take().or(last.head).or_else(|| Some(Err(interrupted())));
            state.tail = last.tail;
            state.end = last.end.or(Some(End::Broken));
            (state.answered_by, state.cost) = (last.answered_by, last.cost);
        });
    }
}

fn interrupted() -> Failure {
    Failure::own(Code::OVERLOADED, "the call was interrupted before it had an answer; send it again")
}
