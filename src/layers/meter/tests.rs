use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::stream_usage::MAX_REMEMBERED;
use super::*;
use crate::call::{Code, End, Ending, Failure};
use crate::cost::Rules;
use crate::layers::testing::{answer, call, mock};
use crate::store::testing::settings;
use crate::store::{Location, Store};
use crate::telemetry::Step;
use crate::units::Usage;

const NAMED: &str = r#"{"error":{"message":"Unknown parameter: stream_options"}}"#;
const VAGUE: &str = r#"{"error":{"message":"请求参数有误"}}"#;

/// Refuses `stream_options` for the model `strict`, and anything for `bad`. Never connects for `far`, and never answers
/// for `slow`.
#[derive(Default)]
struct Provider {
    refusal: Mutex<Option<(u16, &'static str)>>,
    /// Whether each attempt asked for usage.
    asked: Mutex<Vec<bool>>,
}

impl Provider {
    async fn call(self: Arc<Self>, Attempt { call, is_sent, .. }: Attempt) -> Outcome {
        let (model, asks) = (call.payload.model(), call.payload.asks_for_usage);
        self.asked.lock().push(asks);
        is_sent.store(model != "far", Ordering::Relaxed);
        if matches!(model, "far" | "slow") {
            sleep(Duration::from_secs(10)).await;
            return Err(Failure::own(Code::UPSTREAM_TIMEOUT, ""));
        }
        match *self.refusal.lock() {
            Some((status, body)) if model == "bad" || (model == "strict" && asks) => {
                Err(Failure::upstream(status.try_into().unwrap(), HeaderMap::new(), body.into(), &[]))
            }
            _ => answer(),
        }
    }
}

/// A meter, and the provider below it.
struct Metered {
    layer: Meter,
    provider: Arc<Provider>,
}

async fn meter(refusal: Option<(u16, &'static str)>) -> Metered {
    let ledger = Ledger::start(Store::open(&settings(Location::Memory)).await.unwrap(), Rules::default());
    let accounting = Accounting {
        ledger,
        prices: Arc::new(Prices::new(Vec::new())),
        telemetry: Arc::new(Telemetry::new().unwrap()),
    };
    let provider = Arc::new(Provider { refusal: Mutex::new(refusal), ..Provider::default() });
    Metered { layer: Meter::new(Arc::new(accounting), mock(&provider, Provider::call)), provider }
}

fn stream(model: &str) -> Call {
    call(&format!(r#"{{"model":"{model}","stream":true}}"#), None)
}

/// Whether each attempt of a call that succeeds asked for usage.
async fn asked(meter: &Metered, call: Call) -> Vec<bool> {
    assert!(meter.layer.call(call).await.is_ok());
    std::mem::take(&mut meter.provider.asked.lock())
}

#[tokio::test(start_paused = true)]
async fn a_refusal_holds_for_one_model_and_credential() {
    for status in [400, 422, 500] {
        let meter = meter(Some((status, NAMED))).await;
        assert_eq!(asked(&meter, stream("strict")).await, [true, false]);
        assert_eq!(asked(&meter, stream("strict")).await, [false]);
        assert_eq!(asked(&meter, stream("other")).await, [true]);
        let mut stranger = stream("strict");
        stranger.request_mut().caller.scope = [1; 32];
        assert_eq!(asked(&meter, stranger).await, [true, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_tested_again_ever_less_often_and_ends_at_a_success() {
    let meter = meter(Some((400, NAMED))).await;
    for seconds in [60, 120, 240, 480, 960, 1920, 3600, 3600] {
        assert_eq!(asked(&meter, stream("strict")).await, [true, false]);
        sleep(Duration::from_secs(seconds - 1)).await;
        assert_eq!(asked(&meter, stream("strict")).await, [false]);
        sleep(Duration::from_secs(1)).await;
    }
    asked(&meter, stream("strict")).await;
    *meter.provider.refusal.lock() = None;
    asked(&meter, call(r#"{"model":"strict","stream":true,"stream_options":{"include_usage":true}}"#, None)).await;
    assert_eq!(asked(&meter, stream("strict")).await, [true]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_in_unknown_words_fails_no_call_and_counts_the_second_time() {
    let meter = meter(Some((400, VAGUE))).await;
    for expected in [&[true, false][..], &[true, false], &[false]] {
        assert_eq!(asked(&meter, stream("strict")).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_fails_either_way_teaches_nothing_and_costs_nothing() {
    let meter = meter(Some((400, NAMED))).await;
    let bad = stream("bad");
    for _ in 0..2 {
        assert_eq!(meter.layer.call(bad.clone()).await.err().unwrap().body, NAMED);
    }
    assert_eq!(*meter.provider.asked.lock(), [true, false, true, false]);
    assert_eq!(bad.trace().record().usage, None);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_plainly_about_something_else_is_not_sent_again() {
    for refusal in [
        (400, r#"{"error":{"message":"Too high.","param":"temperature"}}"#),
        (400, r#"{"error":{"message":"Filtered.","code":"content_filter"}}"#),
        (401, VAGUE),
        (429, VAGUE),
    ] {
        let meter = meter(Some(refusal)).await;
        assert!(meter.layer.call(stream("bad")).await.is_err());
        assert_eq!(*meter.provider.asked.lock(), [true], "{refusal:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_not_doubled_but_its_fourth_attempt_goes_as_it_came() {
    let (meter, call) = (meter(Some((500, VAGUE))).await, stream("strict"));
    for _ in 0..3 {
        assert!(meter.layer.call(call.clone()).await.is_err());
        let (upstream, model) = (call.target.upstream.name.clone(), call.payload.model.clone());
        call.trace().note(Step::Attempt {
            upstream,
            model,
            status: Some(500),
            error: None,
            duration_ms: 0,
            is_subrequest: false,
            upstream_request_id: None,
            upstream_error: None,
        });
    }
    assert_eq!(asked(&meter, call).await, [true, true, true, false]);
    assert!(!meter.layer.refusals.holds_for(&stream("strict")));
}

#[tokio::test(start_paused = true)]
async fn only_so_many_refusals_are_remembered() {
    let (refusals, first) = (Refusals::default(), stream("first"));
    refusals.learn(&first, Refusal::Named);
    for number in 0..MAX_REMEMBERED {
        assert!(refusals.holds_for(&first));
        refusals.learn(&first.with_payload(first.payload.with_model(&number.to_string())), Refusal::Possible);
    }
    assert!(!refusals.holds_for(&first));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_or_times_out_is_billed_only_if_it_was_sent() {
    let meter = meter(None).await;
    for (model, is_billed) in [("far", false), ("slow", true)] {
        for seconds in [1, 20] {
            let call = stream(model);
            drop(timeout(Duration::from_secs(seconds), meter.layer.call(call.clone())).await);
            assert_eq!(call.trace().record().usage.is_some(), is_billed, "{model} {seconds}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn missing_usage_counts_the_time_of_a_model_that_reasons() {
    let meter = meter(None).await;
    let input_only = Some(Usage { input: 9, ..Usage::default() });
    for (members, usage, end, expected) in [
        (r#""model":"gpt-4o""#, None, End::Complete, 100),
        (r#""model":"gpt-4o""#, input_only, End::Complete, 100),
        (r#""model":"gpt-5""#, None, End::Complete, 1000),
        (r#""model":"gpt-5""#, None, End::Failed, 100),
        (r#""model":"gpt-5""#, Some(Usage { output: 7, ..Usage::default() }), End::Complete, 7),
        (r#""model":"own","reasoning_effort":"high","max_tokens":600"#, None, End::Abandoned, 600),
    ] {
        let bill =
            Bill::new(meter.layer.accounting.clone(), call(&format!(r#"{{"stream":true,{members}}}"#), None), None);
        sleep(Duration::from_secs(20)).await;
        let mut ending = Ending { end, usage, output_bytes: 400, usage_report: None };
        bill.settle(&mut ending);
        assert_eq!(ending.usage.unwrap().output, expected, "{members} {end:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_was_of_no_use_is_billed_as_the_upstream_counted_it() {
    let usage = Usage { input: 900, output: 40, ..Usage::default() };
    let aborted = Failure::own(Code::UPSTREAM_BAD_RESPONSE, "").billed(Some(usage));
    let next = crate::layers::testing::script([Err(aborted)]).0;
    let (layer, call) = (Meter::new(meter(None).await.layer.accounting, next), call("{}", None));
    assert!(layer.call(call.clone()).await.is_err());
    assert_eq!(call.trace().record().usage, Some(usage));
}
