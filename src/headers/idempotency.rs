//! The header that names a request, for model calls and MCP alike.

use bytes::Bytes;
use http::{HeaderMap, HeaderName};

use super::InvalidHeader;

pub const MAX_KEY_CHARACTERS: usize = 255;

/// The key, and the header that it came in.
pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<(HeaderName, Bytes)>, InvalidHeader> {
    let mut found: Option<(HeaderName, Bytes)> = None;
    for (name, value) in
        headers.iter().filter(|(name, _)| matches!(name.as_str(), "x-idempotency-key" | "idempotency-key"))
    {
        // The standard form is quoted and Stripe's is bare; both name one key.
        let key = match value.as_bytes() {
            [b'"', quoted @ .., b'"'] => quoted,
            bare => bare,
        };
        if !is_valid_key(key) {
            return Err(InvalidHeader::new(name, "must be 1 to 255 characters long"));
        }
        if found.is_some_and(|(_, other)| other != key) {
            return Err(InvalidHeader::new(name, "is given twice with different values; send one key"));
        }
        found = Some((name.clone(), Bytes::copy_from_slice(key)));
    }
    Ok(found)
}

pub fn is_valid_key(key: &[u8]) -> bool {
    (1..=MAX_KEY_CHARACTERS).contains(&String::from_utf8_lossy(key).chars().count())
}
