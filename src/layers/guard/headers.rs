//! The headers with which a caller speaks to the gateway itself.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::ContextMode;
use crate::dialect::clients;
use crate::pacing::Priority;

pub const CREDENTIALS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
/// How the gateways in front of a provider, such as Azure's and Cloudflare's, end the names of their own key headers.
const OTHER_CREDENTIALS: [&str; 8] = [
    "-api-key",
    "-subscription-key",
    "-virtual-key",
    "-auth",
    "-authorization",
    "-auth-token",
    "-access-token",
    "-secret",
];
const MAX_KEY_CHARACTERS: usize = 255;
const MAX_AGENT_BYTES: usize = 256;
const LONGEST_PATIENCE: f64 = 366.0 * 24.0 * 3600.0;

#[derive(Debug, thiserror::Error)]
#[error("the header `{name}` {problem}")]
pub struct InvalidHeader {
    name: HeaderName,
    problem: String,
}

#[derive(Default)]
pub struct Wishes {
    pub priority: Priority,
    pub context_mode: Option<ContextMode>,
    pub idempotency_key: Option<(HeaderName, Bytes)>,
    pub patience: Option<Duration>,
}

/// Reads what the caller asks of the gateway, and takes that and its credentials out of `headers`.
pub fn take_wishes(headers: &mut HeaderMap) -> Result<Wishes, InvalidHeader> {
    let mut wishes = Wishes::default();
    let (mut consumed, mut sdk_patience, mut is_browser) = (Vec::with_capacity(4), None, false);
    for (name, value) in headers.iter() {
        match name.as_str() {
            "x-outrigger-priority" => {
                let choices = [("high", Priority::High), ("normal", Priority::Normal), ("low", Priority::Low)];
                wishes.priority = choice(name, value, &choices)?;
            }
            "x-outrigger-context" => {
                let choices =
                    [("fit", ContextMode::Fit), ("off", ContextMode::Off), ("map-reduce", ContextMode::MapReduce)];
                wishes.context_mode = Some(choice(name, value, &choices)?);
            }
            "x-outrigger-timeout" => {
                wishes.patience =
                    Some(seconds(value).ok_or_else(|| invalid(name, "must be a number of seconds, such as 30"))?);
            }
            "x-stainless-timeout" | "x-stainless-read-timeout" => {
                // Node's SDK rounds a timeout down to whole seconds, so zero says nothing.
                sdk_patience = sdk_patience.max(seconds(value).filter(|patience| !patience.is_zero()));
                continue;
            }
            "x-idempotency-key" | "idempotency-key" => {
                let key = idempotency_key(name, value)?;
                if wishes.idempotency_key.as_ref().is_some_and(|(_, other)| *other != key) {
                    return Err(invalid(name, "is given twice with different values; send one key"));
                }
                wishes.idempotency_key = Some((name.clone(), key));
            }
            "origin" | "sec-fetch-site" => is_browser = true,
            "content-length" | "expect" => {}
            other if other.starts_with("x-outrigger-") || CREDENTIALS.contains(&other) => {}
            _ => continue,
        }
        consumed.push(name.clone());
    }
    if is_browser {
        // These are about the page and the gateway. The cookies are those of every app on this host.
        let is_about_page =
            |name: &&HeaderName| matches!(name.as_str(), "cookie" | "referer") || name.as_str().starts_with("sec-");
        consumed.extend(headers.keys().filter(is_about_page).cloned());
    }
    consumed.into_iter().for_each(|name| drop(headers.remove(name)));

    wishes.patience = wishes.patience.or(sdk_patience);
    Ok(wishes)
}

/// The agent that the header `wanted` names, if any.
pub fn agent(headers: &HeaderMap, wanted: &str) -> Result<Option<Arc<str>>, InvalidHeader> {
    let is_given = |(_, value): &(&HeaderName, &HeaderValue)| !value.is_empty();
    let Some((name, value)) = headers.iter().filter(is_given).find(|(name, _)| name.as_str() == wanted) else {
        return Ok(None);
    };
    // Python's SDKs can send only ASCII.
    match percent_encoding::percent_decode(value.as_bytes())
        .decode_utf8()
        .unwrap_or_else(|_| String::from_utf8_lossy(value.as_bytes()))
    {
        agent if agent.len() > MAX_AGENT_BYTES => Err(invalid(name, "must be at most 256 bytes long")),
        agent => Ok(Some(agent.into())),
    }
}

/// Whether a header carries a key for something between the gateway and the provider.
pub fn is_other_credential(name: &HeaderName) -> bool {
    let name = name.as_str();
    OTHER_CREDENTIALS.iter().any(|ending| name.ends_with(ending))
        && !CREDENTIALS.contains(&name)
        && name != "proxy-authorization"
}

/// The name of a client program that stands for its main agent.
pub fn program(headers: &HeaderMap) -> Option<Arc<str>> {
    clients::is_claude_code(headers).then(|| "claude-code".into())
}

/// The key in a credential header, without its scheme.
pub fn bare_key(value: &HeaderValue) -> &[u8] {
    match value.as_bytes().split_at_checked("bearer ".len()) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
        _ => value.as_bytes(),
    }
}

/// The standard form is quoted and Stripe's is bare; both name one key.
fn idempotency_key(name: &HeaderName, value: &HeaderValue) -> Result<Bytes, InvalidHeader> {
    let key = match value.as_bytes() {
        [b'"', quoted @ .., b'"'] => quoted,
        bare => bare,
    };
    if (1..=MAX_KEY_CHARACTERS).contains(&String::from_utf8_lossy(key).chars().count()) {
        Ok(Bytes::copy_from_slice(key))
    } else {
        Err(invalid(name, "must be 1 to 255 characters long"))
    }
}

fn seconds(value: &HeaderValue) -> Option<Duration> {
    let seconds = value.to_str().ok()?.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0)?;
    Some(Duration::from_secs_f64(seconds.min(LONGEST_PATIENCE)))
}

fn choice<T: Copy>(name: &HeaderName, value: &HeaderValue, choices: &[(&str, T)]) -> Result<T, InvalidHeader> {
    let found = choices.iter().find(|(word, _)| value.as_bytes().eq_ignore_ascii_case(word.as_bytes()));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        invalid(name, &format!("must be one of: {}", words.join(", ")))
    })
}

fn invalid(name: &HeaderName, problem: &str) -> InvalidHeader {
    InvalidHeader { name: name.clone(), problem: problem.into() }
}
