use std::time::Duration;

use jiff::civil::{Date, date};
use serde_json::json;

use super::{LedgerBackend, call, half_hour_zone, report, start, usd};
use crate::cost::{By, Currency, Entry, Event, Ledger, Query, Rules};
use crate::units::Usage;

async fn sample() -> LedgerBackend {
    let currency = Some(Currency { code: "CNY".into(), per_usd: 7.1 });
    let ledger = start("2030-01-15T12:00Z", Rules { currency, ..Rules::default() }).await;
    let usage = Usage { input: 7, cache_write: 2, cache_write_1h: 1, output: 3, estimated: true, ..Usage::default() };
    for entry in [
        Entry { client: Some("bot"), ..call("planner", 0.0016) },
        Entry { event: Event::Replay { saved: Some(usd(0.0016)) }, ..call("planner", 0.0) },
        Entry { event: Event::Compression { tokens: 500, saved: Some(usd(0.001)) }, ..call("planner", 0.0) },
        Entry { agent: "审阅者", client: None, model: "home-made", event: Event::Call { usage, cost: None } },
        Entry { agent: "审阅者", client: None, model: "home-made", event: Event::Replay { saved: None } },
    ] {
        ledger.ledger.record(entry);
    }
    ledger
}

#[tokio::test(start_paused = true)]
async fn json_shows_an_unknown_price_as_null() {
    let LedgerBackend { ledger, .. } = sample().await;
    let expected = json!({"currency": {"code": "CNY", "per_usd": 7.1}, "rows": [
        {"model": "gpt-4o", "requests": 1, "input_tokens": 1000, "output_tokens": 100, "cost_usd": 0.0016,
         "cost_local": 0.01136, "cached_input_tokens": 800, "cache_write_tokens": 0, "estimated_requests": 0,
         "unpriced_requests": 0, "replays": 1, "saved_tokens": 500, "saved_usd": 0.0026},
        {"model": "home-made", "requests": 1, "input_tokens": 10, "output_tokens": 3, "cost_usd": null,
         "cost_local": null, "cached_input_tokens": 0, "cache_write_tokens": 3, "estimated_requests": 1,
         "unpriced_requests": 1, "replays": 1, "saved_tokens": 0, "saved_usd": null},
    ]});
    assert_eq!(json!(report(&ledger, By::Model).await), expected);
    ledger.set_rules(Rules::default());
    let by_client = json!(report(&ledger, By::Client).await);
    assert_eq!([&by_client["rows"][0]["client"], &by_client["rows"][1]["client"]], [&json!("bot"), &json!(null)]);
    assert_eq!((by_client.get("currency"), by_client["rows"][0].get("cost_local")), (Some(&json!(null)), None));
}

#[tokio::test(start_paused = true)]
async fn the_table_lines_up_and_marks_what_is_uncertain() {
    let expected = "\
agent    requests  input  cached  output    cost USD    cost CNY  replays  saved USD
planner         1   1000     800     100    0.001600    0.011360        1   0.002600
审阅者          1     10       0       3     unknown     unknown        1    unknown
total           2   1010     800     103  >~0.001600  >~0.011360        2   0.002600
~ includes estimates; requests that reported no usage: 1
> and `unknown`: set `models.NAME.price`; requests with no known price: 1
";
    assert_eq!(report(&sample().await.ledger, By::Agent).await.table(), expected);
}

#[tokio::test(start_paused = true)]
async fn csv_has_the_same_columns_as_json() {
    let report = report(&sample().await.ledger, By::Agent).await;
    let columns: Vec<_> = json!(report.rows[0]).as_object().unwrap().keys().cloned().collect();
    let rows = "planner,1,1000,100,0.0016,0.01136,800,0,0,0,1,500,0.0026\n审阅者,1,10,3,,,0,3,1,1,1,0,\n";
    assert_eq!(report.csv(), format!("{}\n{rows}", columns.join(",")));
}

#[tokio::test(start_paused = true)]
async fn names_stay_text() {
    let long = "长".repeat(1_000);
    for (name, cell) in [
        ("=SUM(A1)", "'=SUM(A1)"),
        (" @x", "' @x"),
        ("a;-1", "a;'-1"),
        ("a,\"b\"", "a,\"b\""),
        ("\t=1\n\x1b[2J\u{202e}", "\\t=1\\n\\u{1b}[2J\\u{202e}"),
        (&long, &long[..255]),
    ] {
        let LedgerBackend { ledger, .. } = start("2030-01-15T12:00Z", Rules::default()).await;
        ledger.record(call(name, 1.0));
        let report = report(&ledger, By::Agent).await;
        assert_eq!(&csv::Reader::from_reader(report.csv().as_bytes()).records().next().unwrap().unwrap()[0], cell);
        assert_eq!(report.table().matches(char::is_control).collect::<String>(), "\n\n");
    }
}

#[tokio::test(start_paused = true)]
async fn days_and_ranges_follow_a_half_hour_zone() {
    let LedgerBackend { ledger, time, .. } = start("2030-01-15T18:15Z", Rules::default()).await;
    ledger.record(call("a", 1.0));
    ledger.set_rules(Rules { time_zone: half_hour_zone(), ..Rules::default() });
    for (cost, minutes) in [(1.0, 30), (4.0, 24 * 60), (8.0, 0)] {
        ledger.record(call("a", cost));
        time.skip(Duration::from_secs(minutes * 60));
    }
    let day = |day| Some(date(2030, 1, day));
    for (from, to, expected) in [
        (None, None, "2030-01-15: 2, 2030-01-16: 4, 2030-01-17: 8"),
        (Some(Date::MIN), Some(Date::MAX), "2030-01-15: 2, 2030-01-16: 4, 2030-01-17: 8"),
        (day(16), day(16), "2030-01-16: 4"),
        (None, day(15), "2030-01-15: 2"),
        (day(17), day(15), ""),
        (Some(Date::MAX), None, ""),
    ] {
        let rows = ledger.report(&Query { by: By::Day.into(), from, to }).await.unwrap().rows;
        let days: Vec<_> = rows
            .into_iter()
            .map(|row| format!("{}: {}", row.group.names[0].clone().unwrap(), row.cost_usd.unwrap()))
            .collect();
        assert_eq!(days.join(", "), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn entries_reach_the_store_within_a_second_unasked() {
    let LedgerBackend { ledger, store, .. } = start("2030-01-15T12:00Z", Rules::default()).await;
    let reader = Ledger::start(store, Rules::default());
    ledger.record(call("a", 1.0));
    assert_eq!(report(&reader, By::Agent).await.table(), "No usage recorded.\n");
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(report(&reader, By::Agent).await.rows.len(), 1);
}
