//! What the layers pass each other: one typed call down, one classified outcome up.

mod buffers;
mod failure;
mod flow;
mod heartbeat;
mod trace;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tokio::time::Instant;

pub use buffers::{Buffers, Claim};
pub use failure::{Code, Failure, redact};
pub use flow::{End, Ending, Flow, Next, Source, Stage};
pub use heartbeat::Heartbeat;
pub use trace::{Record, Step, Trace};

use crate::config::{ContextMode, Model};
use crate::dialect::{Dialect, Endpoint, Kind, Payload, clients};
use crate::pacing::{KeyId, Priority, Ticket};
use crate::spans::Span;
use crate::upstream::Upstream;
use crate::usage::Usage;

/// The most that the gateway holds of one reply.
pub const MAX_HELD_REPLY: usize = 256 << 20;

/// The official SDKs' own timeout.
pub const SDK_TIMEOUT: Duration = Duration::from_secs(600);
const LONGEST_HOLD: Duration = Duration::from_secs(15);
/// Under the five seconds that common HTTP libraries allow by default.
const HOLD_FOR_UNKNOWN_TIMEOUT: Duration = Duration::from_secs(4);

pub type Outcome = Result<Reply, Failure>;

/// One layer, with everything below it. Unlike a `tower::Service` it is called through a shared reference and is
/// always ready, so a layer is one async function and no request clones or boxes the stack.
pub trait Handler: Send + Sync + 'static {
    fn call(&self, call: Call) -> impl Future<Output = Outcome> + Send;
}

impl<H: Handler> Handler for Arc<H> {
    fn call(&self, call: Call) -> impl Future<Output = Outcome> + Send {
        H::call(self, call)
    }
}

/// What a caller sent, apart from the body. Every call made on its behalf shares it.
pub struct Request {
    pub id: u64,
    pub endpoint: Endpoint,
    /// Those that may go to any upstream.
    pub headers: HeaderMap,
    pub caller: Caller,
    pub priority: Priority,
    pub context_mode: Option<ContextMode>,
    pub idempotency_key: Option<(HeaderName, Bytes)>,
    /// When the caller stops waiting, if it said.
    pub gives_up_at: Option<Instant>,
    pub trace: Trace,
    /// Only while spans are exported.
    pub span: Option<Span>,
    /// How many callers are waiting for the answer.
    pub waiting: AtomicUsize,
    pub heartbeat: Heartbeat,
}

impl Request {
    pub fn is_awaited(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// How often the caller's SDK has already retried this request. `None` if it is not known to retry at all.
    pub fn sdk_retries(&self) -> Option<u32> {
        clients::retry_count(&self.headers)
    }

    /// Whether the caller's timeout has run out. Its clock started a little before the gateway's.
    pub fn has_timed_out(&self) -> bool {
        self.gives_up_at.is_some_and(|limit| Instant::now() + (limit - self.trace.started) / 4 >= limit)
    }

    /// Until when the start of a reply may be held back without running the caller into its timeout.
    pub fn hold_until(&self) -> Instant {
        let now = Instant::now();
        let half_of_rest = |limit: Instant| (limit.saturating_duration_since(now) / 2).min(LONGEST_HOLD);
        now + self.gives_up_at.map_or(HOLD_FOR_UNKNOWN_TIMEOUT, half_of_rest)
    }

    /// An upstream's timeout, stretched for a caller who waits longer. One that the user has shortened stands.
    pub fn timeout(&self, setting: Duration) -> Duration {
        let callers = self.gives_up_at.filter(|_| setting >= SDK_TIMEOUT).map(|limit| limit - self.trace.started);
        setting.max(callers.unwrap_or_default())
    }
}

pub struct Caller {
    /// The name under `[clients]`.
    pub client: Option<Arc<str>>,
    pub agent: Arc<str>,
    /// For a subagent that its program named, the agent that the program's own calls go by.
    pub parent_agent: Option<Arc<str>>,
    /// A digest of the client's name, else of the credential with its organisation and project.
    pub scope: [u8; 32],
    /// The headers that carried a key. With `[clients]`, only their names are of use.
    pub credentials: Vec<(HeaderName, HeaderValue)>,
}

impl Caller {
    pub fn key_id(&self) -> KeyId {
        std::array::from_fn(|at| self.scope[at])
    }

    pub fn number(&self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|at| self.scope[at]))
    }
}

/// A request on its way down. Each layer may change its own copy, which is made only then.
#[derive(Clone)]
pub struct Call(Arc<Particulars>);

impl std::ops::Deref for Call {
    type Target = Particulars;

    fn deref(&self) -> &Particulars {
        &self.0
    }
}

impl std::ops::DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Particulars {
        Arc::make_mut(&mut self.0)
    }
}

#[derive(Clone)]
pub struct Particulars {
    pub request: Arc<Request>,
    pub payload: Payload,
    /// The default until the route layer has chosen.
    pub upstream: Arc<Upstream>,
    /// The settings of the model, if it has any.
    pub model: Option<Arc<Model>>,
    /// Set on a call of the gateway's own, such as a summary, which is neither fitted nor guarded.
    pub errand: Option<Arc<Endpoint>>,
    /// Set where routing has put another model in the path.
    pub rerouted: Option<Arc<Endpoint>>,
    /// The caller has a budget, so no model without a price may be called for it.
    pub is_budgeted: bool,
    /// A value to add to `anthropic-beta`.
    pub beta: Option<&'static str>,
    /// The call's place in the order of arrival.
    pub ticket: Ticket,
    /// How long the call may stay in the queue.
    pub wait_until: Instant,
    /// A place in the upstream's key pool.
    pub key: Option<usize>,
    /// The gateway asked for a stream's usage, and the caller did not.
    pub hide_usage: bool,
    /// Another model is next if this one fails, so an outage is not waited out.
    pub has_fallback: bool,
    /// The caller timed out on this very request before.
    pub hung_before: bool,
}

impl Call {
    pub fn new(request: Arc<Request>, payload: Payload, upstream: Arc<Upstream>) -> Self {
        let wait_until = request.trace.started;
        Self(Arc::new(Particulars {
            request,
            payload,
            upstream,
            model: None,
            errand: None,
            rerouted: None,
            is_budgeted: false,
            beta: None,
            ticket: Ticket::next(),
            wait_until,
            key: None,
            hide_usage: false,
            has_fallback: false,
            hung_before: false,
        }))
    }

    /// Another call for the same caller.
    pub fn errand(&self, endpoint: Endpoint, payload: Payload) -> Self {
        let mut call = Self::new(self.request.clone(), payload, self.upstream.clone());
        (call.errand, call.is_budgeted) = (Some(Arc::new(endpoint)), self.is_budgeted);
        call
    }

    pub fn with_payload(&self, payload: Payload) -> Self {
        Self(Arc::new(Particulars { payload, ..Particulars::clone(self) }))
    }

    /// Makes a pass over the body, off the I/O thread if it is large. Boxed, since most calls need none.
    pub fn on_payload<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Payload) -> T + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let payload = self.payload.clone();
        Box::pin(crate::cpu::pass(payload.bytes.len(), move || work(&payload)))
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.rerouted.as_deref().or(self.errand.as_deref()).unwrap_or(&self.request.endpoint)
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.endpoint().dialect
    }

    pub fn trace(&self) -> &Trace {
        &self.request.trace
    }

    /// The caller's own conversation, in a body that can be edited.
    pub fn is_conversation(&self) -> bool {
        self.errand.is_none() && self.request.endpoint.kind.is_conversation() && self.payload.readable
    }

    /// Whether the caller's own credential goes with the call. A client's key goes nowhere.
    pub fn forwards_credentials(&self) -> bool {
        self.upstream.settings.forward_key && self.upstream.key_ids.is_empty() && self.request.caller.client.is_none()
    }

    /// Sending it again after it may have run costs money at worst.
    pub fn may_resend(&self) -> bool {
        let endpoint = self.endpoint();
        endpoint.is_read()
            || !(matches!(endpoint.kind, Kind::Account | Kind::Other) || self.payload.changes_stored_state)
    }
}

/// A reply with a success status.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    Whole { bytes: Bytes, usage: Option<Usage> },
    Flow(Flow),
}

impl Reply {
    pub fn whole(status: StatusCode, headers: HeaderMap, bytes: Bytes) -> Self {
        Self { status, headers, body: Body::Whole { bytes, usage: None } }
    }

    /// Runs `hook` once the reply is over: now if it is whole, else when its stream ends or is dropped.
    /// Hooks run in the order in which they were added, and later ones see the usage that earlier ones set.
    pub fn on_end(&mut self, hook: impl FnOnce(&mut Ending) + Send + 'static) {
        match &mut self.body {
            Body::Flow(flow) => flow.on_end(Box::new(hook)),
            Body::Whole { bytes, usage } => {
                let mut ending = Ending { end: End::Complete, usage: *usage, output_bytes: bytes.len() as u64 };
                hook(&mut ending);
                *usage = ending.usage;
            }
        }
    }
}

/// A header value for text that may hold anything: what a header cannot carry is percent-encoded.
pub fn header_text(text: &str) -> HeaderValue {
    let encoded = Cow::from(percent_encoding::utf8_percent_encode(text, percent_encoding::CONTROLS));
    HeaderValue::from_str(&encoded).unwrap_or(HeaderValue::from_static(""))
}
