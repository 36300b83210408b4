//! The guard on a stream. Text flows at once; from the first tool call on, events are held until the answer is whole.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use super::review::ModelOutput;
use super::{Guard, Judged, MAX_ANSWER, caller_timeout, delivery_deadline};
use crate::call::{Call, Chunk, End, Flow, Source, Stage};
use crate::dialect::{Progress, Signal, sse};
use crate::json::Node;

const LONGEST_HOLD: Duration = Duration::from_secs(30);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(5);
/// The longest silence that the guard adds to the upstream's own, or a quarter of the caller's timeout if that is less.
const ADDED_SILENCE: Duration = Duration::from_millis(500);

pub(super) fn wrap(guard: Arc<Guard>, call: Call, flow: Flow) -> Flow {
    Flow::new(Watching { flow, guard: Some((guard, call)) }, true)
}

/// Most streams call no tool, and pay only for this.
struct Watching {
    flow: Flow,
    guard: Option<(Arc<Guard>, Call)>,
}

impl Source for Watching {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk> {
        let next = ready!(self.flow.poll_next(context));
        let Chunk::Data(chunk) = next else { return Poll::Ready(next) };
        let Some((guard, call)) = self.guard.take_if(|_| self.flow.progress().calls_tool) else {
            return Poll::Ready(Chunk::Data(chunk));
        };
        let now = Instant::now();
        self.flow.replace_with(|flow| {
            let holding = Holding {
                added_silence: caller_timeout(&call)
                    .map_or(ADDED_SILENCE, |timeout| (timeout / 4).clamp(ADDED_SILENCE / 50, ADDED_SILENCE)),
                guard,
                call,
                flow,
                unsorted: Some(chunk),
                held: BytesMut::new(),
                release_at: now + LONGEST_HOLD,
                sent_at: now,
                owes_keep_alive: true,
                state: State::Gathering,
            };
            Flow::staged(holding, true)
        });
        self.flow.poll_next(context)
    }

    fn progress(&self) -> Progress {
        self.flow.progress()
    }
}

struct Holding {
    guard: Arc<Guard>,
    call: Call,
    flow: Flow,
    unsorted: Option<Bytes>,
    held: BytesMut,
    release_at: Instant,
    added_silence: Duration,
    sent_at: Instant,
    /// Without the guard, the caller would have received something since `sent_at`.
    owes_keep_alive: bool,
    state: State,
}

enum State {
    Gathering,
    Judging(BoxFuture<'static, Judged>),
    Released,
}

impl Stage for Holding {
    async fn next(&mut self) -> Chunk {
        loop {
            if let Some(text) = self.unsorted.take().map(|chunk| self.sort(&chunk)).filter(|text| !text.is_empty()) {
                (self.sent_at, self.owes_keep_alive) = (Instant::now(), false);
                return Chunk::Data(text.into());
            }
            let now = Instant::now();
            let is_owed = self.owes_keep_alive || matches!(self.state, State::Judging(_));
            let keep_alive_at = self.sent_at + if is_owed { self.added_silence } else { KEEP_ALIVE_EVERY };
            match &mut self.state {
                State::Released => return self.flow.next().await,
                State::Gathering if now >= self.release_at || self.held.len() > MAX_ANSWER => {
                    return self.release(None);
                }
                _ if now >= keep_alive_at => {
                    (self.sent_at, self.owes_keep_alive) = (now, false);
                    return Chunk::Data(Bytes::from_static(self.call.dialect().keep_alive()));
                }
                State::Gathering => match timeout_at(keep_alive_at.min(self.release_at), self.flow.next()).await {
                    Ok(Chunk::Data(chunk)) => (self.unsorted, self.owes_keep_alive) = (Some(chunk), true),
                    Ok(Chunk::End(End::Complete)) => self.begin_judging(),
                    Ok(Chunk::End(_)) => return self.release(None),
                    Err(_) => {}
                },
                State::Judging(judging) => {
                    if let Ok(judged) = timeout_at(keep_alive_at, judging).await {
                        return self.release(Some(judged.bytes));
                    }
                }
            }
        }
    }

    fn progress(&self) -> Progress {
        let mut progress = self.flow.progress();
        progress.finished &= matches!(self.state, State::Released);
        progress
    }
}

impl Holding {
    /// Holds what has to wait, and returns the rest.
    fn sort(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut passing = Vec::new();
        for event in sse::events(chunk) {
            match self.call.dialect().read_event(Node::new(&event.data), &mut Progress::default()) {
                Signal::ToolCall => self.held.extend_from_slice(event.raw),
                signal if signal == Signal::Text || self.held.is_empty() => passing.extend_from_slice(event.raw),
                _ => self.held.extend_from_slice(event.raw),
            }
        }
        passing
    }

    fn begin_judging(&mut self) {
        let (guard, call, progress) = (self.guard.clone(), self.call.clone(), self.flow.progress());
        let answer = ModelOutput { bytes: Bytes::copy_from_slice(&self.held), is_events: true };
        // A caller that is still here after its timeout times only silences.
        let timeout = delivery_deadline(&call).filter(|_| call.request.gives_up_at > Some(Instant::now()));
        let deadline = timeout.map_or(self.release_at, |timeout| timeout.min(self.release_at));
        self.state = State::Judging(Box::pin(async move {
            guard.judge(&call, answer, progress.usage, (!progress.ran_hosted_tool).then_some(deadline)).await
        }));
    }

    fn release(&mut self, judged: Option<Bytes>) -> Chunk {
        if judged.is_none() && !self.flow.progress().failed {
            self.guard.telemetry.metrics.tool_calls.with_label_values(&["unguarded"]).inc();
            self.call.trace().note(crate::telemetry::Step::ToolGuard { result: "unguarded" });
        }
        self.state = State::Released;
        let held = std::mem::take(&mut self.held);
        Chunk::Data(judged.unwrap_or_else(|| held.freeze()))
    }
}
