//! The order in which queued calls are admitted.

use super::*;

fn blocked() -> (Crowd, Permit) {
    let gate = gate(one_at_a_time());
    (Crowd::new(&gate), ask().go(&gate))
}

#[tokio::test(start_paused = true)]
async fn calls_go_in_order_of_arrival_at_the_configured_rate() {
    let mut crowd = Crowd::new(&gate(Limits { per_second: Some(40.0), burst: Some(80), ..unlimited() }));
    (0..200).for_each(|n| crowd.join(n, ask().model(["large", "small"][n % 2])));
    let (order, times) = crowd.served().await;
    assert_eq!(order, (0..200).map(|n| n.to_string()).collect::<Vec<_>>());
    for (n, at) in times.into_iter().enumerate() {
        assert_near(at, n.saturating_sub(79) as f64 / 40.0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_burst_is_one_seconds_worth_and_at_least_one_call() {
    for (per_second, burst) in [(5.0, 5), (0.1, 1)] {
        let gate = gate(Limits { per_second: Some(per_second), ..unlimited() });
        assert_eq!((0..10).filter_map(|_| ask().at_once(&gate)).count(), burst);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_keeps_its_place() {
    for refusal in [throttled(0.0), throttled(2.0), Feedback::Throttled { retry_after: None }] {
        let gate = gate(one_at_a_time());
        let (mut crowd, first) = (Crowd::new(&gate), ask().agent("a"));
        let permit = first.go(&gate);
        crowd.join("other agent", ask().agent("b"));
        crowd.join("same agent", ask().agent("a"));
        settle().await;
        answer(permit, refusal);
        crowd.join("refused", first);
        assert_eq!(crowd.served().await.0, ["refused", "other agent", "same agent"], "{refusal:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_wave_goes_again_in_its_first_order() {
    let gate = gate(unlimited());
    let asks: Vec<_> = (0..10).map(|_| ask()).collect();
    let permits: Vec<_> = asks.iter().map(|ask| ask.go(&gate)).collect();
    let mut crowd = Crowd::new(&gate);
    crowd.join(10, ask());
    for (n, (ask, permit)) in asks.into_iter().zip(permits).enumerate().rev() {
        answer(permit, throttled(1.0));
        crowd.join(n, ask);
    }
    assert_eq!(crowd.served().await.0, (0..=10).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn higher_priority_goes_first() {
    let (mut crowd, blocker) = blocked();
    for (name, priority) in [("low", Priority::Low), ("normal", Priority::Normal), ("high", Priority::High)] {
        crowd.join(name, ask().priority(priority));
    }
    assert_eq!(crowd.order_after(blocker).await, ["high", "normal", "low"]);
}

#[tokio::test(start_paused = true)]
async fn of_16_turns_high_has_12_normal_3_and_low_1() {
    let (mut crowd, blocker) = blocked();
    for (name, priority) in [("high", Priority::High), ("normal", Priority::Normal), ("low", Priority::Low)] {
        (0..64).for_each(|_| crowd.join(name, ask().priority(priority)));
    }
    for turns in crowd.order_after(blocker).await[..64].chunks(16) {
        let count = |name| turns.iter().filter(|turn| *turn == name).count();
        assert_eq!(["high", "normal", "low"].map(count), [12, 3, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn agents_take_turns_whatever_models_they_ask_for() {
    let (mut crowd, blocker) = blocked();
    (0..5).for_each(|n| crowd.join("batch", ask().agent("batch").model(&format!("model-{n}"))));
    (0..2).for_each(|_| crowd.join("chat", ask().agent("chat")));
    crowd.join("third", ask().agent("third"));
    assert_eq!(crowd.order_after(blocker).await.join(" "), "batch chat third batch chat batch batch batch");
}

#[tokio::test(start_paused = true)]
async fn a_chat_waits_one_turn_behind_a_batch_of_any_length() {
    let gate = gate(spaced(10.0));
    let mut crowd = Crowd::new(&gate);
    (0..1000).for_each(|_| crowd.join("batch", ask().agent("batch")));
    for _ in 0..5 {
        sleep(secs(1.03)).await;
        assert!(ask().agent("chat").wait(&gate).await < 0.21);
    }
}
