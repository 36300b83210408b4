use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Map, Value, json};

use super::{Schema, Verdict, judge};

fn compile(schema: &Value) -> Schema {
    Schema::compile(schema.to_string().as_bytes())
}

fn search() -> Schema {
    compile(&json!({
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "maximum": 100},
            "page": {"anyOf": [{"type": "integer", "enum": [1, 2]}, {"type": "null"}]},
            "exact": {"type": "boolean"},
            "a/b": {"type": "array", "items": {"type": "number"}},
            "sort": {"anyOf": [{"$ref": "#/$defs/sort"}, {"type": "null"}]},
            "mode": {"oneOf": [{"const": "fast"}, {"const": "deep"}]},
        },
        "required": ["query"],
        "$defs": {"sort": {"type": "object", "required": ["by"], "properties": {"by": {"enum": ["date", "size"]}}}},
    }))
}

fn reason(arguments: &str) -> String {
    match judge(arguments, Some(&search())) {
        Verdict::Invalid(reason) => reason,
        other => panic!("{arguments} was judged {other:?}"),
    }
}

#[test]
fn slips_are_repaired_and_all_else_is_kept() {
    for (sent, meant) in [
        ("```json\n{\"query\": \"```\"}\n```", r#"{"query": "```"}"#),
        (r#"{"query": "a,}", "a/b": [1e2, ], }"#, r#"{"query": "a,}", "a/b": [1e2 ] }"#),
        (r#"{'query': 'it\'s "so"', 'exact': True}"#, r#"{"query": "it's \"so\"", "exact": true}"#),
        ("{query: “None”}", r#"{"query": "None"}"#),
        ("{\"query\": \"“a”\n\tb\"}", r#"{"query": "“a”\n\tb"}"#),
        (r#""{\"query\": \"a\", \"limit\": \"5\"}""#, r#"{"query": "a", "limit": 5}"#),
        (r#""\"{\\\"query\\\": \\\"a\\\"}\"""#, r#"{"query": "a"}"#),
        (
            r#"{"z": 123456789012345678901234567890, "query": "5\u00e9", "page": "2", "a/b": "[\"1.10\"]"}"#,
            r#"{"z": 123456789012345678901234567890, "query": "5\u00e9", "page": 2, "a/b": [1.10]}"#,
        ),
        (r#"{"query": "a", "sort": "{\"by\": \"date\"}"}"#, r#"{"query": "a", "sort": {"by": "date"}}"#),
    ] {
        assert_eq!(judge(sent, Some(&search())), Verdict::Repaired(meant.into()), "{sent}");
    }
}

#[test]
fn broken_syntax_is_never_guessed_at() {
    for sent in [
        r#"{"query": "delete cache/ol"#,
        r#"{"query": "a","#,
        "```json\n{\"query\": \"a\"\n```",
        "<html>502</html>",
        "{\"query\": \"x = 1\nprint('a\\nb')\"}",
        r#"{"query": "a"}{"query": "b"}"#,
        r#"{"query": hello}"#,
        r#"{"query": "C:\dir"}"#,
        r#"{"query": "say "hi""}"#,
        r#"{"query": "a", "a/b": [,]}"#,
        r#"{"query": "a", "limit": 1 2}"#,
    ] {
        assert!(reason(sent).contains("JSON"), "{sent}");
    }
}

#[test]
fn the_reason_names_the_field() {
    for (sent, told) in [
        ("", "the required field `query` is missing"),
        (r#"{"query": 5}"#, "`query` must be of type string, not number"),
        (r#"{"query": "a", "limit": "007"}"#, "`limit` must be of type integer, not string"),
        (r#"{"query": "a", "limit": "1.00000000000000000001"}"#, "`limit` must be of type integer, not string"),
        (r#"{"query": "a", "a/b": ["1e999"]}"#, "`a/b[0]` must be of type number, not string"),
        (r#"{"query": "a", "limit": "500"}"#, "`limit` is greater than the maximum of 100"),
        (r#"{"query": "a", "a/b": [1, {}]}"#, "`a/b[1]` must be of type number, not object"),
        (r#"{"query": "a", "sort": 1}"#, "`sort` must be of type object or null, not number"),
        (r#"{"query": "a", "sort": {}}"#, "the required field `by` is missing in `sort`"),
        (r#"{"query": "a", "sort": {"by": "x"}}"#, r#"`sort.by` must be one of ["date","size"]"#),
        (r#"{"query": "a", "mode": "x"}"#, r#"`mode` must be one of ["fast","deep"]"#),
    ] {
        assert_eq!(reason(sent), told);
    }
    assert!(reason(&json!({"query": "a", "a/b": vec![true; 5000]}).to_string()).len() < 300);
}

#[test]
fn a_string_with_two_readings_stays_wrong() {
    let pair = |a, b| json!({"properties": {"a": {"type": a}, "b": {"type": b}}});
    let schema = compile(&json!({"anyOf": [pair("integer", "string"), pair("string", "integer")]}));
    assert!(matches!(judge(r#"{"a": "1", "b": "2"}"#, Some(&schema)), Verdict::Invalid(_)));
}

#[test]
fn blank_arguments_are_an_empty_object() {
    assert_eq!(judge(" ", Some(&compile(&json!({"type": "object"})))), Verdict::Repaired("{}".into()));
    assert_eq!(judge("", None), Verdict::Repaired("{}".into()));
}

#[test]
fn json_that_no_tree_can_hold_is_valid() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for sent in [r#"{"query": "\ud83d"}"#, r#"{"query": "a", "n": 1e999}"#, &deep] {
        assert_eq!(judge(sent, Some(&search())), Verdict::Valid);
    }
}

#[test]
fn other_dialects_are_understood() {
    let draft7 = "http://json-schema.org/draft-07/schema#";
    for (schema, good, bad) in [
        (json!({"type": "STRING", "enum": ["a"], "nullable": true}), json!(null), json!("b")),
        (json!({"type": "INTEGER", "format": "enum", "enum": ["1"]}), json!(1), json!([])),
        (json!({"type": "string", "default": null}), json!(null), json!(1)),
        (json!({"$schema": draft7, "type": "string", "format": "email"}), json!("no"), json!(1)),
        (json!({"minimum": 1, "exclusiveMinimum": true}), json!(2), json!(1)),
        (json!({"type": "string", "enum": []}), json!("a"), json!(1)),
        (json!({"type": "string", "not": {"enum": []}}), json!("a"), json!(1)),
        (json!({"multipleOf": 0.01}), json!(19.99), json!(0.001)),
        (json!({"items": [{"type": "string"}], "additionalItems": false}), json!(["a"]), json!(["a", 1])),
        (json!({"dependencies": {"a": ["b"]}}), json!({"a": 1, "b": 2}), json!({"a": 1})),
        (json!({"$schema": draft7, "$ref": "#/a%20b", "type": "null", "a b": {"type": "array"}}), json!([]), json!(1)),
        (json!({"oneOf": [{"type": "string", "format": "date"}, {"type": "string"}]}), json!("a"), json!(1)),
        (json!({"type": "string", "not": {"format": "email"}}), json!("a"), json!(1)),
        (json!({"not": {"const": 1}}), json!(2), json!(1)),
        (json!({"type": "string", "pattern": "^(?!x)(a+)+\\1$"}), json!("b"), json!(1)),
        (json!({"pattern": "^(a+)+$"}), json!("aa"), json!("a".repeat(200) + "!")),
        (json!({"properties": {"nullable": {"type": "null"}}}), json!({"nullable": null}), json!({"nullable": 1})),
        (json!({"type": "array", "items": {"$ref": "#"}}), json!([[[]]]), json!([[[1]]])),
    ] {
        let compiled = compile(&schema);
        assert_eq!(compiled.check(&good), Ok(()), "{schema}");
        assert!(compiled.check(&bad).is_err(), "{schema}");
    }
}

fn chain(links: usize, link: impl Fn(Value) -> Value) -> Value {
    let mut definitions: Map<_, _> =
        (0..links).map(|n| (n.to_string(), link(json!({"$ref": format!("#/$defs/{}", n + 1)})))).collect();
    definitions.insert(links.to_string(), json!({"type": "null"}));
    json!({"$ref": "#/$defs/0", "$defs": definitions})
}

fn nested(depth: usize, innermost: Value, wrap: impl Fn(Value) -> Value) -> Value {
    (0..depth).fold(innermost, |inner, _| wrap(inner))
}

#[test]
fn a_schema_that_is_unclear_or_unbounded_validates_nothing() {
    for schema in [
        json!({"type": "dict"}),
        json!({"type": "null", "required": true}),
        json!("object"),
        json!({"type": "null", "$ref": "other.json"}),
        json!({"type": "null", "$ref": "#/missing"}),
        json!({"type": "null", "$ref": "#"}),
        json!({"type": "null", "description": "x".repeat(600_000)}),
        json!({"type": "null", "patternProperties": {"(?=a)": {}}}),
        chain(60, |next| json!({"anyOf": [next, next]})),
        chain(5000, |next| next),
        json!({"type": "null", "properties": {"k".repeat(100_000): {"allOf": vec![json!({"type": "null"}); 200]}}}),
        nested(30, json!({"enum": vec![0; 20_000]}), |inner| json!({"not": inner})),
        nested(60, json!({"type": "null"}), |inner| json!({"allOf": [inner]})),
    ] {
        assert_eq!(compile(&schema).check(&json!(1)), Ok(()), "{:.200}", schema.to_string());
    }
}

#[test]
fn a_value_too_costly_to_check_passes() {
    let branching = json!({"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}});
    assert!(compile(&branching).check(&json!([[1]])).is_err());
    assert_eq!(compile(&branching).check(&nested(40, json!(1), |inner| json!([inner]))), Ok(()));
    assert_eq!(compile(&json!({"pattern": "a.{500}c"})).check(&json!("ab".repeat(500_000))), Ok(()));
    let excluding = compile(&json!({"items": {"not": {"properties": {"a": {"enum": vec![0; 2000]}}}}}));
    assert!(excluding.check(&json!([1])).is_err());
    assert_eq!(excluding.check(&json!(vec![1; 1000])), Ok(()));
}

#[test]
fn errors_that_would_take_too_much_memory_are_not_listed() {
    let lists = compile(&json!({"additionalProperties": {"items": {"type": "integer"}}}));
    for value in [json!({"k".repeat(100_000): vec![true; 1000]}), json!({"k": vec![true; 200_000]})] {
        assert_eq!(lists.check(&value).unwrap_err(), "the value does not match the schema");
    }
}

#[test]
fn a_target_is_translated_once_however_its_pointer_is_spelled() {
    let spellings = ["~~", "~0~", "~~0", "~0~0", "%7E~"].map(|name| json!({"$ref": format!("#/$defs/{name}")}));
    let schema = json!({"allOf": spellings, "$defs": {"~~": {"enum": vec![0; 1000]}}});
    assert!(super::normalise::translate(&schema).unwrap().size < 1100);
}

#[test]
fn a_repair_under_a_long_key_finds_its_place() {
    let schema = compile(&json!({"additionalProperties": {"prefixItems": [true, {"type": "integer"}]}}));
    let with = |second: Value| json!({"~/".repeat(50_000): ["1", second, "3"], "": [0, second]}).to_string();
    assert_eq!(judge(&with(json!("2")), Some(&schema)), Verdict::Repaired(with(json!(2))));
}

#[test]
fn the_deepest_schema_and_value_allowed_fit_the_stack() {
    assert!(compile(&chain(78, |next| json!({"anyOf": [next]}))).check(&json!(1)).is_err());
    let schema = nested(32, json!({"type": "null"}), |inner| json!({"nullable": true, "properties": {"a": inner}}));
    assert!(compile(&schema).check(&nested(32, json!(1), |inner| json!({"a": inner}))).is_err());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_repair_is_valid(sent in r#"(\{|\}|\[|\]|,|:|"|'|“|”|`|\\|\n| |1|é|query|True){0,12}"#) {
        if let Verdict::Repaired(repaired) = judge(&sent, None) {
            prop_assert_eq!(judge(&repaired, None), Verdict::Valid);
        }
    }

    #[test]
    fn a_repair_keeps_strings_and_no_prefix_passes(text in any::<String>()) {
        let whole = json!({"query": text, "a/b": [1]}).to_string();
        let sloppy = format!("```json\n{},}}\n```", &whole[..whole.len() - 1]);
        prop_assert_eq!(judge(&sloppy, Some(&search())), Verdict::Repaired(whole.clone()));
        for (cut, _) in whole.char_indices().skip(1) {
            prop_assert!(matches!(judge(&whole[..cut], None), Verdict::Invalid(_)));
        }
    }
}
