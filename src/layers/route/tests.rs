use std::time::Duration;

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::*;
use crate::layers::testing::{answer, below, call, refusal};

const SETTINGS: &str = "
    [upstreams]
    main.url = 'http://127.0.0.1:1'
    spare = { url = 'http://127.0.0.1:2', api_keys = ['k'] }
    [models]
    big = { aliases = ['Smart'], fallbacks = ['small', 'other'] }
    other.upstream = 'spare'";

/// The outcome, and each `upstream/model` that was asked. A model fails with the status that `statuses` gives it.
async fn route(call: Call, statuses: &'static [(&str, u16)]) -> (Outcome, Vec<String>) {
    let config = crate::config::from_text(SETTINGS, None, None).unwrap();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let next = below(move |call: Call| {
        log.lock().push(format!("{}/{}", call.target.upstream.name, call.payload.model()));
        let status = statuses.iter().find(|(model, _)| *model == call.payload.model());
        std::future::ready(status.map_or_else(answer, |(_, status)| refusal(*status, None)))
    });
    let (routes, telemetry) = (Arc::new(Routes::new(&config, None)), Arc::new(Telemetry::new().unwrap()));
    let outcome = Route::new(&routes, &Arc::default(), &telemetry, next).call(call).await;
    (outcome, std::mem::take(&mut asked.lock()))
}

fn model_header(headers: &HeaderMap) -> Option<&str> {
    headers.get(MODEL_HEADER)?.to_str().ok()
}

#[tokio::test]
async fn an_alias_is_renamed_in_any_letter_case_and_the_reply_says_so() {
    let (outcome, asked) = route(call(r#"{"model":"smart"}"#, None), &[]).await;
    assert_eq!((model_header(&outcome.ok().unwrap().headers), asked), (Some("big"), vec!["main/big".into()]));
    let (outcome, asked) = route(call(r#"{"model":"unlisted"}"#, None), &[]).await;
    assert_eq!((model_header(&outcome.ok().unwrap().headers), asked), (None, vec!["main/unlisted".into()]));
}

#[tokio::test]
async fn fallbacks_are_asked_in_order_and_the_first_models_error_is_the_callers() {
    let (outcome, asked) = route(call(r#"{"model":"big"}"#, None), &[("big", 503), ("small", 429)]).await;
    assert_eq!(asked, ["main/big", "main/small", "spare/other"]);
    assert_eq!(model_header(&outcome.ok().unwrap().headers), Some("other"));
    let (outcome, _) = route(call(r#"{"model":"big"}"#, None), &[("big", 503), ("small", 429), ("other", 400)]).await;
    assert_eq!(outcome.err().unwrap().status, StatusCode::SERVICE_UNAVAILABLE);
}

#[tokio::test]
async fn a_bad_request_and_one_that_names_stored_state_have_no_fallback() {
    assert_eq!(route(call(r#"{"model":"big"}"#, None), &[("big", 400)]).await.1, ["main/big"]);
    let stored = call(r#"{"model":"big","previous_response_id":"r"}"#, None);
    assert_eq!(route(stored, &[("big", 503)]).await.1, ["main/big"]);
}

#[tokio::test]
async fn a_hedge_passes_over_the_model_that_hung() {
    assert_eq!(route(call(r#"{"model":"big"}"#, None).hedge(), &[]).await.1, ["main/small"]);
}

const RELAYS: &str = "
    [upstreams]
    a = { url = 'http://127.0.0.1:1', api_keys = ['k'] }
    b = { url = 'http://127.0.0.1:2', api_keys = ['k'] }
    [models.m]
    upstream = ['a', 'b']";

/// What upstream `a` does: the milliseconds that it takes, and its status. `b` always answers in 100 ms.
type Condition = Arc<Mutex<(u64, u16)>>;

fn relays() -> (Route, Condition, Arc<Mutex<u32>>) {
    let (condition, calls_to_a) = (Arc::new(Mutex::new((100, 200))), Arc::new(Mutex::new(0)));
    let (state, count) = (condition.clone(), calls_to_a.clone());
    let next = below(move |call: Call| {
        let is_a = &*call.target.upstream.name == "a";
        let (milliseconds, status) = if is_a { *state.lock() } else { (100, 200) };
        *count.lock() += u32::from(is_a);
        async move {
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
            if status == 200 { answer() } else { refusal(status, None) }
        }
    });
    let routes = Arc::new(Routes::new(&crate::config::from_text(RELAYS, None, None).unwrap(), None));
    (Route::new(&routes, &Arc::default(), &Arc::new(Telemetry::new().unwrap()), next), condition, calls_to_a)
}

fn conversation(number: u32) -> Call {
    call(&format!(r#"{{"model":"m","messages":[{{"role":"user","content":"{number}"}}]}}"#), None)
}

#[tokio::test(start_paused = true)]
async fn traffic_leaves_a_relay_that_is_down_or_slow_and_comes_back() {
    for trouble in [(100, 503), (100, 402), (5000, 200)] {
        let (route, condition, calls_to_a) = relays();
        let share_of_a = async || {
            for number in 0..100 {
                assert!(route.call(conversation(number)).await.is_ok());
            }
            std::mem::take(&mut *calls_to_a.lock())
        };
        let usual = share_of_a().await;
        assert!((35..65).contains(&usual), "{usual}");
        *condition.lock() = trouble;
        assert!(share_of_a().await <= 8, "{trouble:?}");
        *condition.lock() = (100, 200);
        tokio::time::sleep(Duration::from_secs(30)).await;
        assert_eq!(share_of_a().await, usual, "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_do_not_pile_up_on_a_relay_that_hangs() {
    let (route, condition, calls_to_a) = relays();
    *condition.lock() = (600_000, 200);
    let route = Arc::new(route);
    for number in 0..100 {
        let route = route.clone();
        tokio::spawn(async move { route.call(conversation(number)).await.is_ok() });
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    assert!(*calls_to_a.lock() < 12, "{calls_to_a:?}");
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_moves_no_conversation() {
    let (route, condition, _) = relays();
    *condition.lock() = (100, 400);
    let mut refused = 0;
    for number in 0..100 {
        refused += u32::from(route.call(conversation(number)).await.is_err());
    }
    assert!(refused >= 35, "{refused}");
}
