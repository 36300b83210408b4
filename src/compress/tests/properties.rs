use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

/// Fragments that trigger the detection and splitting of each kind of text.
#[rustfmt::skip]
const PIECES: [&str; 40] = [
    "\n", "\n\n", "\r\n", " ", "    ", "\t", ". ", "? ", "。", "{", "}", "[", "]", "\"", "'", "\\", "\\u4f60", ":", ",", "(",
    "# Title\n", "| a | b |\n", "|---|\n", "```\n", "@@ -1 +1 @@\n", "diff --git\n", "fn main() {\n", "a.rs:1:", "12:00:01 ",
    "ERROR ", "  at x\n", "Kettle", "order A1234", "中文", "ภาษา ", "🙂", "é", "İ", "\u{a0}", "\0",
];

fn text() -> impl Strategy<Value = String> {
    let jumble = || vec(select(&PIECES[..]), 0..40).prop_map(|pieces| pieces.concat());
    let numbered = |(line, times): (String, usize)| (0..times).map(|n| format!("{line}{n}\n")).collect();
    prop_oneof![
        jumble(),
        (jumble(), 0..60usize).prop_map(|(text, times)| text.repeat(times)),
        (jumble(), 0..60usize).prop_map(numbered),
        (jumble(), jumble()).prop_map(|(left, right)| format!("[{}{right}]", left.repeat(5))),
        (0..12usize).prop_map(|count| paragraphs(count, count)),
        value().prop_map(|value| format!("{value:#}")),
        ".{0,200}",
    ]
}

fn value() -> impl Strategy<Value = Value> {
    let string = (select(&PIECES[..]), 0..90usize).prop_map(|(piece, times)| json!(piece.repeat(times)));
    prop_oneof![any::<i32>().prop_map(Value::from), Just(Value::Null), string].prop_recursive(4, 120, 12, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..12).prop_map(Value::from),
            vec((select(&PIECES[..]), inner.clone()), 0..12).prop_map(Value::from_iter),
            inner.prop_map(|value| json!(value.to_string())),
        ]
    })
}

fn any_turn() -> impl Strategy<Value = Turn<'static>> {
    let role = select(vec![Role::System, Role::User, Role::User, Role::Assistant, Role::Tool, Role::Tool]);
    (role, vec(text(), 0..3), 0..24u8).prop_map(|(role, texts, die)| Turn {
        texts: texts
            .into_iter()
            .map(|text| Text { text: text.into(), from_tool: role == Role::Tool, call: None })
            .collect(),
        calls: if role == Role::Assistant && die % 2 == 0 {
            let calls = [r#"find {"id":"B1234"}"#, r#"read {"path":"a.py"}"#, r#"bash {"command":"ls"}"#];
            vec![calls[usize::from(die) % calls.len()].into()]
        } else {
            Vec::new()
        },
        pinned: die == 0,
        chunk: (1..4).contains(&die),
        ..turn(role, "")
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: cases(), ..Config::default() })]

    #[test]
    fn a_fit_is_within_budget_valid_repeatable_and_final(
        turns in vec(any_turn(), 0..14),
        percent in 0..110usize,
        keep_recent in 0..6usize,
    ) {
        let (budget, cold, warm) = (tokens(&turns) * percent / 100, Indexes::new(0), Indexes::new(1 << 20));
        let outcome = fit_with(&turns, &Options { keep_recent, ..options(budget, &cold) });
        prop_assert_eq!(&outcome, &fit_with(&turns, &Options { keep_recent, ..options(budget, &warm) }));
        match outcome {
            Fit::Fits { tokens: counted } => prop_assert!(counted == tokens(&turns) && counted <= budget),
            Fit::TooLarge { needed } => prop_assert!(needed > budget && tokens(&turns) > budget),
            Fit::Changed(Fitted { items, tokens_after, .. }) => {
                let sent = apply(&turns, &items);
                let kept: Vec<_> = items.iter().filter_map(kept_turn).collect();
                prop_assert_eq!(tokens(&sent) + items.len() - kept.len(), tokens_after);
                prop_assert!(tokens_after <= budget && kept.is_sorted());
                prop_assert_eq!(items.last().and_then(kept_turn), Some(turns.len() - 1));
                prop_assert_eq!(fit_with(&sent, &options(budget, &warm)), Fit::Fits { tokens: tokens(&sent) });
                prop_assert!(kept.len() == turns.len() || said(&sent).contains("omitted"));
                let question = turns.iter().rposition(Turn::asks);
                for (at, turn) in turns.iter().enumerate() {
                    let place = |at: usize| items.iter().position(|item| kept_turn(item) == Some(at));
                    let must_stay = turn.pinned || (turn.role == Role::System && !turn.chunk) || Some(at) == question;
                    prop_assert!(!must_stay || place(at).is_some());
                    prop_assert!(!turn.attached || at == 0 || place(at) == place(at - 1).map(|place| place + 1));
                }
            }
        }
    }

    #[test]
    fn a_shrunk_text_fits_and_says_so(text in text(), question in text(), most in 0..400usize) {
        let Some(shrunk) = shrink(&text, most, &question) else {
            prop_assert!(count(&text) <= most);
            return Ok(());
        };
        prop_assert!(count(&shrunk) <= most);
        prop_assert!(most < 16 || shrunk.contains("omitted") || crate::json::is_valid(shrunk.as_bytes()));
    }

    #[test]
    fn json_stays_json(value in value(), most in 40..400usize) {
        if let Some(shrunk) = shrink(&json!({"value": value}).to_string(), most, "kettle") {
            prop_assert!(serde_json::from_str::<Value>(&shrunk).is_ok_and(|value| value.is_object()), "{}", shrunk);
        }
    }

    #[test]
    fn pieces_fit_and_cover_the_text(text in text(), most in 8..200usize, overlap in 0..60usize) {
        let mut covered = 0;
        for piece in split(&text, most, overlap) {
            let start = piece.as_ptr().addr() - text.as_ptr().addr();
            prop_assert!(count(piece) <= most && start <= covered);
            covered = start + piece.len();
        }
        prop_assert_eq!(covered, text.len());
    }
}

fn kept_turn(item: &Item) -> Option<usize> {
    if let Item::Kept { turn, .. } = item { Some(*turn) } else { None }
}

/// Quick, unless `PROPTEST_CASES` asks for more.
fn cases() -> u32 {
    if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { 64 }
}
