use serde_json::{Value, json};

use super::*;

#[track_caller]
fn shrunk(text: &str, most: usize, question: &str) -> String {
    let shrunk = shrink(text, most, question).unwrap();
    assert!(count(&shrunk) <= most && shrunk.contains("omitted"), "{shrunk}");
    shrunk
}

fn log_with(lines: &str) -> String {
    let line = |n: usize| {
        format!("2026-03-01 10:{:02}:{:02} INFO job {n} sent to 10.0.{}.{}\n", n / 60, n % 60, n / 99, n % 99)
    };
    format!("{}{lines}\n{}", (0..1500).map(line).collect::<String>(), (1500..3000).map(line).collect::<String>())
}

const TRACE: &str = "2026-03-01 10:25:00 ERROR job crashed\nTraceback (most recent call last):\n  \
    File \"post.py\", line 88, in post\n    write(row)\nOSError: disk quota hit";

#[test]
fn what_fits_is_left_alone_and_padding_goes_first() {
    let value = json!({"rows": (0..50).map(|n| json!({"n": n})).collect::<Vec<_>>()});
    let (padded, compact) = (format!("{value:#}"), value.to_string());
    assert_eq!(shrink(&padded, count(&padded), ""), None);
    assert_eq!(shrink(&padded, count(&compact), ""), Some(compact));
}

#[test]
fn a_log_keeps_traces_rare_lines_and_what_the_question_names() {
    let log = log_with(&format!("{TRACE}\n2026-03-01 10:25:01 INFO licence renewed"));
    let kept = shrunk(&log, 300, "What was sent to 10.0.7.31?");
    assert_has(&kept, &[TRACE, "licence renewed", "job 724 sent to 10.0.7.31", " similar]"]);
}

#[test]
fn the_lines_kept_and_the_lines_marked_add_up() {
    let kept = shrunk(&log_with("10:25:01 WARN slow disk"), 400, "");
    let lines = |line: &str| line.strip_prefix('[').map_or(1, |mark| mark.split(' ').next().unwrap().parse().unwrap());
    assert_eq!(kept.lines().map(lines).sum::<usize>(), 3001);
}

#[test]
fn json_keeps_its_scalars_its_outliers_and_the_rows_named() {
    let mut rows: Vec<_> =
        (0..2000).map(|n| json!({"id": format!("A{n:05}"), "state": "sent", "total": n % 89})).collect();
    rows[700]["state"] = json!("declined");
    rows[900]["total"] = json!(90_000);
    rows[1100]["dispute"] = json!(true);
    let text = json!({"orders": rows, "cursor": "c_9f3"}).to_string();
    let kept: Value = serde_json::from_str(&shrunk(&text, 250, "Where is A01777?")).unwrap();
    assert_eq!(kept["cursor"], "c_9f3");
    assert!(
        [0, 700, 900, 1100, 1777].iter().all(|at| kept["orders"].as_array().unwrap().contains(&rows[*at])),
        "{kept}"
    );
}

#[test]
fn omitted_rows_leave_their_ids_where_there_is_room() {
    let rows: Vec<_> = (0..30).map(|n| json!({"id": format!("T-{n}"), "body": prose(3, n)})).collect();
    let kept = shrunk(&json!(rows).to_string(), 400, "");
    assert!((0..30).all(|n| kept.contains(&format!("T-{n}"))), "{kept}");
}

#[test]
fn a_table_keyed_by_id_loses_members() {
    let users: serde_json::Map<_, _> = (0..900).map(|n| (format!("u{n}"), json!({"bio": prose(1, n)}))).collect();
    let kept: Value = serde_json::from_str(&shrunk(&json!(users).to_string(), 200, "Who is u512?")).unwrap();
    assert_eq!(kept["u512"], users["u512"]);
}

#[test]
fn a_log_is_found_inside_json_inside_json() {
    let inner = json!({"exit_code": 1, "stdout": log_with(TRACE)});
    let outer = shrunk(&json!({"body": inner.to_string()}).to_string(), 500, "");
    let outer: Value = serde_json::from_str(&outer).unwrap();
    let inner: Value = serde_json::from_str(outer["body"].as_str().unwrap()).unwrap();
    assert_eq!(inner["exit_code"], 1);
    assert_has(inner["stdout"].as_str().unwrap(), &[TRACE]);
}

#[test]
fn a_printed_python_dict_keeps_its_shape() {
    let rows: Vec<_> = (0..800).map(|n| format!("{{'sku': 'S{n}', 'live': True, 'size': (1, {n})}}")).collect();
    let kept = shrunk(&format!("{{'rows': [{}], 'next': None}}", rows.join(", ")), 200, "Is S417 live?");
    assert_has(&kept, &["{'rows':[", &rows[417], "'next':None}"]);
}

#[test]
fn code_keeps_its_signatures_and_the_body_asked_about() {
    let body = |n: usize| (0..12).map(|line| format!("        total = total * {line} + {n}\n")).collect::<String>();
    let method = |n| format!("    def step_{n}(self, total):\n{}        return total\n\n", body(n));
    let source = format!("class Ledger:\n{}", (0..20).map(method).collect::<String>());
    let kept = shrunk(&source, 800, "Why is step_13 wrong?");
    assert_has(&kept, &["class Ledger:", method(13).trim_end()]);
    assert!((0..20).all(|n| kept.contains(&format!("def step_{n}(self"))), "{kept}");
}

#[test]
fn a_diff_keeps_its_file_names_and_the_hunk_asked_about() {
    let hunk = |n: usize| format!("@@ -{n},3 +{n},3 @@\n {}\n-limit = {n}\n+limit_{n} = 0\n", prose(2, n));
    let file = |n: usize| {
        let hunks: String = (n * 10..n * 10 + 10).map(hunk).collect();
        format!("diff --git a/f{n}.py b/f{n}.py\n--- a/f{n}.py\n+++ b/f{n}.py\n{hunks}")
    };
    let kept = shrunk(&(0..12).map(file).collect::<String>(), 600, "Who set limit_77?");
    assert_has(&kept, &[&hunk(77)]);
    assert!((0..12).all(|n| kept.contains(&format!("b/f{n}.py"))), "{kept}");
}

#[test]
fn search_output_keeps_a_line_of_every_file() {
    let found: String = (0..900).map(|n| format!("src/part{}.rs:{n}:    let gate = open({n});\n", n / 60)).collect();
    let kept = shrunk(&found, 450, "");
    assert!((0..15).all(|n| kept.contains(&format!("src/part{n}.rs:"))), "{kept}");
}

#[test]
fn a_table_row_comes_with_its_header_and_headings() {
    let rows: String = (0..200).map(|n| format!("| K-{n} | {} |\n", n * 3)).collect();
    let (before, after) = (paragraphs(40, 1), paragraphs(40, 2));
    let text = format!(
        "# Shop\n\n{before}\n\n## Prices\n\n### Kits\n\n| Kit | Euros |\n|---|---|\n{rows}\n## Other\n\n{after}"
    );
    let kept = shrunk(&text, 150, "How much is K-141?");
    assert_has(&kept, &["# Shop", "## Prices", "### Kits", "| Kit | Euros |\n|---|---|\n", "| K-141 | 423 |"]);
}

#[test]
fn the_sentence_asked_about_survives_in_any_script() {
    for (filler, fact, question) in [
        ("本店的商品都有一年保修。", "壳膜套装随盒赠送一张钢化膜。", "套装送不送钢化膜？"),
        ("สินค้าทุกชิ้นรับประกันหนึ่งปี ", "ค่าจัดส่งไปเชียงใหม่คือห้าสิบบาท", "ส่งไปเชียงใหม่เท่าไร"),
        ("На все товары есть гарантия. ", "Доставка в Казань стоит сто рублей.", "Сколько за доставку до Казани?"),
    ] {
        let around = format!("{}\n\n", filler.repeat(5)).repeat(200);
        assert_has(&shrunk(&format!("{around}{fact}\n\n{around}"), 120, question), &[fact]);
    }
}

#[test]
fn shapeless_and_deeply_nested_texts_shrink_too() {
    let nested = format!("{}1{}", "[".repeat(50_000), "]".repeat(50_000));
    for text in ["a".repeat(200_000), " ".repeat(200_000), "中".repeat(50_000), "{\"a\":".repeat(20_000), nested] {
        shrunk(&text, 100, "a");
    }
}

#[test]
fn wrapped_prose_is_cut_at_sentences_rather_than_lines() {
    let fact =
        "You may charge any price or no price for each copy that you pass on,\n  and you may offer support for a fee.";
    let wrapped = |seed| format!("  {},\n  {}\n\n", prose(1, seed).replace('.', ""), prose(1, seed + 500));
    let around: String = (0..200).map(wrapped).collect();
    assert_has(&shrunk(&format!("{around}  {fact}\n\n{around}"), 120, "Is support free?"), &[fact]);
}

#[test]
fn a_table_deep_in_small_arrays_gets_the_room() {
    let rows = json!((0..2000).map(|n| json!({"n": n})).collect::<Vec<_>>());
    assert!(count(&shrunk(&format!("{}{rows}{}", "[1,".repeat(10), "]".repeat(10)), 1000, "")) > 900);
}

#[test]
fn a_hunk_stays_under_its_own_commit_and_a_name_matches_whole() {
    let commit = |n: usize| {
        let name = if n == 25 { "trial_at" } else { "trial at" };
        let lines: String = (0..12).map(|line| format!("+    // {name} step {line}\n")).collect();
        format!("commit {n:040x}\n\n    Edit\n\ndiff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,0 +1,12 @@\n{lines}\n")
    };
    let kept = shrunk(&(0..40).map(commit).collect::<String>(), 400, "Where is trial_at set?");
    let (before, _) = kept.split_once("trial_at").expect(&kept);
    assert!(before.rsplit("commit ").next().unwrap().starts_with(&format!("{:040x}", 25)), "{kept}");
}
