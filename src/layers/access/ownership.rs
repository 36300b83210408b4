//! Clients share an upstream's account, so each is kept to the responses and containers that its own calls left there.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::header;

use crate::call::{Body, Buffers, Call, Chunk, Code, Failure, Flow, Reply, Stage};
use crate::dialect::{Kind, Payload, Progress, Reference, sse, stored_ids};
use crate::json::Node;
use crate::store::{Digest, Owner, Owners};

const MAX_REFERENCES: usize = 10_000;
const LOOKUPS_AT_ONCE: usize = 64;
const MAX_IDS_PER_REPLY: usize = 1_000;
/// The most that is held of a reply, or of one event, that the layers below pass on unread.
const MAX_UNREAD_BYTES: usize = 4 << 20;
const FIX: &str = "set `account_routes = true` in its `[clients]` table";

/// Whether a call of a client without `account_routes` has to pass [`check`].
pub fn needs_check(call: &Call) -> bool {
    let endpoint = call.endpoint();
    call.payload.continues_stored_history
        || (endpoint.kind != Kind::Chat
            && (endpoint.may_continue_stored_state() || endpoint.stored_response().is_some()))
}

/// Refuses a call that names stored state which is not known to be its client's.
pub async fn check(owners: &Owners, call: &Call) -> Result<(), Failure> {
    let (endpoint, caller) = (call.endpoint(), call.request.caller.scope);
    let references = match endpoint.stored_response() {
        Some(id) => vec![Reference { field: "the path", id: id.into_owned(), is_echo: false }],
        None if call.payload.readable => {
            call.on_payload(|payload| payload.references().take(MAX_REFERENCES + 1).collect()).await
        }
        // The upstream may understand a body that the gateway does not.
        None => {
            let message = "the body is not a JSON object, so the stored state that it names cannot be checked; \
                           send JSON in UTF-8, plain or in gzip or zstd";
            return Err(Failure::own(Code::INVALID_REQUEST, message));
        }
    };
    if references.len() > MAX_REFERENCES {
        let message = format!("the request names over {MAX_REFERENCES} stored items; use `previous_response_id`");
        return Err(Failure::own(Code::INVALID_REQUEST, message));
    }
    for batch in references.chunks(LOOKUPS_AT_ONCE) {
        try_join_all(batch.iter().map(|reference| check_one(owners, reference, caller))).await?;
    }
    Ok(())
}

async fn check_one(owners: &Owners, reference: &Reference, caller: Digest) -> Result<(), Failure> {
    match owners.of(&reference.id, caller).await {
        Ok(Owner::Caller) => Ok(()),
        Ok(Owner::Unknown) if reference.is_echo => Ok(()),
        // One message for both, so that it does not tell whether the id exists.
        Ok(Owner::Another | Owner::Unknown) => {
            let message = format!(
                "an id in {} is not one that this client got from this gateway in the last 30 days; send the \
                 history itself, or to let the client use all that the account stores, {FIX}",
                reference.field
            );
            Err(Failure::own(Code::FORBIDDEN_ROUTE, message))
        }
        Err(error) => {
            let message = format!("the call was not made, since the owner of what it names cannot be checked: {error}");
            Err(Failure::own(Code::STORE_UNAVAILABLE, message))
        }
    }
}

pub fn closed_route() -> Failure {
    let message =
        format!("this route may read or change what the account stores, so it is closed to this client; {FIX}");
    Failure::own(Code::FORBIDDEN_ROUTE, message)
}

/// Records the client as the owner of the stored ids in one reply, before the client sees them.
pub struct Recorder {
    owners: Arc<Owners>,
    caller: Digest,
    is_stored: bool,
    ids_left: usize,
}

impl Recorder {
    /// Whether the reply to `call` may hold ids to record.
    pub fn is_for(call: &Call) -> bool {
        let endpoint = call.endpoint();
        call.request.caller.client.is_some()
            && (matches!(endpoint.kind, Kind::Responses | Kind::Messages) || endpoint.stored_response().is_some())
    }

    pub async fn new(owners: Arc<Owners>, call: &Call) -> Self {
        let is_stored = match call.endpoint().kind {
            Kind::Responses => !call.on_payload(Payload::declines_storage).await,
            // A message is stored only as part of a thread.
            Kind::Messages => call.payload.changes_stored_state,
            // The items of a background response are first seen when it is fetched.
            _ => true,
        };
        Self { owners, caller: call.request.caller.scope, is_stored, ids_left: MAX_IDS_PER_REPLY }
    }

    pub async fn watch(mut self, reply: &mut Reply, buffers: &Buffers) {
        let content_type = reply.headers.get(header::CONTENT_TYPE);
        let says_events = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        match &mut reply.body {
            Body::Whole { bytes, .. } => self.read(bytes.clone()).await,
            Body::Flow(flow) => flow.replace_with(|flow| {
                let is_events = flow.is_events;
                let held = match () {
                    () if is_events => Held::Nothing,
                    () if says_events => Held::Event(sse::Framer::default()),
                    () => Held::Document(Vec::new(), 0),
                };
                Flow::staged(Watched { flow, recorder: self, held, buffers: buffers.clone() }, is_events)
            }),
        }
    }

    /// `bytes` is a whole reply, or whole events.
    async fn read(&mut self, bytes: Bytes) {
        // Most events are deltas, which hold neither a container nor an id.
        let has = |name: &str| memchr::memmem::find(&bytes, name.as_bytes()).is_some();
        if !(has("\"container") || self.is_stored && has("\"id\"")) {
            return;
        }
        let (is_stored, most) = (self.is_stored, self.ids_left);
        let ids: Vec<String> = crate::runtime::cpu::pass(bytes.len(), move || {
            let ids_in = |document: &[u8]| -> Vec<String> {
                stored_ids(Node::new(document), is_stored).into_iter().map(String::from).collect()
            };
            if Node::new(&bytes).is_object() {
                ids_in(&bytes).into_iter().take(most).collect()
            } else {
                sse::events(&bytes).flat_map(|event| ids_in(&event.data)).take(most).collect()
            }
        })
        .await;
        self.ids_left -= self.owners.record(&ids, self.caller).await;
    }
}

struct Watched {
    flow: Flow,
    recorder: Recorder,
    held: Held,
    buffers: Buffers,
}

/// Bytes already passed on, kept until they form a whole event or document to read ids from.
enum Held {
    Nothing,
    Event(sse::Framer),
    /// The chunks so far, and their total length.
    Document(Vec<Bytes>, usize),
    /// Past the limit, or read already.
    Done,
}

impl Stage for Watched {
    async fn next(&mut self) -> Chunk {
        let next = self.flow.next().await;
        let chunk = if let Chunk::Data(chunk) = &next { chunk.clone() } else { Bytes::new() };
        // A body of known length is not polled after its last chunk.
        let is_last = matches!(next, Chunk::End(_)) || self.flow.progress().finished;
        match &mut self.held {
            Held::Nothing => self.recorder.read(chunk).await,
            Held::Event(framer) if framer.partial_len() <= MAX_UNREAD_BYTES => {
                self.recorder.read(framer.push(chunk)).await;
            }
            Held::Document(chunks, length) if *length + chunk.len() <= MAX_UNREAD_BYTES => {
                *length += chunk.len();
                chunks.push(self.buffers.count(chunk));
                if is_last {
                    let document = chunks.concat().into();
                    self.held = Held::Done;
                    self.recorder.read(document).await;
                }
            }
            _ => self.held = Held::Done,
        }
        next
    }

    fn progress(&self) -> Progress {
        self.flow.progress()
    }
}
