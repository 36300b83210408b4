//! Tries again when that may help: after a backoff when the upstream is in trouble, and through the queue after a 429.
//!
//! The breaker and the retry budget ration the gateway's own retries. A call that they hold back spends its backoff
//! waiting, and is then left to its SDK, every attempt of which reaches the upstream.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::retry::budget::Budget;

use crate::call::{Call, Code, Failure, Outcome, Request};
use crate::config;
use crate::dialect::clients;
use crate::dialect::fault::Fault;
use crate::layers::limit::Admission;
use crate::layers::support::async_layer::Next;
use crate::runtime::backoff::Backoff;
use crate::telemetry::{Step, Telemetry};
use crate::upstream::{Attempt, AttemptKind, Identity, Symptom};

/// The official SDKs' default number of attempts.
const SDK_ATTEMPTS: u32 = 3;
/// A conversation queues this long for the upstream that has its cache, before it turns to another.
const WAIT_BESIDE_A_PEER: Duration = Duration::from_millis(500);

pub struct Retry {
    pub settings: config::Retry,
    pub telemetry: Arc<Telemetry>,
    pub next: Next<Admission>,
}

impl Retry {
    pub async fn call(&self, call: Call) -> Outcome {
        let (request, upstream) = (call.request.clone(), call.target.upstream.clone());
        let max_wait = upstream.settings.max_wait;
        upstream.state.retry_budget.deposit();
        // Only queueing and 429s use up `max_wait`.
        let mut may_wait = if call.target.has_peer { max_wait.min(WAIT_BESIDE_A_PEER) } else { max_wait };
        let (mut backoffs, mut failed, mut previous): (u32, u32, Option<Failure>) = (0, 0, None);
        loop {
            let (began, queued_before) = (Instant::now(), request.trace.record().queued);
            let deadline = (began + may_wait).min(request.gives_up_at.unwrap_or(began + may_wait));
            let admitted = self.admit(&call, previous.as_ref(), failed, began);
            let held_back = admitted.as_ref().err().map(Failure::label);
            let (failure, delay) = match admitted {
                Err(refusal) if call.target.has_fallback => return Err(previous.unwrap_or(refusal)),
                // With no jitter, so that the wait outlasts the breaker's first probes.
                Err(refusal) => (previous.take().unwrap_or(refusal), self.backoff().ceiling(backoffs)),
                Ok(attempt) => {
                    let failure = match self.attempt(&call, attempt, deadline, previous.as_ref()).await {
                        Ok(reply) => return Ok(reply),
                        Err(failure) => failure,
                    };
                    match (failure.fault, previous.take()) {
                        _ if call.target.has_peer => return Err(failure),
                        // The upstream's own error says more than that the gateway could wait no longer.
                        (Fault::Unavailable, Some(previous)) => return Err(hand_over(previous, &failure)),
                        (Fault::Throttled, _) if Instant::now() < deadline => {
                            may_wait = may_wait.saturating_sub(began.elapsed());
                            previous = Some(failure);
                            continue;
                        }
                        (Fault::Unreachable, _) => {}
                        (fault, _) if fault.is_transient() && call.may_resend() => {}
                        _ => return Err(failure),
                    }
                    failed += 1;
                    let delay =
                        self.backoff().delay(backoffs, fastrand::f64()).max(failure.retry_after.unwrap_or_default());
                    (failure, delay)
                }
            };
            may_wait = may_wait.saturating_sub(request.trace.record().queued.saturating_sub(queued_before));

            // The SDK's retries count as the gateway's, so that the two do not multiply.
            if backoffs.saturating_add(request.sdk_retries().unwrap_or(0)) >= self.settings.max_retries {
                return Err(if has_replaced_the_sdks_retries(&request, failed) { failure.spent() } else { failure });
            }
            let comes_too_late = request.gives_up_at.is_some_and(|limit| Instant::now() + delay >= limit);
            if comes_too_late || delay > max_wait.max(self.settings.max_delay) {
                return Err(failure);
            }
            sleep(delay).await;
            if !request.is_awaited() {
                return Err(failure);
            }
            request.trace.note(Step::Backoff {
                reason: held_back.unwrap_or(failure.fault.label()),
                duration_ms: delay.as_millis() as u64,
            });
            backoffs += 1;
            previous = Some(failure).filter(|failure| !matches!(failure.own, Some((Code::CIRCUIT_OPEN, _))));
        }
    }

    /// Asks the breaker, and for a retry the budget too. `failed` counts the call's attempts that met trouble.
    fn admit<'a>(
        &self,
        call: &'a Call,
        previous: Option<&Failure>,
        failed: u32,
        now: Instant,
    ) -> Result<Attempt<'a>, Failure> {
        let (identity, state) = (identity(call), &call.target.upstream.state);
        let kind = if previous.is_some_and(|failure| failure.fault.is_transient()) {
            AttemptKind::Retry
        } else {
            AttemptKind::First
        };
        let attempt = state.breaker.admit(&identity, kind, now).or_else(|wait| {
            let is_the_sdks_own = kind == AttemptKind::First && call.request.sdk_retries().is_some();
            let is_owed = is_the_sdks_own && !call.target.has_fallback;
            if is_owed { state.breaker.admit(&identity, AttemptKind::Guaranteed, now) } else { Err(wait) }
        });
        let refusal = |wait| {
            let message = format!(
                "upstream `{}` keeps failing for this model, so calls are held back until a probe succeeds",
                call.target.upstream.name
            );
            Failure::own(Code::CIRCUIT_OPEN, message).after(wait)
        };
        let attempt = attempt.map_err(refusal)?;
        // A credential that is not draining the budget keeps one retry however empty others leave it.
        let is_paid_for = kind == AttemptKind::First
            || state.retry_budget.withdraw()
            || (failed == 1 && state.breaker.has_few_failures(&identity));
        if is_paid_for { Ok(attempt) } else { Err(refusal(Duration::ZERO)) }
    }

    /// One pass through the layers below, reported to the breaker.
    async fn attempt(
        &self,
        call: &Call,
        attempt: Attempt<'_>,
        deadline: Instant,
        previous: Option<&Failure>,
    ) -> Outcome {
        let mut exchange = self.next.run(Admission { call: call.clone(), deadline });
        // Dropped before the exchange, so that it can still tell a call upstream from one in the queue.
        let mut watch = HangWatch { call, attempt: Some(attempt) };
        let outcome = exchange.as_mut().await;
        let failure = outcome.as_ref().err();
        match (watch.attempt.take(), failure) {
            (Some(attempt), None) => attempt.succeeded(),
            (Some(attempt), Some(failure)) if failure.fault.is_transient() => {
                attempt.failed(&identity(call), symptom(failure))
            }
            _ => {}
        }
        if let Some(previous) = previous.filter(|_| failure.is_none_or(|failure| failure.fault != Fault::Unavailable)) {
            self.telemetry.metrics.count_retry(&call.target.upstream.name, previous.fault.label());
        }
        outcome
    }

    fn backoff(&self) -> Backoff {
        Backoff { first: self.settings.base_delay, longest: self.settings.max_delay }
    }
}

fn identity(call: &Call) -> Identity<'_> {
    let caller = &call.request.caller;
    Identity {
        model: call.payload.model(),
        credential: caller.number(),
        agent: &caller.agent,
        request: call.request.id,
    }
}

fn symptom(failure: &Failure) -> Symptom {
    match (failure.fault, failure.status.as_u16()) {
        (Fault::Unreachable | Fault::Overloaded, _) => Symptom::CertainOutage,
        (Fault::Timeout, _) | (Fault::ServerError, 502..) => Symptom::Outage,
        _ => Symptom::Unclear,
    }
}

/// Whether the SDK can be told not to retry, since as many attempts were made as it would make.
/// Claude Code is excepted: it retries for minutes, which the gateway does not.
fn has_replaced_the_sdks_retries(request: &Request, failed: u32) -> bool {
    let in_all = failed.saturating_add(request.sdk_retries().unwrap_or(0));
    failed > 1 && in_all >= SDK_ATTEMPTS && !clients::is_claude_code(&request.headers)
}

/// Tells the breaker of an attempt that is dropped unanswered after its caller's timeout.
struct HangWatch<'a> {
    call: &'a Call,
    attempt: Option<Attempt<'a>>,
}

impl Drop for HangWatch<'_> {
    fn drop(&mut self) {
        let request = &self.call.request;
        if let Some(attempt) = self.attempt.take()
            && request.has_timed_out()
            && request.trace.record().under_way > 0
        {
            attempt.failed(&identity(self.call), Symptom::Outage);
        }
    }
}

/// The upstream's error. A 429 that named no wait gets the gateway's estimate as `Retry-After`.
fn hand_over(mut upstreams: Failure, refusal: &Failure) -> Failure {
    if let (Fault::Throttled, None, Some(wait)) = (upstreams.fault, upstreams.retry_after, refusal.retry_after) {
        upstreams.headers.insert(http::header::RETRY_AFTER, (wait.as_secs() + 1).into());
    }
    upstreams
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layers::testing::{answer, call, mock, refusal, script, sdk_call};

    /// The outcome, and the seconds between attempts.
    async fn run(call: Call, outcomes: impl IntoIterator<Item = Outcome>) -> (Outcome, Vec<f64>) {
        let settings =
            config::Retry { max_retries: 4, base_delay: Duration::from_secs(1), max_delay: Duration::from_secs(5) };
        let (next, called_at) = script(outcomes);
        let retry = Retry { settings, telemetry: Arc::new(Telemetry::new().unwrap()), next };
        let outcome = retry.call(call).await;
        (outcome, called_at.lock().windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect())
    }

    #[tokio::test(start_paused = true)]
    async fn the_delay_doubles_up_to_its_cap_and_then_the_sdk_is_told_to_stop() {
        for seed in 0..20 {
            fastrand::seed(seed);
            let (outcome, gaps) = run(call("{}", None), (0..5).map(|_| refusal(500, Some(0)))).await;
            assert!(outcome.err().unwrap().retries_spent);
            assert_eq!(gaps.len(), 4);
            for (gap, ceiling) in gaps.iter().zip([1.0, 2.0, 4.0, 5.0]) {
                assert!((ceiling / 2.0..=ceiling + 0.001).contains(gap), "{gaps:?}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_hint_is_a_floor_and_one_of_hours_is_handed_over() {
        let (outcome, gaps) = run(call("{}", None), [refusal(503, Some(20)), answer()]).await;
        assert!(outcome.is_ok() && gaps == [20.0], "{gaps:?}");

        let start = Instant::now();
        let (outcome, _) = run(call("{}", None), [refusal(503, Some(7200))]).await;
        assert!(!outcome.err().unwrap().retries_spent && start.elapsed().is_zero());
    }

    #[tokio::test(start_paused = true)]
    async fn no_backoff_outlasts_the_callers_timeout() {
        let start = Instant::now();
        let (outcome, _) = run(call("{}", Some(Duration::from_secs(10))), [refusal(503, Some(20))]).await;
        assert!(outcome.is_err() && start.elapsed().is_zero());
    }

    /// Fails every call with `status` until `ends_at`, and counts the calls.
    struct Outage {
        status: u16,
        ends_at: Instant,
        calls: std::sync::atomic::AtomicUsize,
    }

    impl Outage {
        async fn call(self: Arc<Self>, _: Admission) -> Outcome {
            self.calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            sleep(Duration::from_millis(20)).await;
            if Instant::now() < self.ends_at { refusal(self.status, None) } else { answer() }
        }
    }

    /// 500 callers arrive over one second and make up to `attempts` each, as an SDK does if that is more than one.
    /// Gives how many were answered, and the calls that reached the upstream.
    async fn crowd(status: u16, outage: Duration, attempts: u32) -> (usize, usize) {
        let settings =
            config::Retry { max_retries: 3, base_delay: Duration::from_secs(1), max_delay: Duration::from_secs(30) };
        let outage = Arc::new(Outage { status, ends_at: Instant::now() + outage, calls: Default::default() });
        let retry =
            Retry { settings, telemetry: Arc::new(Telemetry::new().unwrap()), next: mock(&outage, Outage::call) };
        let target = call("{}", None).target.clone();
        let caller = async |number: u64| {
            sleep(Duration::from_millis(2 * number)).await;
            for count in 0..attempts {
                let call = if attempts > 1 { sdk_call("{}", None, count) } else { call("{}", None) };
                match retry.call(call.with_target(target.clone())).await {
                    Ok(_) => return true,
                    Err(failure) if failure.retries_spent => break,
                    Err(_) => sleep(Duration::from_millis(500 << count)).await,
                }
            }
            false
        };
        let answered = futures_util::future::join_all((0..500).map(caller)).await;
        (
            answered.into_iter().filter(|answered| *answered).count(),
            outage.calls.load(std::sync::atomic::Ordering::Relaxed),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn a_blip_under_a_crowd_fails_no_one() {
        fastrand::seed(1);
        for (status, attempts) in [(500, 3), (503, 3), (500, 1), (503, 1)] {
            assert_eq!(crowd(status, Duration::from_millis(300), attempts).await.0, 500, "{status} {attempts}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_not_amplified() {
        fastrand::seed(1);
        for (status, attempts, most) in [(500, 3, 1520), (503, 3, 1520), (500, 1, 520), (503, 1, 40)] {
            let (_, calls) = crowd(status, Duration::from_secs(3600), attempts).await;
            assert!(calls <= most, "{calls} calls for {status} {attempts}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_sdks_retries_count_as_the_gateways() {
        let (outcome, gaps) = run(sdk_call("{}", None, 2), (0..3).map(|_| refusal(500, None))).await;
        assert!(outcome.err().unwrap().retries_spent && gaps.len() == 2);
        let (outcome, gaps) = run(sdk_call("{}", None, u32::MAX), [refusal(500, None)]).await;
        assert!(!outcome.err().unwrap().retries_spent && gaps.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_429_uses_up_no_retry() {
        let (outcome, gaps) = run(call("{}", None), (0..10).map(|_| refusal(429, None)).chain([answer()])).await;
        assert!(outcome.is_ok() && gaps.len() == 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_may_have_stored_something_is_not_resent() {
        let (outcome, gaps) = run(call(r#"{"background":true}"#, None), [refusal(429, None), refusal(500, None)]).await;
        assert_eq!((outcome.err().unwrap().status.as_u16(), gaps.len()), (500, 1));
    }
}
