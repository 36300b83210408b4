use http::{HeaderMap, Method};

use super::*;
use crate::cost::{Entry, Event};
use crate::dialect::Endpoint;
use crate::layers::testing::{answer, call, script};
use crate::store::testing::settings;
use crate::store::{Location, Store};

/// A token of `m` costs a cent to write, and its input is free.
const SETTINGS: &str = "
    [agents.default]
    daily_budget_usd = 5
    [models]
    m.price = { input = 0, output = 10000 }
    cheap = { price = { input = 0, output = 1 }, fallbacks = ['unpriced', 'm'] }
    reader.price = { input = 10, cache_write_1h = 20, output = 0 }
    local.price = { input = 0 }
    'gpt-4o'.price = { input = 0, output = 1000 }";

async fn budget() -> Budget {
    let config = crate::config::from_text(SETTINGS, None, Some("http://127.0.0.1:9/v1".into())).unwrap();
    Budget {
        ledger: Ledger::start(Store::open(&settings(Location::Memory)).await.unwrap(), config.spending.clone()),
        prices: Arc::new(Prices::new(config.prices.clone())),
        routes: Arc::new(Routes::new(&config, None)),
        next: script((0..10).map(|_| answer())).0,
    }
}

fn post(path: &str, body: &str) -> Call {
    let mut call = call(body, None);
    let endpoint = Arc::new(Endpoint::parse(&Method::POST, &path.parse().unwrap(), &HeaderMap::new()).unwrap());
    call.request_mut().endpoint = endpoint.clone();
    call.with_target(crate::call::Target::new(call.target.upstream.clone(), endpoint))
}

async fn label(budget: &Budget, call: Call) -> &'static str {
    if !Budget::applies(budget.ledger.clone())(&call) {
        return "ok";
    }
    budget.call(call).await.map_or_else(|failure| failure.label(), |_| "ok")
}

#[tokio::test(start_paused = true)]
async fn a_call_reserves_the_most_that_it_can_cost() {
    let budget = budget().await;
    for (body, expected) in [
        (r#"{"model":"m","max_tokens":100}"#, "1"),
        (r#"{"model":"m","max_tokens":100,"n":8}"#, "8"),
        (r#"{"model":"m"}"#, "655.36"),
        (r#"{"model":"gpt-4o"}"#, "16.384"),
        (r#"{"model":"cheap","max_tokens":100}"#, "1"),
        (r#"{"model":"reader"}"#, "0.0001"),
        (r#"{"model":"reader","previous_response_id":"r"}"#, "2.00024"),
        (r#"{"model":"m","max_tokens":1e30,"n":1e30}"#, "18446744073.709551615"),
    ] {
        assert_eq!(budget.estimate(&call(body, None)).await.ok().unwrap().to_string(), expected, "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_reservations_and_may_try_again_if_they_last() {
    let (budget, body) = (budget().await, r#"{"model":"m"}"#);
    let reservation = budget.reserve(&call(body, None)).await.ok().unwrap();
    for (timeout, seconds) in [(None, 60), (Some(Duration::from_secs(10)), 9)] {
        let began = Instant::now();
        let call = call(body, timeout);
        let reply = budget.call(call.clone()).await.err().unwrap().into_reply(call.dialect());
        assert_eq!((reply.status.as_u16(), began.elapsed().as_secs()), (429, seconds));
        assert!(reply.headers.contains_key("retry-after") && !reply.headers.contains_key("x-should-retry"));
    }
    assert_eq!(label(&budget, call(r#"{"model":"local"}"#, None)).await, "ok");
    assert_eq!(label(&budget, call(body, None).hedge()).await, "ok");

    let waiting = call(body, None);
    let settle = async {
        tokio::time::sleep(Duration::from_secs(30)).await;
        drop(reservation);
    };
    assert_eq!(tokio::join!(label(&budget, waiting.clone()), settle).0, "ok");
    assert_eq!(waiting.trace().record().queued.as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_metered_is_refused_only_to_a_caller_with_a_budget() {
    let budget = budget().await;
    for (path, body) in [
        ("/v1/images/generations", r#"{"model":"m"}"#),
        ("/v1/audio/transcriptions", ""),
        ("/v1/batches", "{}"),
        ("/v1/new/route", "{}"),
        ("/v1/responses", r#"{"model":"m","background":true}"#),
    ] {
        assert_eq!(label(&budget, post(path, body)).await, "price_unknown", "{path}");
        let mut other = post(path, body);
        other.request_mut().caller.agent = "other".into();
        assert_eq!(label(&budget, other).await, "ok", "{path}");
    }
    assert_eq!(label(&budget, post("/v1/audio/speech", r#"{"model":"local"}"#)).await, "ok");
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_stops_subagents_and_leaves_free_routes_open() {
    let budget = budget().await;
    let event = Event::Call { usage: Default::default(), cost: Money::from_usd(5.0) };
    budget.ledger.record(Entry { agent: "default", client: None, model: "m", event });
    let mut subagent = call(r#"{"model":"m"}"#, None);
    let caller = &mut subagent.request_mut().caller;
    caller.parent_agent = Some(std::mem::replace(&mut caller.agent, "explorer".into()));
    assert_eq!(label(&budget, subagent).await, "budget_exceeded");
    for path in ["/v1/messages/count_tokens", "/v1/batches/b1/cancel", "/v1/files"] {
        assert_eq!(label(&budget, post(path, "{}")).await, "ok", "{path}");
    }
}
