//! Generates a value that matches a JSON Schema, using text from the conversation.

use serde_json::{Map, Value};

use super::wire::items;

/// Bounds the work on a schema that refers to itself or asks for huge lists.
const MAX_VALUES: usize = 500;
/// A large value counts as one more towards `MAX_VALUES` for every this many bytes.
const BYTES_PER_VALUE: usize = 1000;
const MAX_DEPTH: usize = 12;
const MAX_PADDING: usize = 1000;

/// Unconstrained strings are set to `text`. Numbers are taken from `question` in order, and clamped to their range.
pub fn invent(schema: &Value, text: &str, question: &str) -> Value {
    let numbers = question.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u32>().ok());
    ValueGenerator { root: schema, text, numbers, left: MAX_VALUES }.value(schema, 0)
}

struct ValueGenerator<'a, N> {
    root: &'a Value,
    text: &'a str,
    numbers: N,
    left: usize,
}

impl<N: Iterator<Item = u32>> ValueGenerator<'_, N> {
    fn value(&mut self, schema: &Value, depth: usize) -> Value {
        self.left = self.left.saturating_sub(1);
        if depth > MAX_DEPTH || self.left == 0 {
            return Value::Null;
        }
        let given = [&schema["const"], &schema["default"], &schema["enum"][0], &schema["examples"][0]];
        if let Some(given) = given.into_iter().find(|given| !given.is_null()) {
            return self.counted(given.clone());
        }
        let referred = schema["$ref"].as_str().and_then(|path| self.root.pointer(path.strip_prefix('#')?));
        let mut branches = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|name| items(&schema[name]));
        if let Some(inner) = referred.or_else(|| branches.find(|branch| branch["type"] != "null")) {
            return self.value(inner, depth + 1);
        }
        let kind = items(&schema["type"]).find(|kind| *kind != "null").unwrap_or(&schema["type"]);
        match kind.as_str().unwrap_or(if depth == 0 || schema["properties"].is_object() { "object" } else { "" }) {
            "object" => self.object(schema, depth),
            "array" => {
                let length = size(schema, "minItems").unwrap_or(0).max(1);
                let length = length.min(size(schema, "maxItems").unwrap_or(length));
                (0..length).map_while(|_| (self.left > 0).then(|| self.value(&schema["items"], depth + 1))).collect()
            }
            "integer" | "number" => self.number(schema),
            "boolean" => false.into(),
            "null" => Value::Null,
            _ => self.counted(self.string(schema).into()),
        }
    }

    fn counted(&mut self, value: Value) -> Value {
        self.left = self.left.saturating_sub(value.to_string().len() / BYTES_PER_VALUE);
        value
    }

    /// Generates the required members. A top-level object that requires none gets its first property.
    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let mut names: Vec<_> = items(&schema["required"]).filter_map(Value::as_str).take(self.left).collect();
        if names.is_empty() && depth == 0 {
            names.extend(schema["properties"].as_object().and_then(|all| all.keys().next()).map(String::as_str));
        }
        let member = |name: &str| (name.to_owned(), self.value(&schema["properties"][name], depth + 1));
        names.into_iter().map(member).collect::<Map<_, _>>().into()
    }

    fn number(&mut self, schema: &Value) -> Value {
        let bound = |name: &str| schema[name].as_f64();
        let least = bound("minimum").or(bound("exclusiveMinimum").map(|bound| bound + 1.0)).unwrap_or(f64::MIN);
        let most = bound("maximum").or(bound("exclusiveMaximum").map(|bound| bound - 1.0)).unwrap_or(f64::MAX);
        let mut number = f64::from(self.numbers.next().unwrap_or(1)).max(least).min(most);
        if let (Some(low), Some(high), true) = (bound("exclusiveMinimum"), bound("exclusiveMaximum"), least > most) {
            number = low.midpoint(high);
        }
        if number.fract() == 0.0 { (number as i64).into() } else { number.into() }
    }

    fn string(&self, schema: &Value) -> String {
        let text = match schema["format"].as_str().unwrap_or_default() {
            "date" => "2026-01-01",
            "date-time" => "2026-01-01T00:00:00Z",
            "email" => "simulated@example.invalid",
            "uri" | "url" => "https://example.invalid/simulated",
            "uuid" => "00000000-0000-4000-8000-000000000000",
            _ => self.text,
        };
        let text: String = text.chars().take(size(schema, "maxLength").unwrap_or(usize::MAX)).collect();
        format!("{text:.<width$}", width = size(schema, "minLength").unwrap_or(0).min(MAX_PADDING))
    }
}

fn size(schema: &Value, name: &str) -> Option<usize> {
    schema[name].as_u64().map(|size| size as usize)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_it_invents_follows_the_schema() {
        let schema = json!({
            "type": "object",
            "required": ["pull", "limit", "unit", "tags", "owner"],
            "properties": {
                "pull": {"type": "integer"},
                "limit": {"type": ["null", "number"], "maximum": 0.5},
                "unit": {"enum": ["c", "f"]},
                "tags": {"type": "array", "minItems": 2, "items": {"type": "string", "maxLength": 2}},
                "owner": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/name"}]},
                "optional": {"type": "string"},
            },
            "$defs": {"name": {"type": "string", "minLength": 6}},
        });
        let expected = json!({"pull": 42, "limit": 0.5, "unit": "c", "tags": ["di", "di"], "owner": "diff.."});
        assert_eq!(invent(&schema, "diff", "Review pull request 42."), expected);
    }

    #[test]
    fn a_schema_that_refers_to_itself_ends() {
        let schema = json!({"type": "array", "minItems": 1_000_000, "items": {"$ref": "#"}});
        assert!(invent(&schema, "", "").to_string().len() < 50_000);
    }

    #[test]
    fn a_long_value_is_not_repeated_hundreds_of_times() {
        let long = "a".repeat(100_000);
        for items in [json!({"const": long}), json!({"type": "string"})] {
            let schema = json!({"type": "array", "minItems": 1000, "items": items});
            assert!(invent(&schema, &long, "").to_string().len() < 600_000);
        }
    }
}
