//! Reads JSON in place and edits it by splicing, so that unedited bytes are preserved.

mod escaped;
mod escapes;
mod fingerprint;
mod node;
mod splice;
mod writer;

pub use escaped::Escaped;
pub use escapes::unicode_escape;
pub use fingerprint::fingerprint;
pub use node::{Node, quoted_end, string_end};
pub use splice::Splice;
pub use writer::{NULL, Value, Writer};

/// `text` as a JSON string.
pub fn quote(text: &str) -> Vec<u8> {
    serde_json::to_vec(text).unwrap_or_default()
}

/// A strict check of the syntax, which [`Node`] does not make. It accepts lone surrogates and any depth.
pub fn is_valid(bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
}

/// The JSON array of these encoded items.
pub fn array<T: AsRef<[u8]>>(items: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut out = vec![b'['];
    for item in items {
        if out.len() > 1 {
            out.push(b',');
        }
        out.extend_from_slice(item.as_ref());
    }
    out.push(b']');
    out
}
