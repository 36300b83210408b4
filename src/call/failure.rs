//! A call that did not succeed: the upstream's own error, or one of the gateway's.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::reply::Reply;
use crate::dialect::Dialect;
use crate::dialect::fault::{self, Fault};
use crate::providers::ErrorRule;
use crate::units::Usage;

/// The `error.code` of one of the gateway's own errors, and its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub &'static str, pub StatusCode);

impl Code {
    pub const INVALID_HEADER: Self = Self("invalid_header", StatusCode::BAD_REQUEST);
    pub const INVALID_REQUEST: Self = Self("invalid_request", StatusCode::BAD_REQUEST);
    pub const CONTEXT_LENGTH_EXCEEDED: Self = Self("context_length_exceeded", StatusCode::BAD_REQUEST);
    pub const UNTRANSLATABLE: Self = Self("untranslatable", StatusCode::BAD_REQUEST);
    pub const PREVIOUS_RESPONSE_NOT_FOUND: Self = Self("previous_response_not_found", StatusCode::BAD_REQUEST);
    pub const INVALID_API_KEY: Self = Self("invalid_api_key", StatusCode::UNAUTHORIZED);
    pub const BUDGET_EXCEEDED: Self = Self("budget_exceeded", StatusCode::PAYMENT_REQUIRED);
    pub const PRICE_UNKNOWN: Self = Self("price_unknown", StatusCode::PAYMENT_REQUIRED);
    pub const FORBIDDEN_ORIGIN: Self = Self("forbidden_origin", StatusCode::FORBIDDEN);
    pub const FORBIDDEN_ROUTE: Self = Self("forbidden_route", StatusCode::FORBIDDEN);
    pub const NOT_FOUND: Self = Self("not_found", StatusCode::NOT_FOUND);
    pub const REQUEST_TIMEOUT: Self = Self("request_timeout", StatusCode::REQUEST_TIMEOUT);
    pub const REQUEST_TOO_LARGE: Self = Self("request_too_large", StatusCode::PAYLOAD_TOO_LARGE);
    pub const IDEMPOTENCY_KEY_CONFLICT: Self = Self("idempotency_key_conflict", StatusCode::UNPROCESSABLE_ENTITY);
    pub const UPGRADE_NOT_SUPPORTED: Self = Self("upgrade_not_supported", StatusCode::UPGRADE_REQUIRED);
    pub const QUEUE_FULL: Self = Self("queue_full", StatusCode::TOO_MANY_REQUESTS);
    pub const QUEUE_TIMEOUT: Self = Self("queue_timeout", StatusCode::TOO_MANY_REQUESTS);
    pub const INTERNAL_ERROR: Self = Self("internal_error", StatusCode::INTERNAL_SERVER_ERROR);
    pub const UPSTREAM_UNREACHABLE: Self = Self("upstream_unreachable", StatusCode::BAD_GATEWAY);
    pub const UPSTREAM_BAD_RESPONSE: Self = Self("upstream_bad_response", StatusCode::BAD_GATEWAY);
    pub const CIRCUIT_OPEN: Self = Self("circuit_open", StatusCode::SERVICE_UNAVAILABLE);
    pub const STORE_UNAVAILABLE: Self = Self("store_unavailable", StatusCode::SERVICE_UNAVAILABLE);
    pub const OVERLOADED: Self = Self("overloaded", StatusCode::SERVICE_UNAVAILABLE);
    pub const UPSTREAM_TIMEOUT: Self = Self("upstream_timeout", StatusCode::GATEWAY_TIMEOUT);
    pub const UPSTREAM_LOOP: Self = Self("upstream_loop", StatusCode::LOOP_DETECTED);
}

/// Boxed, so that an outcome stays small on the path where nothing fails.
#[derive(Clone)]
pub struct Failure(Box<Details>);

#[derive(Clone)]
pub struct Details {
    pub fault: Fault,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The upstream's body; empty in an error of the gateway's own.
    pub body: Bytes,
    /// The gateway's own code and message.
    pub own: Option<(Code, String)>,
    pub retry_after: Option<Duration>,
    /// The gateway has made at least the attempts that the SDK would have, so the SDK should not start over.
    pub retries_spent: bool,
    /// What the upstream counted for an answer that was of no use, which it bills all the same.
    pub usage: Option<Usage>,
}

impl std::ops::Deref for Failure {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl std::ops::DerefMut for Failure {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl Failure {
    /// An error of the gateway's own. `message` names the cause and the fix, and holds no key.
    pub fn own(code: Code, message: impl Into<String>) -> Self {
        let fault = match code {
            Code::UPSTREAM_UNREACHABLE => Fault::Unreachable,
            Code::UPSTREAM_BAD_RESPONSE => Fault::BadResponse,
            Code::UPSTREAM_TIMEOUT => Fault::Timeout,
            Code(_, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE | StatusCode::REQUEST_TIMEOUT) => {
                Fault::Unavailable
            }
            _ => Fault::Rejected,
        };
        Self(Box::new(Details {
            fault,
            status: code.1,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            own: Some((code, message.into())),
            retry_after: (fault == Fault::Unavailable).then_some(Duration::from_secs(1)),
            retries_spent: false,
            usage: None,
        }))
    }

    /// The upstream's error. `rules` are its `errors` setting.
    pub fn upstream(status: StatusCode, headers: HeaderMap, body: Bytes, rules: &[ErrorRule]) -> Self {
        let (fault, retry_after) =
            (fault::classify(status, &headers, &body, rules), fault::retry_after(&headers, &body));
        Self(Box::new(Details {
            fault,
            status,
            headers,
            body,
            own: None,
            retry_after,
            retries_spent: false,
            usage: None,
        }))
    }

    pub fn after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    pub fn billed(mut self, usage: Option<Usage>) -> Self {
        self.usage = usage;
        self
    }

    pub fn spent(mut self) -> Self {
        self.retries_spent = true;
        self
    }

    /// A word for logs and metrics.
    pub fn label(&self) -> &'static str {
        self.own.as_ref().map_or(self.fault.label(), |(code, _)| code.0)
    }

    /// The body that the caller gets.
    pub fn into_body(self, dialect: &dyn Dialect) -> Bytes {
        match &self.own {
            Some((code, message)) => {
                dialect.error_body(self.status, code.0, &format!("Outrigger: {message}")).to_string().into()
            }
            None => self.0.body,
        }
    }

    /// One of the gateway's own errors, as the last event of a stream.
    pub fn into_event(self, dialect: &dyn Dialect) -> Bytes {
        let (Code(code, status), message) = self.0.own.unwrap_or((Code::UPSTREAM_BAD_RESPONSE, String::new()));
        dialect.error_event(status, code, &format!("Outrigger: {message}; the answer is incomplete")).into()
    }

    /// The failure as the HTTP reply that the caller gets.
    pub fn into_reply(mut self, dialect: &dyn Dialect) -> Reply {
        let mut headers = std::mem::take(&mut self.headers);
        let Details { fault, status, ref own, retry_after, retries_spent, .. } = *self.0;
        // An upstream's error is left to the SDK's own rules, since only the upstream knows whether it will last.
        let is_own_and_lasting = own.is_some() && matches!(fault, Fault::Rejected | Fault::Misconfigured);
        if is_own_and_lasting || (retries_spent && fault != Fault::Overloaded) {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        if own.is_some() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            if let Some(wait) = retry_after {
                headers.insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
            }
        }
        Reply::whole(status, headers, self.into_body(dialect))
    }
}

/// Hides `keys` in `error`. Some relays quote the key that they refuse, which may be the gateway's own.
pub fn redact<'a>(error: &mut Bytes, keys: impl Iterator<Item = &'a str>) {
    // Anything shorter is a placeholder for a local server, and may well be an ordinary word.
    const SHORTEST_KEY: usize = 8;
    for key in keys.filter(|key| key.len() >= SHORTEST_KEY) {
        if memchr::memmem::find(error, key.as_bytes()).is_some() {
            *error = String::from_utf8_lossy(error).replace(key, "[redacted]").into();
        }
    }
}
