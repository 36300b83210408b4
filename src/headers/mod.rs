//! What several modules need to know of HTTP headers and query strings.

mod credentials;
mod idempotency;
pub mod query;

use std::borrow::Cow;
use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue, header};

pub use credentials::{CREDENTIALS, bare_key, is_other_credential};
pub use idempotency::{idempotency_key, is_valid_key};

/// Marks the requests that this process sends, so that one which comes back is recognised as a loop.
pub static VIA: LazyLock<HeaderValue> =
    LazyLock::new(|| HeaderValue::from_static(format!("1.1 outrigger-{:08x}", fastrand::u32(..)).leak()));

#[derive(Debug, thiserror::Error)]
#[error("the header `{name}` {problem}")]
pub struct InvalidHeader {
    name: HeaderName,
    problem: String,
}

impl InvalidHeader {
    pub fn new(name: &HeaderName, problem: &str) -> Self {
        Self { name: name.clone(), problem: problem.into() }
    }
}

/// A header value for text that may hold anything: what a header cannot carry is percent-encoded.
pub fn header_text(text: &str) -> HeaderValue {
    let encoded = Cow::from(percent_encoding::utf8_percent_encode(text, percent_encoding::CONTROLS));
    HeaderValue::from_str(&encoded).unwrap_or(HeaderValue::from_static(""))
}

/// Removes the headers that concern one connection only.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_hop_by_hop = |name: &HeaderName| {
        matches!(
            name.as_str(),
            "keep-alive"
                | "transfer-encoding"
                | "te"
                | "trailer"
                | "upgrade"
                | "alt-svc"
                | "proxy-connection"
                | "proxy-authorization"
                | "proxy-authenticate"
        )
    };
    if let Some(listed) = headers.remove(header::CONNECTION).filter(|listed| listed != "keep-alive") {
        listed.to_str().unwrap_or_default().split(',').for_each(|name| drop(headers.remove(name.trim())));
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        headers.remove(name);
    }
}
