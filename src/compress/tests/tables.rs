use serde_json::{Value, json};

use super::*;

const CITIES: [&str; 7] = ["Oslo", "Lima", "Pune", "Reno", "New York", "Cork", "杭州"];

fn amount(row: usize) -> usize {
    row * 37 % 1009
}

fn row(n: usize) -> String {
    format!("A{n:04},{},{},20{:02}-03-{:02}", CITIES[n % 7], amount(n), 20 + n % 3, 1 + n % 28)
}

fn orders() -> String {
    (0..700).fold("id,city,amount,placed\n".to_owned(), |table, n| table + &row(n) + "\n")
}

fn shrunk(table: &str, question: &str) -> String {
    shrink(table, 600, question).unwrap()
}

#[test]
fn a_table_keeps_its_header_and_extremes_and_says_how_much_is_shown() {
    let [highest, lowest] = [(0..700).max_by_key(|n| amount(*n)).unwrap(), 0];
    let kept = shrunk(&orders(), "");
    assert_has(&kept, &["id,city,amount,placed\n", &row(highest), &row(lowest)]);
    assert!(kept.starts_with(&format!("[Gateway: {} of 700 rows shown", kept.lines().count() - 2)), "{kept}");
}

#[test]
fn counts_and_sums_are_of_all_rows_and_name_their_condition() {
    let sum: usize = (0..700).step_by(7).map(amount).sum();
    assert_has(
        &shrunk(&orders(), "What is the total from Oslo?"),
        &["100 of the 700 have city = Oslo", &format!("amount {sum} ")],
    );
    assert_has(&shrunk(&orders(), "杭州有多少单？"), &["100 of the 700 have city = 杭州"]);
    assert_has(
        &shrunk(&orders(), "How many from New York in 2021?"),
        &["34 of the 700 have placed in 2021 and city = New York"],
    );
    // Misread, the question still gets a true statement.
    assert_has(&shrunk(&orders(), "How many are not from Oslo?"), &["100 of the 700 have city = Oslo"]);
}

#[test]
fn the_rows_past_a_threshold_and_the_top_few_are_kept() {
    for question in
        ["List amounts above 990.", "Which are at least 991?", "金额超过990的订单", "Show the ten largest amounts"]
    {
        let kept = shrunk(&orders(), question);
        assert!((0..700).filter(|n| amount(*n) > 998).all(|n| kept.contains(&row(n))), "{question}\n{kept}");
    }
}

#[test]
fn equal_rows_a_total_and_the_way_a_file_is_saved_do_not_change_a_count() {
    let table = orders() + &format!("{}\n", row(0)).repeat(9) + "Total,,999999,\n";
    for table in [table.clone(), table.replace('\n', "\r\n"), table.replace(',', "\t"), format!("709 rows:\n{table}")] {
        assert_has(&shrunk(&table, "How many from Oslo?"), &["109 of the 709 have city = Oslo", "999999"]);
    }
}

#[test]
fn records_lose_urls_and_constants_before_rows() {
    let record = |n: usize| {
        let owner = json!({"kind": "team", "url": format!("https://code.example/teams/{n}")});
        json!({"name": format!("r{n}"), "stars": n * 7 % 31, "forks": n, "size": n % 5, "lang": n % 2, "owner": owner, "url": format!("https://code.example/r{n}")})
    };
    let text = json!((0..30).map(record).collect::<Vec<_>>()).to_string();
    let kept: Value = serde_json::from_str(&shrink(&text, 900, "Which has the most stars?").unwrap()).unwrap();
    assert_has(kept[0].as_str().unwrap(), &["30 of 30 rows shown", "owner.kind (always team)"]);
    assert_eq!(kept[23], json!({"name": "r22", "stars": 30, "forks": 22, "size": 2, "lang": 0}));
    assert_has(&shrink(&text, 900, "What is the URL of r22?").unwrap(), &["https://code.example/r22"]);
}

#[test]
fn no_fact_is_stated_that_odd_cells_or_rows_would_make_false() {
    let sum: usize = (0..700).map(amount).sum();
    assert!(!shrunk(&format!("{}All regions,,{sum},\n", orders()), "What is the total?").contains("sum of"));
    assert!(!shrunk(&format!("{0}\n{0}", orders()), "How many from Oslo?").contains("Gateway"));
    assert_has(
        &shrunk(&(orders() + "B1,Oslo,(50),2020-01-01\n"), "Which amounts are below 0?"),
        &["1 cells that could not be read"],
    );
    assert_has(&shrunk(&(orders() + "B1,Oslo,1,500,2020-01-01\n"), "How many from Oslo?"), &["1 irregular lines"]);
    assert!(!shrunk(&orders(), "Amounts below 10 or above 990?").contains(". 0 of"));
    assert_has(
        &shrunk(&orders(), "Orders from 2020-03-01 to 2020-03-28?"),
        &["234 of the 700 have placed from 2020-03-01 to"],
    );
}
