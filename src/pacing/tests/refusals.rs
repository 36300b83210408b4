//! What a 429 holds back, and for how long.

use super::*;

#[tokio::test(start_paused = true)]
async fn retry_after_holds_everyone_on_that_key_and_model_and_no_one_else() {
    for hint in [0.25, 2.0, 45.0] {
        let gate = gate(unlimited());
        let own = |number| ask().via(Via::Own(number));
        answer(own(1).go(&gate), throttled(hint));
        let held = own(1).agent("another").priority(Priority::High).spawn(&gate);
        let began = Instant::now();
        settle().await;
        own(1).model("small").go(&gate);
        own(2).go(&gate);
        assert_near(gate.snapshot().lanes[0].paused_ms as f64 / 1000.0, hint);
        held.await.unwrap().unwrap();
        assert_near(began.elapsed().as_secs_f64(), hint);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shorter_hint_or_a_late_success_does_not_cut_a_hold_short() {
    let gate = gate(unlimited());
    let permits = [(); 3].map(|()| ask().go(&gate));
    for (permit, said) in permits.into_iter().zip([throttled(10.0), throttled(1.0), Feedback::Accepted]) {
        answer(permit, said);
    }
    assert_near(ask().wait(&gate).await, 10.0);
}

#[tokio::test(start_paused = true)]
async fn after_a_hold_one_call_tests_the_way_before_the_rest_follow() {
    let gate = gate(unlimited());
    let permit = ask().go(&gate);
    sleep(secs(0.2)).await;
    answer(permit, throttled(1.0));
    let _waiting: Vec<_> = (0..20).map(|_| ask().spawn(&gate)).collect();
    sleep(secs(1.2)).await;
    assert_eq!(gate.snapshot().in_flight, 1);
    sleep(secs(0.2)).await;
    assert_eq!(gate.snapshot().in_flight, 20);
}

#[tokio::test(start_paused = true)]
async fn no_hint_or_a_hint_of_zero_makes_no_hot_loop() {
    for retry_after in [None, Some(Duration::ZERO)] {
        for callers in [1, 100] {
            fastrand::seed(1);
            let gate = gate(unlimited());
            let attempts = (0..callers).map(|_| async {
                let (ask, until, mut attempts) = (ask(), Instant::now() + secs(60.0), 0);
                let max_wait = || until.saturating_duration_since(Instant::now()).as_secs_f64();
                while let Ok(permit) = ask.clone().max_wait(max_wait()).admit(&gate).await {
                    attempts += 1;
                    sleep(secs(0.01)).await;
                    answer(permit, Feedback::Throttled { retry_after });
                }
                attempts
            });
            let again = futures_util::future::join_all(attempts).await.into_iter().sum::<usize>() - callers;
            assert!((5..35).contains(&again), "{callers} callers tried again {again} times in a minute");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_beyond_their_deadlines_turns_waiters_away_at_once() {
    for hint in [secs(3600.0), Duration::MAX] {
        let gate = gate(one_at_a_time());
        let (permit, waiting, began) = (ask().go(&gate), ask().spawn(&gate), Instant::now());
        settle().await;
        answer(permit, Feedback::Throttled { retry_after: Some(hint) });
        let Err(Refusal::Timeout { retry_after }) = waiting.await.unwrap() else { panic!() };
        assert!(retry_after > secs(3599.0) && began.elapsed() < secs(0.01));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_hold_turns_no_new_call_away_untried() {
    let gate = gate(unlimited());
    let refused = ask();
    answer(refused.go(&gate), throttled(3600.0));
    assert!(matches!(refused.at_once(&gate), Some(Err(_))));
    (0..20).for_each(|_| _ = answer(ask().go(&gate), throttled(3500.0)));
    answer(ask().go(&gate), Feedback::Accepted);
    ask().go(&gate);
}

#[tokio::test(start_paused = true)]
async fn an_outsized_call_waits_alone_and_one_of_the_usual_size_holds_the_lane() {
    for (usual, holds_others) in [(100, false), (30_000, true)] {
        let (gate, large) = (gate(unlimited()), ask().tokens(30_000, 0));
        answer(ask().tokens(usual, 0).go(&gate), Feedback::Accepted);
        answer(large.go(&gate), throttled(40.0));
        assert_eq!(ask().tokens(usual, 0).at_once(&gate).is_none(), holds_others);
        assert!(large.at_once(&gate).is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn one_call_that_is_always_refused_backs_off_alone() {
    fastrand::seed(1);
    let gate = gate(unlimited());
    let refused = async {
        let ask = ask();
        for _ in 0..12 {
            answer(ask.admit(&gate).await.unwrap(), throttled(0.0));
        }
    };
    let others = async {
        let mut waited = 0.0;
        for _ in 0..600 {
            sleep(secs(0.05)).await;
            let began = Instant::now();
            answer(ask().admit(&gate).await.unwrap(), Feedback::Accepted);
            waited += began.elapsed().as_secs_f64();
        }
        waited
    };
    let began = Instant::now();
    let ((), waited) = tokio::join!(refused, others);
    assert!(waited < 0.5, "the others waited {waited} s in all");
    assert!(began.elapsed() > secs(35.0));
    assert!(gate.snapshot().lanes.iter().all(|lane| lane.learned_per_second.is_none()));
}

#[tokio::test(start_paused = true)]
async fn a_learned_rate_binds_one_key_and_model_and_is_forgotten_when_idle() {
    let gate = gate(unlimited());
    let permits: Vec<_> = (0..40).map(|_| ask().go(&gate)).collect();
    for (n, permit) in permits.into_iter().enumerate() {
        answer(permit, if n < 10 { Feedback::Accepted } else { throttled(0.0) });
    }
    sleep(secs(1.0)).await;
    assert!(matches!(gate.snapshot().lanes[..], [LaneState { learned_per_second: Some(5.0..=10.0), .. }]));
    let go_at_once = |ask: &dyn Fn() -> Ask| (0..20).filter_map(|_| ask().at_once(&gate)).count();
    assert_eq!(go_at_once(&ask), 1);
    assert_eq!(go_at_once(&|| ask().model("small")), 20);
    assert_eq!(go_at_once(&|| ask().via(Via::Own(7))), 20);
    sleep(secs(125.0)).await;
    assert!(gate.snapshot().lanes.is_empty());
    answer(ask().go(&gate), Feedback::Accepted);
    assert_eq!(go_at_once(&ask), 20);
}
