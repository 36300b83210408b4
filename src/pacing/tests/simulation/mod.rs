//! The controller against hidden limits, in simulated time. `table` prints the figures in `docs/benchmarks.md`.

mod provider;
mod table;
mod world;

use provider::{Hint, Limit};
use world::{Scenario, Tally};

use crate::pacing::{NEVER, Seconds};

const SHORT: Seconds = 0.3;
const LONG: Seconds = 30.0;

/// Twice the calls that the limit allows, measured once the first bursts and searches are over.
fn overload(limit: Limit, reply: Seconds) -> Scenario {
    let rate = limit.per_second(reply);
    let cycle = match limit {
        Limit::Bucket { per_second, burst } => burst / per_second,
        Limit::Window { length, .. } => length,
        Limit::None | Limit::Concurrent(_) => reply,
    };
    let from = (120.0 / rate).max(5.0 * cycle).max(10.0);
    let length = (1200.0 / rate).max(15.0 * cycle).max(40.0);
    Scenario { demand: 2.0 * rate, measured: (from, from + length), ..steady(limit, reply) }
}

fn steady(limit: Limit, reply: Seconds) -> Scenario {
    Scenario {
        limit,
        change: (NEVER, limit),
        hint: Hint::Zero,
        reply,
        network: 0.02,
        demand: 0.0,
        clump: 1,
        volley: 0,
        volley_every: NEVER,
        stall: 0.0,
        rival: 0.0,
        noise: 0.0,
        sporadic_at: NEVER,
        measured: (0.0, 60.0),
    }
}

/// A limit changes under a demand that overloads both it and its successor. Measured after time to adapt.
fn changing(before: Limit, after: Limit, reply: Seconds) -> Scenario {
    let scenario = overload(before, reply);
    let (from, until) = scenario.measured;
    let measured = (5.0 * from, 4.0 * from + until);
    Scenario { demand: 2.5 * scenario.demand, change: (2.0 * from, after), measured, ..scenario }
}

/// Another program asks for 40 % of the limit.
fn shared(scenario: Scenario) -> Scenario {
    Scenario { rival: 0.4 * scenario.limit.per_second(scenario.reply), ..scenario }
}

fn honest(scenario: Scenario) -> Scenario {
    Scenario { hint: Hint::Honest, ..scenario }
}

fn distant(scenario: Scenario) -> Scenario {
    Scenario { network: 0.15, ..scenario }
}

fn noisy(demand: f64, noise: f64, length: Seconds) -> Scenario {
    Scenario { demand, noise, measured: (0.0, length), ..steady(Limit::None, SHORT) }
}

impl Scenario {
    /// The share of the limit that was used, or of the demand if that is lower, and the share of attempts refused.
    fn score(self, tally: Tally) -> (f64, f64) {
        let limit = if self.change.0 < NEVER { self.change.1 } else { self.limit };
        let allowed = limit.per_second(self.reply) * (self.measured.1 - self.measured.0);
        let used = (tally.accepted + tally.rival_accepted) / allowed.min(tally.arrived + tally.rival_accepted);
        (used, tally.refused / (tally.refused + tally.accepted))
    }

    fn until(self, end: Seconds) -> Self {
        Self { measured: (self.measured.0, end), ..self }
    }
}

fn meets_targets((used, refused): (f64, f64)) -> bool {
    used >= 0.85 && refused <= 0.05
}

#[track_caller]
fn assert_targets(scenario: Scenario) -> Tally {
    let tally = scenario.run(0);
    assert!(meets_targets(scenario.score(tally)), "{:?} in {scenario:?}", scenario.score(tally));
    tally
}

#[test]
fn a_token_bucket_is_found_whatever_the_replies_take() {
    for rate in [1.0, 10.0, 100.0] {
        for reply in [SHORT, LONG] {
            let learned = assert_targets(overload(Limit::bucket(rate), reply)).learned;
            assert!(learned.0.is_some_and(|pace| (0.85..1.2).contains(&(pace / rate))), "{learned:?} for {rate}");
        }
    }
    assert_targets(overload(Limit::Bucket { per_second: 1.0, burst: 60.0 }, SHORT));
}

#[test]
fn a_bucket_of_4000_a_second_is_found() {
    assert_targets(Scenario { measured: (3.0, 10.0), ..overload(Limit::bucket(4000.0), SHORT) });
}

#[test]
fn a_fixed_window_is_found() {
    for (rate, length) in [(1.0, 1.0), (1.0, 60.0), (10.0, 10.0), (100.0, 1.0)] {
        for reply in [SHORT, LONG] {
            assert_targets(overload(Limit::window(rate, length), reply));
        }
    }
}

#[test]
fn a_limit_on_concurrency_is_found_exactly() {
    for (calls, reply) in [(1, 1.0), (8, 1.0), (2, LONG), (30, LONG), (300, LONG)] {
        let learned = assert_targets(overload(Limit::Concurrent(calls), reply)).learned;
        assert!(learned.1.is_some_and(|cap| cap.abs_diff(calls) <= calls / 8), "{learned:?} for {calls}");
    }
}

#[test]
fn a_true_retry_after_or_a_distant_upstream_does_no_harm() {
    for limit in [Limit::bucket(10.0), Limit::window(1.0, 60.0), Limit::window(10.0, 1.0)] {
        assert_targets(honest(overload(limit, SHORT)));
        assert_targets(distant(overload(limit, SHORT)));
    }
}

#[test]
fn a_limit_that_rises_or_falls_is_followed() {
    for rate in [3.0, 30.0] {
        assert_targets(changing(Limit::bucket(10.0), Limit::bucket(rate), SHORT).until(120.0));
    }
    for calls in [3, 24] {
        assert_targets(changing(Limit::Concurrent(8), Limit::Concurrent(calls), 1.0).until(150.0));
    }
}

#[test]
fn a_limit_that_vanishes_is_forgotten_under_load() {
    for (limit, reply) in [(Limit::bucket(10.0), SHORT), (Limit::Concurrent(8), 1.0)] {
        let tally = assert_targets(Scenario { measured: (200.0, 210.0), ..changing(limit, Limit::None, reply) });
        assert_eq!((tally.learned, tally.longest_wait), ((None, None), 0.0));
    }
}

#[test]
fn a_limit_shared_with_another_program_is_filled_up() {
    for limit in [Limit::bucket(100.0), Limit::window(100.0, 1.0)] {
        let tally = assert_targets(shared(overload(limit, SHORT)));
        assert!(tally.accepted > tally.rival_accepted);
    }
}

#[test]
fn a_volley_draws_few_refusals_after_its_first_wave() {
    for (per_second, burst) in [(20.0, 20.0), (40.0, 80.0)] {
        for seed in 0..5 {
            let tally = Scenario { volley: 200, ..steady(Limit::Bucket { per_second, burst }, SHORT) }.run(seed);
            let first_wave = 200.0 - burst;
            assert_eq!(tally.accepted, 200.0);
            assert!(tally.refused <= first_wave + 20.0, "{tally:?}");
            assert!(tally.longest_wait < first_wave / per_second + 2.5, "{tally:?}");
        }
    }
}

#[test]
fn one_sporadic_refusal_delays_only_its_own_call() {
    for demand in [2.0, 500.0] {
        let tally = Scenario { sporadic_at: 2.0, ..noisy(demand, 0.0, 6.0) }.run(0);
        assert_eq!((tally.refused, tally.learned), (1.0, (None, None)));
        assert!(tally.waited < 0.11, "{tally:?}");
    }
}

#[test]
fn one_sporadic_refusal_with_a_hint_costs_the_hint_and_teaches_nothing() {
    let tally = honest(Scenario { sporadic_at: 2.0, ..noisy(500.0, 0.0, 6.0) }).run(0);
    assert_eq!((tally.refused, tally.learned), (1.0, (None, None)));
    assert!((1.0..1.2).contains(&tally.longest_wait) && tally.accepted > 0.99 * tally.arrived, "{tally:?}");
}

#[test]
fn refusals_unrelated_to_load_do_not_throttle() {
    for scenario in [noisy(3800.0, 0.01, 5.0), noisy(3800.0, 0.02, 15.0), noisy(20.0, 0.02, 300.0)] {
        let tally = scenario.run(0);
        assert_eq!(tally.learned, (None, None));
        assert!(tally.accepted > 0.99 * tally.arrived && tally.waited < 0.005 * tally.accepted, "{tally:?}");
    }
}

#[test]
fn many_refusals_unrelated_to_load_are_put_up_with_once_slowing_down_has_not_helped() {
    for (demand, clump) in [(2.0, 1), (20.0, 1), (20.0, 64), (200.0, 1)] {
        for noise in [0.05, 0.1, 0.2] {
            let (from, length) = (3000.0 / demand, 2000.0 / demand);
            let tally = Scenario { clump, measured: (from, from + length), ..noisy(demand, noise, 0.0) }.run(0);
            assert!(tally.accepted > 0.99 * tally.arrived && tally.waited < 0.2 * tally.accepted, "{tally:?}");
        }
    }
}

#[test]
fn a_limit_that_appears_among_random_refusals_is_found() {
    let change = (100.0, Limit::bucket(10.0));
    let tally = Scenario { change, measured: (100.0, 200.0), ..noisy(20.0, 0.1, 0.0) }.run(0);
    assert!(tally.refused < 0.5 * tally.accepted, "{tally:?}");
}

#[test]
fn a_volley_on_a_busy_machine_is_neither_slow_nor_often_refused() {
    for (per_second, burst) in [(20.0, 20.0), (40.0, 80.0)] {
        for (network, stall) in [(0.001, 0.0), (0.002, 0.05), (0.01, 0.15), (0.1, 0.1)] {
            let limit = Limit::Bucket { per_second, burst };
            for seed in 0..10 {
                let tally = Scenario { volley: 200, network, stall, ..steady(limit, 0.05) }.run(seed);
                let first_wave = 200.0 - burst;
                assert!(tally.accepted == 200.0 && tally.refused <= first_wave + 30.0, "{tally:?}");
                assert!(tally.longest_wait < first_wave / per_second + 2.0, "{tally:?}");
            }
        }
    }
}

#[test]
fn a_lane_that_is_idle_between_batches_keeps_its_pace() {
    let batches =
        Scenario { volley: 24, volley_every: 25.0, ..steady(Limit::Bucket { per_second: 5.0, burst: 10.0 }, SHORT) };
    for demand in [0.0, 0.7] {
        for seed in 0..3 {
            let tally = Scenario { demand, measured: (300.0, 900.0), ..batches }.run(seed);
            // At best a batch takes 2.8 s, and its calls wait 0.9 s on average.
            assert!(tally.waited < 1.5 * tally.accepted && tally.longest_wait < 10.0, "{tally:?}");
            assert!(tally.refused < 0.2 * tally.accepted, "{tally:?}");
        }
    }
}
