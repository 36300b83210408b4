//! A hash of a JSON text's canonical form.

use std::borrow::Cow;

use super::escapes::{Piece, for_each_piece};
use super::node::value_length;

/// Texts nested deeper, and bytes that are not JSON, are hashed as they are.
const MAX_DEPTH: usize = 128;

/// Equal for texts that differ only in white space, member order, escapes and the notation of numbers.
pub fn fingerprint(json: &[u8]) -> [u8; 32] {
    let mut canonical = Vec::new();
    let mut rest = json;
    if super::is_valid(json) && write_value(&mut rest, &mut canonical, 0).is_some() {
        blake3::derive_key("outrigger json", &canonical)
    } else {
        blake3::derive_key("outrigger bytes", json)
    }
}

/// Consumes one value of valid JSON, with the separator before it.
fn write_value(rest: &mut &[u8], out: &mut Vec<u8>, depth: usize) -> Option<()> {
    let opener = peek(rest)?;
    if !matches!(opener, b'{' | b'[') {
        let scalar = rest.split_off(..value_length(rest)?)?;
        match scalar {
            [b'"', text @ .., b'"'] => write_part(out, b's', &canonical_string(text)?),
            [b't' | b'f' | b'n', ..] => write_part(out, b'l', scalar),
            _ => write_part(out, b'n', canonical_number(str::from_utf8(scalar).ok()?)?.as_bytes()),
        }
        return Some(());
    }
    if depth == MAX_DEPTH {
        return None;
    }
    rest.split_off_first();
    let (mut content, mut members) = (Vec::new(), Vec::new());
    while !matches!(peek(rest)?, b'}' | b']') {
        let start = content.len();
        write_value(rest, &mut content, depth + 1)?;
        if opener == b'{' {
            let name_end = content.len();
            write_value(rest, &mut content, depth + 1)?;
            members.push((start, name_end, content.len()));
        }
    }
    rest.split_off_first();
    if opener == b'{' {
        // A stable sort, because the order of duplicate keys matters.
        members.sort_by_key(|&(start, name_end, _)| &content[start..name_end]);
        content = members.iter().map(|&(start, _, end)| &content[start..end]).collect::<Vec<_>>().concat();
    }
    write_part(out, opener, &content);
    Some(())
}

fn peek(rest: &mut &[u8]) -> Option<u8> {
    let skipped = rest.iter().position(|byte| !byte.is_ascii_whitespace() && !b",:".contains(byte))?;
    *rest = &rest[skipped..];
    Some(rest[0])
}

/// A long part is replaced by its hash, so that outer levels never copy it again.
fn write_part(out: &mut Vec<u8>, kind: u8, content: &[u8]) {
    match u8::try_from(content.len()) {
        Ok(length) if length < u8::MAX => {
            out.extend([kind, length]);
            out.extend_from_slice(content);
        }
        _ => {
            out.extend([kind, u8::MAX]);
            out.extend_from_slice(blake3::hash(content).as_bytes());
        }
    }
}

/// Unlike decoding to text, this keeps different lone surrogates distinct.
fn canonical_string(content: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !content.contains(&b'\\') {
        return Some(content.into());
    }
    let mut out = Vec::with_capacity(content.len());
    for_each_piece(simdutf8::basic::from_utf8(content).ok()?, |piece| match piece {
        Piece::Plain(plain) => out.extend_from_slice(plain.as_bytes()),
        Piece::Escaped(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        Piece::LoneSurrogate(unit) => out.extend([0xff].into_iter().chain(unit.to_be_bytes())),
    });
    Some(out.into())
}

/// Significant digits and an exponent, exact at any size.
fn canonical_number(number: &str) -> Option<String> {
    let (sign, number) = number.strip_prefix('-').map_or(("", number), |rest| ("-", rest));
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let trimmed = digits.trim_end_matches('0');
    let shift = (digits.len() - trimmed.len()) as i64 - fraction.len() as i64;
    Some(match trimmed.trim_start_matches('0') {
        "" => "0".to_owned(),
        significant => format!("{sign}{significant}e{}", exponent.parse::<i64>().ok()?.checked_add(shift)?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_does_not_count() {
        let plain = fingerprint(r#"{"a":[1,0.5,0,"你/"],"b":{"x":null,"y":true}}"#.as_bytes());
        assert_eq!(plain, fingerprint(br#" {"b": {"y":true, "\u0078":null}, "a": [1.0, 5E-1, -0.0, "\u4F60\/"]} "#));
    }

    #[test]
    fn is_the_one_that_stored_replies_have() {
        let digest = blake3::Hash::from(fingerprint(br#"{"b":[1.50,true,"\u4f60\n\ud83d"],"a":null}"#));
        assert_eq!(digest.to_string(), "ed055bdcdaccd5c2e8abb37f49af79a4b5b6309498adc2c746e48719aa72c0ad");
    }

    #[test]
    fn meaning_does() {
        let deep = |leaf| format!("{}{leaf}{}", "[".repeat(100_000), "]".repeat(100_000));
        let (deep_one, deep_two) = (deep(1), deep(2));
        let texts = [
            "[1,2]",
            "[2,1]",
            "[[1],2]",
            r#"["1",2]"#,
            "[12]",
            "[120]",
            "[18446744073709551616]",
            "[18446744073709551617]",
            r#""\ud83d""#,
            r#""\ud83e""#,
            r#"{"a":1,"a":2}"#,
            r#"{"a":2,"a":1}"#,
            "{}",
            "[]",
            "{not json",
            &deep_one,
            &deep_two,
        ];
        let digests: std::collections::HashSet<_> = texts.iter().map(|text| fingerprint(text.as_bytes())).collect();
        assert_eq!(digests.len(), texts.len());
    }
}
