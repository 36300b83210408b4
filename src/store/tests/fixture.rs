//! `tests/fixtures/data-vN` was written by format version N. Every later version must read it: never rewrite it.

use jiff::civil::date;
use serde_json::json;
use tempfile::TempDir;

use super::{OTHER_REQUEST, key, replayed, win};
use crate::cost::{Budget, By, Ledger, Query, Rules};
use crate::store::testing::{SimulatedTime, open_at, reply, settings};
use crate::store::{Claim, Location, Store, StoredReply};
use crate::telemetry::history::{self, Bodies, Filter};
use crate::units::Money;

async fn opened(file: &[u8]) -> (Store, TempDir) {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("outrigger.db"), file).unwrap();
    let location = Location::Sqlite(directory.path().into());
    (open_at(&settings(location), &SimulatedTime::at("2026-12-25T12:00Z")).await, directory)
}

#[tokio::test]
async fn a_version_2_data_directory_still_opens() {
    let (store, _directory) = opened(include_bytes!("../../../tests/fixtures/data-v2/outrigger.db")).await;
    let [info] = &store.documents(None).await.unwrap()[..] else { panic!("there is one document") };
    assert_eq!((&*info.name, info.client.as_deref(), info.max_tokens), ("手册", Some("bot"), 600));
    let (failed, _) = history::search(None, &store, &Filter { failed: true, ..Filter::default() }).await;
    assert_eq!((failed.len(), &failed[0]["error"]), (1, &json!("upstream_unreachable")));
    let bodies = Bodies::of(&store, &failed[0]).await.unwrap().unwrap();
    assert!(bodies.received.unwrap().contains("保修多久") && bodies.sent.unwrap().contains("保修两年"));
}

#[tokio::test]
async fn a_version_1_data_directory_still_opens() {
    let (store, _directory) = opened(include_bytes!("../../../tests/fixtures/data-v1/outrigger.db")).await;
    assert_eq!(store.documents(None).await.unwrap(), []);
    assert_eq!(replayed(&store, 1).await, reply(b"data: {\"text\":\"\xe4\xbd\xa0\xe5\xa5\xbd\"}\n\ndata: [DONE]\n\n"));
    assert_eq!(replayed(&store, 2).await, StoredReply { status: 201, cost: None, ..reply(b"{}") });
    assert!(matches!(store.claim(key(1), OTHER_REQUEST).await, Ok(Claim::Conflict)));
    // Its writer left this key in flight.
    win(&store, 3).await.commit(reply(b"new")).await.unwrap();

    let budget = Budget { daily: Money::from_usd(1.0), monthly: Money::from_usd(2.0), ..Budget::default() };
    let rules = Rules {
        agents: [("planner".into(), budget)].into(),
        clients: [("bot".into(), budget)].into(),
        ..Rules::default()
    };
    let ledger = Ledger::start(store, rules);
    let spent: Vec<_> = ledger.budgets().await.unwrap().iter().map(|state| state.spent_usd.to_string()).collect();
    assert_eq!(spent, ["0.25", "0.75", "0.25", "0.25"]);
    let report =
        ledger.report(&Query { by: By::Agent.into(), from: Some(date(2026, 12, 24)), to: None }).await.unwrap();
    let expected = json!([
        {"agent": "planner", "requests": 2, "input_tokens": 2060, "output_tokens": 200, "cost_usd": 0.75,
         "cached_input_tokens": 1600, "cache_write_tokens": 60, "estimated_requests": 0, "unpriced_requests": 0,
         "replays": 1, "saved_tokens": 5000, "saved_usd": 0.26},
        {"agent": "审阅", "requests": 1, "input_tokens": 7, "output_tokens": 3, "cost_usd": null,
         "cached_input_tokens": 0, "cache_write_tokens": 0, "estimated_requests": 1, "unpriced_requests": 1,
         "replays": 0, "saved_tokens": 0, "saved_usd": 0.0},
    ]);
    assert_eq!(json!(report.rows), expected);
}
