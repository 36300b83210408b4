//! Coerces stringified values such as `"5"` or `"[1]"` to the type that the schema expects.

use std::collections::BTreeMap;
use std::ops::Bound;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{JsonType, ValidationError};
use serde_json::value::RawValue;

use super::explain::expected_types;
use super::syntax;

/// The JSON text to put at each JSON pointer.
type Edits = BTreeMap<String, String>;

/// `json` with every such string replaced and all other bytes kept, if that fixes every error.
pub fn unwrap_strings(json: &str, errors: &[ValidationError]) -> Option<String> {
    let edits = edits_for(errors)?;
    let mut found = Vec::new();
    locate(json.trim(), edits.iter().map(|(pointer, text)| (pointer.as_str(), text.as_str())).collect(), &mut found)?;
    found.sort_by_key(|(part, _)| part.as_ptr());
    let (mut repaired, mut copied) = (String::with_capacity(json.len()), 0);
    for (part, replacement) in found {
        let start = part.as_ptr().addr() - json.as_ptr().addr();
        repaired.extend([&json[copied..start], replacement]);
        copied = start + part.len();
    }
    (copied > 0).then(|| repaired + &json[copied..])
}

fn edits_for(errors: &[ValidationError]) -> Option<Edits> {
    let mut edits = Edits::new();
    for error in errors {
        if let ValidationErrorKind::AnyOf { context: branches } = error.kind() {
            // If branches need different edits, the repair is ambiguous.
            let mut readings = branches.iter().filter_map(|branch| edits_for(branch));
            if let Some(first) = readings.next() {
                edits.extend(readings.all(|other| other == first).then_some(first)?);
            }
        } else if let Some(inner) = unwrapped(error) {
            edits.insert(error.instance_path().as_str().into(), inner);
        }
    }
    // A stringified number also fails that field's `enum`, which the same edit may fix.
    let answered = |error: &ValidationError| match error.kind() {
        ValidationErrorKind::AnyOf { .. } => touches(&edits, error.instance_path().as_str()),
        _ => edits.contains_key(error.instance_path().as_str()),
    };
    errors.iter().all(answered).then_some(edits)
}

fn unwrapped(error: &ValidationError) -> Option<String> {
    let expected = expected_types(error);
    let inner = syntax::read(error.instance().as_str().filter(|_| !expected.is_empty())?).ok()?;
    let inner = inner.trim();
    let fits = match inner.as_bytes().first()? {
        b'{' => expected.contains(&JsonType::Object),
        b'[' => expected.contains(&JsonType::Array),
        b't' | b'f' => expected.contains(&JsonType::Boolean),
        b'-' | b'0'..=b'9' if !inner.parse().is_ok_and(f64::is_finite) => false,
        b'-' | b'0'..=b'9' if expected.contains(&JsonType::Number) => true,
        // The validator would round a long fraction to a whole number.
        b'-' | b'0'..=b'9' => {
            expected.contains(&JsonType::Integer)
                && inner.split_once('.').is_none_or(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
        }
        // Double-encoded: the next round unwraps the inner string.
        b'"' => !expected.contains(&JsonType::Null) || expected.len() > 1,
        _ => false,
    };
    fits.then(|| inner.into())
}

/// Whether an edit lies at or below the pointer.
fn touches(edits: &Edits, pointer: &str) -> bool {
    let below = format!("{pointer}/");
    let mut later = edits.range::<str, _>((Bound::Included(below.as_str()), Bound::Unbounded));
    edits.contains_key(pointer) || later.next().is_some_and(|(first, _)| first.starts_with(&below))
}

/// Pairs each replacement with the slice of `json` that it replaces. `edits` holds pointers that start from `json`.
fn locate<'a>(json: &'a str, edits: Vec<(&str, &'a str)>, found: &mut Vec<(&'a str, &'a str)>) -> Option<()> {
    let mut by_child = BTreeMap::<_, Vec<_>>::new();
    for (pointer, replacement) in edits {
        let Some(pointer) = pointer.strip_prefix('/') else {
            found.push((json, replacement));
            return Some(());
        };
        let (child, rest) = pointer.split_at(pointer.find('/').unwrap_or(pointer.len()));
        by_child.entry(child).or_default().push((rest, replacement));
    }
    if json.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        for (index, edits) in by_child {
            locate(items.get(index.parse::<usize>().ok()?)?.get(), edits, found)?;
        }
    } else {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
        for (key, edits) in by_child {
            locate(fields.get(&key.replace("~1", "/").replace("~0", "~"))?.get(), edits, found)?;
        }
    }
    Some(())
}
