//! Checks that corrected tool arguments change only what was invalid in the original call.

use std::collections::{BTreeMap, HashSet};

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde_json::Value;

use super::explain::meant_branch;
use super::judge::MAX_ROUNDS;
use super::spelling::{is_respelling, is_separator, plain_number, text_of, tokens, words};
use super::{Schema, syntax};
use crate::json::{Node, fingerprint};

/// Values nested deeper than this must be identical in the original and the correction.
const MAX_DEPTH: usize = 16;
/// The most members that a correction may drop from one object.
const MAX_DROPPED: usize = 16;
/// The validator rounds a longer number, so an error there may be caused by the rounding.
const EXACT_DIGITS: usize = 15;
/// Arguments in which a model explains itself. They change nothing that a tool does.
const EXPLANATION_FIELDS: [&str; 7] =
    ["description", "explanation", "justification", "reason", "reasoning", "thought", "why"];

/// How far a correction may differ from the call that it replaces.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tolerance {
    /// The tool may have side effects, so no amount may change and no setting may be dropped.
    Strict,
    /// The tool is read-only.
    Lookup,
    /// The tool is read-only, and both responses hold only this call, so the two calls clearly match.
    SingleLookup,
}

/// The arguments of an invalid tool call, parsed as far as possible.
pub struct InvalidArguments<'a> {
    text: String,
    form: Form,
    schema: Node<'a>,
}

enum Form {
    /// No usable content: an empty object, a web page, a few words.
    Blank,
    /// Not JSON.
    Broken {
        is_cut: bool,
    },
    Json(Faults),
}

/// The JSON pointers at which a value breaks its schema.
#[derive(Default)]
struct Faults {
    missing: HashSet<String>,
    forbidden: HashSet<String>,
    /// Not one of the `enum` or `const` values.
    unlisted: HashSet<String>,
    wrong: HashSet<String>,
}

impl<'a> InvalidArguments<'a> {
    /// `schema` is a missing node for a tool that has none.
    pub fn new(arguments: &str, schema: Node<'a>) -> Self {
        let mut text = arguments.to_owned();
        for _ in 0..=MAX_ROUNDS {
            let Ok(json) = syntax::read(&text).map(String::from) else { break };
            let Some(inner) = Node::new(json.as_bytes()).text() else {
                let faults = Faults::of(&json, schema);
                let is_blank = !Node::new(json.as_bytes()).has_content() && !faults.missing.is_empty();
                return Self { text: json, form: if is_blank { Form::Blank } else { Form::Json(faults) }, schema };
            };
            text = inner.into_owned();
        }
        let opening = text.trim_start().chars().take(9).collect::<String>().to_ascii_lowercase();
        if opening.starts_with("<html") || opening == "<!doctype" || !text.contains(['{', '[', '<', ':', '=']) {
            return Self { text: String::new(), form: Form::Blank, schema };
        }
        let text = text.split_off(text.find('{').unwrap_or(0));
        Self { form: Form::Broken { is_cut: syntax::is_cut(&text) }, text, schema }
    }

    pub fn is_corrected_by(&self, corrected: &str, tolerance: Tolerance) -> bool {
        let (old, new) = (self.root(), Node::new(corrected.as_bytes()));
        match &self.form {
            Form::Blank => true,
            Form::Broken { is_cut: false } => tokens(&self.text) == tokens(corrected),
            // A call truncated inside its first value has nothing to compare, so a single lookup may be redone.
            Form::Broken { is_cut: true } => {
                self.is_continued_by(corrected)
                    || (tolerance == Tolerance::SingleLookup && self.text.starts_with("{\"") && !has_member(old))
            }
            Form::Json(faults) => Comparison { faults, schema: self.schema, tolerance }.keeps(old, new, "", 0),
        }
    }

    /// Whether `corrected` is distinct from `sibling`, a valid call of the same tool, rather than a reworded duplicate.
    /// It must keep an original argument that differs from the sibling's, and differ in a required one, if any.
    pub fn is_distinct_from(&self, corrected: &str, sibling: &str) -> bool {
        let [new, sibling] = [corrected, sibling].map(|text| members(Node::new(text.as_bytes())));
        let at = |object: &Members<'_>, name: &[u8]| object.get(name).map(|value| normalised_hash(*value));
        let differs = |name: &[u8]| at(&new, name) != at(&sibling, name);
        let mut required = self.schema.get("required").items().filter_map(Node::text).peekable();
        members(self.root()).iter().any(|(name, old)| Some(normalised_hash(*old)) == at(&new, name) && differs(name))
            && (required.peek().is_none() || required.any(|name| differs(name.as_bytes())))
    }

    fn root(&self) -> Node<'_> {
        Node::new(self.text.as_bytes())
    }

    fn is_continued_by(&self, corrected: &str) -> bool {
        let (mut old, new) = (tokens(&self.text), tokens(corrected));
        let partial = if self.text.ends_with(is_separator) { None } else { old.pop() };
        new.starts_with(&old)
            && partial.is_none_or(|start| new.get(old.len()).is_some_and(|new| new.starts_with(&start)))
    }
}

impl Faults {
    fn of(json: &str, schema: Node) -> Self {
        let mut faults = Self::default();
        if let Ok(value) = serde_json::from_str::<Value>(json) {
            faults.note(&Schema::compile(schema.raw()).violations(&value).unwrap_or_default());
        }
        faults
    }

    fn note(&mut self, errors: &[ValidationError]) {
        for error in errors {
            let at = error.instance_path().as_str();
            match error.kind() {
                Kind::AnyOf { context } if let Some(branch) = meant_branch(error, context) => self.note(branch),
                Kind::Required { property } => self.missing.extend(property.as_str().map(|name| child(at, name))),
                Kind::AdditionalProperties { unexpected } => {
                    self.forbidden.extend(unexpected.iter().map(|name| child(at, name)))
                }
                Kind::FalseSchema => _ = self.forbidden.insert(at.into()),
                Kind::Enum { .. } | Kind::Constant { .. } => _ = self.unlisted.insert(at.into()),
                _ => _ = self.wrong.insert(at.into()),
            }
        }
    }
}

struct Comparison<'a> {
    faults: &'a Faults,
    schema: Node<'a>,
    tolerance: Tolerance,
}

impl Comparison<'_> {
    fn keeps(&self, old: Node, new: Node, at: &str, depth: usize) -> bool {
        if old.raw() == new.raw() || depth == MAX_DEPTH {
            return is_same(old, new);
        }
        if old.is_object() && new.is_object() {
            return self.keeps_members(old, new, at, depth);
        }
        if old.is_array() && new.is_array() {
            let (had, has) = (old.items().count(), new.items().count());
            let mut pairs = old.items().zip(new.items()).enumerate();
            return (had == has || (had < has && self.faults.wrong.contains(at)))
                && pairs.all(|(index, (old, new))| self.keeps(old, new, &format!("{at}/{index}"), depth + 1));
        }
        is_same(old, new)
            || match (self.faults.unlisted.contains(at), self.faults.wrong.contains(at)) {
                (false, false) => false,
                _ if !old.has_content() => true,
                (true, _) => is_same_choice(&text_of(old), &text_of(new)),
                (false, true) => is_restated(old, new, self.tolerance),
            }
    }

    fn keeps_members(&self, old: Node, new: Node, at: &str, depth: usize) -> bool {
        let (had, has) = (members(old), members(new));
        let only_in = |these, those| difference(these, those).collect::<Vec<_>>();
        let (mut dropped, mut added) = (only_in(&had, &has), only_in(&has, &had));
        if dropped.len() > MAX_DROPPED {
            return false;
        }
        let is_declared = |name: &str| at.is_empty() && self.schema.get("properties").get(name).is_set();
        if let [(name, inner)] = &dropped[..]
            && had.len() == 1
            && !is_declared(name)
            && is_same(*inner, new)
        {
            return true;
        }
        // A misnamed member may be renamed. Only one may get an unrelated name, since two could be swapped.
        let mut may_rename = true;
        dropped.retain(|(name, value)| {
            let is_place = |(to, moved): &(String, Node)| {
                let fills_a_gap = may_rename && self.faults.missing.contains(&child(at, to));
                (fills_a_gap || is_respelling(name, to)) && is_same(*value, *moved)
            };
            let Some(place) = added.iter().position(is_place).filter(|_| !is_declared(name)) else { return true };
            may_rename &= is_respelling(name, &added.remove(place).0);
            false
        });
        // A single call with none of its required members has no target yet, so it may drop a numeric argument.
        let mut required = self.schema.get("required").items().filter_map(Node::text);
        let lacks_all_required = self.tolerance == Tolerance::SingleLookup
            && at.is_empty()
            && !required.any(|name| had.contains_key(name.as_bytes()));
        let may_go = |(name, value): &(String, Node)| match added.is_empty() {
            true => {
                self.faults.forbidden.contains(&child(at, name))
                    && (self.tolerance >= Tolerance::Lookup
                        || !value.has_content()
                        || EXPLANATION_FIELDS.contains(&name.as_str()))
            }
            false => lacks_all_required && is_declared(name) && is_number(*value),
        };
        dropped.iter().all(may_go)
            && added.iter().all(|(name, _)| self.faults.missing.contains(&child(at, name)))
            && had.iter().all(|(name, old)| {
                let at = child(at, &String::from_utf8_lossy(name));
                has.get(name).is_none_or(|new| self.keeps(*old, *new, &at, depth + 1))
            })
    }
}

type Members<'a> = BTreeMap<Vec<u8>, Node<'a>>;

fn members(object: Node<'_>) -> Members<'_> {
    object.members().map(|(name, value)| (name.into_owned(), value)).collect()
}

/// The members of `these` that `those` lacks. Null counts as absent.
fn difference<'a>(these: &Members<'a>, those: &Members<'a>) -> impl Iterator<Item = (String, Node<'a>)> {
    let extra = these.iter().filter(|(name, value)| value.is_set() && !those.contains_key(*name));
    extra.map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), *value))
}

fn has_member(object: Node) -> bool {
    object.members().next().is_some() || object.raw().iter().filter(|byte| **byte == b':').count() > 1
}

fn child(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

fn is_number(value: Node) -> bool {
    matches!(value.raw(), [b'-' | b'0'..=b'9', ..])
}

fn is_same(one: Node, other: Node) -> bool {
    one.raw() == other.raw() || fingerprint(one.raw()) == fingerprint(other.raw())
}

/// Equal for values that differ only in case, punctuation or notation.
fn normalised_hash(value: Node) -> [u8; 32] {
    fingerprint(value.text().map(|text| words(&text).concat()).as_ref().map_or(value.raw(), String::as_bytes))
}

/// Whether two strings name the same `enum` value: `Celsius` or `C` for `celsius`, but not `archive` for `delete`.
fn is_same_choice(old: &str, new: &str) -> bool {
    let is_word = |text: &str| !text.is_empty() && text.chars().all(char::is_alphabetic);
    let (short, long) = if old.len() < new.len() { (old, new) } else { (new, old) };
    old == new
        || (old.contains(char::is_alphabetic) && is_respelling(old, new))
        || (is_word(old) && is_word(new) && long.to_lowercase().starts_with(&short.to_lowercase()))
}

/// Whether `new` can be what was meant by `old`, which had the wrong type, form or size.
fn is_restated(old: Node, new: Node, tolerance: Tolerance) -> bool {
    let (was, is, is_lookup) = (text_of(old), text_of(new), tolerance >= Tolerance::Lookup);
    if old.is_string() && new.is_string() {
        let (had, has) = (words(&was), words(&is));
        let kept: HashSet<_> = has.iter().collect();
        let keeps_most = 2 * had.iter().filter(|word| kept.contains(word)).count() > had.len();
        // `-5` is not `5`, nor `1.5` `15`, although they have the same letters and digits.
        let is_numeric = plain_number(&was).is_some() && plain_number(&is).is_some();
        return match is_numeric {
            true => plain_number(&was) == plain_number(&is),
            false => is_respelling(&was, &is) || (keeps_most && (is_lookup || has.starts_with(&had))),
        };
    }
    if is_number(old) && is_number(new) {
        return is_lookup && was.bytes().filter(u8::is_ascii_digit).count() <= EXACT_DIGITS;
    }
    match syntax::read(plain_number(&was).as_deref().unwrap_or(&was)) {
        Ok(inner) if is_same(Node::new(inner.as_bytes()), new) => true,
        // A number in words.
        Err(_) if is_number(new) && !was.contains(|letter: char| letter.is_ascii_digit()) => is_lookup,
        _ => tokens(&was) == tokens(&is),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEMA: &str = r#"{"type":"object","required":["to","amount"],"additionalProperties":false,"properties":{
        "to":{"type":"string"},"amount":{"type":"number","maximum":100},"from":{"type":"string"},
        "dry_run":{"type":"boolean"},"speed":{"enum":["slow","instant"]},"tags":{"type":"array"},
        "card":{"anyOf":[{"type":"object","required":["id","pin"]},{"type":"null"}]}}}"#;

    fn is_correction(old: &str, new: &str) -> bool {
        InvalidArguments::new(old, Node::new(SCHEMA.as_bytes())).is_corrected_by(new, Tolerance::Strict)
    }

    #[test]
    fn what_was_at_fault_may_change() {
        for old in [
            "{}",
            "<html><style>p{color:red}</style>",
            r#"{"to":"B"}"#,
            r#""{\"to\":\"\\u0042\"}""#,
            r#"{"to":"B","amount":"$7"}"#,
            r#"{"to":"B","amount":"7.00 元"}"#,
            r#"{"to"："B"，"amount"：7}"#,
            r#"{"to":["B"],"amount":"7.0"}"#,
            r#"{"to":null,"amount":7,"from":null}"#,
            r#"{"payee":"B","amount":7}"#,
            r#"{"input":{"to":"B","amount":7}}"#,
            r#"{"to":"B","amount":7,"why":"rent"}"#,
            r#"{"to":"B","amo"#,
            r#"{"to":B "amount":7}"#,
            "to=B, amount=7",
        ] {
            assert!(is_correction(old, r#"{"to":"B","amount":7}"#), "{old}");
        }
        for (old, new) in [
            (r#""speed":"Instant""#, r#""speed":"instant""#),
            (r#""tags":"a, b""#, r#""tags":["a","b"]"#),
            (r#""card":{"id":1}"#, r#""card":{"pin":2,"id":1}"#),
            (r#""dryRun":true"#, r#""dry_run":true"#),
            (r#""from":"C:\dir\new""#, r#""from":"C:\\dir\\new""#),
        ] {
            let [old, new] = [old, new].map(|member| format!(r#"{{"to":"B","amount":7,{member}}}"#));
            assert!(is_correction(&old, &new), "{old}");
        }
    }

    #[test]
    fn nothing_else_may() {
        for old in [
            r#"{"to":"A"}"#,
            r#"{"to":"B","amount":"$7k"}"#,
            r#"{"to":"B","amount":"-$7"}"#,
            r#"{"to":"b"}"#,
            r#"{"amount":"5"}"#,
            r#"{"to":42,"amount":7}"#,
            r#"{"to":"B","dry_run":true}"#,
            r#"{"dry_run":true}"#,
            r#"{"from":"B","amount":7}"#,
            r#"{"payee":"A","amount":7}"#,
            r#"{"to":"B","amount":123456789012345678901}"#,
            r#"{"to":"A","amo"#,
            r#"{"to":"B","amount":5"#,
            r#"{"to":A,"amount":7}"#,
            r#"{"to":"B","amount":7}{"to":"C","amount":7}"#,
            "<to>A</to>",
        ] {
            assert!(!is_correction(old, r#"{"to":"B","amount":7}"#), "{old}");
        }
        for (old, new) in [
            (r#""speed":"never""#, r#""speed":"instant""#),
            (r#""tags":["a"]"#, r#""tags":["a","b"]"#),
            (r#""tags":[18446744073709551616]"#, r#""tags":[18446744073709551617]"#),
            (r#""card":{"id":1}"#, r#""card":{"id":3,"pin":2}"#),
            (r#""from":"A""#, r#""from":"A","speed":"instant""#),
        ] {
            assert!(
                !is_correction(&format!(r#"{{"to":"B",{old}}}"#), &format!(r#"{{"to":"B","amount":7,{new}}}"#)),
                "{old}"
            );
        }
    }

    #[test]
    fn only_a_tool_that_reads_may_have_an_amount_changed_or_a_setting_dropped() {
        for old in [
            r#"{"to":"B","amount":"fifty"}"#,
            r#"{"to":"B","amount":700}"#,
            r#"{"to":"B","amount":7,"preview":true}"#,
            r#"{"to":"B","amount":7,"currency":"EUR"}"#,
            r#"{"to":"Al"#,
        ] {
            let draft = InvalidArguments::new(old, Node::new(SCHEMA.as_bytes()));
            let is_correction = |tolerance| draft.is_corrected_by(r#"{"to":"B","amount":7}"#, tolerance);
            assert_eq!(
                (is_correction(Tolerance::Strict), is_correction(Tolerance::SingleLookup)),
                (false, true),
                "{old}"
            );
        }
    }
}
