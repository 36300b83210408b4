//! Estimates the cost of a validation before running it.
//!
//! The validator cannot be interrupted, and a few hundred bytes of `$ref` can make it loop or branch without end. So
//! the schema and the value are first walked together within a step budget, taking every branch that the validator
//! might.

use std::collections::HashMap;

use serde_json::Value;

/// A step is about one keyword applied to one value.
const MAX_STEPS: usize = 1_000_000;
/// The limit on nested subschemas, which bounds the validator's stack use.
const MAX_DEPTH: usize = 160;
pub const BYTES_PER_STEP: usize = 64;
/// The cost of the errors that one subschema can raise, excluding their paths.
const STEPS_FOR_ERRORS: usize = 8;

/// The shape of a schema. The first node is its root.
#[derive(Default)]
pub struct Plan {
    pub nodes: Vec<Node>,
}

/// One subschema; the numbers in its lists are positions in the plan.
#[derive(Default)]
pub struct Node {
    /// Steps that do not depend on the value, such as the entries of an `enum`.
    pub steps: usize,
    /// Passes over each byte of a string.
    pub string_passes: usize,
    /// Passes over each byte of an object's keys.
    pub key_passes: usize,
    /// Whether the whole value is hashed or compared.
    pub reads_whole_value: bool,
    pub in_place: Vec<usize>,
    pub alternatives: Vec<usize>,
    pub properties: HashMap<String, usize>,
    pub every_property: Vec<usize>,
    pub every_key: Vec<usize>,
    pub every_item: Vec<usize>,
    pub leading_items: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Decide,
    /// Costs more: each error holds its own copy of its path and, under an `anyOf`, of the value.
    Explain,
}

impl Plan {
    pub fn is_within_budget(&self, value: &Value, purpose: Purpose) -> bool {
        Walk { plan: self, purpose, steps_left: MAX_STEPS }.visit(0, value, Place::default()).is_some()
    }
}

struct Walk<'a> {
    plan: &'a Plan,
    purpose: Purpose,
    steps_left: usize,
}

#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    /// The total length of the keys that lead to the value.
    path_bytes: usize,
    /// Whether an error here would copy the value.
    copies: bool,
}

impl Walk<'_> {
    fn visit(&mut self, node: usize, value: &Value, place: Place) -> Option<()> {
        let node = self.plan.nodes.get(node).filter(|_| place.depth < MAX_DEPTH)?;
        let place = Place { depth: place.depth + 1, ..place };
        let (steps, explains) = (1 + node.steps, self.purpose == Purpose::Explain);
        self.spend(steps)?;
        if explains {
            self.spend(STEPS_FOR_ERRORS)?;
            self.spend(steps.saturating_mul(place.path_bytes / BYTES_PER_STEP))?;
        }
        if place.copies || node.reads_whole_value {
            self.read(value, place.depth, if place.copies { steps } else { 1 })?;
        }
        for &next in &node.in_place {
            self.visit(next, value, place)?;
        }
        for &next in &node.alternatives {
            self.visit(next, value, Place { copies: explains, ..place })?;
        }
        match value {
            Value::String(text) => self.scan(text, node.string_passes)?,
            Value::Array(items) => {
                for (&next, item) in node.leading_items.iter().zip(items) {
                    self.visit(next, item, place)?;
                }
                for &next in &node.every_item {
                    items.iter().try_for_each(|item| self.visit(next, item, place))?;
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.scan(key, 1 + node.key_passes)?;
                    let inside = Place { path_bytes: place.path_bytes + key.len(), ..place };
                    for &next in node.properties.get(key).into_iter().chain(&node.every_property) {
                        self.visit(next, field, inside)?;
                    }
                    for &next in &node.every_key {
                        self.visit(next, &Value::from(key.as_str()), inside)?;
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    fn read(&mut self, value: &Value, depth: usize, times: usize) -> Option<()> {
        self.spend(times).filter(|()| depth < MAX_DEPTH)?;
        match value {
            Value::String(text) => self.scan(text, times),
            Value::Array(items) => items.iter().try_for_each(|item| self.read(item, depth + 1, times)),
            Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
                self.scan(key, times)?;
                self.read(field, depth + 1, times)
            }),
            _ => Some(()),
        }
    }

    fn scan(&mut self, text: &str, passes: usize) -> Option<()> {
        self.spend(1 + text.len().saturating_mul(passes) / BYTES_PER_STEP)
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(steps)?;
        Some(())
    }
}
