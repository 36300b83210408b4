//! The fields of one log line, as `key=value` text or as JSON.

use std::io::Write;

use super::Format;

/// A line being written. A field whose value is `None` is left out.
pub struct Line<'a> {
    pub(super) out: &'a mut Vec<u8>,
    pub(super) format: Format,
}

impl Line<'_> {
    /// Inlined, so that a name is copied as a constant.
    #[inline(always)]
    pub fn text<'t>(&mut self, name: &str, value: impl Into<Option<&'t str>>) {
        if let Some(value) = value.into() {
            self.name(name);
            self.text_value(value);
        }
    }

    fn text_value(&mut self, value: &str) {
        match (value.bytes().all(is_plain) && !value.is_empty(), self.format) {
            (true, Format::Text) => self.raw([value.as_bytes()]),
            (true, Format::Json) => self.raw([b"\"", value.as_bytes(), b"\""]),
            (false, _) => self.escaped(value, true),
        }
    }

    #[inline(always)]
    pub fn number(&mut self, name: &str, value: impl Into<Option<u64>>) {
        if let Some(value) = value.into() {
            self.literal(name, itoa::Buffer::new().format(value).as_bytes());
        }
    }

    /// A value that reads the same in JSON as in text.
    #[inline(always)]
    pub fn literal(&mut self, name: &str, value: &[u8]) {
        self.name(name);
        self.raw([value]);
    }

    #[inline(always)]
    fn name(&mut self, name: &str) {
        match self.format {
            Format::Text => self.raw([b" ", name.as_bytes(), b"="]),
            Format::Json => self.raw([b",\"", name.as_bytes(), b"\":"]),
        }
    }

    /// Escapes text so that it cannot inject line breaks or terminal control codes.
    pub(super) fn escaped(&mut self, text: &str, quoted: bool) {
        if !quoted && text.bytes().all(is_plain) {
            return self.raw([text.as_bytes()]);
        }
        self.out.extend(quoted.then_some(b'"'));
        for character in text.chars() {
            match character {
                '"' | '\\' if quoted => self.out.extend([b'\\', character as u8]),
                _ if character.is_control()
                    || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') =>
                {
                    drop(write!(self.out, "\\u{:04x}", u32::from(character)));
                }
                _ => self.raw([character.encode_utf8(&mut [0; 4]).as_bytes()]),
            }
        }
        self.out.extend(quoted.then_some(b'"'));
    }

    #[inline(always)]
    pub(super) fn raw<const N: usize>(&mut self, parts: [&[u8]; N]) {
        for part in parts {
            self.out.extend_from_slice(part);
        }
    }
}

/// Whether a byte needs no quotes. A table, since every byte of every line is tested.
fn is_plain(byte: u8) -> bool {
    const PLAIN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], b'!');
        while byte <= b'~' {
            table[byte as usize] = !matches!(byte, b'"' | b'\\' | b'=');
            byte += 1;
        }
        table
    };
    PLAIN[usize::from(byte)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_text_stays_one_value_on_one_line() {
        let hostile = "客服 \"a\"\n\x1b[31m\u{9b}\\ status=200";
        let mut out = b"{\"a\":0".to_vec();
        Line { out: &mut out, format: Format::Json }.text("agent", hostile);
        out.push(b'}');
        assert!(!str::from_utf8(&out).unwrap().contains(char::is_control));
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&out).unwrap()["agent"], hostile);
    }
}
