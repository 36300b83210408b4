//! Several keys for one upstream.

use std::collections::HashMap;

use super::*;

fn pool(limits: Limits, keys: u32) -> Arc<Gate> {
    Gate::new(limits, (0..keys).map(key).collect())
}

fn talk(conversation: u64) -> Ask {
    ask().via(Via::Conversation(conversation))
}

fn states(gate: &Gate) -> Vec<&'static str> {
    gate.snapshot().keys.iter().map(|key| key.state).collect()
}

#[tokio::test(start_paused = true)]
async fn each_key_has_the_configured_limits_to_itself() {
    let mut crowd = Crowd::new(&pool(spaced(10.0), 3));
    (0..33).for_each(|n| crowd.join(n, talk(0)));
    assert_near(crowd.served().await.1[32], 1.0);
}

#[tokio::test(start_paused = true)]
async fn conversations_spread_evenly_and_each_stays_on_its_key() {
    let gate = pool(unlimited(), 4);
    let mut counts = HashMap::new();
    for conversation in 0..1000 {
        let first = talk(conversation).go(&gate).key();
        assert_eq!(talk(conversation).model("small").go(&gate).key(), first);
        *counts.entry(first).or_insert(0) += 1;
    }
    assert!(counts.len() == 4 && counts.values().all(|count| (200..300).contains(count)), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_conversation_borrows_another_key_while_its_own_is_busy_or_held() {
    let gate = pool(one_at_a_time(), 3);
    let permit = talk(5).go(&gate);
    let home = permit.key();
    assert_ne!(talk(5).go(&gate).key(), home);
    answer(permit, throttled(10.0));
    assert_ne!(talk(5).go(&gate).key(), home);
    sleep(secs(10.1)).await;
    assert_eq!(talk(5).go(&gate).key(), home);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_call_waits_for_its_own_key_and_holds_up_no_other() {
    let gate = pool(unlimited(), 3);
    let pinned = || ask().via(Via::Pinned(5));
    let permit = pinned().go(&gate);
    let home = permit.key();
    answer(permit, throttled(10.0));
    let waiting = pinned().spawn(&gate);
    settle().await;
    talk(5).go(&gate);
    assert_eq!(waiting.await.unwrap().unwrap().key(), home);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_call_keeps_to_one_other_key_while_its_own_is_dead() {
    for said in [Feedback::KeyRevoked, Feedback::KeyExhausted] {
        let gate = pool(one_at_a_time(), 3);
        let pinned = || ask().via(Via::Pinned(5));
        let (permit, queued) = (pinned().go(&gate), pinned().spawn(&gate));
        let home = permit.key();
        settle().await;
        assert_eq!(answer(permit, said), KeyAdvice::AnotherKey);
        let permit = queued.await.unwrap().unwrap();
        let stand_in = permit.key();
        assert_ne!(stand_in, home);
        assert!(pinned().at_once(&gate).is_none());
        drop(permit);

        sleep(secs(31.0)).await;
        let trial = pinned().go(&gate);
        assert_eq!((trial.key(), pinned().go(&gate).key()), (home, stand_in));
        answer(trial, Feedback::Accepted);
        assert_eq!(pinned().go(&gate).key(), home);
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_key_dead_a_pinned_call_hears_the_upstreams_error() {
    let gate = pool(unlimited(), 2);
    let call = ask().via(Via::Pinned(5));
    for next in [KeyAdvice::AnotherKey, KeyAdvice::Done, KeyAdvice::Done] {
        assert_eq!(answer(call.go(&gate), Feedback::KeyRevoked), next);
    }
}

#[tokio::test(start_paused = true)]
async fn reordering_the_pool_moves_nobody_and_a_new_key_takes_only_its_share() {
    let gate = pool(unlimited(), 3);
    let homes = || (0..400).map(|number| ask().via(Via::Pinned(number)).go(&gate).key()).collect::<Vec<_>>();
    let before = homes();
    gate.reconfigure(unlimited(), [2, 3, 0, 1].map(key).to_vec());
    let moved: Vec<_> = homes().into_iter().zip(before).filter(|(now, before)| now != before).collect();
    assert!((70..130).contains(&moved.len()) && moved.iter().all(|(now, _)| *now == key(3)));
}

#[tokio::test(start_paused = true)]
async fn a_dead_key_is_rested_reported_and_tried_by_one_call_ever_more_rarely() {
    for (said, state) in [(Feedback::KeyRevoked, "revoked"), (Feedback::KeyExhausted, "exhausted")] {
        let gate = pool(unlimited(), 2);
        let (mut permit, slow) = (talk(1).go(&gate), talk(1).go(&gate));
        let dead = permit.key();
        settle().await;
        permit.answered(said, &HeaderMap::new());
        answer(slow, Feedback::Accepted);
        assert_eq!(states(&gate)[usize::from(dead[0])], state);

        for rest in [30.0, 60.0, 120.0, 240.0, 480.0, 600.0, 600.0] {
            sleep(secs(rest - 1.0)).await;
            assert_ne!(talk(1).go(&gate).key(), dead);
            sleep(secs(1.1)).await;
            let trial = talk(1).go(&gate);
            assert_eq!(trial.key(), dead);
            assert_ne!(talk(1).go(&gate).key(), dead);
            assert_eq!(answer(trial, said), KeyAdvice::AnotherKey);
        }
        sleep(secs(601.0)).await;
        answer(talk(1).go(&gate), Feedback::Accepted);
        assert_eq!(states(&gate), ["ok", "ok"]);
        assert_eq!(talk(1).go(&gate).key(), dead);
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_key_dead_calls_try_them_in_turn_and_hear_the_upstreams_error() {
    let gate = pool(unlimited(), 2);
    let call = talk(1);
    assert_eq!(answer(call.go(&gate), Feedback::KeyExhausted), KeyAdvice::AnotherKey);
    assert_eq!(answer(call.go(&gate), Feedback::KeyExhausted), KeyAdvice::Done);
    let (first, second) = (talk(1).go(&gate), talk(1).go(&gate));
    assert_ne!(first.key(), second.key());
    let topped_up = second.key();
    answer(second, Feedback::Accepted);
    assert!((0..10).all(|conversation| talk(conversation).go(&gate).key() == topped_up));
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_bad_key_rests_nothing() {
    let gate = pool(unlimited(), 2);
    assert_eq!(answer(ask().via(Via::Own(0)).go(&gate), Feedback::KeyRevoked), KeyAdvice::Done);
    assert_eq!(states(&gate), ["ok", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn an_outsized_call_tries_every_key_and_leaves_one_open() {
    let (gate, large) = (pool(unlimited(), 3), talk(0).tokens(30_000, 0));
    let began = Instant::now();
    for _ in 0..3 {
        answer(large.admit(&gate).await.unwrap(), throttled(40.0));
    }
    assert!(began.elapsed() < secs(5.0));
    assert!(large.at_once(&gate).is_none());
    assert!(matches!(talk(0).tokens(100, 0).at_once(&gate), Some(Ok(_))));
}
