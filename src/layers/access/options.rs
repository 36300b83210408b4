//! The headers with which a caller speaks to the gateway itself.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::{ContextMode, named_documents};
use crate::dialect::clients;
use crate::headers::{CREDENTIALS, InvalidHeader, idempotency_key};
use crate::pacing::Priority;

const MAX_AGENT_BYTES: usize = 256;
const MAX_DOCUMENTS: usize = 8;
const LONGEST_TIMEOUT: f64 = 366.0 * 24.0 * 3600.0;

#[derive(Default)]
pub struct Options {
    pub priority: Priority,
    pub context_mode: Option<ContextMode>,
    pub holds_stream: bool,
    pub documents: Vec<String>,
    pub idempotency_key: Option<(HeaderName, Bytes)>,
    pub timeout: Option<Duration>,
    pub sdk_timeout: Option<Duration>,
}

/// Reads what the caller asks of the gateway, and takes that and its credentials out of `headers`.
pub fn take_options(headers: &mut HeaderMap) -> Result<Options, InvalidHeader> {
    let mut options = Options::default();
    let (mut consumed, mut is_browser) = (Vec::with_capacity(4), false);
    let mut has_idempotency_key = false;
    for (name, value) in headers.iter() {
        match name.as_str() {
            "x-outrigger-priority" => {
                let choices = [("high", Priority::High), ("normal", Priority::Normal), ("low", Priority::Low)];
                options.priority = choice(name, value, &choices)?;
            }
            "x-outrigger-context" => {
                let choices =
                    [("fit", ContextMode::Fit), ("off", ContextMode::Off), ("map-reduce", ContextMode::MapReduce)];
                options.context_mode = Some(choice(name, value, &choices)?);
            }
            "x-outrigger-stream" => options.holds_stream = choice(name, value, &[("whole", true), ("live", false)])?,
            "x-outrigger-documents" => add_documents(&mut options.documents, name, value)?,
            "x-outrigger-timeout" => {
                options.timeout = Some(
                    seconds(value)
                        .ok_or_else(|| InvalidHeader::new(name, "must be a number of seconds, such as 30"))?,
                );
            }
            "x-stainless-timeout" | "x-stainless-read-timeout" => {
                // Node's SDK rounds a timeout down to whole seconds, so zero says nothing.
                options.sdk_timeout = options.sdk_timeout.max(seconds(value).filter(|timeout| !timeout.is_zero()));
                continue;
            }
            "x-idempotency-key" | "idempotency-key" => has_idempotency_key = true,
            "origin" | "sec-fetch-site" => is_browser = true,
            "content-length" | "expect" => {}
            other if other.starts_with("x-outrigger-") || CREDENTIALS.contains(&other) => {}
            _ => continue,
        }
        consumed.push(name.clone());
    }
    if has_idempotency_key {
        options.idempotency_key = idempotency_key(headers)?;
    }
    if is_browser {
        // These headers are meant for the gateway, not the upstream. The cookies are those of every app on this host.
        let is_about_page =
            |name: &&HeaderName| matches!(name.as_str(), "cookie" | "referer") || name.as_str().starts_with("sec-");
        consumed.extend(headers.keys().filter(is_about_page).cloned());
    }
    consumed.into_iter().for_each(|name| drop(headers.remove(name)));

    Ok(options)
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
        agent if agent.len() > MAX_AGENT_BYTES => Err(InvalidHeader::new(name, "must be at most 256 bytes long")),
        agent => Ok(Some(agent.into())),
    }
}

/// The default agent name for a recognised client program.
pub fn program(headers: &HeaderMap) -> Option<Arc<str>> {
    clients::is_claude_code(headers).then(|| "claude-code".into())
}

fn add_documents(names: &mut Vec<String>, header: &HeaderName, value: &HeaderValue) -> Result<(), InvalidHeader> {
    let list = percent_encoding::percent_decode(value.as_bytes()).decode_utf8_lossy();
    for written in list.split(',').filter(|name| !name.trim().is_empty()) {
        let name = named_documents::name(written).map_err(|problem| InvalidHeader::new(header, problem))?;
        if !names.contains(&name) {
            names.push(name);
        }
        if names.len() > MAX_DOCUMENTS {
            return Err(InvalidHeader::new(header, "may name 8 documents at most"));
        }
    }
    Ok(())
}

fn seconds(value: &HeaderValue) -> Option<Duration> {
    let seconds = value.to_str().ok()?.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0)?;
    Some(Duration::from_secs_f64(seconds.min(LONGEST_TIMEOUT)))
}

fn choice<T: Copy>(name: &HeaderName, value: &HeaderValue, choices: &[(&str, T)]) -> Result<T, InvalidHeader> {
    let found = choices.iter().find(|(word, _)| value.as_bytes().eq_ignore_ascii_case(word.as_bytes()));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        InvalidHeader::new(name, &format!("must be one of: {}", words.join(", ")))
    })
}
