//! Log templates: the fixed text shared by all lines from one logging statement.

use std::hash::Hasher;

use rustc_hash::FxHasher;

/// A hash of the line's fixed words.
pub fn of(line: &str) -> u64 {
    let mut hasher = FxHasher::default();
    words(line).for_each(|word| hasher.write(word));
    hasher.finish()
}

/// The words of a line, without dates or words that contain a digit. HTTP error statuses are kept.
pub fn words(line: &str) -> impl Iterator<Item = &[u8]> {
    let (bytes, mut at) = (line.as_bytes(), 0);
    let is_inner = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    std::iter::from_fn(move || {
        loop {
            let start = at + bytes[at..].iter().position(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())?;
            let rest = bytes[start..].iter();
            let length = if bytes[start].is_ascii() {
                rest.take_while(|byte| is_inner(byte)).count()
            } else {
                rest.take_while(|byte| !byte.is_ascii()).count()
            };
            at = start + length;
            let word = &bytes[start..at];
            let is_fixed = !word.iter().any(u8::is_ascii_digit) && !is_date(word);
            if is_fixed || is_failed_status(word, &bytes[..start]) {
                return Some(word);
            }
        }
    })
}

fn is_date(word: &[u8]) -> bool {
    const NAMES: &[u8] = b"JanFebMarAprMayJunJulAugSepOctNovDecMonTueWedThuFriSatSun";
    word.len() == 3 && NAMES.chunks_exact(3).any(|name| name == word)
}

fn is_failed_status(word: &[u8], before: &[u8]) -> bool {
    let leads: [&[u8]; 6] = [b"\" ", b"status=", b"status: ", b"status\":", b"status\": ", b"HTTP "];
    matches!(word, [b'4' | b'5', b'0'..=b'9', b'0'..=b'9']) && leads.iter().any(|lead| before.ends_with(lead))
}

/// Whether the line belongs to the record before it, as the lines of a stack trace do.
pub fn continues(line: &str) -> bool {
    let starts =
        ["Caused by", "Traceback (", "During handling", "The above exception", "goroutine ", "stack backtrace"];
    let is_indented = line.starts_with([' ', '\t']) && !line.trim_start().starts_with(['[', '0', '1', '2']);
    is_indented || starts.iter().any(|start| line.starts_with(start)) || names_exception(line)
}

fn names_exception(line: &str) -> bool {
    let name = line[..line.floor_char_boundary(120)].split([':', '\n', '\r']).next().unwrap_or_default();
    (name.ends_with("Error") || name.ends_with("Exception")) && !name.contains(' ') && name.len() > "Error".len()
}
