//! Splits text into lines and sentences, or by length where it has neither.

use std::ops::Range;

/// The maximum length of a segment, small enough that any budget holds a few.
pub const MAX_SEGMENT: usize = 640;
/// Where a text has no full stops, as in Thai, a space ends a sentence of this many bytes.
const CLAUSE: usize = 240;

/// Every line with its line break. Lines shorter than `least` bytes are joined to the next.
pub fn lines(text: &str, least: usize) -> impl Iterator<Item = Range<usize>> {
    spans(0..text.len(), move |start| {
        let from = (start + least).min(text.len());
        memchr::memchr(b'\n', &text.as_bytes()[from..]).map_or(text.len(), |at| from + at + 1)
    })
}

/// `span` in parts of at most [`MAX_SEGMENT`] bytes.
pub fn parts(text: &str, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = span.end;
    spans(span, move |start| start + head(&text[start..end], MAX_SEGMENT).len())
}

/// The sentences of `span`, each with the space after it and, but for the last, at least `least` bytes long.
pub fn sentences(text: &str, span: Range<usize>, least: usize) -> impl Iterator<Item = Range<usize>> {
    let end = span.end;
    spans(span, move |start| start + sentence_length(&text[start..end], least))
}

/// The start of `text`, at most `most` bytes long, ending after a word if it can.
pub fn head(text: &str, most: usize) -> &str {
    if text.len() <= most {
        return text;
    }
    let head = &text[..text.floor_char_boundary(most)];
    let last_break =
        head.char_indices().rev().find(|(_, character)| matches!(character, ' ' | '\n' | ',' | '，' | '、' | '。'));
    last_break.filter(|(at, _)| *at > most / 2).map_or(head, |(at, character)| &head[..at + character.len_utf8()])
}

fn spans(whole: Range<usize>, end_of: impl Fn(usize) -> usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = whole.start;
    std::iter::from_fn(move || {
        let span = (start < whole.end).then(|| start..end_of(start))?;
        start = span.end;
        Some(span)
    })
}

fn sentence_length(text: &str, least: usize) -> usize {
    let window = &text[..text.floor_char_boundary(MAX_SEGMENT)];
    // Only these bytes can start a character that ends a sentence.
    let may_stop = |byte: &u8| matches!(byte, b'.' | b'!' | b'?' | 0xd8 | 0xe0 | 0xe1 | 0xe3 | 0xef);
    for (at, _) in window.bytes().enumerate().skip(least).filter(|(_, byte)| may_stop(byte)) {
        let Some(character) = window[at..].chars().next() else { break };
        let is_stop = match character {
            '。' | '！' | '？' | '।' | '؟' | '።' | '။' | '។' | '.' | '!' | '?' => true,
            '\u{e00}'..='\u{eff}' => at >= CLAUSE && window[at + character.len_utf8()..].starts_with(' '),
            _ => false,
        };
        if is_stop {
            let closed =
                window[at + character.len_utf8()..].trim_start_matches(['"', '\'', ')', '”', '’', '」', '』', '）']);
            let rest = closed.trim_start();
            let is_spaced = rest.len() < closed.len() && !rest.starts_with(char::is_lowercase);
            if !character.is_ascii() || (is_spaced && !is_abbreviation(&window[..at])) {
                return window.len() - rest.len();
            }
        }
    }
    head(text, MAX_SEGMENT).len()
}

/// Whether the word before a full stop is an initial or a title.
fn is_abbreviation(before: &str) -> bool {
    let word = before.rsplit([' ', '.', '(']).next().unwrap_or_default();
    (word.len() == 1 && word.starts_with(char::is_alphabetic))
        || matches!(word, "Mr" | "Mrs" | "Ms" | "Dr" | "St" | "No" | "Jr" | "vs" | "Fig" | "Prof")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(text: &str) -> Vec<&str> {
        sentences(text, 0..text.len(), 0).map(|span| &text[span]).collect()
    }

    #[test]
    fn sentences_end_at_stops_but_not_at_initials_or_decimals() {
        assert_eq!(
            all("Dr. J. Smith paid 3.5 euros. \"Why?\" Nobody knew."),
            ["Dr. J. Smith paid 3.5 euros. ", "\"Why?\" ", "Nobody knew."]
        );
        assert_eq!(all("他说：「好。」然后走了！"), ["他说：「好。」", "然后走了！"]);
    }

    #[test]
    fn text_without_stops_is_cut_all_the_same() {
        for text in ["ภาษาไทยไม่มีจุด ".repeat(200), "中".repeat(2000), "x".repeat(2000)]
        {
            assert_eq!(all(&text).concat(), text);
            assert!(all(&text).iter().all(|sentence| sentence.len() <= MAX_SEGMENT));
        }
    }
}
