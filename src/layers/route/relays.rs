//! Spreads a model's calls over its upstreams by their weights. A conversation keeps to one, for its prompt cache, for
//! as long as that one is healthy and has room.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Route, calls_for_fallback};
use crate::call::{Body, Call, Code, End, Failure, Outcome, Request, Target};
use crate::config::{Model, Relay};
use crate::dialect::Kind;
use crate::dialect::fault::Fault;
use crate::upstream::{Health, Latency, Timing};

/// The shortest and longest pause between rounds, while upstreams are at their limits.
const PAUSE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

struct Candidate<'a> {
    relay: &'a Relay,
    target: Target,
    health: Arc<Mutex<Health>>,
    /// The lowest latency among the other upstreams.
    peers: Latency,
    failure: Option<Failure>,
}

impl Candidate<'_> {
    fn is_limited(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| match failure.own {
            Some((code, _)) => matches!(code, Code::QUEUE_TIMEOUT | Code::QUEUE_FULL),
            None => failure.fault == Fault::Throttled,
        })
    }
}

impl Route {
    /// Asks each upstream once. If none answers, it waits for the first to have room, or retries on one.
    pub(super) async fn ask_relays(&self, call: &Call, model: &Arc<Model>, has_fallback: bool) -> Outcome {
        let (mut candidates, may_move) = self.rank(call, model).await;
        if !may_move {
            return self.ask_relay(call, &candidates[0], has_fallback, false).await;
        }
        let max_wait = candidates[0].target.upstream.settings.max_wait;
        let deadline =
            call.request.gives_up_at.into_iter().chain([Instant::now() + max_wait]).min().unwrap_or_else(Instant::now);
        loop {
            for candidate in candidates.iter_mut().filter(|it| it.failure.is_none() || it.is_limited()) {
                match self.ask_relay(call, candidate, true, true).await {
                    Err(failure) if calls_for_peer(call, &failure) && call.request.is_awaited() => {
                        // The upstream's own 429 says more than that the gateway would not wait.
                        let earlier = candidate
                            .failure
                            .take()
                            .filter(|earlier| earlier.own.is_none() && failure.fault == Fault::Unavailable);
                        let wait = failure.retry_after;
                        let mut failure = earlier.unwrap_or(failure);
                        failure.retry_after = wait;
                        candidate.failure = Some(failure);
                    }
                    outcome => return outcome,
                }
            }
            let waits = candidates.iter().filter(|it| it.is_limited()).flat_map(|it| &it.failure);
            let waits: Vec<_> = waits.map(|failure| failure.retry_after.unwrap_or_default()).collect();
            match waits.iter().min() {
                Some(soonest) if waits.len() > 1 && Instant::now() + *soonest < deadline => {
                    sleep((*soonest).clamp(PAUSE.0, PAUSE.1)).await
                }
                _ => break,
            }
        }
        let is_only_one_limited = candidates.iter().filter(|it| it.is_limited()).count() == 1;
        let may_recover = |it: &&Candidate| {
            it.failure.as_ref().is_some_and(|failure| {
                failure.fault.is_transient() || matches!(failure.own, Some((Code::CIRCUIT_OPEN, _)))
            })
        };
        let can_wait = |it: &&Candidate| {
            it.is_limited()
                && it.failure.iter().all(|failure| Instant::now() + failure.retry_after.unwrap_or_default() < deadline)
        };
        let last_resort = candidates
            .iter()
            .find(can_wait)
            .filter(|_| is_only_one_limited)
            .or_else(|| candidates.iter().find(may_recover));
        match last_resort {
            Some(candidate) => self.ask_relay(call, candidate, has_fallback, false).await,
            None => {
                // A rate limit is temporary, so it is the most useful failure to give the caller's SDK.
                let at = candidates.iter().position(Candidate::is_limited).unwrap_or(0);
                Err(candidates
                    .swap_remove(at)
                    .failure
                    .unwrap_or_else(|| Failure::own(Code::INTERNAL_ERROR, "no upstream was asked")))
            }
        }
    }

    /// The upstreams in the order in which to ask them, and whether the call may go to any but the first.
    async fn rank<'a>(&self, call: &Call, model: &'a Arc<Model>) -> (Vec<Candidate<'a>>, bool) {
        let kind = call.endpoint().kind;
        let (conversation, names_state, stores_state) = call
            .on_payload(move |payload| {
                let conversation = if kind.is_conversation() { payload.conversation_id() } else { fastrand::u64(..) };
                (conversation, payload.names_stored_state(), kind == Kind::Responses && !payload.declines_storage())
            })
            .await;
        let candidate = |relay: &'a Relay| {
            let upstream = self.routes.upstreams[relay.upstream].clone();
            let health = upstream.state.health.of(&relay.model);
            let target = Target { model: Some(model.clone()), ..Target::new(upstream, call.target.endpoint.clone()) };
            Candidate { relay, target, health, peers: Latency::default(), failure: None }
        };
        let mut candidates: Vec<_> = model.relays.iter().map(candidate).collect();
        let latencies: Vec<_> = candidates.iter().map(|it| it.health.lock().latency).collect();
        for (at, candidate) in candidates.iter_mut().enumerate() {
            let others = latencies.iter().enumerate().filter(|(other, _)| *other != at);
            candidate.peers = others.map(|(_, latency)| *latency).fold(Latency::default(), Latency::fastest);
        }
        // Uploads and look-ups of stored responses go to the default upstream, so what may be stored goes there too.
        if names_state || stores_state {
            candidates.sort_by_key(|it| it.relay.upstream != 0);
        } else {
            candidates.sort_by_cached_key(|it| draw(conversation, &it.target.upstream.name, it.relay));
        }
        if !names_state {
            let now = Instant::now();
            candidates.sort_by_cached_key(|it| !it.health.lock().is_available(it.peers, now));
            candidates.rotate_left(usize::from(call.is_hedge()));
        }
        (candidates, !names_state)
    }

    async fn ask_relay(&self, call: &Call, candidate: &Candidate<'_>, has_fallback: bool, has_peer: bool) -> Outcome {
        let Candidate { relay, target, health, peers, .. } = candidate;
        let routed = call.with_target(Target { has_fallback, has_peer, ..target.clone() });
        let (under_way, queued_before) = (UnderWay::begin(health, &call.request), call.trace().record().queued);
        let (mut outcome, _) = self.send(routed.clone(), &relay.model).await;
        let (now, queued) = (Instant::now(), call.trace().record().queued.saturating_sub(queued_before));
        let wait = (now - under_way.began).saturating_sub(queued);
        drop(under_way);
        match &mut outcome {
            Ok(reply) => {
                self.telemetry.metrics.relay_calls.with_label_values(&[routed.model(), &target.upstream.name]).inc();
                let output_tokens = match &reply.body {
                    Body::Whole { usage, .. } => Some(usage.unwrap_or_default().output),
                    Body::Flow(flow) => call.request.holds_stream.then(|| flow.progress().output_bytes / 4),
                };
                let (health, peers) = (health.clone(), *peers);
                reply.on_end(move |ending| match ending.end {
                    End::Failed | End::Broken => health.lock().failed(false, Instant::now()),
                    // The caller gave up on a stream that had stalled.
                    End::Abandoned if output_tokens.is_none() && ending.output_bytes == 0 => {
                        health.lock().failed(false, Instant::now())
                    }
                    End::Complete | End::Abandoned => {
                        health.lock().succeeded(Timing { wait, output_tokens }, peers, Instant::now())
                    }
                });
            }
            Err(failure) => match failure.fault {
                // One caller's own key says nothing of the upstream.
                Fault::BadKey | Fault::NoCredit | Fault::UnknownModel if routed.forwards_credentials() => {}
                Fault::BadKey | Fault::NoCredit | Fault::UnknownModel | Fault::Misconfigured => {
                    health.lock().failed(true, now)
                }
                // A firewall may have refused this request's text.
                fault if fault.is_transient() || fault == Fault::Blocked => health.lock().failed(false, now),
                _ => {}
            },
        }
        outcome
    }
}

fn calls_for_peer(call: &Call, failure: &Failure) -> bool {
    // A refusal that no rule explains is the relay's own if it is a 403, and most likely the request's if it is not.
    let is_forbidden =
        failure.fault == Fault::Rejected && failure.own.is_none() && failure.status == http::StatusCode::FORBIDDEN;
    calls_for_fallback(call, failure) || failure.fault == Fault::BadKey || is_forbidden
}

/// Weighted rendezvous hashing: the lowest draw wins. Replicas agree, and losing one upstream moves only its own share.
fn draw(conversation: u64, upstream: &str, relay: &Relay) -> u64 {
    let digest = blake3::Hasher::new()
        .update(&conversation.to_le_bytes())
        .update(upstream.as_bytes())
        .update(relay.model.as_bytes())
        .finalize();
    let uniform =
        (f64::from(u32::from_le_bytes(std::array::from_fn(|at| digest.as_bytes()[at]))) + 0.5) / 2f64.powi(32);
    // The bit patterns of non-negative floats sort in numeric order.
    (-uniform.ln() / relay.weight.abs()).to_bits()
}

/// Counts a call as waiting until it ends or is cancelled. A call that outlasts its caller's timeout has failed.
struct UnderWay<'a> {
    health: &'a Mutex<Health>,
    request: &'a Request,
    began: Instant,
}

impl<'a> UnderWay<'a> {
    fn begin(health: &'a Mutex<Health>, request: &'a Request) -> Self {
        let began = Instant::now();
        health.lock().begin(began);
        Self { health, request, began }
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let (mut health, now) = (self.health.lock(), Instant::now());
        health.end(now);
        if self.request.has_timed_out() {
            health.failed(false, now);
        }
    }
}
