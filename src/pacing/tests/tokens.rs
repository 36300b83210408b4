//! Configured tokens per minute.

use super::*;

/// 100 tokens a second.
fn metered() -> Arc<Gate> {
    gate(Limits { tpm: Some(6000), ..unlimited() })
}

#[tokio::test(start_paused = true)]
async fn input_and_output_are_reserved_and_stay_spent_if_no_usage_is_reported() {
    let gate = metered();
    answer(ask().tokens(4000, 2000).go(&gate), Feedback::Accepted);
    assert_near(ask().tokens(300, 200).wait(&gate).await, 5.0);
}

#[tokio::test(start_paused = true)]
async fn what_a_call_did_not_use_goes_to_the_next_at_once() {
    let gate = metered();
    let mut first = ask().tokens(1000, 5000).go(&gate);
    let (next, began) = (ask().tokens(4000, 0).max_wait(5.0).spawn(&gate), Instant::now());
    sleep(secs(1.0)).await;
    assert!(!next.is_finished());
    first.settle(Usage { input: 1000, output: 10, ..Usage::default() });
    drop(first);
    next.await.unwrap().unwrap();
    assert_near(began.elapsed().as_secs_f64(), 1.0);
}

#[tokio::test(start_paused = true)]
async fn use_above_the_estimate_is_a_debt_of_at_most_two_minutes() {
    for (used, wait) in [(7000, 11.0), (u64::MAX, 61.0)] {
        let gate = metered();
        ask().tokens(10, 10).go(&gate).settle(Usage { cached_input: used, ..Usage::default() });
        assert_near(ask().tokens(100, 0).wait(&gate).await, wait);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_not_served_costs_no_tokens() {
    for failure in [Feedback::Failed, throttled(0.0), Feedback::KeyRevoked] {
        let gate = metered();
        answer(ask().tokens(6000, 0).go(&gate), failure);
        ask().model("small").tokens(6000, 0).go(&gate);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_above_the_whole_allowance_goes_when_the_bucket_is_full() {
    let gate = metered();
    ask().tokens(1000, 0).go(&gate);
    assert_near(ask().tokens(1_000_000, 0).wait(&gate).await, 10.0);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_tokens_that_no_refund_could_shorten_enough_is_refused_at_once() {
    let gate = metered();
    ask().tokens(6000, 0).go(&gate);
    let Some(Err(Refusal::Timeout { retry_after })) = ask().tokens(3000, 0).max_wait(10.0).at_once(&gate) else {
        panic!()
    };
    assert_near(retry_after.as_secs_f64(), 30.0);
}

#[tokio::test(start_paused = true)]
async fn a_large_request_is_not_starved_by_small_ones_of_any_priority_or_model() {
    for (priority, model) in [(Priority::Low, "large"), (Priority::High, "large"), (Priority::High, "small")] {
        let gate = metered();
        ask().tokens(6000, 0).go(&gate);
        let mut crowd = Crowd::new(&gate);
        crowd.join("large", ask().tokens(5000, 0).priority(Priority::Low));
        for n in 0..200 {
            crowd.join("small", ask().tokens(100, 0).agent(&format!("agent-{n}")).priority(priority).model(model));
            sleep(secs(1.5)).await;
        }
        let (order, times) = crowd.served().await;
        let place = order.iter().position(|name| name == "large").unwrap();
        assert!(place <= 16 && times[place] < 67.0, "{priority:?} {model}: {place} calls and {} s", times[place]);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_estimated_until_it_is_needed() {
    let request = Request {
        ticket: Ticket::next(),
        model: "large",
        agent: "default",
        priority: Priority::Normal,
        choice: Choice::Any { conversation: 0 },
        tokens: &|| panic!("nothing limits tokens"),
        size: 0,
        deadline: Instant::now(),
    };
    assert_eq!(Gate::new(spaced(1.0), vec![key(1)]).admit(&request).await.unwrap().key(), key(1));
}
