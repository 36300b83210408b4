use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{LedgerBackend, call, half_hour_zone, report, start, usd};
use crate::cost::admission::MAX_WAITING;
use crate::cost::tally::{MAX_ROWS_PER_HOUR, OTHER};
use crate::cost::{Budget, BudgetError, By, Entry, Ledger, Rules, Spender};
use crate::store::testing::{Fault, faulty_view};

const NOON: &str = "2030-01-15T12:00Z";

fn rules(daily: f64, monthly: f64) -> Rules {
    let budget = Budget { daily: Some(usd(daily)), monthly: Some(usd(monthly)), ..Budget::default() };
    Rules { agents: [("loop".into(), budget)].into(), clients: [("bot".into(), budget)].into(), ..Rules::default() }
}

async fn refusal(ledger: &Ledger, agent: &str, client: Option<&str>) -> Option<String> {
    match ledger.reserve(Spender { agent, parent: None, client }, usd(0.01), Instant::now()).await {
        Ok(_) => None,
        Err(BudgetError::Store(error)) => panic!("{error}"),
        Err(error) => Some(error.to_string()),
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_call_cost_replaces_its_estimate_at_once() {
    let LedgerBackend { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    for _ in 0..3 {
        let reservation = ledger.reserve(Spender::agent("loop"), usd(50.0), Instant::now()).await.unwrap();
        assert!(refusal(&ledger, "loop", None).await.unwrap().contains("calls under way have reserved $50"));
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
    let LedgerBackend { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    let is_budgeted = |agent, client| ledger.is_budgeted(Spender { agent, parent: None, client: Some(client) });
    assert!(is_budgeted("any", "bot") && !is_budgeted("bot", "loop"));
    for agent in ["a", "b"] {
        ledger.record(Entry { client: Some("bot"), ..call(agent, 0.5) });
    }
    assert!(refusal(&ledger, "c", Some("bot")).await.unwrap().starts_with("The client `bot`"));
    assert!(refusal(&ledger, "loop", Some("bot")).await.is_some());
    assert_eq!(refusal(&ledger, "loop", None).await, None);
}

#[tokio::test(start_paused = true)]
async fn budgets_renew_at_local_midnight() {
    let LedgerBackend { ledger, time, .. } =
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
    let LedgerBackend { ledger, .. } = start(NOON, Rules::default()).await;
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
    let LedgerBackend { ledger, store, .. } = start(NOON, rules(1.0, 10.0)).await;
    let (view, fault) = faulty_view(&store).await;
    let other = Ledger::start(view, rules(1.0, 10.0));
    let _reservation = other.reserve(Spender::agent("loop"), usd(1.0), Instant::now()).await.unwrap();
    sleep(Duration::from_secs(600)).await;
    assert!(refusal(&ledger, "loop", None).await.is_some());
    *fault.lock() = Fault::LosesRequest;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(refusal(&ledger, "loop", None).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_left_reserves_nothing() {
    let LedgerBackend { ledger, store, .. } = start(NOON, rules(1.0, 10.0)).await;
    assert!(ledger.reserve(Spender::agent("loop"), usd(1.0), Instant::now()).now_or_never().is_none());
    sleep(Duration::from_millis(1)).await;
    assert_eq!(refusal(&Ledger::start(store, rules(1.0, 10.0)), "loop", None).await, None);
}

#[tokio::test(start_paused = true)]
async fn outages_lose_and_double_nothing() {
    let LedgerBackend { ledger: observer, store, time } = start(NOON, rules(1e6, 1e6)).await;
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
        assert_eq!(ledger.reserve(Spender::agent("loop"), usd(1.0), Instant::now()).await.is_ok(), next == Fault::None);
        time.skip(Duration::from_secs(random.u64(..3_600)));
    }
    *fault.lock() = Fault::None;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(report(&observer, By::Agent).await.rows[0].requests, calls);
    assert_eq!(observer.budgets().await.unwrap()[1].spent_usd, usd(calls as f64));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_names_is_bounded_and_hides_no_budget() {
    let LedgerBackend { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    for number in 0..MAX_ROWS_PER_HOUR + 50 {
        ledger.record(call(&number.to_string(), 0.001));
    }
    ledger.record(call("loop", 1.0));
    ledger.record(Entry { client: Some("bot"), ..call("new", 1.0) });
    assert!(refusal(&ledger, "loop", None).await.is_some() && refusal(&ledger, "newer", Some("bot")).await.is_some());
    let rows = report(&ledger, By::Agent).await.rows;
    assert_eq!(
        (rows.len(), rows[0].group.names[0].as_deref(), rows[0].requests),
        (MAX_ROWS_PER_HOUR + 2, Some(OTHER), 51)
    );
}

/// A call that reserves a dollar for one second, and then costs `cost`. Gives the second at which it was admitted.
async fn spend(ledger: &Ledger, start: Instant, arrives_millis: u64, cost: f64) -> Result<u64, BudgetError> {
    sleep(Duration::from_millis(arrives_millis)).await;
    let _reservation =
        ledger.reserve(Spender::agent("loop"), usd(1.0), Instant::now() + Duration::from_secs(60)).await?;
    let admitted = start.elapsed().as_secs();
    sleep(Duration::from_secs(1)).await;
    ledger.record(call("loop", cost));
    Ok(admitted)
}

#[tokio::test(start_paused = true)]
async fn calls_wait_in_order_and_are_refused_only_once_the_money_is_spent() {
    let LedgerBackend { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    let start = Instant::now();
    let outcomes = join_all((0..6).map(|order| spend(&ledger, start, order, 0.3))).await;
    assert!(matches!(
        outcomes[..],
        [Ok(0), Ok(1), Ok(2), Ok(3), Err(BudgetError::Exceeded(_)), Err(BudgetError::Exceeded(_))]
    ));
}

#[tokio::test(start_paused = true)]
async fn a_busy_process_does_not_starve_another() {
    let LedgerBackend { ledger: busy, store, .. } = start(NOON, rules(1.0, 10.0)).await;
    let (quiet, start) = (Ledger::start(store, rules(1.0, 10.0)), Instant::now());
    let flood = join_all((0..40).map(|order| spend(&busy, start, order * 400, 0.0)));
    let (flood, lone) = tokio::join!(flood, spend(&quiet, start, 1_000, 0.0));
    assert!(flood.iter().all(Result::is_ok));
    assert_eq!(lone.unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn processes_that_all_wait_keep_to_one_budget_and_use_it_up() {
    let LedgerBackend { store, .. } = start(NOON, Rules::default()).await;
    let (ledgers, start) = ([(); 3].map(|()| Ledger::start(store.clone(), rules(10.0, 10.0))), Instant::now());
    let mut random = fastrand::Rng::with_seed(3);
    let outcomes =
        join_all((0..300).map(|_| spend(&ledgers[random.usize(..3)], start, random.u64(..3_000), 0.25))).await;
    assert_eq!(outcomes.iter().flatten().count(), 40);
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(_) | Err(BudgetError::Exceeded(_)))));
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_holds_up_no_other_budget_and_follows_a_reload() {
    let LedgerBackend { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    let reserve = || ledger.reserve(Spender::agent("loop"), usd(1.0), Instant::now() + Duration::from_secs(60));
    let _first = reserve().await.unwrap();
    let later = async {
        sleep(Duration::from_millis(10)).await;
        assert!(matches!(reserve().await, Err(BudgetError::QueueFull(_))));
        assert_eq!(refusal(&ledger, "other", Some("bot")).await, None);
        ledger.set_rules(rules(1e6, 1e6));
    };
    let (waited, ()) = tokio::join!(join_all((0..MAX_WAITING).map(|_| reserve())), later);
    assert!(waited.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_subagent_spends_its_parents_budget_once_and_keeps_its_own_name() {
    let LedgerBackend { ledger, .. } = start(NOON, rules(1.0, 10.0)).await;
    ledger.record_under(Some("loop"), call("explorer", 0.5));
    ledger.record_under(Some("loop"), call("loop", 0.25));
    ledger.record(call("explorer", 2.0));
    assert_eq!(ledger.budgets().await.unwrap()[0].spent_usd, usd(0.75));
    let rows = report(&ledger, By::Agent).await.rows;
    assert_eq!((rows[0].group.names[0].as_deref(), rows[0].requests, rows[1].requests), (Some("explorer"), 2, 1));
}
