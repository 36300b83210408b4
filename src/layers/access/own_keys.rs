//! Takes the gateway's own keys, the admin's and the clients', out of a request, wherever a caller has put them.

use std::collections::HashSet;
use std::sync::Once;

use http::{HeaderMap, HeaderValue};

use crate::call::Caller;
use crate::config::Config;
use crate::dialect::Endpoint;
use crate::headers::query;

pub struct OwnKeys {
    /// Hashes, so that how long a comparison takes says nothing of a key but its length.
    hashes: HashSet<blake3::Hash>,
    /// The keys' lengths, sorted. Only a word of one of these lengths is hashed.
    lengths: Vec<usize>,
    warning: Once,
}

impl OwnKeys {
    pub fn new(config: &Config) -> Self {
        let keys = || config.clients.iter().map(|client| &client.key).chain(&config.server.admin_key);
        let mut lengths: Vec<_> = keys().map(|key| key.expose().len()).collect();
        lengths.sort_unstable();
        lengths.dedup();
        let hashes = keys().map(|key| blake3::hash(key.expose().as_bytes())).collect();
        Self { hashes, lengths, warning: Once::new() }
    }

    pub fn remove_from(&self, headers: &mut HeaderMap, endpoint: &mut Endpoint, caller: &mut Caller) {
        if self.lengths.is_empty() {
            return;
        }
        let holders: Vec<_> =
            headers.iter().filter(|(_, value)| self.is_in(value.as_bytes())).map(|(name, _)| name.clone()).collect();
        holders.into_iter().for_each(|name| drop(headers.remove(name)));

        // A client's credentials are never forwarded, and its query is part of a stored reply's fingerprint.
        let is_client = caller.client.is_some();
        let holds_key = |pair: &str| !(is_client && query::is_key(pair)) && self.is_in(&query::value(pair));
        if let Some(text) = endpoint.query().filter(|text| text.split('&').any(holds_key)) {
            *endpoint = endpoint.with_query(&query::without(text, holds_key));
        }
        for (_, value) in caller.credentials.iter_mut().filter(|(_, value)| !is_client && self.is_in(value.as_bytes()))
        {
            // The header's name still says where the upstream expects its own key.
            *value = HeaderValue::from_static("");
            self.warning.call_once(|| {
                tracing::warn!("a caller sent `server.admin_key` as its API key, which is never forwarded");
            });
        }
    }

    /// Whether `text` is a key, or has one as a word, as in `Bearer KEY` and `a=1; token=KEY`.
    fn is_in(&self, text: &[u8]) -> bool {
        let is_key =
            |word: &[u8]| self.lengths.binary_search(&word.len()).is_ok() && self.hashes.contains(&blake3::hash(word));
        let has_key = |word: &[u8]| is_key(word) || word.splitn(2, |byte| *byte == b'=').nth(1).is_some_and(is_key);
        self.lengths.first().is_some_and(|shortest| text.len() >= *shortest)
            && (is_key(text)
                || text.splitn(2, |byte| *byte == b' ').nth(1).is_some_and(|rest| is_key(rest.trim_ascii()))
                || text.split(|byte| b" \t,;\"".contains(byte)).any(has_key))
    }
}
