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
