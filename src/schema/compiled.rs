//! A compiled schema, and the cache that holds the ones in use.

use std::sync::{Arc, LazyLock};

use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::cost_limit::{Plan, Purpose};
use super::explain::explain;
use super::normalise::translate;
use crate::runtime::cache::{Cache, Expiry};

const MAX_SCHEMA_BYTES: usize = 512 << 10;
const CACHE_BYTES: u64 = 64 << 20;
/// Errors past this many are neither reported nor repaired.
const MAX_ERRORS: usize = 10_000;

static CACHE: LazyLock<Cache<Schema>> = LazyLock::new(|| Cache::of_bytes(CACHE_BYTES, Expiry::Never, bytes));

/// A JSON Schema, ready to check values. Cheap to clone.
#[derive(Clone)]
pub struct Schema(Option<Arc<Compiled>>);

struct Compiled {
    validator: Validator,
    plan: Plan,
    /// A rough estimate, for the cache.
    memory: usize,
}

impl Schema {
    /// A schema that cannot be understood, is too large or refers outside itself accepts every value.
    pub fn compile(json: &[u8]) -> Self {
        if json.len() > MAX_SCHEMA_BYTES {
            return Self(None);
        }
        // Not `get_with`, which would park this thread while another compiles the same schema.
        let key = *blake3::hash(json).as_bytes();
        CACHE.get(&key).unwrap_or_else(|| {
            let schema = Self(build(json).map(Arc::new));
            CACHE.insert(key, schema.clone());
            schema
        })
    }

    /// The error names the invalid fields, in words that a model can act on.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.violations(value).map_or(Ok(()), |errors| Err(explain(&errors)))
    }

    /// `None` for a value that is valid or too costly to check; an empty list for one too costly to explain.
    pub(super) fn violations<'a>(&'a self, value: &'a Value) -> Option<Vec<ValidationError<'a>>> {
        let Compiled { validator, plan, .. } = self.0.as_deref()?;
        if !plan.is_within_budget(value, Purpose::Decide) || validator.is_valid(value) {
            return None;
        }
        if !plan.is_within_budget(value, Purpose::Explain) {
            return Some(Vec::new());
        }
        Some(validator.iter_errors(value).take(MAX_ERRORS).collect())
    }
}

fn build(json: &[u8]) -> Option<Compiled> {
    let translation = translate(&serde_json::from_slice(json).ok()?)?;
    let validator = translation.options.build(&translation.schema).ok()?;
    let memory = translation.size * 128 + translation.plan.nodes.len() * 1024 + translation.patterns * (128 << 10);
    Some(Compiled { validator, plan: translation.plan, memory })
}

fn bytes(schema: &Schema) -> usize {
    schema.0.as_ref().map_or(0, |compiled| compiled.memory) + 1024
}
