//! Validates a tool call's arguments, and repairs them where possible.

use std::borrow::Cow;

use serde_json::Value;

use super::explain::explain;
use super::{Schema, coerce, syntax};

/// Longer arguments get only a syntax check: a parsed tree takes many times the memory of its text.
const MAX_CHECKED_BYTES: usize = 8 << 20;
/// How many layers of strings inside strings are unwrapped.
pub(super) const MAX_ROUNDS: usize = 4;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Valid,
    /// The repaired arguments. Numbers, key order and the contents of strings are unchanged.
    Repaired(String),
    /// The reason, for the model to read.
    Invalid(String),
}

/// Validates the argument text of a tool call; with no schema, only its syntax.
pub fn judge(arguments: &str, schema: Option<&Schema>) -> Verdict {
    let read = if arguments.trim().is_empty() { Ok(Cow::Owned("{}".into())) } else { syntax::read(arguments) };
    let checked = read.map_err(|error| syntax_reason(&error)).and_then(|json| match schema {
        Some(schema) if json.len() <= MAX_CHECKED_BYTES => conform(json, schema),
        _ => Ok(json),
    });
    match checked {
        Ok(Cow::Borrowed(_)) => Verdict::Valid,
        Ok(Cow::Owned(repaired)) => Verdict::Repaired(repaired),
        Err(reason) => Verdict::Invalid(reason),
    }
}

fn syntax_reason(error: &serde_json::Error) -> String {
    if error.is_eof() {
        "the arguments are not valid JSON: they end before the value is complete".into()
    } else {
        format!("the arguments are not valid JSON: {error}")
    }
}

fn conform<'a>(mut json: Cow<'a, str>, schema: &Schema) -> Result<Cow<'a, str>, String> {
    let mut rounds = 0;
    loop {
        // Valid JSON that does not fit a `Value` cannot be checked, so it passes.
        let Ok(value) = serde_json::from_str::<Value>(&json) else { return Ok(json) };
        let Some(errors) = schema.violations(&value) else { return Ok(json) };
        match coerce::unwrap_strings(&json, &errors) {
            Some(unwrapped) if rounds < MAX_ROUNDS => json = unwrapped.into(),
            _ => return Err(explain(&errors)),
        }
        rounds += 1;
    }
}
