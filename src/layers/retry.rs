//! Tries again when that may help: after a backoff when the upstream is in trouble, and through the queue after a 429.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::retry::budget::Budget;

use crate::call::{Call, Code, Failure, Handler, Outcome, Step};
use crate::config;
use crate::dialect::fault::Fault;
use crate::telemetry::Telemetry;
use crate::upstream::Identity;

pub struct Retry<H> {
    pub settings: config::Retry,
    pub telemetry: Arc<Telemetry>,
    pub inner: H,
}

impl<H: Handler> Handler for Retry<H> {
    async fn call(&self, mut call: Call) -> Outcome {
        let (request, upstream) = (call.request.clone(), call.upstream.clone());
        let max_wait = upstream.settings.max_wait;
        upstream.state.retry_budget.deposit();
        // Only queueing and 429s use up `max_wait`.
        let mut may_wait = max_wait;
        let (mut retries, mut previous): (u32, Option<Failure>) = (0, None);
        loop {
            let (began, queued_before) = (Instant::now(), request.trace.record().queued);
            call.wait_until = (began + may_wait).min(request.gives_up_at.unwrap_or(began + may_wait));
            let failure = match self.attempt(&call, began, previous.as_ref()).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let is_open = matches!(failure.own, Some((Code::CIRCUIT_OPEN, _)));
            let failure = match (failure.fault, previous.take()) {
                // A call that was under way when the breaker opened keeps its retries, and spends them waiting.
                (Fault::Unavailable, Some(previous)) if is_open && previous.fault.is_transient() => previous,
                // The upstream's own error says more than that the gateway could wait no longer.
                (Fault::Unavailable, Some(previous)) if !is_open => return Err(hand_over(previous, &failure)),
                (Fault::Throttled, _) if Instant::now() < call.wait_until => {
                    may_wait = may_wait.saturating_sub(began.elapsed());
                    previous = Some(failure);
                    continue;
                }
                (Fault::Unreachable, _) => failure,
                (fault, _) if fault.is_transient() && call.may_resend() => failure,
                _ => return Err(failure),
            };
            may_wait = may_wait.saturating_sub(request.trace.record().queued.saturating_sub(queued_before));

            let hint = failure.retry_after.unwrap_or_default();
            if hint > max_wait.max(self.settings.max_delay) {
                return Err(failure);
            }
            let delay = self.backoff(retries).max(hint);
            let comes_too_late = request.gives_up_at.is_some_and(|limit| Instant::now() + delay >= limit);
            if comes_too_late && retries < self.settings.max_retries {
                return Err(failure);
            }
            if retries == self.settings.max_retries || !(is_open || upstream.state.retry_budget.withdraw()) {
                return Err(failure.spent());
            }
            sleep(delay).await;
            if !request.is_awaited() {
                return Err(failure);
            }
            request.trace.note(Step::Backoff { reason: failure.fault.label(), duration_ms: delay.as_millis() as u64 });
            (retries, previous) = (retries + 1, Some(failure));
        }
    }
}

impl<H: Handler> Retry<H> {
    /// One pass through the breaker and the layers below.
    async fn attempt(&self, call: &Call, now: Instant, previous: Option<&Failure>) -> Outcome {
        let (caller, upstream) = (&call.request.caller, &call.upstream);
        let identity = Identity {
            model: call.payload.model(),
            credential: caller.number(),
            agent: &caller.agent,
            request: call.request.id,
        };
        let attempt = upstream.state.breaker.admit(&identity, now).map_err(|wait| {
            let message = format!(
                "upstream `{}` keeps failing for this model, so calls fail at once until a probe succeeds",
                upstream.name
            );
            Failure::own(Code::CIRCUIT_OPEN, message).after(wait)
        })?;
        let outcome = self.inner.call(call.clone()).await;
        let fault = outcome.as_ref().err().map(|failure| failure.fault);
        match fault {
            None => attempt.succeeded(),
            Some(fault) if fault.is_transient() => {
                attempt.failed(&identity, matches!(fault, Fault::Unreachable | Fault::Overloaded))
            }
            Some(_) => {}
        }
        if let Some(previous) = previous.filter(|_| fault != Some(Fault::Unavailable)) {
            self.telemetry.metrics.retries.with_label_values(&[&*upstream.name, previous.fault.label()]).inc();
        }
        outcome
    }

    fn backoff(&self, retries: u32) -> Duration {
        let ceiling = self.settings.base_delay.saturating_mul(1 << retries).min(self.settings.max_delay);
        ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// The upstream's error, with the gateway's idea of the wait if it came with none.
fn hand_over(mut upstreams: Failure, refusal: &Failure) -> Failure {
    if let (Fault::Throttled, None, Some(wait)) = (upstreams.fault, upstreams.retry_after, refusal.retry_after) {
        upstreams.headers.insert(http::header::RETRY_AFTER, (wait.as_secs() + 1).into());
    }
    upstreams
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layers::testing::{Script, answer, call, refusal};

    /// The outcome, and the seconds between attempts.
    async fn run(call: Call, outcomes: impl IntoIterator<Item = Outcome>) -> (Outcome, Vec<f64>) {
        let settings =
            config::Retry { max_retries: 4, base_delay: Duration::from_secs(1), max_delay: Duration::from_secs(5) };
        let retry = Retry { settings, telemetry: Arc::new(Telemetry::new().unwrap()), inner: Script::new(outcomes) };
        let outcome = retry.call(call).await;
        (outcome, retry.inner.called_at.lock().windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect())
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
    async fn no_backoff_outlasts_the_callers_patience() {
        let start = Instant::now();
        let (outcome, _) = run(call("{}", Some(Duration::from_secs(10))), [refusal(503, Some(20))]).await;
        assert!(outcome.is_err() && start.elapsed().is_zero());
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
