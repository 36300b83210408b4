//! The headers that carry keys.

use http::{HeaderName, HeaderValue};

pub const CREDENTIALS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
/// Suffixes of the key headers used by gateways in front of a provider, such as Azure's and Cloudflare's.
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

/// Whether a header carries a key for something between the gateway and the provider.
pub fn is_other_credential(name: &HeaderName) -> bool {
    let name = name.as_str();
    OTHER_CREDENTIALS.iter().any(|ending| name.ends_with(ending))
        && !CREDENTIALS.contains(&name)
        && name != "proxy-authorization"
}

/// The key in a credential header, without its scheme.
pub fn bare_key(value: &HeaderValue) -> &[u8] {
    match value.as_bytes().split_at_checked("bearer ".len()) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
        _ => value.as_bytes(),
    }
}
