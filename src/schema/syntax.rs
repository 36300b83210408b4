//! Repairs unambiguous JSON syntax errors. Truncated text is never completed.

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Chars;

use serde::de::IgnoredAny;

/// The text as valid JSON: borrowed if it already was. The error is that of the text as written.
pub fn read(text: &str) -> Result<Cow<'_, str>, serde_json::Error> {
    let Err(error) = validate(text) else { return Ok(text.into()) };
    respell(unfenced(text)).filter(|repaired| validate(repaired).is_ok()).map(Cow::Owned).ok_or(error)
}

/// Whether the text is truncated JSON.
pub fn is_cut(text: &str) -> bool {
    respell(text.trim_end_matches(['`', '\n'])).is_some_and(|json| validate(&json).is_err_and(|error| error.is_eof()))
}

/// Builds no tree, so it accepts any depth, any number and lone surrogates.
fn validate(text: &str) -> Result<(), serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(text).map(drop)
}

fn unfenced(text: &str) -> &str {
    let text = text.trim_start_matches('\u{feff}').trim();
    if !(text.starts_with('`') && text.ends_with('`')) {
        return text;
    }
    let inner = text.trim_matches('`').trim();
    let after_language = inner.trim_start_matches(|c: char| c.is_ascii_alphanumeric()).trim_start();
    if inner.starts_with(|c: char| c.is_ascii_alphabetic()) && after_language.starts_with(['{', '[', '"']) {
        after_language
    } else {
        inner
    }
}

/// Rewrites JavaScript and Python literals as JSON. Anything unrecognised is copied, for the parser to reject.
fn respell(text: &str) -> Option<String> {
    let mut json = String::with_capacity(text.len() + 16);
    let mut rest = text.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            '"' | '\'' => copy_string(&mut rest, next, &mut json)?,
            '“' => copy_string(&mut rest, '”', &mut json)?,
            '}' | ']' => {
                drop_trailing_comma(&mut json);
                json.push(next);
            }
            _ if next.is_alphabetic() || matches!(next, '_' | '$') => copy_word(next, &mut rest, &mut json),
            _ => json.push(next),
        }
    }
    Some(json)
}

/// `None` for a string with both raw line breaks and escapes: its `\n` may be a line break, or code that prints one.
fn copy_string(rest: &mut Peekable<Chars>, closing: char, json: &mut String) -> Option<()> {
    let (mut has_line_break, mut has_escape) = (false, false);
    json.push('"');
    while let Some(next) = rest.next() {
        has_line_break |= next == '\n';
        has_escape |= next == '\\' && rest.peek() != Some(&closing);
        match next {
            _ if has_line_break && has_escape => return None,
            _ if next == closing => {
                json.push('"');
                break;
            }
            '\\' if closing == '\'' && rest.next_if_eq(&'\'').is_some() => json.push('\''),
            '\\' => json.extend(std::iter::once('\\').chain(rest.next())),
            '"' => json.push_str("\\\""),
            '\n' => json.push_str("\\n"),
            '\r' => json.push_str("\\r"),
            '\t' => json.push_str("\\t"),
            '\0'..' ' => json.push_str(&format!("\\u{:04x}", u32::from(next))),
            _ => json.push(next),
        }
    }
    Some(())
}

/// Quotes an unquoted key. An unquoted value is not repaired: it could be a variable or half a sentence.
fn copy_word(first: char, rest: &mut Peekable<Chars>, json: &mut String) {
    let mut word = String::from(first);
    word.extend(std::iter::from_fn(|| rest.next_if(|c| c.is_alphanumeric() || matches!(c, '_' | '$'))));
    let gap: String = std::iter::from_fn(|| rest.next_if(char::is_ascii_whitespace)).collect();
    match word.as_str() {
        key if rest.peek() == Some(&':') => json.extend(["\"", key, "\""]),
        "True" => json.push_str("true"),
        "False" => json.push_str("false"),
        "None" => json.push_str("null"),
        other => json.push_str(other),
    }
    json.push_str(&gap);
}

fn drop_trailing_comma(json: &mut String) {
    let Some(before) = json.trim_end().strip_suffix(',') else { return };
    if !before.trim_end().ends_with(['[', '{']) {
        json.remove(before.len());
    }
}
