//! A lazy view of one JSON value. It finds where values end and checks no more than that.

use std::borrow::Cow;
use std::ops::Range;

/// The bytes of one value. A value that is absent is an empty node, so look-ups chain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node<'a>(&'a [u8]);

impl<'a> Node<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.trim_ascii())
    }

    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    /// Where this node stands in `source`, if it was read from there.
    pub fn place_in(self, source: &[u8]) -> Option<Range<usize>> {
        let start = source.element_offset(self.0.first()?)?;
        Some(start..start + self.0.len()).filter(|place| place.end <= source.len())
    }

    pub fn is_missing(self) -> bool {
        self.0.is_empty()
    }

    /// Present and not null.
    pub fn is_set(self) -> bool {
        !self.0.is_empty() && self.0 != b"null"
    }

    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    pub fn is_object(self) -> bool {
        self.0.first() == Some(&b'{')
    }

    pub fn is_array(self) -> bool {
        self.0.first() == Some(&b'[')
    }

    pub fn is_string(self) -> bool {
        self.0.first() == Some(&b'"')
    }

    /// Set, and neither an empty string nor an empty container.
    pub fn has_content(self) -> bool {
        match self.0 {
            [b'"', rest @ ..] => rest.len() > 1,
            [b'[' | b'{', rest @ ..] => rest.trim_ascii_start().len() > 1,
            _ => self.is_set(),
        }
    }

    pub fn u64(self) -> Option<u64> {
        let text = str::from_utf8(self.0).ok().filter(|text| !text.is_empty())?;
        text.parse().ok().or_else(|| text.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|n| n as u64))
    }

    /// The text of a string. Lone surrogates and bytes that are not UTF-8 read as U+FFFD.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        Some(match unescape(inner, |_| char::REPLACEMENT_CHARACTER.to_string().into_bytes()) {
            Cow::Borrowed(plain) => str::from_utf8(plain).map_or_else(|_| String::from_utf8_lossy(plain), Cow::from),
            Cow::Owned(decoded) => String::from_utf8(decoded)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
                .into(),
        })
    }

    pub fn is(self, expected: &str) -> bool {
        self.text().is_some_and(|text| text == expected)
    }

    pub fn get(self, name: &str) -> Self {
        self.members().find(|(key, _)| **key == *name.as_bytes()).map(|(_, value)| value).unwrap_or_default()
    }

    /// Several members in one pass. Of two with one name the last counts, as in the parsers that upstreams use.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        self.pick_checked(names).0
    }

    /// As [`Self::pick`], and whether this was a whole object.
    pub fn pick_checked<const N: usize>(self, names: [&str; N]) -> ([Self; N], bool) {
        let mut found = [Self::default(); N];
        let mut members = self.members();
        for (key, value) in members.by_ref() {
            if let Some(at) = names.iter().position(|name| *name.as_bytes() == *key) {
                found[at] = value;
            }
        }
        (found, members.0.rest == b"}")
    }

    pub fn members(self) -> Members<'a> {
        Members(Items { rest: self.0.strip_prefix(b"{").unwrap_or_default() })
    }

    pub fn items(self) -> Items<'a> {
        Items { rest: self.0.strip_prefix(b"[").unwrap_or_default() }
    }

    pub fn first(self) -> Self {
        self.items().next().unwrap_or_default()
    }

    /// This node, or `other` if it is not set.
    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }
}

/// The values of an array, up to the first that is malformed.
pub struct Items<'a> {
    rest: &'a [u8],
}

impl<'a> Items<'a> {
    #[inline]
    fn value_before(&mut self, separator: u8) -> Option<&'a [u8]> {
        self.rest = self.rest.trim_ascii_start();
        let (value, rest) = self.rest.split_at(value_length(self.rest)?);
        let rest = rest.trim_ascii_start();
        self.rest = rest.strip_prefix(&[separator]).unwrap_or(rest);
        Some(value)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        self.value_before(b',').map(Node)
    }
}

/// The names and values of an object, up to the first that is malformed.
pub struct Members<'a>(Items<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, [u8]>, Node<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let [b'"', key @ .., b'"'] = self.0.value_before(b':')? else { return None };
        let key = if key.iter().all(|byte| *byte != b'\\') { key.into() } else { unescape(key, |_| Vec::new()) };
        Some((key, Node(self.0.value_before(b',')?)))
    }
}

/// The length of the value that `bytes` starts with.
#[inline]
pub(super) fn value_length(bytes: &[u8]) -> Option<usize> {
    match bytes.first()? {
        b'"' => string_end(bytes, 1),
        b'{' | b'[' => container_length(bytes),
        _ => {
            let ends = |byte: &u8| matches!(byte, b',' | b'}' | b']' | b':' | b'"') || byte.is_ascii_whitespace();
            Some(bytes.iter().position(ends).unwrap_or(bytes.len())).filter(|length| *length > 0)
        }
    }
}

fn container_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (1, 1usize);
    while depth > 0 {
        let byte = *bytes.get(at)?;
        at += 1;
        match byte {
            b'"' => at = string_end(bytes, at)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}

/// Just past the closing quote of the string whose content starts at `at`.
#[inline]
fn string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        let quote = at + find_quote(&bytes[at..])?;
        let backslashes = bytes[at..quote].iter().rev().take_while(|byte| **byte == b'\\').count();
        at = quote + 1;
        if backslashes % 2 == 0 {
            return Some(at);
        }
    }
}

/// Most strings are short names, where testing two words beats the set-up of a vector search.
#[inline]
fn find_quote(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;
    let Some((head, tail)) = bytes.split_first_chunk::<16>() else {
        return bytes.iter().position(|byte| *byte == b'"');
    };
    let zero_at_quotes = u128::from_le_bytes(*head) ^ (ONES * u128::from(b'"'));
    match zero_at_quotes.wrapping_sub(ONES) & !zero_at_quotes & (ONES << 7) {
        0 => memchr::memchr(b'"', tail).map(|at| at + 16),
        marks => Some(marks.trailing_zeros() as usize / 8),
    }
}

/// Resolves the escapes in a string's content; `lone` gives the bytes for an unpaired surrogate.
pub(super) fn unescape(mut escaped: &[u8], lone: impl Fn(u16) -> Vec<u8>) -> Cow<'_, [u8]> {
    if memchr::memchr(b'\\', escaped).is_none() {
        return escaped.into();
    }
    let mut out = Vec::with_capacity(escaped.len());
    while let Some(at) = memchr::memchr(b'\\', escaped) {
        out.extend_from_slice(&escaped[..at]);
        escaped = &escaped[at..];
        if code_unit(escaped).is_some() {
            let units = std::iter::from_fn(|| code_unit(escaped).inspect(|_| escaped = &escaped[6..]));
            for decoded in char::decode_utf16(units) {
                match decoded {
                    Ok(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
                    Err(error) => out.extend(lone(error.unpaired_surrogate())),
                }
            }
            continue;
        }
        out.extend(escaped.get(1).map(|code| match code {
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'b' => 0x08,
            b'f' => 0x0c,
            other => *other,
        }));
        escaped = escaped.get(2..).unwrap_or_default();
    }
    out.extend_from_slice(escaped);
    out.into()
}

fn code_unit(escaped: &[u8]) -> Option<u16> {
    let digits = escaped.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_members_past_strings_that_look_like_structure() {
        let node = Node::new(br#" { "a" : "}\"\\" , "b":[{"c":"]"}, 2 ], "mod\u0065l": 1e2, "a": null } "#);
        assert_eq!(node.get("a").text().unwrap(), "}\"\\");
        assert_eq!(node.get("b").first().get("c").text().unwrap(), "]");
        assert_eq!(node.get("model").u64(), Some(100));
        let ([last], whole) = node.pick_checked(["a"]);
        assert!(whole && !last.is_set() && !last.is_missing());
    }

    #[test]
    fn reads_escapes_and_survives_half_an_emoji() {
        assert_eq!(Node::new(br#""\u4f60\ud83d\ude42\n\ud83d!""#).text().unwrap(), "你🙂\n\u{fffd}!");
    }

    #[test]
    fn no_prefix_of_an_object_counts_as_whole() {
        let whole = br#"{"a":{"b":"a long string with a } in it"},"c":[1,{}]}"#;
        for end in 0..whole.len() {
            assert!(!Node::new(&whole[..end]).pick_checked(["a"]).1, "{end}");
        }
        assert!(Node::new(whole).pick_checked(["a"]).1);
    }

    #[test]
    fn agrees_with_serde_on_random_strings() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let pieces = ["\"", "\\", "!", "#", "\u{1}", "é", "🙂", "{", "word "];
            let text: String = (0..random.usize(..30)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let encoded = serde_json::json!([text, {"k": text}]).to_string();
            let items: Vec<_> = Node::new(encoded.as_bytes()).items().collect();
            assert_eq!((items[0].text().unwrap(), items[1].get("k").text().unwrap()), ((&text).into(), (&text).into()));
        }
    }
}
