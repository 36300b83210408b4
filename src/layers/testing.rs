//! Calls and lower layers for tests that run on a paused clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::call::{Call, Caller, End, Failure, Flow, Handler, Next, Outcome, Reply, Request, Trace};
use crate::dialect::{Endpoint, Payload};
use crate::upstream::Upstream;

/// A chat call to an upstream with every setting at its default.
pub fn call(body: &str, patience: Option<Duration>) -> Call {
    call_with(body, patience, HeaderMap::new())
}

/// The same, from an SDK that has retried it `retries` times.
pub fn sdk_call(body: &str, patience: Option<Duration>, retries: u32) -> Call {
    call_with(body, patience, HeaderMap::from_iter([("x-stainless-retry-count".parse().unwrap(), retries.into())]))
}

fn call_with(body: &str, patience: Option<Duration>, headers: HeaderMap) -> Call {
    let mut config = crate::config::from_text("", None, Some("http://127.0.0.1:9/v1".into())).unwrap();
    let trace = Trace::new();
    let request = Request {
        id: fastrand::u64(..),
        endpoint: Endpoint::chat(),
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
        idempotency_key: None,
        gives_up_at: patience.map(|patience| trace.started + patience),
        trace,
        span: None,
        waiting: AtomicUsize::new(1),
        heartbeat: Default::default(),
    };
    let upstream = Upstream::new(config.upstreams.remove(0), None);
    Call::new(Arc::new(request), Payload::scan(body.to_owned().into()), Arc::new(upstream))
}

pub fn answer() -> Outcome {
    Ok(Reply::whole(StatusCode::OK, HeaderMap::new(), "{}".into()))
}

pub fn refusal(status: u16, retry_after: Option<u64>) -> Outcome {
    let headers = retry_after.map(|seconds| (http::header::RETRY_AFTER, seconds.into())).into_iter().collect();
    Err(Failure::upstream(status.try_into().unwrap(), headers, Default::default(), b""))
}

/// Gives its outcomes in order, and notes when each was asked for.
pub struct Script {
    outcomes: Mutex<VecDeque<Outcome>>,
    pub called_at: Mutex<Vec<Instant>>,
}

impl Script {
    pub fn new(outcomes: impl IntoIterator<Item = Outcome>) -> Arc<Self> {
        Arc::new(Self { outcomes: Mutex::new(outcomes.into_iter().collect()), called_at: Mutex::default() })
    }
}

impl Handler for Script {
    async fn call(&self, _: Call) -> Outcome {
        self.called_at.lock().push(Instant::now());
        self.outcomes.lock().pop_front().expect("one call too many")
    }
}

/// Each chunk of a flow with the second at which it came, counted from `start`, and how the flow ended.
pub async fn drain(mut flow: Flow, start: Instant) -> (Vec<(u64, String)>, End) {
    let mut chunks = Vec::new();
    loop {
        match flow.next().await {
            Next::Data(chunk) => chunks.push((start.elapsed().as_secs(), String::from_utf8(chunk.into()).unwrap())),
            Next::End(end) => return (chunks, end),
        }
    }
}
