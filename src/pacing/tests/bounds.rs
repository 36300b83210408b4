//! Bounds on the gate's memory, and the cost of a long queue.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::pacing::key::MAX_MODELS;
use crate::pacing::keyring::MAX_LANES;

/// The sizes, after any sweep that is due.
fn remembered(gate: &Gate) -> [usize; 5] {
    gate.snapshot();
    gate.lock().0.sizes()
}

#[tokio::test(start_paused = true)]
async fn callers_keys_are_forgotten_when_too_many_or_idle_but_not_while_in_use() {
    let gate = gate(one_at_a_time());
    let in_use = ask().via(Via::Own(0)).go(&gate);
    for number in 1..2 * MAX_LANES as u32 + 5000 {
        ask().via(Via::Own(number)).go(&gate);
    }
    let [keys, lanes, ..] = remembered(&gate);
    assert!(keys <= MAX_LANES && lanes <= MAX_LANES, "{keys} keys, {lanes} lanes");
    sleep(secs(700.0)).await;
    assert_eq!(remembered(&gate), [1, 1, 0, 0, 0]);
    assert!(ask().via(Via::Own(0)).at_once(&gate).is_none());
    drop(in_use);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_model_names_evicts_no_hold() {
    let gate = gate(unlimited());
    answer(ask().go(&gate), throttled(30.0));
    for number in 0..1000 {
        ask().model(&format!("model-{number}")).go(&gate);
    }
    assert_eq!(remembered(&gate)[1], MAX_MODELS);
    let _in_flight: Vec<_> = (0..1000).map(|number| ask().model(&format!("busy-{number}")).go(&gate)).collect();
    assert_eq!(remembered(&gate)[1], MAX_MODELS + 1);
    assert!(ask().at_once(&gate).is_none());
}

#[tokio::test(start_paused = true)]
async fn long_names_are_cut_between_characters() {
    let gate = gate(unlimited());
    answer(ask().model(&"模".repeat(100_000)).go(&gate), throttled(30.0));
    assert_eq!(gate.snapshot().lanes[0].model, "模".repeat(85));
}

#[tokio::test(start_paused = true)]
async fn agents_models_and_refused_calls_leave_nothing_behind() {
    let gate = gate(one_at_a_time());
    let (blocker, mut crowd) = (ask().go(&gate), Crowd::new(&gate));
    (0..300).for_each(|n| crowd.join(n, ask().agent(&format!("agent-{n}")).model(&format!("model-{n}"))));
    assert_eq!(crowd.order_after(blocker).await.len(), 300);
    (0..100)
        .for_each(|number| assert_eq!(answer(ask().via(Via::Own(number)).go(&gate), throttled(1.0)), KeyAdvice::Done));
    assert_eq!(remembered(&gate)[2..], [0, 0, 100]);
    sleep(secs(700.0)).await;
    assert_eq!(remembered(&gate), [0; 5]);
}

/// Counts, for each call, the times that its task is polled and the times that the scheduler tries a key.
async fn work_per_call(queued: usize, agents: usize) -> (f64, f64) {
    let gate = gate(spaced(500.0));
    let polls = Arc::new(AtomicUsize::new(0));
    let call = |n: usize| {
        let (gate, polls, ask) = (gate.clone(), polls.clone(), ask().agent(&format!("agent-{}", n % agents)));
        tokio::spawn(async move {
            let mut admission = std::pin::pin!(ask.admit(&gate));
            let counted = std::future::poll_fn(|context| {
                polls.fetch_add(1, Relaxed);
                admission.as_mut().poll(context)
            });
            answer(counted.await.unwrap(), Feedback::Accepted);
        })
    };
    futures_util::future::try_join_all((0..queued).map(call)).await.unwrap();
    let tries = gate.lock().0.tries();
    (polls.load(Relaxed) as f64 / queued as f64, tries as f64 / queued as f64)
}

#[tokio::test(start_paused = true)]
async fn a_call_in_a_queue_of_10_000_costs_no_more_wakings_or_tries_than_in_one_of_100() {
    let (polls, tries) = work_per_call(100, 1).await;
    assert!(polls < 4.0 && tries < 8.0, "{polls} polls, {tries} tries");
    for agents in [1, 10_000] {
        let long = work_per_call(10_000, agents).await;
        assert!(long.0 < 1.2 * polls && long.1 < 1.2 * tries, "{long:?} against {polls} and {tries}");
    }
}
