//! Validates a named document's name and text, whether it comes from a file or an upload.

use std::sync::Arc;

use super::text::decode_lines;

pub const MAX_BYTES: usize = 16 << 20;
pub const DEFAULT_TOKENS: usize = 4000;
/// A smaller token budget would not fit a paragraph.
pub const MIN_TOKENS: usize = 500;
const MAX_NAME_CHARACTERS: usize = 64;

/// Names are compared in lower case.
pub fn name(written: &str) -> Result<String, &'static str> {
    let name = written.trim().to_lowercase();
    let is_plain = name.chars().all(|sign| sign.is_alphanumeric() || "-_.".contains(sign));
    let is_valid = is_plain && (1..=MAX_NAME_CHARACTERS).contains(&name.chars().count());
    is_valid.then_some(name).ok_or("needs a name of up to 64 letters, digits, `-`, `_` and `.`")
}

pub fn text(bytes: &[u8]) -> Result<Arc<str>, &'static str> {
    if bytes.len() > MAX_BYTES {
        return Err("is larger than the 16 MiB that a document may be; split it in several");
    }
    let text = decode_lines(bytes);
    match () {
        () if bytes.starts_with(b"%PDF") || bytes.starts_with(b"PK\x03") => {
            Err("is a PDF or an Office file; convert it to text or Markdown")
        }
        () if text.contains('\0') || (text.contains('\u{fffd}') && str::from_utf8(bytes).is_err()) => {
            Err("is not UTF-8 text; save it as UTF-8")
        }
        () if text.trim().is_empty() => Err("is empty"),
        () => Ok(text.into()),
    }
}
