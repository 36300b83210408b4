//! Rewrites real-world tool schemas (any draft, OpenAPI, Gemini) as plain draft 2020-12.
//!
//! The result accepts everything that the original does, and sometimes more: `format`, `unevaluated*` and patterns
//! that need backtracking are left out, and `oneOf` is read as `anyOf`, since its branches often differ only in those.

use std::collections::HashMap;

use jsonschema::{Draft, PatternCache, PatternOptions, ValidationOptions};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::cost_limit::{BYTES_PER_STEP, Node, Plan};

const MAX_NODES: usize = 10_000;
const MAX_NESTING: usize = 32;
/// The limit on the total [`size`] that the validator keeps. A short schema can have one part copied many times.
const MAX_SIZE: usize = 300_000;
const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_REGEX_BYTES: usize = 256 << 10;
/// About as many states as fit in `MAX_REGEX_BYTES`.
const MAX_REGEX_STATES: usize = 16_000;

type Object = Map<String, Value>;

pub struct Translation {
    pub schema: Value,
    pub plan: Plan,
    /// The options to build the validator with; they hold the patterns already compiled.
    pub options: ValidationOptions<'static>,
    pub patterns: usize,
    pub size: usize,
}

/// `None` if the schema is malformed, past a limit, or refers to anything but a JSON pointer into itself.
pub fn translate(root: &Value) -> Option<Translation> {
    let regex = PatternOptions::regex().size_limit(MAX_REGEX_BYTES).dfa_size_limit(MAX_REGEX_BYTES);
    let options = jsonschema::options().offline().with_draft(Draft::Draft202012);
    let mut translator = Translator {
        root,
        ref_stands_alone: root["$schema"].as_str().is_some_and(|draft| draft.contains("draft-0")),
        options: options.with_pattern_options(regex).with_pattern_cache(PatternCache::new()),
        plan: Plan::default(),
        targets: HashMap::new(),
        pending: Vec::new(),
        patterns: HashMap::new(),
        loosened: 0,
        size: 0,
    };
    let entry = translator.target("#")?;
    let mut definitions = Object::new();
    while let Some((node, source)) = translator.pending.pop() {
        let definition = translator.fill(node, source, 0)?;
        translator.grow(size(&definition))?;
        definitions.insert(node.to_string(), definition);
    }
    let schema = json!({"$ref": reference(entry), "$defs": definitions});
    let Translator { plan, options, patterns, size, .. } = translator;
    Some(Translation { schema, plan, options, patterns: patterns.len(), size })
}

struct Translator<'a> {
    root: &'a Value,
    /// Up to draft 7, keywords beside a `$ref` mean nothing.
    ref_stands_alone: bool,
    options: ValidationOptions<'static>,
    plan: Plan,
    /// The node of each subschema that a `$ref` names, however it is spelled, and those not yet translated.
    targets: HashMap<*const Value, usize>,
    pending: Vec<(usize, &'a Value)>,
    /// Whether each pattern seen can be matched in linear time.
    patterns: HashMap<&'a str, bool>,
    /// Counts the places that may accept more than the original. Under `not` or `if` that would reject more.
    loosened: usize,
    size: usize,
}

impl<'a> Translator<'a> {
    fn reserve(&mut self) -> Option<usize> {
        let index = self.plan.nodes.len();
        self.plan.nodes.push(Node::default());
        (index < MAX_NODES).then_some(index)
    }

    fn grow(&mut self, size: usize) -> Option<()> {
        self.size += size;
        (self.size <= MAX_SIZE).then_some(())
    }

    fn target(&mut self, reference: &str) -> Option<usize> {
        let pointer = percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
        let source = self.root.pointer(&pointer)?;
        if let Some(&node) = self.targets.get(&std::ptr::from_ref(source)) {
            return Some(node);
        }
        let node = self.reserve()?;
        self.pending.push((node, source));
        self.targets.insert(source, node);
        Some(node)
    }

    fn child(&mut self, source: &'a Value, depth: usize, edges: &mut Vec<usize>) -> Option<Value> {
        let node = self.reserve()?;
        edges.push(node);
        self.fill(node, source, depth + 1)
    }

    fn children(&mut self, sources: &'a Value, depth: usize, edges: &mut Vec<usize>) -> Option<Value> {
        sources.as_array()?.iter().map(|source| self.child(source, depth, edges)).collect()
    }

    /// Translates a subschema of `not` or `if`. `None` unless the translation is exact, since a looser one could reject
    /// valid values.
    fn exact_child(&mut self, source: &'a Value, depth: usize, edges: &mut Vec<usize>) -> Option<Value> {
        let before = self.loosened;
        let schema = self.child(source, depth, edges)?;
        (self.loosened == before).then_some(schema)
    }

    fn fill(&mut self, index: usize, source: &'a Value, depth: usize) -> Option<Value> {
        if source.is_boolean() {
            return Some(source.clone());
        }
        let keywords = source.as_object().filter(|_| depth <= MAX_NESTING)?;
        let only_ref = self.ref_stands_alone && keywords.contains_key("$ref");
        let (mut schema, mut node) = (Object::new(), Node::default());
        for (keyword, value) in keywords.iter().filter(|(keyword, _)| !only_ref || *keyword == "$ref") {
            self.assertion(keyword, value, source, &mut schema, &mut node)?;
            self.applicator(keyword, value, source, depth, &mut schema, &mut node)?;
        }
        // Pydantic writes `name: str = None` as a string whose default is null.
        let nullable =
            source["nullable"] == true || source["x-nullable"] == true || source.get("default") == Some(&Value::Null);
        if !nullable {
            self.plan.nodes[index] = node;
            return Some(schema.into());
        }
        let inner = self.reserve()?;
        self.plan.nodes[inner] = node;
        self.plan.nodes[index].alternatives.push(inner);
        self.loosened += 1;
        Some(json!({"anyOf": [schema, {"type": "null"}]}))
    }

    fn leave_out(&mut self) -> Option<()> {
        self.loosened += 1;
        Some(())
    }

    /// Keywords that test the value itself.
    fn assertion(
        &mut self,
        keyword: &str,
        value: &'a Value,
        source: &Value,
        schema: &mut Object,
        node: &mut Node,
    ) -> Option<()> {
        match keyword {
            "type" => {
                schema.insert(keyword.into(), lower_case(value));
                return Some(());
            }
            // Draft 4 and OpenAPI write `exclusiveMinimum: true` beside `minimum`.
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => {
                let bound = if keyword == "exclusiveMinimum" { "minimum" } else { "maximum" };
                schema.extend(source.get(bound).filter(|_| value == true).map(|bound| (keyword.into(), bound.clone())));
                return Some(());
            }
            // Gemini lists the values of a numeric enum as strings.
            "enum" if source["format"] == "enum" && lower_case(&source["type"]) != "string" => return self.leave_out(),
            // An empty `enum` was generated from a list that happened to be empty; no retry could satisfy it.
            "enum" if value.as_array().is_some_and(Vec::is_empty) => return self.leave_out(),
            "enum" | "const" | "required" | "dependentRequired" => node.steps += size(value),
            "minLength" | "maxLength" => node.string_passes += 1,
            "uniqueItems" => node.reads_whole_value = true,
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => {}
            "minItems" | "maxItems" | "minProperties" | "maxProperties" | "minContains" => {}
            "pattern" if self.is_linear(value.as_str()?) => {
                node.steps += value.as_str()?.len() / BYTES_PER_STEP;
                node.string_passes += passes(value.as_str()?);
            }
            "pattern" | "format" | "maxContains" | "unevaluatedProperties" | "unevaluatedItems" => {
                return self.leave_out();
            }
            "$dynamicRef" | "$recursiveRef" => return None,
            // An inner `$id` changes what the pointers below it mean.
            "$id" if !std::ptr::eq(source, self.root) && !value.as_str()?.starts_with('#') => return None,
            _ => return Some(()),
        }
        schema.insert(keyword.into(), value.clone());
        Some(())
    }

    /// Keywords that hold further schemas.
    fn applicator(
        &mut self,
        keyword: &str,
        value: &'a Value,
        source: &'a Value,
        depth: usize,
        schema: &mut Object,
        node: &mut Node,
    ) -> Option<()> {
        let (keyword, translated) = match keyword {
            "$ref" => {
                let target = self.target(value.as_str()?)?;
                node.in_place.push(target);
                self.loosened += 1;
                (keyword, reference(target).into())
            }
            "allOf" => (keyword, self.children(value, depth, &mut node.in_place)?),
            "anyOf" => (keyword, self.children(value, depth, &mut node.alternatives)?),
            "oneOf" => {
                self.loosened += 1;
                if source.get("anyOf").is_some() {
                    return Some(());
                }
                ("anyOf", self.children(value, depth, &mut node.alternatives)?)
            }
            "not" | "if" => match self.exact_child(value, depth, &mut node.in_place) {
                Some(translated) if keyword == "not" => {
                    // The validator keeps a copy of a `not` subschema, and so does each error that it raises.
                    let copy = size(&translated);
                    self.grow(copy)?;
                    node.steps += copy;
                    (keyword, translated)
                }
                Some(translated) => (keyword, translated),
                None => {
                    self.loosened += 1;
                    return Some(());
                }
            },
            "then" | "else" => (keyword, self.child(value, depth, &mut node.in_place)?),
            "prefixItems" => (keyword, self.children(value, depth, &mut node.leading_items)?),
            "items" if value.is_array() => ("prefixItems", self.children(value, depth, &mut node.leading_items)?),
            "additionalItems" if source["items"].is_array() => {
                ("items", self.child(value, depth, &mut node.every_item)?)
            }
            "items" | "contains" => (keyword, self.child(value, depth, &mut node.every_item)?),
            "additionalProperties" => (keyword, self.child(value, depth, &mut node.every_property)?),
            "propertyNames" => (keyword, self.child(value, depth, &mut node.every_key)?),
            "properties" | "patternProperties" | "dependentSchemas" | "dependencies" => {
                let mut members = Object::new();
                for (name, member) in value.as_object()? {
                    members.insert(name.clone(), self.member(keyword, name, member, depth, node)?);
                }
                node.steps += members.len() / 4;
                (if keyword == "dependencies" { "dependentSchemas" } else { keyword }, members.into())
            }
            _ => return Some(()),
        };
        schema.insert(keyword.into(), translated);
        Some(())
    }

    fn member(
        &mut self,
        keyword: &str,
        name: &'a str,
        member: &'a Value,
        depth: usize,
        node: &mut Node,
    ) -> Option<Value> {
        match keyword {
            "properties" => {
                let index = self.reserve()?;
                node.properties.insert(name.into(), index);
                self.fill(index, member, depth + 1)
            }
            // Dropping the pattern would turn the keys that it matches into additional properties.
            "patternProperties" if !self.is_linear(name) => None,
            "patternProperties" => {
                node.key_passes += passes(name);
                self.child(member, depth, &mut node.every_property)
            }
            _ if member.is_array() => {
                node.steps += size(member);
                Some(json!({"required": member}))
            }
            _ => self.child(member, depth, &mut node.in_place),
        }
    }

    fn is_linear(&mut self, pattern: &'a str) -> bool {
        if let Some(&known) = self.patterns.get(pattern) {
            return known;
        }
        if self.patterns.len() >= MAX_PATTERNS || pattern.len() > MAX_PATTERN_BYTES {
            return false;
        }
        let compiles = self.options.build(&json!({"pattern": pattern})).is_ok();
        self.patterns.insert(pattern, compiles);
        compiles
    }
}

fn reference(node: usize) -> String {
    format!("#/$defs/{node}")
}

fn lower_case(types: &Value) -> Value {
    match types {
        Value::String(name) => name.to_ascii_lowercase().into(),
        Value::Array(names) => names.iter().map(lower_case).collect(),
        other => other.clone(),
    }
}

/// Estimates the validator's memory for `value`: one unit per value, plus more for long strings and long paths, since
/// it keeps the path of every keyword.
fn size(value: &Value) -> usize {
    size_under(value, 0)
}

fn size_under(value: &Value, path_bytes: usize) -> usize {
    let contents = match value {
        Value::Array(items) => items.iter().map(|item| size_under(item, path_bytes)).sum(),
        Value::Object(fields) => fields.iter().map(|(key, field)| size_under(field, path_bytes + key.len())).sum(),
        Value::String(text) => text.len() / BYTES_PER_STEP,
        _ => 0,
    };
    1 + path_bytes / BYTES_PER_STEP + contents
}

/// At worst a match visits every state at every byte, and counted repeats multiply the states.
fn passes(pattern: &str) -> usize {
    let counts = pattern.split('{').skip(1).filter_map(|rest| {
        rest.split('}').next()?.split(',').filter_map(|count| count.trim().parse::<usize>().ok()).max()
    });
    8 * counts.fold(pattern.len(), |states, count| states.saturating_mul(count.max(1))).min(MAX_REGEX_STATES)
}
