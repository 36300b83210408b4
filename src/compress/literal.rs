//! Reads JSON, and the Python or JavaScript literals that tools print, in place and without recursion.

use crate::json;

/// Whether the text is one bracketed value or one string, and nothing else.
pub fn is_literal(text: &str) -> bool {
    let text = text.trim();
    text.starts_with(['{', '[', '"']) && value_length(text.as_bytes()) == Some(text.len()) && text.len() > 1
}

pub fn is_string(value: &str) -> bool {
    value.starts_with(['"', '\'']) && string_length(value.as_bytes()) == Some(value.len())
}

/// Each child's key (empty in an array) and value. `None` unless `value` is a well-formed container.
pub fn children(value: &str) -> Option<Vec<(&str, &str)>> {
    let is_object = value.starts_with('{');
    let mut rest = if is_object { value[1..].strip_suffix('}') } else { value.strip_prefix('[')?.strip_suffix(']') }?;
    let mut children = Vec::new();
    while !rest.trim_start().is_empty() {
        let key = if is_object { take(&mut rest, ':')? } else { "" };
        children.push((key, take(&mut rest, ',')?));
    }
    Some(children)
}

fn take<'a>(rest: &mut &'a str, separator: char) -> Option<&'a str> {
    let text = rest.trim_start();
    let (value, after) = text.split_at(value_length(text.as_bytes()).filter(|length| *length > 0)?);
    let after = after.trim_start();
    *rest = if after.is_empty() { after } else { after.strip_prefix(separator)? };
    Some(value.trim_end())
}

fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' | b'\'' => at += string_length(&bytes[at..])? - 1,
            b'{' | b'[' | b'(' => depth += 1,
            b'}' | b']' | b')' => depth = depth.checked_sub(1)?,
            b',' | b':' if depth == 0 => return Some(at),
            _ => {}
        }
        at += 1;
        if depth == 0 && matches!(byte, b'"' | b'\'' | b'}' | b']' | b')') {
            break;
        }
    }
    (depth == 0).then_some(at)
}

/// The length, with both quotes, of the string that `bytes` starts with.
pub fn string_length(bytes: &[u8]) -> Option<usize> {
    json::quoted_end(bytes, 1, *bytes.first()?)
}

/// Decodes a quoted string. Unknown escapes are left unchanged.
pub fn unquote(string: &str) -> String {
    let mut rest = string.get(1..string.len().saturating_sub(1)).unwrap_or_default();
    let mut text = String::with_capacity(rest.len());
    while let Some((plain, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        let (character, length) = match escape.as_bytes().get(1) {
            Some(b'n') => ('\n', 2),
            Some(b'r') => ('\r', 2),
            Some(b't') => ('\t', 2),
            Some(b'b') => ('\u{8}', 2),
            Some(b'f') => ('\u{c}', 2),
            Some(byte @ (b'"' | b'\'' | b'\\' | b'/')) => (char::from(*byte), 2),
            _ => json::unicode_escape(escape.as_bytes()).unwrap_or(('\\', 1)),
        };
        text.push_str(plain);
        text.push(character);
        rest = &escape[length..];
    }
    text + rest
}

/// A scalar, without its quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf<'a> {
    /// Its own key, or that of the array that holds it.
    pub key: &'a str,
    pub value: &'a str,
    /// The key of the latest container to open, until one closes.
    pub group: &'a str,
    /// Changes with each object in an array, and after the array.
    pub row: usize,
}

pub fn leaves(literal: &str) -> impl Iterator<Item = Leaf<'_>> {
    let (bytes, mut at, mut key, mut row) = (literal.as_bytes(), 0, "", 0);
    let (mut previous, mut group) = (b' ', "");
    std::iter::from_fn(move || {
        loop {
            let (start, byte) = (at, *bytes.get(at)?);
            let value = match byte {
                b'"' | b'\'' => {
                    at += string_length(&bytes[at..])?;
                    &literal[start + 1..at - 1]
                }
                _ if byte.is_ascii_whitespace() => {
                    at += 1;
                    continue;
                }
                b'{' | b'}' | b'[' | b']' | b',' | b':' => {
                    row += usize::from(matches!((previous, byte), (b'[' | b',', b'{' | b'[') | (b'}', b']')));
                    match (previous, byte) {
                        (b':', b'{' | b'[') => group = key,
                        (_, b'}' | b']') => group = "",
                        _ => {}
                    }
                    (at, previous) = (at + 1, byte);
                    continue;
                }
                _ => {
                    at += bytes[at..].iter().take_while(|byte| !b"{}[],:\"'".contains(byte)).count();
                    literal[start..at].trim_end()
                }
            };
            previous = b' ';
            if bytes[at..].trim_ascii_start().starts_with(b":") {
                key = value;
            } else {
                return Some(Leaf { key, value, group, row });
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_json_and_python_alike() {
        let python = r#"{'a': [1, 'x]'], "b": datetime(2024, 5, 1), 3: None}"#;
        assert!(is_literal(python));
        assert_eq!(children(python).unwrap(), [("'a'", "[1, 'x]']"), ("\"b\"", "datetime(2024, 5, 1)"), ("3", "None")]);
    }

    #[test]
    fn a_log_in_brackets_and_cut_json_are_not_literals() {
        assert!(["[10:30] started [ok]", r#"{"a": [1, 2"#, "{}\n{}", "\"", ""].iter().all(|text| !is_literal(text)));
    }

    #[test]
    fn leaves_know_their_keys_and_rows() {
        let found: Vec<_> = leaves(r#"{"ids": [7, "b"], "rows": [{"n": 1}, {"n": 2}], "end": true}"#).collect();
        let seen: Vec<_> = found.iter().map(|leaf| (leaf.key, leaf.value, leaf.row)).collect();
        assert_eq!(seen, [("ids", "7", 0), ("ids", "b", 0), ("n", "1", 1), ("n", "2", 2), ("end", "true", 3)]);
    }

    #[test]
    fn unquotes_what_it_understands() {
        assert_eq!(unquote(r#""a\n\"\u4f60\ud83d\ude42 \ud83d \q""#), "a\n\"你🙂 \\ud83d \\q");
    }
}
