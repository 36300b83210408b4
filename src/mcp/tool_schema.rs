//! A tool's schema, applied to values that may hold masked `numbers`.

use std::sync::Arc;

use rmcp::model::JsonObject;
use serde_json::Value;

use super::numbers;
use crate::schema::Schema;

/// A valid number may fail these once it is rounded.
const EXACT_KEYWORDS: [&str; 4] = ["multipleOf", "uniqueItems", "exclusiveMinimum", "exclusiveMaximum"];

#[derive(Clone)]
pub struct ToolSchema {
    source: Arc<JsonObject>,
    compiled: Schema,
}

impl ToolSchema {
    pub fn new(source: Arc<JsonObject>) -> Self {
        Self { compiled: Schema::compile(numbers::to_json(&source).as_bytes()), source }
    }

    /// The validator sees long numbers rounded, so errors that rounding may have caused are ignored.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if !numbers::has_mask(value) {
            return self.compiled.check(value);
        }
        let Ok(rounded) = serde_json::from_str(&numbers::to_json(value)) else { return Ok(()) };
        self.compiled.check(&rounded).or_else(|_| {
            let mut lenient = Value::Object((*self.source).clone());
            remove_exact_keywords(&mut lenient);
            Schema::compile(numbers::to_json(&lenient).as_bytes()).check(&rounded)
        })
    }
}

fn remove_exact_keywords(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(remove_exact_keywords),
        Value::Object(members) => {
            members.retain(|name, value| value.is_object() || !EXACT_KEYWORDS.contains(&name.as_str()));
            members.values_mut().for_each(remove_exact_keywords);
        }
        _ => {}
    }
}
