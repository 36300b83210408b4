//! What the caller sent, which no layer changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::Instant;

use super::heartbeat::Heartbeat;
use crate::config::ContextMode;
use crate::dialect::{Endpoint, clients};
use crate::documents::Named;
use crate::headers::bare_key;
use crate::pacing::{KeyId, Priority};
use crate::telemetry::Trace;
use crate::telemetry::spans::Span;

/// The official SDKs' own timeout.
const SDK_TIMEOUT: Duration = Duration::from_secs(600);
const LONGEST_HOLD: Duration = Duration::from_secs(15);
/// Under the five seconds that common HTTP libraries allow by default.
const HOLD_FOR_UNKNOWN_TIMEOUT: Duration = Duration::from_secs(4);

/// A caller's request, apart from its body. Every call made on its behalf shares it.
pub struct Request {
    pub id: u64,
    pub endpoint: Arc<Endpoint>,
    /// The headers that may go to any upstream.
    pub headers: HeaderMap,
    pub caller: Caller,
    pub priority: Priority,
    pub context_mode: Option<ContextMode>,
    /// The caller needs no live text, so a stream is held until it is complete.
    pub holds_stream: bool,
    pub documents: Vec<Named>,
    pub idempotency_key: Option<(HeaderName, Bytes)>,
    /// When the caller stops waiting, if it said.
    pub gives_up_at: Option<Instant>,
    /// The SDK's timeout for a held stream. Keep-alives restart it, so it limits only silences.
    pub longest_silence: Option<Duration>,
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

    /// The names of the request's documents, joined for hashing. Empty if it has none.
    pub fn document_names(&self) -> String {
        self.documents.iter().flat_map(|named| [",", &named.name]).collect()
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
        let limit = self.gives_up_at.or(self.longest_silence.map(|silence| self.trace.started + silence));
        now + limit.map_or(HOLD_FOR_UNKNOWN_TIMEOUT, half_of_rest)
    }

    /// The upstream's timeout `setting`, adjusted to the caller's. A setting below the SDKs' default is left as it is.
    pub fn timeout(&self, setting: Duration) -> Duration {
        let callers = self.gives_up_at.filter(|_| setting >= SDK_TIMEOUT).map(|limit| limit - self.trace.started);
        // The caller of a held stream cannot see a silent upstream, so the gateway gives up when it would have.
        let longest = self.longest_silence.filter(|_| setting >= SDK_TIMEOUT);
        longest.unwrap_or(setting.max(callers.unwrap_or_default()))
    }
}

pub struct Caller {
    /// The name under `[clients]`.
    pub client: Option<Arc<str>>,
    pub agent: Arc<str>,
    /// For a subagent named by its client program, that program's main agent.
    pub parent_agent: Option<Arc<str>>,
    /// A digest of the client's name, else of the credential with its organisation and project.
    pub scope: [u8; 32],
    /// The headers that carried a key. With `[clients]`, only their names are of use.
    pub credentials: Vec<(HeaderName, HeaderValue)>,
}

impl Caller {
    /// Hides its keys, wherever `text` quotes them.
    pub fn redact(&self, text: &mut Bytes) {
        super::redact(text, self.credentials.iter().filter_map(|(_, value)| str::from_utf8(bare_key(value)).ok()));
    }

    pub fn key_id(&self) -> KeyId {
        std::array::from_fn(|at| self.scope[at])
    }

    pub fn number(&self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|at| self.scope[at]))
    }
}
