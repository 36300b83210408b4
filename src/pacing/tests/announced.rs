//! Limits that the upstream states in its headers.

use super::*;
use crate::pacing::bucket::Bucket;

fn headers(family: impl Fn(&str) -> String, limit: f64, remaining: f64, reset: &str) -> HeaderMap {
    [("limit", limit.to_string()), ("remaining", remaining.floor().to_string()), ("reset", reset.to_owned())]
        .into_iter()
        .map(|(part, value)| (family(part).parse().unwrap(), value.parse().unwrap()))
        .collect()
}

fn openai(unit: &str, limit: f64, remaining: f64, reset: &str) -> HeaderMap {
    headers(|part| format!("x-ratelimit-{part}-{unit}"), limit, remaining, reset)
}

fn anthropic(unit: &str, limit: f64, remaining: f64, reset: Seconds) -> HeaderMap {
    let reset = jiff::Timestamp::now() + secs(reset);
    headers(|part| format!("anthropic-ratelimit-{unit}-{part}"), limit, remaining, &reset.to_string())
}

/// Whether a call that arrives at this moment passes, and the headers of its reply.
type Upstream = Box<dyn FnMut(Seconds) -> (bool, HeaderMap) + Send>;

/// `announce` is given what remains, and the time until the bucket is full.
fn bucket(per_second: f64, capacity: f64, cost: f64, announce: fn(f64, Seconds) -> HeaderMap) -> Upstream {
    let mut bucket = Bucket::full(per_second, capacity, 0.0);
    Box::new(move |now| {
        let passes = bucket.level(now) >= cost;
        bucket.add(if passes { -cost } else { 0.0 }, now);
        (passes, announce(bucket.level(now), (capacity - bucket.level(now)) / per_second))
    })
}

/// Makes one call to get the headers, then sends `calls` at once. Each reply takes `reply`. Returns the number refused,
/// and when the last call was sent.
async fn volley(upstream: Upstream, calls: usize, tokens: (u64, u64), reply: Seconds) -> (usize, Seconds) {
    fastrand::seed(1);
    let (gate, upstream, began) = (gate(unlimited()), Arc::new(Mutex::new(upstream)), Instant::now());
    let call = || {
        let (gate, upstream, ask) = (gate.clone(), upstream.clone(), ask().tokens(tokens.0, tokens.1));
        tokio::spawn(async move {
            let mut refusals = 0;
            loop {
                let mut permit = ask.admit(&gate).await.unwrap();
                sleep(secs(0.01 + 0.02 * fastrand::f64())).await;
                let at = began.elapsed().as_secs_f64();
                let (passes, headers) = upstream.lock()(at);
                sleep(secs(if passes { reply } else { 0.01 })).await;
                permit.answered(if passes { Feedback::Accepted } else { throttled(0.0) }, &headers);
                if passes {
                    permit.settle(Usage { input: tokens.0, output: tokens.1, ..Usage::default() });
                    return (refusals, at);
                }
                refusals += 1;
            }
        })
    };
    call().await.unwrap();
    let start = began.elapsed().as_secs_f64();
    let outcomes = futures_util::future::try_join_all((0..calls).map(|_| call())).await.unwrap();
    outcomes.into_iter().fold((0, 0.0), |(all, last), (refusals, at)| (all + refusals, f64::max(last, at - start)))
}

/// No refusal, and at most a tenth slower than the limit allows, with short replies and with long ones.
async fn assert_followed(upstream: impl Fn() -> Upstream, calls: usize, tokens: (u64, u64), ideal: Seconds) {
    for reply in [0.2, 20.0] {
        let (refused, took) = volley(upstream(), calls, tokens, reply).await;
        assert!(refused == 0 && took < 1.1 * ideal, "{refused} refused in {took} s, with replies of {reply} s");
    }
}

#[tokio::test(start_paused = true)]
async fn openai_requests() {
    let announce = |left, reset| openai("requests", 120.0, left, &format!("{reset:.3}s"));
    assert_followed(|| bucket(2.0, 120.0, 1.0, announce), 240, (0, 0), 60.0).await;
}

#[tokio::test(start_paused = true)]
async fn openai_requests_enforced_in_slices_of_the_minute() {
    let announce = |left, reset: f64| openai("requests", 1200.0, left, &format!("{:.0}ms", reset * 1000.0));
    assert_followed(|| bucket(20.0, 40.0, 1.0, announce), 440, (0, 0), 20.0).await;
}

#[tokio::test(start_paused = true)]
async fn openai_tokens_count_the_larger_of_input_and_the_limit_on_output() {
    let announce = |left, reset| openai("tokens", 30_000.0, left, &format!("{reset:.3}s"));
    assert_followed(|| bucket(500.0, 30_000.0, 1000.0, announce), 60, (600, 1000), 60.0).await;
}

#[tokio::test(start_paused = true)]
async fn anthropic_requests() {
    let announce = |left, reset| anthropic("requests", 60.0, left, reset);
    assert_followed(|| bucket(1.0, 60.0, 1.0, announce), 120, (0, 0), 60.0).await;
}

#[tokio::test(start_paused = true)]
async fn anthropic_input_tokens_rounded_to_thousands() {
    let announce = |left: f64, reset| anthropic("input-tokens", 30_000.0, (left / 1000.0).round() * 1000.0, reset);
    assert_followed(|| bucket(500.0, 30_000.0, 1500.0, announce), 60, (1500, 8000), 120.0).await;
}

#[tokio::test(start_paused = true)]
async fn anthropic_does_not_reserve_the_limit_on_output_nor_count_cached_input() {
    let gate = gate(unlimited());
    let mut announced = anthropic("output-tokens", 8000.0, 8000.0, 0.0);
    announced.extend(anthropic("input-tokens", 30_000.0, 30_000.0, 0.0));
    let mut permit = ask().go(&gate);
    permit.answered(Feedback::Accepted, &announced);
    permit.settle(Usage { input: 200, cached_input: 19_800, output: 100, ..Usage::default() });
    drop(permit);
    let in_flight: Vec<_> = (0..100).filter_map(|_| ask().tokens(20_000, 64_000).at_once(&gate)).collect();
    assert!((70..80).contains(&in_flight.len()), "{}", in_flight.len());
}

#[tokio::test(start_paused = true)]
async fn azure_windows_with_resets_in_whole_seconds() {
    let windows = || -> Upstream {
        let (mut ends, mut left) = (0.0, 0.0);
        Box::new(move |now| {
            if now >= ends {
                (ends, left) = (10.0 * (now / 10.0).floor() + 10.0, 50.0);
            }
            left -= 1.0;
            (left >= 0.0, openai("requests", 50.0, f64::max(left, 0.0), &(ends - now).ceil().to_string()))
        })
    };
    assert!(matches!(volley(windows(), 399, (0, 0), 0.2).await, (0, ..75.0)));
    // It takes several readings to tell a window from a bucket, and slow replies bring them late.
    assert!(matches!(volley(windows(), 399, (0, 0), 20.0).await, (..15, ..75.0)));
}

#[tokio::test(start_paused = true)]
async fn azures_minus_one_limits_nothing() {
    let unknown = Box::new(|_| (true, openai("requests", -1.0, -1.0, "0")));
    assert!(matches!(volley(unknown, 100, (0, 0), 0.2).await, (0, ..0.05)));
}

#[tokio::test(start_paused = true)]
async fn groq_counts_requests_by_the_day() {
    let gate = gate(unlimited());
    ask().go(&gate).answered(Feedback::Accepted, &openai("requests", 1000.0, 10.0, "23h45m36s"));
    assert!(matches!(gate.snapshot().lanes[0].learned_per_second, Some(0.011..0.012)));
    let in_flight: Vec<_> = (0..20).filter_map(|_| ask().at_once(&gate)).collect();
    assert!((9..=10).contains(&in_flight.len()));
    assert!(matches!(ask().wait(&gate).await, 0.1..90.0));
    assert!(matches!(ask().wait(&gate).await, 85.0..88.0));
}

#[tokio::test(start_paused = true)]
async fn groq_counts_tokens_by_the_minute() {
    let announce = |left, reset: f64| {
        let mut both = openai("tokens", 6000.0, left, &format!("{}m{:.2}s", (reset / 60.0).floor(), reset % 60.0));
        both.extend(openai("requests", 14_400.0, 14_370.0, "3m0s"));
        both
    };
    assert_followed(|| bucket(100.0, 6000.0, 500.0, announce), 24, (500, 0), 60.0).await;
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_are_taken_off_what_remains() {
    let gate = gate(unlimited());
    let mut first = ask().go(&gate);
    let _in_flight: Vec<_> = (0..30).map(|_| ask().go(&gate)).collect();
    first.answered(Feedback::Accepted, &openai("requests", 60.0, 40.0, "20s"));
    let more: Vec<_> = (0..40).filter_map(|_| ask().at_once(&gate)).collect();
    assert!((9..=10).contains(&more.len()), "{}", more.len());
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_is_not_counted_back_twice() {
    let gate = gate(unlimited());
    ask().go(&gate).answered(Feedback::Accepted, &openai("tokens", 6000.0, 6000.0, "0s"));
    let mut refused = ask().tokens(2000, 0).go(&gate);
    sleep(secs(2.0)).await;
    let _in_flight = ask().tokens(2000, 0).go(&gate);
    sleep(secs(2.0)).await;
    refused.answered(throttled(0.0), &openai("tokens", 6000.0, 1900.0, "41s"));
    // 1,900 remained, 2,000 went since and 400 came back.
    assert!(matches!(ask().tokens(2000, 0).wait(&gate).await, 16.0..18.0));
}

#[tokio::test(start_paused = true)]
async fn calls_that_already_wait_obey_a_limit_on_tokens_that_comes_to_light() {
    let gate = gate(one_at_a_time());
    let (mut first, mut crowd) = (ask().go(&gate), Crowd::new(&gate));
    (0..2).for_each(|n| crowd.join(n, ask().tokens(1000, 0)));
    settle().await;
    first.answered(Feedback::Accepted, &openai("tokens", 6000.0, 0.0, "1m0s"));
    assert_eq!(gate.snapshot().lanes[0].learned_tpm, Some(6000));
    settle().await;
    drop(first);
    assert!(matches!(crowd.served().await.1[..], [10.0..10.5, 20.0..20.5]));
}

#[tokio::test(start_paused = true)]
async fn an_announcement_binds_one_model_and_lapses() {
    let gate = gate(unlimited());
    ask().go(&gate).answered(Feedback::Accepted, &openai("requests", 10.0, 0.0, "24h"));
    ask().model("small").go(&gate);
    assert_near(ask().wait(&gate).await, 301.0);
    assert!(gate.snapshot().lanes.is_empty());
}
