//! Calls and lower layers for tests that run on a paused clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::call::{Call, Caller, Chunk, End, Failure, Flow, Outcome, Reply, Request, Target};
use crate::dialect::{Endpoint, Payload};
use crate::layers::support::async_layer::{Next, OutcomeFuture};
use crate::telemetry::Trace;
use crate::upstream::Upstream;

/// A chat call to an upstream with every setting at its default.
pub fn call(body: &str, timeout: Option<Duration>) -> Call {
    call_with(body, timeout, HeaderMap::new())
}

/// The same, from an SDK that has retried it `retries` times.
pub fn sdk_call(body: &str, timeout: Option<Duration>, retries: u32) -> Call {
    call_with(body, timeout, HeaderMap::from_iter([("x-stainless-retry-count".parse().unwrap(), retries.into())]))
}

fn call_with(body: &str, timeout: Option<Duration>, headers: HeaderMap) -> Call {
    let mut config = crate::config::from_text("", None, Some("http://127.0.0.1:9/v1".into())).unwrap();
    let (trace, endpoint) = (Trace::new(), Arc::new(Endpoint::chat()));
    let request = Request {
        id: fastrand::u64(..),
        endpoint: endpoint.clone(),
        headers,
        caller: Caller {
            client: None,
            agent: "default".into(),
            parent_agent: None,
            scope: [0; 32],
            credentials: Vec::new(),
        },
        priority: Default::default(),
        context_mode: None,
        holds_stream: false,
        idempotency_key: None,
        documents: Vec::new(),
        longest_silence: None,
        gives_up_at: timeout.map(|timeout| trace.started + timeout),
        trace,
        span: None,
        waiting: AtomicUsize::new(1),
        heartbeat: Default::default(),
    };
    let upstream = Upstream::new(config.upstreams.remove(0), None);
    Call::new(Arc::new(request), Target::new(Arc::new(upstream), endpoint), Payload::scan(body.to_owned().into()))
}

pub fn answer() -> Outcome {
    Ok(Reply::whole(StatusCode::OK, HeaderMap::new(), "{}".into()))
}

pub fn refusal(status: u16, retry_after: Option<u64>) -> Outcome {
    let headers = retry_after.map(|seconds| (http::header::RETRY_AFTER, seconds.into())).into_iter().collect();
    Err(Failure::upstream(status.try_into().unwrap(), headers, Default::default(), &[]))
}

/// The layers below, as one function.
pub fn below<Request, Fut>(respond: impl Fn(Request) -> Fut + Send + Sync + 'static) -> Next<Request>
where
    Request: Send + 'static,
    Fut: Future<Output = Outcome> + Send + 'static,
{
    let respond = Arc::new(respond);
    Next::new(tower::service_fn(move |request| -> OutcomeFuture { Box::pin(respond(request)) }))
}

/// Layers below that give these outcomes in order, and the times at which each was asked for.
pub fn script<Request: Send + 'static>(
    outcomes: impl IntoIterator<Item = Outcome>,
) -> (Next<Request>, Arc<Mutex<Vec<Instant>>>) {
    let (outcomes, called_at) = (Mutex::new(VecDeque::from_iter(outcomes)), Arc::new(Mutex::new(Vec::new())));
    let times = called_at.clone();
    let next = below(move |_| {
        times.lock().push(Instant::now());
        std::future::ready(outcomes.lock().pop_front().expect("one call too many"))
    });
    (next, called_at)
}

/// Layers below that are a method of `state`.
pub fn mock<State, Request, Fut>(state: &Arc<State>, respond: fn(Arc<State>, Request) -> Fut) -> Next<Request>
where
    State: Send + Sync + 'static,
    Request: Send + 'static,
    Fut: Future<Output = Outcome> + Send + 'static,
{
    let state = state.clone();
    below(move |request| respond(state.clone(), request))
}

/// Each chunk of a flow with the second at which it came, counted from `start`, and how the flow ended.
pub async fn drain(mut flow: Flow, start: Instant) -> (Vec<(u64, String)>, End) {
    let mut chunks = Vec::new();
    loop {
        match flow.next().await {
            Chunk::Data(chunk) => chunks.push((start.elapsed().as_secs(), String::from_utf8(chunk.into()).unwrap())),
            Chunk::End(end) => return (chunks, end),
        }
    }
}
