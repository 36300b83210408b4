//! Callers wait their turn instead of failing. The pacing itself is tested in simulated time, beside its code.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

/// Starts a call that the provider sits on until the latch opens.
async fn occupy(provider: &Provider, request: Outgoing) -> (Latch, AbortOnDropHandle<Received>) {
    let (latch, count) = (Latch::default(), provider.count());
    provider.then(Reply::json(200, &saying("At last.").document(Chat)).held(0, &latch));
    let call = request.spawn();
    provider.until_count(count + 1).await;
    (latch, call)
}

/// A slow machine can only lengthen the time.
#[tokio::test]
async fn a_crowd_is_paced_and_all_of_it_is_served() {
    let (gateway, provider) = start("rps = 40\nburst = 20").await;
    let began = Instant::now();
    let replies = join_all((0..60).map(|_| gateway.chat().into_future())).await;
    assert!(began.elapsed().as_millis() >= 950, "{:?}", began.elapsed());
    assert!(replies.iter().all(|reply| reply.status == 200));
    assert_eq!(provider.count(), 60);
}

#[tokio::test]
async fn a_hidden_limit_on_calls_at_once_reaches_no_caller() {
    let (gateway, provider) = start("[retry]\nbase_delay = '20ms'").await;
    let (latch, admitted) = (Latch::default(), Arc::new(AtomicUsize::new(0)));
    let (busy, is_free) = (latch.clone(), admitted.clone());
    provider.always(move |seen| match seen.number {
        ..=3 => seen.usual_reply().held(0, &busy),
        _ if is_free.load(Ordering::Relaxed) == 0 => refusal(429, "too_many").header("retry-after", "0"),
        _ => seen.usual_reply(),
    });
    let calls: Vec<_> = (0..12).map(|_| gateway.chat().spawn()).collect();
    provider.until_count(5).await;
    admitted.store(1, Ordering::Relaxed);
    latch.open();
    assert!(join_all(calls).await.into_iter().all(|reply| reply.unwrap().status == 200));
    assert!(gateway.metric("retries_total reason=rate_limited").await >= 2.0);
}

#[tokio::test]
async fn a_pause_holds_everyone_on_that_key_and_model_and_no_one_else() {
    let (gateway, provider) = start("max_wait = '1s'").await;
    provider.then(refusal(429, "theirs").header("retry-after", "60"));
    assert_eq!(gateway.chat().await.error(), "429 theirs");
    let held = gateway.chat().agent("another").await;
    assert_eq!((&*held.error(), held.attempts(), held.header("x-should-retry")), ("429 queue_timeout", 0, ""));
    assert!(held.number("retry-after") > 1);
    gateway.chat().model("another").await.ok();
    gateway.chat().bearer("another").await.ok();
}

#[tokio::test]
async fn an_announced_limit_is_respected_before_any_refusal() {
    let (gateway, provider) = start("max_wait = '1s'").await;
    let announced = [
        ("x-ratelimit-limit-requests", "1"),
        ("x-ratelimit-remaining-requests", "0"),
        ("x-ratelimit-reset-requests", "6m0s"),
    ];
    provider.always(move |seen| {
        announced.iter().fold(seen.usual_reply(), |reply, (name, value)| reply.header(name, value))
    });
    gateway.chat().await.ok();
    assert_eq!((&*gateway.chat().await.error(), provider.count()), ("429 queue_timeout", 1));
}

#[tokio::test]
async fn the_queue_has_a_length_and_a_deadline() {
    let (gateway, provider) = start("concurrency = 1\nmax_queue = 1").await;
    let (latch, _first) = occupy(&provider, gateway.chat()).await;
    let impatient = gateway.ask(Anthropic).header("x-outrigger-timeout", "0.05").await;
    assert_eq!(
        (&*impatient.error(), &impatient.json()["error"]["type"]),
        ("429 queue_timeout", &json!("rate_limit_error"))
    );

    let queued = gateway.chat().spawn();
    gateway.until_metric("queued", 1).await;
    let refused = gateway.chat().await;
    assert_eq!((&*refused.error(), refused.header("x-should-retry")), ("429 queue_full", ""));
    assert!(refused.number("retry-after") >= 1);
    latch.open();
    assert_eq!(queued.await.unwrap().said(), "Completion 2.");
}

#[tokio::test]
async fn priority_goes_first_and_agents_take_turns() {
    let (gateway, provider) = start("concurrency = 1").await;
    let (latch, _first) = occupy(&provider, gateway.chat()).await;
    let arrivals = [
        ("low", "low"),
        ("batch", "normal"),
        ("batch", "normal"),
        ("batch", "normal"),
        ("chat", "normal"),
        ("urgent", "high"),
    ];
    let mut calls = Vec::new();
    for (agent, priority) in arrivals {
        calls.push(
            gateway.chat().agent(agent).header("x-outrigger-priority", priority).with(json!({"user": agent})).spawn(),
        );
        gateway.until_metric("queued", calls.len() as u32).await;
    }
    latch.open();
    join_all(calls).await;
    let order: Vec<_> = provider.seen()[1..].iter().map(|seen| seen.json["user"].clone()).collect();
    assert_eq!(order, ["urgent", "batch", "chat", "batch", "batch", "low"]);
}

#[tokio::test]
async fn a_slot_is_freed_however_its_call_ends() {
    let (gateway, provider) = start("concurrency = 1\n[idempotency]\nadopt_for = '0s'").await;
    let words = events(Chat, &saying("First words and more of them."));
    let streaming = || gateway.chat().streamed(true);

    provider.then(stream(words.clone()).held(2, &Latch::default()));
    let reader = streaming().open().await;
    let queued = gateway.chat().spawn();
    gateway.until_metric("queued", 1).await;
    drop(queued);
    gateway.until_metric("queued", 0).await;
    assert_eq!((gateway.metric("in_flight").await, provider.count()), (1.0, 1));
    drop(reader);

    drop(occupy(&provider, gateway.chat()).await);
    for failure in [stream(words[..2].to_vec()).cut(), refusal(400, "invalid_value")] {
        provider.then(failure);
        assert_ne!(streaming().with(json!({"stream_options": {"include_usage": true}})).await.error(), "200 ");
    }
    streaming().await.ok();
    gateway.until_metric("in_flight", 0).await;
}

#[tokio::test]
async fn tokens_are_reserved_first_and_settled_from_usage() {
    let (gateway, provider) = start("tpm = 6000\nmax_wait = '10min'").await;
    let greedy = || gateway.chat().with(json!({"max_tokens": 5500}));
    let (latch, _first) = occupy(&provider, greedy()).await;
    // Without a refund, the next would wait for most of a minute.
    let hurried = || greedy().header("x-outrigger-timeout", "2");
    assert_eq!((&*hurried().await.error(), provider.count()), ("429 queue_timeout", 1));
    latch.open();
    gateway.until_metric("requests_total status=200", 1).await;
    for _ in 0..3 {
        hurried().await.ok();
    }
}

#[tokio::test]
async fn a_request_larger_than_the_bucket_goes_when_that_is_full() {
    let (gateway, _provider) = start("tpm = 100").await;
    gateway.chat().turns([user(&"word ".repeat(1000))]).await.ok();
}

#[tokio::test]
async fn a_caller_who_cannot_wait_is_served_if_there_is_no_need_to() {
    let (gateway, _provider) = start("max_wait = '0s'\nmax_queue = 0\nrps = 1000\ntpm = 100000").await;
    gateway.chat().await.ok();
    gateway.chat().header("x-outrigger-timeout", "0").keyed("k").await.ok();
}
