//! Makes each attempt wait its turn, picks its key, and tells the queue how the upstream answered.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::call::{Call, Code, Failure, Outcome, Reply, Target};
use crate::dialect::fault::{ErrorBody, Fault};
use crate::dialect::{Kind, Payload};
use crate::layers::support::async_layer::Next;
use crate::pacing::{self, Choice, Estimate, Feedback, KeyAdvice, KeyId, LONGEST_TRUSTED_HOLD, Permit, Refusal};
use crate::store::{Pace, Paced, Store};
use crate::telemetry::{Step, Telemetry};
use crate::units::Tier;

/// Reserved for the answer when a request sets no limit on it.
const USUAL_OUTPUT_TOKENS: u64 = 500;
const MAX_ADMISSIONS: u32 = 4;
const MAX_KEY_TESTS: usize = 3;
/// How long a test on another key may queue, while the caller waits for what is most likely an error.
const KEY_TEST_WAIT: Duration = Duration::from_secs(5);

/// A call waiting to be admitted to its upstream.
pub struct Admission {
    pub call: Call,
    /// How long it may stay in the queue.
    pub deadline: Instant,
}

/// An attempt that failed.
struct Refused {
    failure: Failure,
    /// `None` if it was never sent.
    key: Option<KeyId>,
    advice: KeyAdvice,
}

pub struct Limit {
    pub store: Store,
    pub telemetry: Arc<Telemetry>,
    pub next: Next,
}

impl Limit {
    pub async fn call(&self, Admission { call, deadline }: Admission) -> Outcome {
        let choice = match call.target.upstream.key_ids.len() {
            0 if call.forwards_credentials() => Choice::Own(call.request.caller.key_id()),
            0 => Choice::Own(KeyId::default()),
            1 => Choice::Any { conversation: 0 },
            _ => Box::pin(choice_in_pool(&call)).await,
        };
        let mut keys_left = call.target.upstream.key_ids.len();
        loop {
            let Refused { failure, key, advice } = match self.attempt(&call, choice, deadline).await {
                Ok(reply) => return Ok(reply),
                Err(refused) => refused,
            };
            keys_left = keys_left.saturating_sub(1);
            match (advice, key) {
                (KeyAdvice::AnotherKey, _) if keys_left > 0 => {}
                (_, Some(key)) if keys_left > 0 => {
                    return Box::pin(self.test_other_keys(&call, key, failure, deadline)).await;
                }
                _ => return Err(failure),
            }
            self.telemetry.metrics.count_retry(&call.target.upstream.name, failure.label());
        }
    }

    /// Tries other keys, since a refusal that no rule explains may be the key's fault. The key is blamed only if
    /// another works, and then only for this model.
    async fn test_other_keys(&self, call: &Call, refused: KeyId, first: Failure, deadline: Instant) -> Outcome {
        let is_unexplained = |failure: &Failure| {
            matches!(failure.fault, Fault::Rejected | Fault::UnknownModel | Fault::Blocked) && failure.own.is_none()
        };
        let tests = match first.status.as_u16() {
            _ if !is_unexplained(&first) || !call.endpoint().kind.is_open_to_clients() => 0,
            403 => MAX_KEY_TESTS,
            404 if first.fault != Fault::UnknownModel => 0,
            // Nearly all of these are the request's own fault, and one that names a parameter surely is.
            _ => usize::from(first.fault == Fault::UnknownModel || ErrorBody::read(&first.body).param().is_none()),
        };
        if tests == 0 || call.on_payload(Payload::names_stored_state).await {
            return Err(first);
        }
        let (upstream, lane, mut tried) = (&call.target.upstream, lane(call), vec![refused]);
        let deadline = deadline.min(Instant::now() + KEY_TEST_WAIT);
        while let Some(key) = upstream.state.gate.untried_key(&tried, &lane).filter(|_| tried.len() <= tests) {
            self.telemetry.metrics.count_retry(&upstream.name, first.label());
            match self.attempt(call, Choice::Pooled(key), deadline).await {
                Ok(reply) => {
                    upstream.state.gate.avoid(&tried, &lane);
                    let (index, status) =
                        (upstream.key_ids.iter().position(|id| *id == refused), first.status.as_u16());
                    let warning = "one of `api_keys` is refused for this model, and another is not";
                    tracing::warn!(
                        upstream = &*upstream.name,
                        index,
                        model = call.payload.model(),
                        status,
                        "{warning}"
                    );
                    return Ok(reply);
                }
                // The request got further on this key, and the layers above can act on that.
                Err(Refused { failure, .. }) if matches!(failure.fault, Fault::Overflow(_) | Fault::BadToolCall) => {
                    return Err(failure);
                }
                Err(_) => tried.push(key),
            }
        }
        Err(first)
    }

    async fn attempt(&self, call: &Call, choice: Choice, deadline: Instant) -> Result<Reply, Refused> {
        let admitted = self.admit(call, choice, deadline).await;
        let (mut permit, shared_tokens) =
            admitted.map_err(|failure| Refused { failure, key: None, advice: KeyAdvice::Done })?;
        let index = call.target.upstream.key_ids.iter().position(|id| *id == permit.key());
        let keyed =
            if index.is_some() { call.with_target(Target { key: index, ..call.target.clone() }) } else { call.clone() };
        let mut failure = match self.next.run(keyed).await {
            Ok(mut reply) => {
                permit.answered(Feedback::Accepted, &reply.headers);
                let shared = shared_tokens.map(|reserved| (self.store.clone(), shared_key(call, &permit), reserved));
                reply.on_end(move |ending| {
                    let Some(used) = ending.usage else { return };
                    permit.settle(used);
                    if let Some((store, key, reserved)) = shared {
                        store.settle_tokens(key, reserved, used.all_input().saturating_add(used.output));
                    }
                });
                return Ok(reply);
            }
            Err(failure) => failure,
        };
        let answer = match failure.fault {
            Fault::Throttled => Feedback::Throttled { retry_after: failure.retry_after },
            Fault::BadKey => Feedback::KeyRevoked,
            Fault::NoCredit => Feedback::KeyExhausted,
            _ => Feedback::Failed,
        };
        let advice = permit.answered(answer, &failure.headers);
        self.share(call, &permit, &failure, shared_tokens);
        if let (Some(index), Feedback::KeyRevoked | Feedback::KeyExhausted) = (index, answer) {
            let (upstream, reason) = (&*call.target.upstream.name, failure.label());
            tracing::warn!(upstream, index, reason, "the upstream refused one of `api_keys`");
        }
        call.redact(&mut failure.body);
        Err(Refused { failure, key: Some(permit.key()), advice })
    }

    /// Waits for a permit. Also returns the tokens reserved in the limit that replicas share.
    async fn admit(&self, call: &Call, choice: Choice, deadline: Instant) -> Result<(Permit, Option<u64>), Failure> {
        let (request, upstream) = (&call.request, &call.target.upstream);
        let _timer = QueueTimer { call, telemetry: &self.telemetry, began: Instant::now() };
        let tokens = || estimate(call);
        let lane = lane(call);
        let ask = pacing::Request {
            ticket: call.target.ticket,
            model: &lane,
            agent: &request.caller.agent,
            priority: request.priority,
            choice,
            tokens: &tokens,
            size: size(call),
            deadline,
        };
        let mut tries = 1;
        let permit = loop {
            match upstream.state.gate.admit(&ask).await {
                // Another call's refusal brought a long hold while this one queued. Asking again tests that hold.
                Err(Refusal::Timeout { retry_after })
                    if retry_after > LONGEST_TRUSTED_HOLD && tries < MAX_ADMISSIONS =>
                {
                    tries += 1
                }
                verdict => break verdict.map_err(|refusal| refused(call, refusal))?,
            }
        };
        let reserved_shared = if self.store.is_shared() {
            Box::pin(self.pace_with_replicas(call, &permit, deadline)).await?
        } else {
            None
        };
        Ok((permit, reserved_shared))
    }

    async fn pace_with_replicas(
        &self,
        call: &Call,
        permit: &Permit,
        deadline: Instant,
    ) -> Result<Option<u64>, Failure> {
        let limits = &call.target.upstream.settings.limits;
        let tokens = limits.tpm.map(|_| estimate(call)).map(|tokens| tokens.input.saturating_add(tokens.output));
        let pace = Pace {
            key: shared_key(call, permit),
            model: lane(call).into_owned(),
            per_second: limits.per_second,
            burst: limits.burst.unwrap_or_else(|| (limits.per_second.unwrap_or(1.0) as u32).max(1)),
            tpm: limits.tpm,
            tokens: tokens.unwrap_or(0),
            max_wait: deadline.saturating_duration_since(Instant::now()),
        };
        match self.store.pace(pace).await {
            None => return Ok(None),
            Some(Paced::Go { after: Duration::ZERO }) => {}
            Some(Paced::Go { after }) => sleep(after).await,
            Some(Paced::TooLong { wait }) => return Err(refused(call, Refusal::Timeout { retry_after: wait })),
        }
        Ok(tokens)
    }

    /// Tells the other replicas what a failure means for them.
    fn share(&self, call: &Call, permit: &Permit, failure: &Failure, reserved_shared: Option<u64>) {
        if let Some(reserved) = reserved_shared {
            self.store.settle_tokens(shared_key(call, permit), reserved, 0);
        }
        // Other replicas cannot test a pause, so only one that surely applies to every call is shared.
        let is_for_all = |pause: &Duration| {
            !pause.is_zero() && *pause <= LONGEST_TRUSTED_HOLD && !pacing::may_be_too_large(size(call), *pause)
        };
        if let (Fault::Throttled, Some(pause)) = (failure.fault, failure.retry_after.filter(is_for_all)) {
            self.store.share_pause(shared_key(call, permit), &lane(call), pause);
        }
    }
}

/// The name that a call's limits are tracked under: its model, and its service tier, which has its own limits.
fn lane(call: &Call) -> Cow<'_, str> {
    match call.payload.tier {
        Tier::Standard => call.payload.model().into(),
        tier => format!("{} ({})", call.payload.model(), tier.name()).into(),
    }
}

/// A call that relies on what one account holds must stay with that account's key.
async fn choice_in_pool(call: &Call) -> Choice {
    let pinned = Choice::Pinned(call.request.caller.number());
    if matches!(call.endpoint().kind, Kind::Responses | Kind::Account | Kind::Other) {
        return pinned;
    }
    let conversation = call.on_payload(|payload| (!payload.names_stored_state()).then(|| payload.conversation_id()));
    conversation.await.map_or(pinned, |conversation| Choice::Any { conversation })
}

/// The tokens that a call is likely to use.
pub fn estimate(call: &Call) -> Estimate {
    match call.endpoint().kind {
        Kind::Embeddings => Estimate { input: call.payload.rough_tokens(), output: 0 },
        kind if kind.is_metered() => {
            let output = call.payload.max_tokens.unwrap_or(USUAL_OUTPUT_TOKENS).min(u32::MAX.into());
            Estimate { input: call.payload.rough_tokens(), output }
        }
        _ => Estimate::default(),
    }
}

fn size(call: &Call) -> u64 {
    call.payload.bytes.len() as u64 / 4 + call.payload.max_tokens.unwrap_or(0).min(u32::MAX.into())
}

fn shared_key(call: &Call, permit: &Permit) -> KeyId {
    let key = permit.key();
    std::array::from_fn(|at| key[at] ^ call.target.upstream.state.id[at])
}

fn refused(call: &Call, refusal: Refusal) -> Failure {
    let name = &call.target.upstream.name;
    match refusal {
        Refusal::QueueFull { retry_after } => {
            let message =
                format!("the queue for upstream `{name}` is full; send fewer calls at once, or raise its `max_queue`");
            Failure::own(Code::QUEUE_FULL, message).after(retry_after)
        }
        Refusal::Timeout { retry_after } => {
            let message = format!(
                "the limits of upstream `{name}` leave no room for this call in time; slow down, or raise its `max_wait` and your timeout"
            );
            Failure::own(Code::QUEUE_TIMEOUT, message).after(retry_after)
        }
    }
}

/// Accounts for the time in the queue, however the wait ends.
struct QueueTimer<'a> {
    call: &'a Call,
    telemetry: &'a Telemetry,
    began: Instant,
}

impl Drop for QueueTimer<'_> {
    fn drop(&mut self) {
        let waited = self.began.elapsed();
        self.telemetry
            .metrics
            .queue_wait
            .with_label_values(&[&*self.call.target.upstream.name])
            .observe(waited.as_secs_f64());
        if waited >= Duration::from_millis(1) {
            self.call.trace().record().queued += waited;
            self.call.trace().note(Step::Queued { duration_ms: waited.as_millis() as u64 });
        }
    }
}

#[cfg(test)]
mod tests;
