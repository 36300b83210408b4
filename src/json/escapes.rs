//! Resolves the escapes in the content of a JSON string.

use std::borrow::Cow;

/// Each byte's value as a hex digit. Other bytes are negative, and stay so through shifts and sums.
const HEX_DIGITS: [i8; 256] = {
    let (mut values, mut byte) = ([-1; 256], 0);
    while byte < values.len() {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as i8;
        }
        byte += 1;
    }
    values
};

pub enum Piece<'a> {
    Plain(&'a str),
    Escaped(char),
    LoneSurrogate(u16),
}

/// Lone surrogates and bytes that are not UTF-8 read as U+FFFD.
pub fn unescape(content: &[u8]) -> Cow<'_, str> {
    let escaped = simdutf8::basic::from_utf8(content).map_or_else(|_| String::from_utf8_lossy(content), Cow::from);
    if memchr::memchr(b'\\', content).is_none() {
        return escaped;
    }
    let mut text = String::with_capacity(escaped.len());
    for_each_piece(&escaped, |piece| match piece {
        Piece::Plain(plain) => text.push_str(plain),
        Piece::Escaped(character) => text.push(character),
        Piece::LoneSurrogate(_) => text.push(char::REPLACEMENT_CHARACTER),
    });
    text.into()
}

/// An invalid escape loses its backslash.
pub fn for_each_piece<'a>(escaped: &'a str, mut take: impl FnMut(Piece<'a>)) {
    let (bytes, mut at) = (escaped.as_bytes(), 0);
    while let Some(length) = memchr::memchr(b'\\', &bytes[at..]) {
        take(Piece::Plain(&escaped[at..at + length]));
        at += length;
        // Python's `json` writes every Chinese character as an escape.
        while bytes.get(at) == Some(&b'\\') {
            let (piece, length) = escape(&bytes[at..]);
            take(piece);
            at += length;
        }
    }
    take(Piece::Plain(&escaped[at..]));
}

/// The character of the `\uXXXX` escape or surrogate pair that `bytes` starts with, and its length in bytes.
pub fn unicode_escape(bytes: &[u8]) -> Option<(char, usize)> {
    match escape(bytes) {
        (Piece::Escaped(character), length @ 6..) => Some((character, length)),
        _ => None,
    }
}

/// The escape that `bytes` starts with, and its length.
#[inline(always)]
fn escape(bytes: &[u8]) -> (Piece<'static>, usize) {
    if let Some(unit) = code_unit(bytes) {
        if let Some(character) = char::from_u32(unit.into()) {
            return (Piece::Escaped(character), 6);
        }
        return match char::decode_utf16([unit].into_iter().chain(code_unit(&bytes[6..]))).next() {
            Some(Ok(character)) => (Piece::Escaped(character), 12),
            _ => (Piece::LoneSurrogate(unit), 6),
        };
    }
    let character = match bytes.get(1) {
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'\\') => '\\',
        _ => return (Piece::Plain(""), 1),
    };
    (Piece::Escaped(character), 2)
}

#[inline(always)]
fn code_unit(bytes: &[u8]) -> Option<u16> {
    let [b'\\', b'u', digits @ ..] = bytes.first_chunk::<6>()? else { return None };
    digits.iter().fold(0, |unit, digit| unit << 4 | i32::from(HEX_DIGITS[usize::from(*digit)])).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_escape_and_survives_half_an_emoji() {
        assert_eq!(unescape(br#"\u4F60\ud83d\ude42\n\ud83d!\ude42\ud83d\u0041"#), "你🙂\n\u{fffd}!\u{fffd}\u{fffd}A");
        assert_eq!(unescape(br#"\"\\n\/\b\f\r\t"#), "\"\\n/\u{8}\u{c}\r\t");
    }

    #[test]
    fn what_is_not_an_escape_stays_text() {
        assert_eq!(unescape("\\中\\u12g4\\u12\\".as_bytes()), "中u12g4u12");
        assert_eq!(unescape(b"\xff\\n"), "\u{fffd}\n");
    }
}
