//! Turns the validator's errors into a short message that names each invalid field.

use std::fmt::Display;

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::paths::LocationSegment;
use jsonschema::{JsonType, ValidationError};
use serde_json::Value;

const MAX_REASONS: usize = 4;
const MAX_REASON_BYTES: usize = 300;
const MAX_FIELD_BYTES: usize = 100;

/// Never quotes a value: it may be huge or private, and the model has it anyway.
pub fn explain(errors: &[ValidationError]) -> String {
    let mut reasons = Vec::new();
    collect(errors, &mut reasons);
    if reasons.is_empty() {
        return "the value does not match the schema".into();
    }
    if reasons.len() > MAX_REASONS {
        reasons[MAX_REASONS] = "and more".into();
    }
    reasons.join("; ")
}

fn collect(errors: &[ValidationError], reasons: &mut Vec<String>) {
    for error in errors {
        if reasons.len() > MAX_REASONS {
            return;
        }
        let Kind::AnyOf { context: branches } = error.kind() else {
            reasons.push(describe(error));
            continue;
        };
        let allowed = allowed_values(error, branches);
        match meant_branch(error, branches) {
            Some(_) if allowed.len() > 1 => {
                let allowed = Value::Array(allowed);
                reasons.push(clip(format_args!("{} must be one of {allowed}", field(error)), MAX_REASON_BYTES));
            }
            Some(branch) => collect(branch, reasons),
            None => {
                let faults = branches.iter().flatten().filter(|fault| is_type_of(fault, error));
                reasons.push(wrong_type(error, faults.flat_map(expected_types)));
            }
        }
    }
}

/// The branch that the model most likely meant: it has the value's type, its tag if any, and the fewest errors.
pub fn meant_branch<'a, 'v>(
    error: &ValidationError,
    branches: &'a [Vec<ValidationError<'v>>],
) -> Option<&'a Vec<ValidationError<'v>>> {
    let wrong_tag = |fault: &ValidationError| matches!(fault.kind(), Kind::Constant { .. } | Kind::Enum { .. });
    let plausible = branches.iter().filter(|branch| !branch.iter().any(|fault| is_type_of(fault, error)));
    plausible.min_by_key(|branch| (branch.iter().any(wrong_tag), branch.len()))
}

fn is_type_of(fault: &ValidationError, parent: &ValidationError) -> bool {
    matches!(fault.kind(), Kind::Type { .. }) && fault.instance_path() == parent.instance_path()
}

/// The constants of a union such as `"a" | "b"`.
fn allowed_values(parent: &ValidationError, branches: &[Vec<ValidationError>]) -> Vec<Value> {
    let faults = branches.iter().flatten().filter(|fault| fault.instance_path() == parent.instance_path());
    let constants = faults.filter_map(|fault| match fault.kind() {
        Kind::Constant { expected_value } => Some(Value::clone(expected_value)),
        _ => None,
    });
    constants.collect()
}

/// Empty unless the error is about the type.
pub fn expected_types(error: &ValidationError) -> Vec<JsonType> {
    match error.kind() {
        Kind::Type { kind: TypeKind::Single(one) } => vec![*one],
        Kind::Type { kind: TypeKind::Multiple(several) } => several.iter().collect(),
        _ => Vec::new(),
    }
}

fn describe(error: &ValidationError) -> String {
    let field = field(error);
    let place = if error.instance_path().is_empty() { String::new() } else { format!(" in {field}") };
    let say = |reason: std::fmt::Arguments| clip(reason, MAX_REASON_BYTES);
    match error.kind() {
        Kind::Type { .. } => wrong_type(error, expected_types(error).into_iter()),
        Kind::Required { property } => {
            say(format_args!("the required field `{}` is missing{place}", property.as_str().unwrap_or_default()))
        }
        Kind::AdditionalProperties { unexpected } => {
            say(format_args!("unknown field{place}: `{}`", unexpected.join("`, `")))
        }
        Kind::Enum { options } => say(format_args!("{field} must be one of {options}")),
        Kind::Constant { expected_value } => say(format_args!("{field} must be {expected_value}")),
        Kind::FalseSchema => format!("{field} is not allowed"),
        _ => say(format_args!("{}", error.masked_with(field))),
    }
}

fn wrong_type(error: &ValidationError, expected: impl Iterator<Item = JsonType>) -> String {
    let mut names: Vec<_> = expected.map(JsonType::as_str).collect();
    names.sort_unstable_by_key(|name| (*name == "null", *name));
    names.dedup();
    let found = JsonType::from(error.instance().as_ref()).as_str();
    format!("{} must be of type {}, not {found}", field(error), names.join(" or "))
}

fn field(error: &ValidationError) -> String {
    let mut path = String::new();
    for segment in error.instance_path().segments() {
        match segment {
            LocationSegment::Index(index) => path.push_str(&format!("[{index}]")),
            LocationSegment::Property(name) => path.extend([if path.is_empty() { "" } else { "." }, &name]),
        }
    }
    if path.is_empty() { "the value".into() } else { format!("`{}`", clip(path, MAX_FIELD_BYTES)) }
}

fn clip(text: impl Display, max_bytes: usize) -> String {
    let mut clipped = text.to_string();
    if clipped.len() > max_bytes {
        clipped.truncate(clipped.floor_char_boundary(max_bytes));
        clipped.push('…');
    }
    clipped
}
