//! Where a call is sent.

use std::sync::Arc;

use http::HeaderName;

use crate::config::Model;
use crate::dialect::{Dialect, Endpoint};
use crate::pacing::Ticket;
use crate::upstream::Upstream;

/// Where a call is sent. Routing sets the target, and each fallback replaces it.
#[derive(Clone)]
pub struct Target {
    pub upstream: Arc<Upstream>,
    pub endpoint: Arc<Endpoint>,
    /// The model's settings, if it has any.
    pub model: Option<Arc<Model>>,
    /// Values to add to the caller's list headers, such as `anthropic-beta`.
    pub headers: Vec<(HeaderName, &'static str)>,
    /// The index in the upstream's key pool, once the queue has picked a key.
    pub key: Option<usize>,
    /// The call's place in the upstream's queue, which it keeps when it is sent again.
    pub ticket: Ticket,
    /// Another target is next if this one fails, so an outage is not waited out.
    pub has_fallback: bool,
    /// Another upstream has the same model, so the call is neither retried here nor queued for long.
    pub has_peer: bool,
}

impl Target {
    pub fn new(upstream: Arc<Upstream>, endpoint: Arc<Endpoint>) -> Self {
        Self {
            upstream,
            endpoint,
            model: None,
            headers: Vec::new(),
            key: None,
            ticket: Ticket::next(),
            has_fallback: false,
            has_peer: false,
        }
    }

    /// The wire format that is sent to this target.
    pub fn dialect(&self) -> &'static dyn Dialect {
        self.endpoint.dialect
    }
}
