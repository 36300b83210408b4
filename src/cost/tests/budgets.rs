use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tokio::time::sleep;

use super::{Books, call, half_hour_zone, report, start, usd};
use crate::cost::tally::{MAX_ROWS_PER_HOUR, OTHER};
use crate::cost::{Budget, BudgetError, By, Entry, Ledger, Rules};
use crate::store::testing::{Fault, faulty_view};

const NOON: &str = "2030-01-15T12:00Z";

fn rules(daily: f64, monthly: f64) -> Rules {
    let budget = Budget { daily: Some(usd(daily)), monthly: Some(usd(monthly)) };
    Rules { agents: [("loop".into(), budget)].into(), clients: [("bot".into(), budget)].into(), ..Rules::default() }
}

async fn refusal(ledger: &Ledger, agent: &str, client: Option<&str>) -> Option<String> {
    match ledger.reserve(agent, client, usd(0.0)).await {
        Ok(_) => None,
        Err(BudgetError::Exceeded(message)) => Some(message),
        Err(BudgetError::Store(error)) => panic!("{error}"),
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_call_cost_replaces_its_estimate_at_once() {
    let Books { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    for _ in 0..3 {
        let reservation = ledger.reserve("loop", None, usd(50.0)).await.unwrap();
        assert!(refusal(&ledger, "loop", None).await.unwrap().contains("$50 reserved by calls under way"));
        ledger.record(call("loop", 0.4));
        drop(reservation);
    }
    assert_eq!(
        refusal(&ledger, "loop", None).await.unwrap(),
        "The agent `loop` has reached its daily budget of $1, with $1.2 spent. \
         It renews on 2030-01-16 at 00:00 UTC; to spend more before then, raise its `daily_budget_usd`."
    );
    assert_eq!(refusal(&ledger, "another", None).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_client_cannot_escape_by_naming_other_agents() {
    let Books { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    assert!(ledger.is_budgeted("any", Some("bot")) && !ledger.is_budgeted("bot", Some("loop")));
    for agent in ["a", "b"] {
        ledger.record(Entry { client: Some("bot"), ..call(agent, 0.5) });
    }
    assert!(refusal(&ledger, "c", Some("bot")).await.unwrap().starts_with("The client `bot`"));
    assert!(refusal(&ledger, "loop", Some("bot")).await.is_some());
    assert_eq!(refusal(&ledger, "loop", None).await, None);
}

#[tokio::test(start_paused = true)]
async fn budgets_renew_at_local_midnight() {
    let Books { ledger, time, .. } =
        start("2030-01-29T18:29Z", Rules { time_zone: half_hour_zone(), ..rules(1.0, 2.0) }).await;
    ledger.record(call("loop", 1.0));
    assert!(refusal(&ledger, "loop", None).await.unwrap().contains("renews on 2030-01-30"));
    time.skip(Duration::from_secs(60));
    assert_eq!(refusal(&ledger, "loop", None).await, None);
    ledger.record(call("loop", 1.0));
    for _ in 0..2 {
        let message = refusal(&ledger, "loop", None).await.unwrap();
        assert!(message.contains("monthly budget of $2") && message.contains("renews on 2030-02-01"), "{message}");
        time.skip(Duration::from_secs(86_400));
    }
    assert_eq!(refusal(&ledger, "loop", None).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_new_budget_counts_what_was_spent_before_it() {
    let Books { ledger, .. } = start(NOON, Rules::default()).await;
    ledger.record(call("loop", 1.5));
    ledger.set_rules(rules(1.0, 10.0));
    assert!(refusal(&ledger, "loop", None).await.is_some());
    let states = ledger.budgets().await.unwrap();
    assert_eq!(states.len(), 4);
    assert_eq!(
        json!(states[1]),
        json!({"kind": "agent", "name": "loop", "period": "monthly", "limit_usd": 10.0, "spent_usd": 1.5})
    );
}

#[tokio::test(start_paused = true)]
async fn a_reservation_holds_elsewhere_while_its_process_lives() {
    let Books { ledger, store, .. } = start(NOON, rules(1.0, 10.0)).await;
    let (view, fault) = faulty_view(&store).await;
    let other = Ledger::start(view, rules(1.0, 10.0));
    let _reservation = other.reserve("loop", None, usd(1.0)).await.unwrap();
    sleep(Duration::from_secs(600)).await;
    assert!(refusal(&ledger, "loop", None).await.is_some());
    *fault.lock() = Fault::LosesRequest;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(refusal(&ledger, "loop", None).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_left_reserves_nothing() {
    let Books { ledger, store, .. } = start(NOON, rules(1.0, 10.0)).await;
    assert!(ledger.reserve("loop", None, usd(1.0)).now_or_never().is_none());
    sleep(Duration::from_millis(1)).await;
    assert_eq!(refusal(&Ledger::start(store, rules(1.0, 10.0)), "loop", None).await, None);
}

#[tokio::test(start_paused = true)]
async fn outages_lose_and_double_nothing() {
    let Books { ledger: observer, store, time } = start(NOON, rules(1e6, 1e6)).await;
    let (view, fault) = faulty_view(&store).await;
    let ledger = Ledger::start(view, rules(1e6, 1e6));
    let mut random = fastrand::Rng::with_seed(6);
    let mut calls = 0;
    for _ in 0..100 {
        let next = random.choice([Fault::None, Fault::LosesRequest, Fault::LosesAnswer]).unwrap();
        *fault.lock() = next;
        for number in 0..random.u64(..400) {
            ledger.record(Entry { model: &number.to_string(), ..call("loop", 1.0) });
            calls += 1;
        }
        assert_eq!(ledger.reserve("loop", None, usd(1.0)).await.is_ok(), next == Fault::None);
        time.skip(Duration::from_secs(random.u64(..3_600)));
    }
    *fault.lock() = Fault::None;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(report(&observer, By::Agent).await.rows[0].requests, calls);
    assert_eq!(observer.budgets().await.unwrap()[1].spent_usd, usd(calls as f64));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_names_is_bounded_and_hides_no_budget() {
    let Books { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    for number in 0..MAX_ROWS_PER_HOUR + 50 {
        ledger.record(call(&number.to_string(), 0.001));
    }
    ledger.record(call("loop", 1.0));
    ledger.record(Entry { client: Some("bot"), ..call("new", 1.0) });
    assert!(refusal(&ledger, "loop", None).await.is_some() && refusal(&ledger, "newer", Some("bot")).await.is_some());
    let rows = report(&ledger, By::Agent).await.rows;
    assert_eq!((rows.len(), rows[0].group.name.as_deref(), rows[0].requests), (MAX_ROWS_PER_HOUR + 2, Some(OTHER), 51));
}
