//! Limits on waiting time and queue length, and what is released when a caller leaves.

use super::*;

fn counts(gate: &Gate) -> (usize, usize) {
    let snapshot = gate.snapshot();
    (snapshot.queued, snapshot.in_flight)
}

#[tokio::test(start_paused = true)]
async fn a_wait_of_unknown_length_ends_at_the_deadline() {
    let gate = gate(one_at_a_time());
    let (_blocker, began) = (ask().go(&gate), Instant::now());
    let refusal = ask().max_wait(5.0).admit(&gate).await.unwrap_err();
    assert_eq!(refusal, Refusal::Timeout { retry_after: secs(1.0) });
    assert_near(began.elapsed().as_secs_f64(), 5.0);
    assert_eq!(counts(&gate), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_hopeless_wait_is_refused_at_once_with_its_length() {
    let gate = gate(spaced(0.1));
    ask().max_wait(0.0).go(&gate);
    let _ahead = [ask().spawn(&gate), ask().spawn(&gate)];
    settle().await;
    let Some(Err(Refusal::Timeout { retry_after })) = ask().max_wait(25.0).at_once(&gate) else { panic!() };
    assert_near(retry_after.as_secs_f64(), 30.0);
    assert_near(ask().max_wait(31.0).wait(&gate).await, 30.0);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_turns_away_new_calls_but_not_refused_ones() {
    let gate = gate(Limits { max_queue: 2, ..one_at_a_time() });
    let first = ask();
    let permit = first.go(&gate);
    let _waiting = [ask().spawn(&gate), ask().spawn(&gate)];
    settle().await;
    assert!(matches!(ask().at_once(&gate), Some(Err(Refusal::QueueFull { .. }))));
    assert_eq!(counts(&gate), (2, 1));
    answer(permit, throttled(1.0));
    assert_near(first.wait(&gate).await, 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_does_not_stop_a_call_that_need_not_wait() {
    let gate = gate(Limits { max_queue: 1, ..unlimited() });
    answer(ask().go(&gate), throttled(10.0));
    let _waiting = ask().spawn(&gate);
    settle().await;
    ask().model("small").go(&gate);
}

#[tokio::test(start_paused = true)]
async fn an_accepted_call_holds_its_slot_until_dropped_and_any_other_frees_it_once() {
    let gate = gate(one_at_a_time());
    let mut streaming = ask().go(&gate);
    streaming.answered(Feedback::Accepted, &HeaderMap::new());
    assert!(ask().at_once(&gate).is_none());
    drop(streaming);
    for failure in [Feedback::Failed, Feedback::KeyRevoked, Feedback::KeyExhausted] {
        let mut failed = ask().go(&gate);
        failed.answered(failure, &HeaderMap::new());
        failed.answered(failure, &HeaderMap::new());
        let _next = ask().go(&gate);
        drop(failed);
        assert!(ask().at_once(&gate).is_none());
    }
    assert_eq!(counts(&gate), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_just_as_its_turn_comes_passes_the_slot_on() {
    let gate = gate(one_at_a_time());
    let blocker = ask().go(&gate);
    let (leaver, stayer) = (ask().spawn(&gate), ask().spawn(&gate));
    settle().await;
    drop(blocker);
    leaver.abort();
    drop(stayer.await.unwrap().unwrap());
    assert_eq!(counts(&gate), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_queue_moves_on_whichever_caller_leaves() {
    for leaver in 0..3 {
        let gate = gate(spaced(1.0));
        let began = Instant::now();
        ask().go(&gate);
        let mut tasks: Vec<_> = (0..3).map(|_| ask().spawn(&gate)).collect();
        settle().await;
        tasks.remove(leaver).abort();
        for task in tasks {
            task.await.unwrap().unwrap();
        }
        assert_near(began.elapsed().as_secs_f64(), 2.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_waiters_and_hands_out_no_fresh_burst() {
    let gate = gate(spaced(0.1));
    let mut crowd = Crowd::new(&gate);
    (0..3).for_each(|n| crowd.join(n, ask()));
    sleep(secs(1.0)).await;
    gate.reconfigure(Limits { per_second: Some(2.0), burst: Some(50), ..unlimited() }, Vec::new());
    let times = crowd.served().await.1;
    assert_near(times[1], 1.5);
    assert_near(times[2], 2.0);
}

#[tokio::test(start_paused = true)]
async fn nothing_leaks_or_hangs_whatever_callers_and_the_upstream_do() {
    for seed in 0..10 {
        fastrand::seed(seed);
        let limits = Limits { per_second: Some(50.0), tpm: Some(60_000), concurrency: Some(3), ..unlimited() };
        let gate = Gate::new(Limits { max_queue: 40, ..limits.clone() }, vec![key(1), key(2), key(3)]);
        let tasks: Vec<_> = (0..200).map(|_| tokio::spawn(behave_at_random(Arc::clone(&gate)))).collect();
        sleep(secs(2.0)).await;
        gate.reconfigure(limits, vec![key(3), key(4)]);
        let began = Instant::now();
        for task in tasks {
            task.await.unwrap();
        }
        assert!(began.elapsed() < secs(60.0));
        assert_eq!(counts(&gate), (0, 0), "seed {seed}");
        sleep(secs(120.0)).await;
        let permits: Vec<_> = (0..9).filter_map(|_| ask().model("new").via(Via::Own(9)).at_once(&gate)?.ok()).collect();
        assert_eq!(permits.len(), 3, "seed {seed}");
    }
}

async fn behave_at_random(gate: Arc<Gate>) {
    fn any<T: Copy, const N: usize>(choices: [T; N]) -> T {
        choices[fastrand::usize(..N)]
    }
    sleep(secs(4.0 * fastrand::f64())).await;
    let ask = ask()
        .model(any(["large", "small"]))
        .agent(any(["a", "b", "c"]))
        .priority(any([Priority::High, Priority::Normal, Priority::Low]))
        .via(any([Via::Own(9), Via::Own(1), Via::Conversation(fastrand::u64(..)), Via::Pinned(fastrand::u64(..))]))
        .tokens(any([0, 100, 5000, u64::MAX]), 100)
        .max_wait(any([0.0, 1.0, 10.0]));
    for _ in 0..4 {
        let Ok(Ok(mut permit)) = tokio::time::timeout(secs(any([0.1, 99.0])), ask.admit(&gate)).await else { return };
        sleep(secs(0.2 * fastrand::f64())).await;
        let said = any([Feedback::Accepted, Feedback::Failed, Feedback::KeyRevoked, throttled(0.0), throttled(1.0)]);
        if fastrand::u8(..10) > 0 {
            permit.answered(said, &HeaderMap::new());
        }
        permit.settle(Usage { input: any([0, 50, u64::MAX]), ..Usage::default() });
    }
}
