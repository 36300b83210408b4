//! Makes a JSON Schema acceptable to another provider. One that needs no change keeps its bytes.

use std::borrow::Cow;

use memchr::memmem;
use serde_json::{Map, Value};

use super::Adaptations;
use crate::json::Node;

pub const ANY_OBJECT: &[u8] = br#"{"type":"object","properties":{}}"#;
/// Claude refuses these in an output schema.
const BOUNDS: [&str; 9] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "maxItems",
    "minItems",
];

pub fn for_tool<'a>(schema: Cow<'a, [u8]>, notes: &mut Adaptations) -> Cow<'a, [u8]> {
    let root = Node::new(&schema);
    if !(root.is_object() && root.has_content()) {
        return ANY_OBJECT.into();
    }
    let has_unicode_class = [b"\\p{", b"\\P{"].iter().any(|class| memmem::find(&schema, *class).is_some());
    let [kind, properties] = root.pick(["type", "properties"]);
    if kind.is("object") && properties.is_set() && !has_unicode_class {
        return schema;
    }
    let Ok(mut root) = serde_json::from_slice::<Map<String, Value>>(&schema) else { return schema };
    root.insert("type".into(), "object".into());
    root.entry("properties").or_insert_with(|| Map::new().into());
    visit(&mut root, &mut |schema| {
        let pattern = schema.get("pattern").and_then(Value::as_str).unwrap_or_default();
        if pattern.contains("\\p{") || pattern.contains("\\P{") {
            notes.left_out("pattern");
            schema.shift_remove("pattern");
        }
    });
    Value::from(root).to_string().into_bytes().into()
}

/// Closes each object, and moves bounds into the description, where the model still reads them.
pub fn for_claude_output(schema: Node, notes: &mut Adaptations) -> Vec<u8> {
    let Ok(mut root) = serde_json::from_slice::<Map<String, Value>>(schema.raw()) else { return schema.raw().into() };
    visit(&mut root, &mut |schema| {
        if schema.contains_key("properties") {
            schema.entry("additionalProperties").or_insert(false.into());
        }
        for name in BOUNDS {
            let Some(bound) = schema.shift_remove(name) else { continue };
            notes.push("moved the output schema's bounds to its descriptions".into());
            let described = schema.get("description").and_then(Value::as_str).unwrap_or_default();
            schema.insert("description".into(), format!("{described} ({name}: {bound})").trim_start().into());
        }
    });
    Value::from(root).to_string().into_bytes()
}

/// Whether OpenAI's strict mode takes the schema: each object is closed, and requires all of its members.
pub fn is_strict(schema: Node) -> bool {
    let Ok(mut root) = serde_json::from_slice::<Map<String, Value>>(schema.raw()) else { return false };
    let mut is_strict = root.contains_key("properties");
    visit(&mut root, &mut |schema| {
        if let Some(Value::Object(properties)) = schema.get("properties") {
            let required = schema.get("required").and_then(Value::as_array).map_or(0, Vec::len);
            is_strict &= required == properties.len() && schema.get("additionalProperties") == Some(&false.into());
        }
    });
    is_strict
}

/// Calls `change` on a schema and on each schema inside it. serde_json has bounded the depth.
fn visit(schema: &mut Map<String, Value>, change: &mut impl FnMut(&mut Map<String, Value>)) {
    change(schema);
    for (keyword, value) in schema {
        let inner: Vec<&mut Value> = match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().collect()
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(listed)) => {
                listed.iter_mut().collect()
            }
            ("items" | "additionalProperties" | "propertyNames" | "not" | "contains", single) => vec![single],
            _ => continue,
        };
        inner.into_iter().filter_map(Value::as_object_mut).for_each(|inner| visit(inner, change));
    }
}
