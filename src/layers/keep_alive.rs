//! Keeps a caller from timing out on a slow reply: with the blank lines that the upstream sends before a whole one, and
//! with keep-alives of its own while a stream is held whole.
//!
//! The reply's head goes out only when the caller cannot wait longer. The layers below work on as before, so the
//! answer is still checked, retried and metered; only its status can no longer change.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tokio::time::{Instant, timeout, timeout_at};

use crate::call::{Body, Call, Chunk, End, Flow, Outcome, Reply, Request, Source, Stage};
use crate::dialect::Progress;
use crate::layers::support::async_layer::Next;
use crate::layers::translate::failure_event;

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(5);

pub struct KeepAlive {
    pub next: Next,
}

impl KeepAlive {
    pub async fn call(&self, call: Call) -> Outcome {
        let request = call.request.clone();
        let mut outcome = self.next.run(call);
        if request.holds_stream {
            return Box::pin(while_held(request, outcome)).await;
        }
        let outcome_or_beat = std::future::poll_fn(|context| match outcome.poll_unpin(context) {
            Poll::Pending if request.heartbeat.take() => Poll::Ready(None),
            polled => polled.map(Some),
        });
        if let Some(outcome) = outcome_or_beat.await {
            return outcome;
        }
        if let Ok(outcome) = Box::pin(timeout_at(request.hold_until(), &mut outcome)).await {
            return outcome;
        }
        let headers = request.heartbeat.take_headers();
        let late = LateReply { request, state: State::Waiting(outcome), owes_beat: true };
        Ok(Reply { status: StatusCode::OK, headers, body: Body::Flow(Flow::new(late, false)) })
    }
}

async fn while_held(request: Arc<Request>, mut outcome: BoxFuture<'static, Outcome>) -> Outcome {
    let hold_for = request.hold_until().saturating_duration_since(Instant::now());
    if let Ok(outcome) = timeout(hold_for, &mut outcome).await {
        return outcome;
    }
    let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"))]);
    let every = (hold_for / 2).clamp(KEEP_ALIVE_EVERY / 100, KEEP_ALIVE_EVERY);
    let held = HeldStream { request, state: State::Waiting(outcome), every, due: Instant::now() };
    Ok(Reply { status: StatusCode::OK, headers, body: Body::Flow(Flow::staged(held, true)) })
}

struct HeldStream {
    request: Arc<Request>,
    state: State,
    every: Duration,
    due: Instant,
}

impl Stage for HeldStream {
    async fn next(&mut self) -> Chunk {
        let dialect = self.request.endpoint.dialect;
        let outcome = match &mut self.state {
            State::Waiting(outcome) => timeout_at(self.due, outcome).await,
            State::Flowing(flow) => return flow.next().await,
            State::Over(end) => return Chunk::End(*end),
        };
        let (state, bytes) = match outcome {
            Err(_) => {
                self.due = Instant::now() + self.every;
                return Chunk::Data(Bytes::from_static(dialect.keep_alive()));
            }
            Ok(Ok(Reply { body: Body::Flow(flow), .. })) => {
                (State::Flowing(flow), Bytes::from_static(dialect.keep_alive()))
            }
            Ok(Ok(Reply { body: Body::Whole { bytes, .. }, .. })) => (State::Over(End::Complete), bytes),
            Ok(Err(failure)) => (State::Over(End::Failed), failure_event(&failure, &self.request)),
        };
        self.state = state;
        Chunk::Data(bytes)
    }

    fn progress(&self) -> Progress {
        self.state.progress()
    }
}

struct LateReply {
    request: Arc<Request>,
    state: State,
    owes_beat: bool,
}

enum State {
    Waiting(BoxFuture<'static, Outcome>),
    Flowing(Flow),
    Over(End),
}

impl Source for LateReply {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk> {
        let outcome = match &mut self.state {
            State::Waiting(outcome) => outcome.poll_unpin(context),
            State::Flowing(flow) => return flow.poll_next(context),
            State::Over(end) => return Poll::Ready(Chunk::End(*end)),
        };
        let (end, bytes) = match outcome {
            Poll::Pending if self.request.heartbeat.take() | std::mem::take(&mut self.owes_beat) => {
                return Poll::Ready(Chunk::Data(Bytes::from_static(b"\n")));
            }
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Ok(Reply { body: Body::Flow(flow), .. })) => {
                self.state = State::Flowing(flow);
                return self.poll_next(context);
            }
            Poll::Ready(Ok(Reply { body: Body::Whole { bytes, .. }, .. })) => (End::Complete, bytes),
            // The 200 has already been sent, so only a broken connection makes an SDK raise an error or retry.
            Poll::Ready(Err(failure)) => (End::Broken, failure.into_body(self.request.endpoint.dialect)),
        };
        self.state = State::Over(end);
        Poll::Ready(Chunk::Data(bytes))
    }

    fn progress(&self) -> Progress {
        self.state.progress()
    }
}

impl State {
    fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        match self {
            State::Flowing(flow) => return flow.progress(),
            State::Over(end) => (progress.finished, progress.failed) = (*end == End::Complete, *end != End::Complete),
            State::Waiting(_) => {}
        }
        progress
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::layers::testing::{answer, call, drain, mock, refusal};

    /// Beats each second for so many seconds, and then answers with this status.
    struct Beating(u64, u16);

    impl Beating {
        async fn call(self: Arc<Self>, call: Call) -> Outcome {
            for _ in 0..self.0 {
                call.request.heartbeat.beat(&HeaderMap::new());
                sleep(Duration::from_secs(1)).await;
            }
            if self.1 == 200 { answer() } else { refusal(self.1, None) }
        }
    }

    async fn under_a_five_second_timeout(upstream: Beating) -> Option<(Vec<(u64, String)>, End)> {
        let (start, layer) = (Instant::now(), KeepAlive { next: mock(&Arc::new(upstream), Beating::call) });
        match layer.call(call("{}", Some(Duration::from_secs(5)))).await.ok()?.body {
            Body::Flow(flow) => Some(drain(flow, start).await),
            Body::Whole { .. } => None,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn blank_lines_go_out_from_half_the_callers_timeout() {
        assert_eq!(under_a_five_second_timeout(Beating(2, 200)).await, None);
        let expected = [(2, "\n"), (3, "\n"), (4, "\n"), (5, "{}")].map(|(at, text)| (at, text.to_owned()));
        assert_eq!(under_a_five_second_timeout(Beating(5, 200)).await, Some((expected.into(), End::Complete)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_failure_never_ends_as_an_answer() {
        assert_eq!(under_a_five_second_timeout(Beating(5, 503)).await.unwrap().1, End::Broken);
        assert_eq!(under_a_five_second_timeout(Beating(5, 400)).await.unwrap().1, End::Broken);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_is_held_whole_is_kept_alive_and_a_late_failure_is_its_last_event() {
        let (start, mut call) = (Instant::now(), call("{}", Some(Duration::from_secs(8))));
        call.request_mut().holds_stream = true;
        let reply = KeepAlive { next: mock(&Arc::new(Beating(9, 503)), Beating::call) }.call(call).await;
        let Body::Flow(flow) = reply.ok().unwrap().body else { panic!("the reply is whole") };
        let (chunks, end) = drain(flow, start).await;
        assert_eq!((Vec::from_iter(chunks.iter().map(|(second, _)| *second)), end), (vec![4, 6, 8, 9], End::Failed));
        assert!(chunks[2].1.starts_with(": keep-alive") && chunks[3].1.starts_with(r#"data: {"error""#), "{chunks:?}");
    }
}
