//! A lazy view of one JSON value. It finds where values end and checks no more than that.

use std::borrow::Cow;
use std::ops::Range;

use super::escapes::unescape;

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

    /// This node's byte range in `source`, if it was read from there.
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

    pub fn if_set(self) -> Option<Self> {
        self.is_set().then_some(self)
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
        let append =
            |number: u64, byte: &u8| number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
        let as_float = || str::from_utf8(self.0).ok()?.parse::<f64>().ok().filter(|number| *number >= 0.0);
        self.0.first()?;
        self.0.iter().try_fold(0, append).or_else(|| as_float().map(|number| number as u64))
    }

    /// The text of a string. Lone surrogates and bytes that are not UTF-8 read as U+FFFD.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        Some(unescape(inner))
    }

    pub fn is(self, expected: &str) -> bool {
        self.text().is_some_and(|text| text == expected)
    }

    #[inline(never)]
    pub fn get(self, name: &str) -> Self {
        self.members().find(|(key, _)| **key == *name.as_bytes()).map(|(_, value)| value).unwrap_or_default()
    }

    /// Reads several members in one pass. The last duplicate key wins, as in the parsers that upstreams use.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        self.pick_checked(names).0
    }

    /// As [`Self::pick`], and whether this was a whole object.
    pub fn pick_checked<const N: usize>(self, names: [&str; N]) -> ([Self; N], bool) {
        let mut found = [Self::default(); N];
        let is_whole = self.is_object() && self.pick_into(&names, &mut found);
        (found, is_whole)
    }

    /// Not generic, so that all callers share one copy of the loop in the CPU cache.
    #[inline(never)]
    fn pick_into(self, names: &[&str], found: &mut [Self]) -> bool {
        let mut members = self.members();
        for (key, value) in members.by_ref() {
            if let Some(at) = names.iter().position(|name| *name.as_bytes() == *key) {
                found[at] = value;
            }
        }
        members.is_at_end()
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
    /// Whether every item has been read, rather than those before a malformed one.
    pub fn is_at_end(&self) -> bool {
        self.rest == b"]"
    }

    #[inline(always)]
    fn value_before(&mut self, separator: u8) -> Option<&'a [u8]> {
        self.rest = skip_space(self.rest);
        let (value, rest) = self.rest.split_at(value_length(self.rest)?);
        let rest = skip_space(rest);
        self.rest = rest.strip_prefix(&[separator]).unwrap_or(rest);
        Some(value)
    }
}

#[inline(always)]
fn skip_space(bytes: &[u8]) -> &[u8] {
    if bytes.first().is_some_and(|byte| *byte > b' ') { bytes } else { bytes.trim_ascii_start() }
}

impl<'a> Iterator for Items<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        self.value_before(b',').map(Node)
    }
}

/// The names and values of an object, up to the first that is malformed.
pub struct Members<'a>(Items<'a>);

impl Members<'_> {
    /// Whether every member of an object has been read.
    pub fn is_at_end(&self) -> bool {
        self.0.rest == b"}"
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, [u8]>, Node<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let rest = skip_space(self.0.rest);
        let key = match plain_name(rest) {
            Some((key, after)) => {
                self.0.rest = after;
                key.into()
            }
            None => Node(self.0.value_before(b':')?).text()?.into_owned().into_bytes().into(),
        };
        Some((key, Node(self.0.value_before(b',')?)))
    }
}

/// The length of the value that `bytes` starts with.
#[inline(always)]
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

/// A fast path for a key with no escapes, directly followed by its colon. Returns the key and the rest.
#[inline(always)]
fn plain_name(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let content = bytes.strip_prefix(b"\"")?;
    let (name, rest) = content.split_at(find_quote_or_escape(content)?);
    Some((name, rest.strip_prefix(b"\":")?))
}

/// Just past the closing quote of the string whose content starts at `at`.
#[inline(always)]
pub fn string_end(bytes: &[u8], at: usize) -> Option<usize> {
    match find_quote_or_escape(&bytes[at..]) {
        Some(length) if bytes[at + length] == b'"' => Some(at + length + 1),
        _ => quoted_end(bytes, at, b'"'),
    }
}

/// As [`string_end`], for either kind of quote: tools print Python's literals as well as JSON.
pub fn quoted_end(bytes: &[u8], start: usize, quote_mark: u8) -> Option<usize> {
    let mut at = start;
    loop {
        let quote = at + memchr::memchr(quote_mark, &bytes[at..])?;
        let backslashes = bytes[start..quote].iter().rev().take_while(|byte| **byte == b'\\').count();
        at = quote + 1;
        if backslashes % 2 == 0 {
            return Some(at);
        }
        if quote_mark == b'"' {
            at = skip_escaped_quotes(bytes, at);
        }
    }
}

/// Skips blocks in which each quote follows exactly one backslash. JSON inside a string has such a quote every few
/// bytes, and a search for each would cost several times as much. `at` is just past an escaped quote.
fn skip_escaped_quotes(bytes: &[u8], mut at: usize) -> usize {
    const BLOCK: usize = 32;
    while let Some(window) = bytes[at - 2..].first_chunk::<{ BLOCK + 2 }>() {
        // Branchless, so that the compiler vectorises it.
        let may_close = |i: usize| (window[i + 2] == b'"') & ((window[i + 1] != b'\\') | (window[i] == b'\\'));
        if (0..BLOCK).fold(0, |found, i| found | u8::from(may_close(i))) != 0 {
            break;
        }
        at += BLOCK;
    }
    at
}

/// Searches only the first few machine words. Most strings are short, so this beats setting up a SIMD search.
#[inline(always)]
fn find_quote_or_escape(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let marks = |word: u64, byte: u8| {
        let zero_at_byte = word ^ (ONES * u64::from(byte));
        zero_at_byte.wrapping_sub(ONES) & !zero_at_byte & (ONES << 7)
    };
    for start in [0, 8, 16, 24] {
        let Some(word) = bytes[start..].first_chunk() else {
            return bytes[start..].iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|at| start + at);
        };
        let word = u64::from_le_bytes(*word);
        let found = marks(word, b'"') | marks(word, b'\\');
        if found != 0 {
            return Some(start + found.trailing_zeros() as usize / 8);
        }
    }
    None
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

    #[test]
    fn a_long_string_of_quotes_and_backslashes_ends_where_it_should() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..200)).map(|_| b"aaaaaaaaaaaaaaaaaaaa\"\"\"\\"[random.usize(..24)] as char).collect();
            let json = serde_json::to_vec(&[&text, &text]).unwrap();
            assert_eq!(Vec::from_iter(Node::new(&json).items().filter_map(Node::text)), [&*text, &*text]);
        }
    }
}
