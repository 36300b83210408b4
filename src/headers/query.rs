//! Keys in a request's query. A pair is one `name=value`, as it was sent.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

const KEYS: [&str; 6] = ["key", "api-key", "api_key", "apikey", "x-api-key", "access_token"];
/// The key parameter of Azure's API Management, which stands between the gateway and the provider.
const OTHER_KEYS: [&str; 1] = ["subscription-key"];

/// Whether `pair` carries the caller's key for the provider.
pub fn is_key(pair: &str) -> bool {
    is_named(pair, &KEYS)
}

/// Whether `pair` carries a key for something between the gateway and the provider.
pub fn is_other_key(pair: &str) -> bool {
    is_named(pair, &OTHER_KEYS)
}

fn is_named(pair: &str, names: &[&str]) -> bool {
    let name = Cow::from(percent_decode_str(pair.split_once('=').map_or("", |(name, _)| name)));
    names.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

pub fn value(pair: &str) -> Cow<'_, [u8]> {
    percent_decode_str(pair.split_once('=').map_or(pair, |(_, value)| value)).into()
}

pub fn without(query: &str, is_unwanted: impl Fn(&str) -> bool) -> String {
    query.split('&').filter(|pair| !is_unwanted(pair)).collect::<Vec<_>>().join("&")
}
