//! Preserves long numbers through rmcp, which would round them to 64 bits.
//!
//! Each such number is masked as a string when a message is read, and restored when it is written.
//! serde_json's `arbitrary_precision` would do the same, but for the whole build, where each number then allocates.

use std::sync::LazyLock;

use serde_json::{Number, Value};

/// Members in which MCP allows any JSON. Elsewhere a number has a type, which a string would break.
const UNTYPED: [&[u8]; 8] =
    [b"arguments", b"structuredContent", b"inputSchema", b"outputSchema", b"_meta", b"data", b"input", b"metadata"];
/// A number this short, without an exponent, is read exactly.
const SHORT_BYTES: usize = 15;

/// A quote and the prefix of every mask. Random, so that no real string is mistaken for a mask.
static OPENING: LazyLock<String> = LazyLock::new(|| format!("\"{:032x}:", fastrand::u128(..)));

/// A message or a result with its long numbers masked; `None` if it has none.
pub fn mask(json: &[u8]) -> Option<Vec<u8>> {
    mask_below(json, usize::MAX)
}

/// Like [`mask`], for a value in which any JSON is allowed.
pub fn mask_untyped(json: &[u8]) -> Option<Vec<u8>> {
    mask_below(json, 0)
}

/// `untyped_depth` is the depth of the outermost enclosing untyped value, or `usize::MAX` outside one.
fn mask_below(json: &[u8], mut untyped_depth: usize) -> Option<Vec<u8>> {
    let (mut masked, mut copied, mut at) = (Vec::new(), 0, 0);
    let (mut depth, mut name, mut form_depth) = (0_usize, &json[..0], None);
    while let Some(&byte) = json.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => {
                at = crate::json::string_end(json, at)?;
                name = &json[start + 1..at - 1];
            }
            b'{' | b'[' => {
                depth += 1;
                if UNTYPED.contains(&name) {
                    untyped_depth = untyped_depth.min(depth);
                } else if byte == b'{' && name == b"content" {
                    // This object may hold an elicitation form's answers, which are untyped. Only its direct members
                    // are masked, since a content block has typed numbers one level down.
                    form_depth = Some(depth);
                }
                name = b"";
            }
            b'}' | b']' => {
                if depth == untyped_depth {
                    untyped_depth = usize::MAX;
                }
                form_depth = form_depth.filter(|form| *form != depth);
                depth = depth.checked_sub(1)?;
            }
            b',' => name = b"",
            b'-' | b'0'..=b'9' => {
                at += json[at..].iter().take_while(|byte| is_in_number(**byte)).count();
                let is_untyped = depth >= untyped_depth || form_depth == Some(depth) || UNTYPED.contains(&name);
                if is_untyped && !is_read_exactly(&json[start..at]) {
                    for part in [&json[copied..start], OPENING.as_bytes(), &json[start..at], b"\""] {
                        masked.extend_from_slice(part);
                    }
                    copied = at;
                }
            }
            _ => {}
        }
    }
    // Masking must not turn invalid JSON into valid JSON.
    (copied > 0 && crate::json::is_valid(json)).then(|| {
        masked.extend_from_slice(&json[copied..]);
        masked
    })
}

fn is_in_number(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')
}

fn is_read_exactly(number: &[u8]) -> bool {
    number.len() <= SHORT_BYTES && !number.iter().any(|byte| matches!(byte, b'e' | b'E'))
        || serde_json::from_slice::<Number>(number).is_ok_and(|read| read.to_string().as_bytes() == number)
}

/// The text with its numbers put back; `None` if it has no mask.
pub fn unmask(json: &[u8]) -> Option<Vec<u8>> {
    let (mut plain, mut copied) = (Vec::new(), 0);
    for start in memchr::memmem::find_iter(json, OPENING.as_bytes()) {
        let rest = &json[start + OPENING.len()..];
        let length = rest.iter().take_while(|byte| is_in_number(**byte)).count();
        if start >= copied && rest.get(length) == Some(&b'"') {
            plain.extend_from_slice(&json[copied..start]);
            plain.extend_from_slice(&rest[..length]);
            copied = start + OPENING.len() + length + 1;
        }
    }
    (copied > 0).then(|| {
        plain.extend_from_slice(&json[copied..]);
        plain
    })
}

/// The JSON of a value, with its numbers put back.
pub fn to_json(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    unmask(json.as_bytes()).and_then(|plain| String::from_utf8(plain).ok()).unwrap_or(json)
}

/// The number that a string stands for, if it is a mask.
pub fn behind(text: &str) -> Option<&str> {
    text.strip_prefix(&OPENING[1..])
}

pub fn has_mask(value: &Value) -> bool {
    match value {
        Value::String(text) => behind(text).is_some(),
        Value::Array(items) => items.iter().any(has_mask),
        Value::Object(fields) => fields.values().any(has_mask),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carried(json: &str) -> String {
        let masked = mask(json.as_bytes()).unwrap_or(json.into());
        to_json(&serde_json::from_slice::<Value>(&masked).unwrap())
    }

    #[test]
    fn every_number_keeps_its_value() {
        let mut random = fastrand::Rng::with_seed(1);
        let fixed = ["18446744073709551616", "-9223372036854775809", "100000000000000000000", "1e999", "1E-999"];
        let mut numbers = fixed.map(String::from).to_vec();
        for _ in 0..500 {
            numbers.push(format!("{}", random.i128(..) >> random.u8(..128)));
            numbers.push(format!("{:e}", random.f64() * 1e10));
            numbers.push(format!("{}.{}1", random.u32(1..), random.u64(..)));
        }
        for n in numbers {
            let json = format!(
                r#"{{"a":"\\\"{n}\\","arguments":{{"b":[{n},{{"c":{n}}}]}},"data":{n},"content":{{"d":{n}}}}}"#
            );
            assert_eq!(carried(&json), json);
        }
    }

    #[test]
    fn typed_numbers_and_invalid_json_are_left_alone() {
        for json in [
            r#"{"_meta":{},"progress":0.333333333333333333333,"x":["data",1e999]}"#,
            r#"{"content":{"annotations":{"priority":0.333333333333333333333}}}"#,
            r#"{"arguments":{"a":18446744073709551615,"b":-9223372036854775808,"c":0.50}}"#,
            r#"{"arguments":{18446744073709551616:1}}"#,
            r#"{"arguments":[018446744073709551616]}"#,
            r#"]]{"arguments":"\"#,
        ] {
            assert_eq!(mask(json.as_bytes()), None, "{json}");
        }
    }
}
