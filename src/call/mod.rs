//! What the layers pass each other: a [`Call`] down, and an [`Outcome`] up.

mod buffers;
mod encoding;
mod failure;
mod flow;
mod heartbeat;
mod reply;
mod request;
mod target;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use buffers::{Buffers, Claim};
pub use encoding::{Decoder, Encoding};
pub use failure::{Code, Failure, redact};
pub use flow::{Chunk, End, Ending, Flow, Source, Stage};
pub use reply::{Body, MAX_HELD_REPLY, Reply};
pub use request::{Caller, Request};
pub use target::Target;

use crate::config::Overrides;
use crate::dialect::{Dialect, Endpoint, Kind, Payload};
use crate::telemetry::Trace;

pub type Outcome = Result<Reply, Failure>;

/// A request, a target and a body. It is cheap to clone, and a layer changes it only by making another.
#[derive(Clone)]
pub struct Call(Arc<Parts>);

#[derive(Clone)]
pub struct Parts {
    pub request: Arc<Request>,
    pub target: Target,
    /// The body as it stands for this target.
    pub payload: Payload,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Forward,
    /// A second call for a request whose first seems to hang.
    Hedge,
    /// A call of the gateway's own, such as a summary, which is neither fitted nor guarded.
    Subrequest,
}

impl std::ops::Deref for Call {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Call {
    pub fn new(request: Arc<Request>, target: Target, payload: Payload) -> Self {
        Self(Arc::new(Parts { request, target, payload, purpose: Purpose::Forward }))
    }

    /// A call of the gateway's own, for the same caller.
    pub fn subrequest(&self, target: Target, payload: Payload) -> Self {
        Self(Arc::new(Parts { request: self.request.clone(), target, payload, purpose: Purpose::Subrequest }))
    }

    /// The same call, to make beside or after one that hung.
    pub fn hedge(&self) -> Self {
        Self(Arc::new(Parts { purpose: Purpose::Hedge, ..Parts::clone(self) }))
    }

    pub fn with_payload(&self, payload: Payload) -> Self {
        Self(Arc::new(Parts {
            request: self.request.clone(),
            target: self.target.clone(),
            payload,
            purpose: self.purpose,
        }))
    }

    pub fn with_target(&self, target: Target) -> Self {
        Self(Arc::new(Parts {
            request: self.request.clone(),
            target,
            payload: self.payload.clone(),
            purpose: self.purpose,
        }))
    }

    /// Makes a pass over the body, off the I/O thread if it is large. Boxed, since most calls need none.
    pub fn on_payload<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Payload) -> T + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let payload = self.payload.clone();
        Box::pin(crate::runtime::cpu::pass(payload.bytes.len(), move || work(&payload)))
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.target.endpoint
    }

    /// The name that prices and the ledger go by, which a relay's own name for the model does not change.
    pub fn model(&self) -> &str {
        self.target.model.as_ref().map_or(self.payload.model(), |model| &model.name)
    }

    /// The upstream's overrides, and then the model's.
    pub fn overrides(&self) -> impl Iterator<Item = &Overrides> {
        let of_model = self.target.model.as_ref().map(|model| &model.overrides);
        std::iter::once(&self.target.upstream.settings.overrides).chain(of_model)
    }

    /// Hides what the configuration holds for this call, wherever `error` quotes it.
    pub fn redact(&self, error: &mut bytes::Bytes) {
        let of_model = self.target.model.iter().flat_map(|model| model.overrides.header_values());
        redact(error, self.target.upstream.secrets().chain(of_model));
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.target.dialect()
    }

    pub fn trace(&self) -> &Trace {
        &self.request.trace
    }

    pub fn is_hedge(&self) -> bool {
        self.purpose == Purpose::Hedge
    }

    pub fn is_subrequest(&self) -> bool {
        self.purpose == Purpose::Subrequest
    }

    /// The caller's own conversation, in a body that can be edited.
    pub fn is_conversation(&self) -> bool {
        !self.is_subrequest() && self.endpoint().kind.is_conversation() && self.payload.readable
    }

    /// Whether the caller's own credential goes with the call. A client's key goes nowhere.
    pub fn forwards_credentials(&self) -> bool {
        let upstream = &self.target.upstream;
        upstream.settings.forward_key && upstream.key_ids.is_empty() && self.request.caller.client.is_none()
    }

    /// Whether sending it again, after it may have run, costs money at worst.
    pub fn may_resend(&self) -> bool {
        let endpoint = self.endpoint();
        endpoint.is_read()
            || !(matches!(endpoint.kind, Kind::Account | Kind::Other) || self.payload.changes_stored_state)
    }

    /// For a call that nothing else holds yet.
    #[cfg(test)]
    pub fn request_mut(&mut self) -> &mut Request {
        Arc::get_mut(&mut Arc::get_mut(&mut self.0).unwrap().request).unwrap()
    }
}
