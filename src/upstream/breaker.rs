//! The circuit breaker of one upstream.
//!
//! Each model has circuits at three widths: for one agent, for one credential, and for everyone. A circuit opens when
//! nearly all of a run of attempts fail and the failures come from several sources: several requests of the agent,
//! several agents of the credential, several credentials. So a caller's bad requests shut out no one else. An open
//! circuit lets a probe through now and then, and any success closes it.
//!
//! An open circuit always stops the gateway's own retries. It stops a first attempt only if most of the failures were
//! signs of an outage, since a 500 may be the request's own doing and says nothing of the next request.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::runtime::backoff::Backoff;

const FAILURES_TO_OPEN: u64 = 8;
/// How many distinct sources must fail for a circuit to open: for an agent, a credential and everyone.
const SOURCES_TO_OPEN: [usize; 3] = [5, 3, 3];
const PROBES: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(4) };
/// A probe that runs this much longer than twice the slowest failure is taken to be succeeding.
const PROBE_SURVIVAL: Duration = Duration::from_secs(3);
/// A run of failures is forgotten after this long with no call.
const MEMORY: Duration = Duration::from_secs(60);
const MAX_CIRCUITS: usize = 30_000;

pub struct Identity<'a> {
    pub model: &'a str,
    pub credential: u64,
    pub agent: &'a str,
    pub request: u64,
}

/// What a failure says of the upstream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Symptom {
    /// The request may have caused it.
    Unclear,
    /// The failure looks like an outage, though a relay may answer a bad request in the same way.
    Outage,
    /// No request can cause it, as with a refused connection.
    CertainOutage,
}

/// Decides when an open circuit holds an attempt back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AttemptKind {
    /// The gateway's own retry, which any open circuit holds back.
    Retry,
    /// The caller's attempt, which is held back only in an outage.
    First,
    /// An attempt that is never held back.
    Guaranteed,
}

#[derive(Default)]
pub struct Breaker {
    hasher: foldhash::quality::RandomState,
    circuits: Mutex<HashMap<u64, Circuit, rustc_hash::FxBuildHasher>>,
}

#[derive(Default)]
struct Circuit {
    started: u64,
    run: Option<Box<Run>>,
}

/// Failures with no success between them.
struct Run {
    model: String,
    failures: u64,
    outage_symptoms: u64,
    /// The numbers of the earliest and latest attempts that failed. Those between that did not are still running.
    first: u64,
    last: u64,
    sources: Vec<u64>,
    slowest: Duration,
    latest: Instant,
    open: Option<Open>,
}

struct Open {
    next_probe: Instant,
    interval: Duration,
    /// When the oldest probe that is still running began.
    probing_since: Option<Instant>,
}

/// A permit for one attempt. Dropping it says nothing of the upstream's health.
pub struct Attempt<'a> {
    breaker: &'a Breaker,
    keys: [u64; 3],
    numbers: [u64; 3],
    began: Instant,
    is_probe: bool,
}

impl Breaker {
    /// On refusal, the time until the next probe.
    pub fn admit(&self, identity: &Identity, kind: AttemptKind, now: Instant) -> Result<Attempt<'_>, Duration> {
        let keys = self.keys(identity);
        let mut circuits = self.circuits.lock();
        if circuits.len() > MAX_CIRCUITS {
            circuits.retain(|_, circuit| circuit.run.is_some());
            if circuits.len() > MAX_CIRCUITS / 2 {
                circuits.clear();
            }
        }
        let mut is_probe = false;
        let waits = keys.iter().filter_map(|key| {
            let circuit = circuits.get_mut(key)?;
            let wait = circuit.wait(now)?;
            is_probe = true;
            let is_outage = circuit.run.as_ref().is_some_and(|run| run.outage_symptoms * 2 > run.failures);
            (kind == AttemptKind::Retry || (kind == AttemptKind::First && is_outage)).then_some(wait)
        });
        if let Some(wait) = waits.max().filter(|wait| !wait.is_zero()) {
            return Err(wait);
        }
        let numbers = keys.map(|key| circuits.entry(key).or_default().start(now));
        Ok(Attempt { breaker: self, keys, numbers, began: now, is_probe })
    }

    /// Whether this credential has had only a few failures since its last success.
    pub fn has_few_failures(&self, identity: &Identity) -> bool {
        let ([_, credential, _], circuits) = (self.keys(identity), self.circuits.lock());
        let run = circuits.get(&credential).and_then(|circuit| circuit.run.as_ref());
        run.is_none_or(|run| run.failures < FAILURES_TO_OPEN)
    }

    fn keys(&self, identity: &Identity) -> [u64; 3] {
        let everyone = self.hasher.hash_one(identity.model);
        let credential = everyone.rotate_left(17) ^ identity.credential ^ 1;
        [self.hasher.hash_one((credential, identity.agent)), credential, everyone]
    }

    /// The models for which some circuit is open.
    pub fn open_models(&self) -> Vec<String> {
        let (mut circuits, now) = (self.circuits.lock(), Instant::now());
        let open = circuits.values_mut().filter_map(|circuit| circuit.wait(now).and(circuit.run.as_ref()));
        let mut models: Vec<_> = open.map(|run| run.model.clone()).collect();
        models.sort();
        models.dedup();
        models
    }
}

impl Circuit {
    /// The time until the next probe, or `None` if the circuit is closed.
    fn wait(&mut self, now: Instant) -> Option<Duration> {
        let run = self.run.as_ref()?;
        let probing_since = run.open.as_ref().and_then(|open| open.probing_since);
        if now > run.latest + MEMORY + run.slowest
            || probing_since.is_some_and(|since| now > since + PROBE_SURVIVAL + run.slowest * 2)
        {
            self.run = None;
            return None;
        }
        Some(run.open.as_ref()?.next_probe.saturating_duration_since(now))
    }

    fn start(&mut self, now: Instant) -> u64 {
        if let Some(open) = self.run.as_mut().and_then(|run| run.open.as_mut()) {
            open.interval = PROBES.after(open.interval);
            open.next_probe = now + open.interval;
            open.probing_since.get_or_insert(now);
        }
        self.started += 1;
        self.started
    }
}

impl Attempt<'_> {
    pub fn succeeded(self) {
        let mut circuits = self.breaker.circuits.lock();
        for key in &self.keys {
            if let Some(circuit) = circuits.get_mut(key) {
                circuit.run = None;
            }
        }
    }

    pub fn failed(self, identity: &Identity, symptom: Symptom) {
        let now = Instant::now();
        let sources = match symptom {
            Symptom::CertainOutage => [identity.request; 3],
            Symptom::Outage | Symptom::Unclear => [identity.request, self.keys[0], self.keys[1]],
        };
        let mut circuits = self.breaker.circuits.lock();
        for (width, key) in self.keys.iter().enumerate() {
            let number = self.numbers[width];
            let run = circuits.entry(*key).or_default().run.get_or_insert_with(|| {
                let model = identity.model.to_owned();
                let (sources, slowest) = (Vec::new(), Duration::ZERO);
                Box::new(Run {
                    model,
                    failures: 0,
                    outage_symptoms: 0,
                    first: number,
                    last: number,
                    sources,
                    slowest,
                    latest: now,
                    open: None,
                })
            });
            run.failures += 1;
            run.outage_symptoms += u64::from(symptom != Symptom::Unclear);
            (run.first, run.last) = (run.first.min(number), run.last.max(number));
            (run.slowest, run.latest) = (run.slowest.max(now - self.began), now);
            if run.sources.len() < SOURCES_TO_OPEN[width] && !run.sources.contains(&sources[width]) {
                run.sources.push(sources[width]);
            }
            // Failures come back sooner than answers, so a few among many calls can look like an unbroken run.
            let is_dense = run.failures * 4 >= (run.last - run.first + 1) * 3;
            if run.open.is_none()
                && is_dense
                && run.failures >= FAILURES_TO_OPEN
                && run.sources.len() == SOURCES_TO_OPEN[width]
            {
                run.open = Some(Open { next_probe: now + PROBES.first, interval: PROBES.first, probing_since: None });
            }
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.is_probe {
            return;
        }
        let mut circuits = self.breaker.circuits.lock();
        for key in &self.keys {
            if let Some(open) = circuits.get_mut(key).and_then(|circuit| circuit.run.as_mut()?.open.as_mut()) {
                open.probing_since = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn identity(credential: u64, agent: &str, request: u64) -> Identity<'_> {
        Identity { model: "m", credential: credential << 8, agent, request }
    }

    fn fail(breaker: &Breaker, identity: &Identity, symptom: Symptom) {
        if let Ok(attempt) = breaker.admit(identity, AttemptKind::First, Instant::now()) {
            attempt.failed(identity, symptom);
        }
    }

    fn admits(breaker: &Breaker, identity: &Identity) -> bool {
        breaker.admit(identity, AttemptKind::First, Instant::now()).is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn one_callers_failures_shut_out_no_one_else() {
        let breaker = Breaker::default();
        (0..50).for_each(|request| fail(&breaker, &identity(1, "a", request), Symptom::Outage));
        assert!(!admits(&breaker, &identity(1, "a", 99)));
        assert!(admits(&breaker, &identity(1, "b", 99)));
        (0..50).for_each(|request| fail(&breaker, &identity(1, &request.to_string(), request), Symptom::Outage));
        assert!(!admits(&breaker, &identity(1, "b", 99)));
        assert!(admits(&breaker, &identity(2, "a", 99)));
        assert!(admits(&breaker, &Identity { model: "other", ..identity(1, "a", 99) }));
    }

    #[tokio::test(start_paused = true)]
    async fn failures_that_requests_may_have_caused_stop_only_retries() {
        for symptom in [Symptom::Unclear, Symptom::Outage] {
            let breaker = Breaker::default();
            (0..50).for_each(|request| fail(&breaker, &identity(1, "a", request), symptom));
            let admitted = [AttemptKind::Retry, AttemptKind::First, AttemptKind::Guaranteed]
                .map(|kind| breaker.admit(&identity(1, "a", 99), kind, Instant::now()).is_ok());
            assert_eq!(admitted, [false, symptom == Symptom::Unclear, true]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_request_that_always_fails_opens_nothing() {
        let breaker = Breaker::default();
        (0..50).for_each(|_| fail(&breaker, &identity(1, "a", 7), Symptom::Outage));
        assert!(admits(&breaker, &identity(1, "a", 8)));
    }

    #[tokio::test(start_paused = true)]
    async fn quick_failures_among_slow_answers_open_nothing() {
        let breaker = Breaker::default();
        let attempts: Vec<_> = (0..300)
            .map(|n| breaker.admit(&identity(1, "a", n), AttemptKind::First, Instant::now()).unwrap())
            .collect();
        for (request, attempt) in attempts.into_iter().enumerate().step_by(5) {
            attempt.failed(&identity(1, "a", request as u64), Symptom::Outage);
        }
        assert!(breaker.open_models().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_probed_and_its_end_noticed() {
        let breaker = Breaker::default();
        (0..8).for_each(|request| fail(&breaker, &identity(1, "a", request), Symptom::CertainOutage));
        assert_eq!(breaker.open_models(), ["m"]);
        let (stranger, mut probes) = (identity(2, "b", 99), 0);
        for _ in 0..600 {
            probes += usize::from(
                breaker
                    .admit(&stranger, AttemptKind::First, Instant::now())
                    .map(|probe| probe.failed(&stranger, Symptom::CertainOutage))
                    .is_ok(),
            );
            advance(Duration::from_millis(100)).await;
        }
        assert_eq!(probes, 16);
        advance(PROBES.longest).await;
        let slow_answer = breaker.admit(&stranger, AttemptKind::First, Instant::now()).unwrap();
        assert!(!admits(&breaker, &stranger));
        advance(PROBE_SURVIVAL + Duration::from_millis(1)).await;
        assert!(admits(&breaker, &stranger) && admits(&breaker, &stranger));
        slow_answer.succeeded();
    }
}
