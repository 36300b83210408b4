//! Lossless compression: minifies JSON and collapses repeated lines.

use std::borrow::Cow;

use super::table::Delimited;
use crate::compress::{literal, omission};
use crate::json;

/// A smaller saving is not worth an edit or a marker.
const MIN_SAVED_BYTES: usize = 16;
const MIN_FOLDED_BYTES: usize = 96;

pub fn tidy(text: &str) -> Cow<'_, str> {
    let is_json = text.trim_start().starts_with(['{', '[']) && json::is_valid(text.as_bytes());
    // A table's rows are counted later, so equal ones stay.
    let tidied = if is_json { minify(text) } else { fold(text).filter(|_| !Delimited::is_one(text)) };
    tidied.filter(|tidied| tidied.len() + MIN_SAVED_BYTES <= text.len()).map_or(text.into(), Cow::from)
}

fn minify(mut json: &str) -> Option<String> {
    let mut out = String::with_capacity(json.len());
    loop {
        let (structure, rest) = json.split_at(json.find('"').unwrap_or(json.len()));
        out.extend(structure.split_ascii_whitespace());
        if rest.is_empty() {
            return Some(out);
        }
        let (string, rest) = rest.split_at(literal::string_length(rest.as_bytes())?);
        push_readable(&mut out, string);
        json = rest;
    }
}

/// Unescapes non-ASCII characters, since an escape costs more tokens than the character itself.
fn push_readable(out: &mut String, mut string: &str) {
    while let Some((plain, escape)) = string.find('\\').map(|at| string.split_at(at)) {
        out.push_str(plain);
        let letter = json::unicode_escape(escape.as_bytes())
            .filter(|(character, _)| !character.is_ascii() && !character.is_control());
        match letter {
            Some((character, _)) => out.push(character),
            None => out.push_str(&escape[..2]),
        }
        string = &escape[letter.map_or(2, |(_, length)| length)..];
    }
    out.push_str(string);
}

fn fold(text: &str) -> Option<String> {
    let (mut out, mut copied, mut at) = (String::new(), 0, 0);
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let repeats = std::iter::from_fn(|| lines.next_if_eq(&line)).count();
        at += line.len();
        if repeats >= 2 && repeats * line.len() >= MIN_FOLDED_BYTES {
            out += &text[copied..at];
            out += &(omission::repeated_lines(repeats) + "\n");
            copied = at + repeats * line.len();
        }
        at += repeats * line.len();
    }
    (copied > 0).then(|| out + &text[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_numbers_and_the_spaces_in_its_strings() {
        let json = "{\n    \"n\": 18446744073709551616.10,\n    \"s\": \"a  \\\\u4f60 \\u4f60\\u0022\\ud83d\"\n}";
        assert_eq!(tidy(json), r#"{"n":18446744073709551616.10,"s":"a  \\u4f60 你\u0022\ud83d"}"#);
    }

    #[test]
    fn only_long_runs_of_a_line_are_folded() {
        let text = format!("}}\n}}\n}}\n{}done", "retrying\n".repeat(40));
        assert_eq!(tidy(&text), "}\n}\n}\nretrying\n[39 repeats of the line above omitted]\ndone");
    }
}
