//! The guard on a stream. Text flows at once; from the first tool call on, events are held until the answer is whole.
//! So is text from where it turns into the markup of a call.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use tokio::time::{Instant, timeout_at};

use super::review::ModelOutput;
use super::{Guard, GuardedReply, MAX_ANSWER, caller_timeout, delivery_deadline, lost_calls};
use crate::call::{Call, Chunk, End, Flow, Source, Stage};
use crate::dialect::fault::{self, Fault};
use crate::dialect::tool_markup::Scanner;
use crate::dialect::{self, Progress, Signal, recovery, sse};
use crate::json::Node;
use crate::providers::Finish;

const LONGEST_HOLD: Duration = Duration::from_secs(30);
const LEAD_CHUNKS: usize = 16;
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(5);
/// The longest silence that the guard adds to the upstream's own, or a quarter of the caller's timeout if that is less.
const ADDED_SILENCE: Duration = Duration::from_millis(500);

pub(super) fn wrap(guard: Arc<Guard>, call: Call, flow: Flow, may_ask: bool) -> Flow {
    Flow::new(
        Watching {
            flow,
            may_lose_calls: lost_calls::is_possible(&call),
            may_ask,
            latest: VecDeque::new(),
            guard: Some((guard, call)),
        },
        true,
    )
}

/// Passes a stream through until it needs holding. Most streams call no tool, and pay only for this.
struct Watching {
    flow: Flow,
    may_lose_calls: bool,
    /// The chunks that have passed, newest first.
    latest: VecDeque<Bytes>,
    may_ask: bool,
    guard: Option<(Arc<Guard>, Call)>,
}

/// Markup has to be told from a quotation of it, so text is followed from its first backtick too.
fn may_lose_a_call(chunk: &[u8], progress: Progress) -> bool {
    progress.failed
        || lost_calls::may_hold_markup(chunk)
        || memchr::memchr2(b'`', b'~', chunk).is_some()
        || (progress.finished && dialect::may_be_dropped_call(chunk))
}

impl Source for Watching {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk> {
        let next = ready!(self.flow.poll_next(context));
        let Chunk::Data(chunk) = next else { return Poll::Ready(next) };
        let needs_holding = |_: &mut _| {
            let progress = self.flow.progress();
            progress.calls_tool || (self.may_lose_calls && may_lose_a_call(&chunk, progress))
        };
        let Some((guard, call)) = self.guard.take_if(needs_holding) else {
            if self.may_lose_calls && self.guard.is_some() {
                self.latest.truncate(LEAD_CHUNKS - 1);
                self.latest.push_front(chunk.clone());
            }
            return Poll::Ready(Chunk::Data(chunk));
        };
        let may_ask = self.may_ask;
        let tool_markup = self.may_lose_calls.then(|| Leaks::after(self.latest.drain(..).rev(), &call));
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
                release_at: None,
                holds_text: false,
                tool_markup,
                lost: None,
                may_ask,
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
    /// The end of the hold, timed from a tool call's first event. Markup is useless as text, so its hold has no limit.
    release_at: Option<Instant>,
    /// Later text must not overtake text that is held.
    holds_text: bool,
    tool_markup: Option<Leaks>,
    lost: Option<Lost>,
    may_ask: bool,
    added_silence: Duration,
    sent_at: Instant,
    /// Without the guard, the caller would have received something since `sent_at`.
    owes_keep_alive: bool,
    state: State,
}

struct Leaks {
    scanner: Scanner,
    tools: Vec<String>,
}

impl Leaks {
    /// Primes the scanner with the chunks already `passed` to the caller, which show how any markup is introduced.
    fn after(passed: impl Iterator<Item = Bytes>, call: &Call) -> Self {
        let (mut scanner, tools) = (Scanner::default(), lost_calls::tool_names(call));
        for chunk in passed {
            sse::events(&chunk).for_each(|event| scanner.push(&recovery::text(Node::new(&event.data)), &tools));
        }
        Self { scanner, tools }
    }
}

/// How the provider said that it lost the model's call.
enum Lost {
    Dropped,
    /// Holds the error event.
    Refused(Bytes),
}

enum State {
    Gathering,
    Judging(BoxFuture<'static, GuardedReply>),
    Released,
    /// The stream ended in an error, and a second answer has taken that error's place.
    Replaced,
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
                State::Replaced => return Chunk::End(End::Complete),
                State::Gathering if self.held.is_empty() => match self.flow.next().await {
                    Chunk::Data(chunk) => (self.unsorted, self.owes_keep_alive) = (Some(chunk), true),
                    end => return end,
                },
                State::Gathering
                    if self.release_at.is_some_and(|limit| now >= limit) || self.held.len() > MAX_ANSWER =>
                {
                    return self.release(None);
                }
                _ if now >= keep_alive_at => {
                    (self.sent_at, self.owes_keep_alive) = (now, false);
                    return Chunk::Data(Bytes::from_static(self.call.dialect().keep_alive()));
                }
                State::Gathering => {
                    match timeout_at(keep_alive_at.min(self.release_at.unwrap_or(keep_alive_at)), self.flow.next())
                        .await
                    {
                        Ok(Chunk::Data(chunk)) => (self.unsorted, self.owes_keep_alive) = (Some(chunk), true),
                        Ok(Chunk::End(End::Complete)) => self.begin_judging(),
                        Ok(Chunk::End(_)) if matches!(self.lost, Some(Lost::Refused(_))) => self.begin_judging(),
                        Ok(Chunk::End(_)) => return self.release(None),
                        Err(_) => {}
                    }
                }
                State::Judging(judging) => {
                    if let Ok(judged) = timeout_at(keep_alive_at, judging).await {
                        if judged.result == Some("reasked") && matches!(self.lost, Some(Lost::Refused(_))) {
                            self.state = State::Replaced;
                            return Chunk::Data(judged.bytes);
                        }
                        return self.release(Some(judged.bytes));
                    }
                }
            }
        }
    }

    fn progress(&self) -> Progress {
        let mut progress = self.flow.progress();
        match self.state {
            State::Replaced => (progress.finished, progress.failed) = (true, false),
            State::Released => {}
            State::Gathering | State::Judging(_) => progress.finished &= self.held.is_empty(),
        }
        progress
    }
}

impl Holding {
    /// Holds what has to wait, and returns the rest.
    fn sort(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut passing = Vec::new();
        for event in sse::events(chunk) {
            let data = Node::new(&event.data);
            let signal = self.call.dialect().read_event(data, &mut Progress::default());
            if signal == Signal::ToolCall {
                self.release_at.get_or_insert_with(|| Instant::now() + LONGEST_HOLD);
            }
            let is_suspect = self.follow(data, signal, event.raw);
            let has_call = self.release_at.is_some() || self.lost.is_some();
            if !(is_suspect || has_call) {
                // What was held turned out to be text.
                passing.extend_from_slice(&self.held.split());
            }
            let overtakes = signal == Signal::Text && !is_suspect && !self.holds_text;
            match signal != Signal::ToolCall && !is_suspect && (self.held.is_empty() || overtakes) {
                true => passing.extend_from_slice(event.raw),
                false => self.held.extend_from_slice(event.raw),
            }
            self.holds_text = !self.held.is_empty() && (self.holds_text || is_suspect);
        }
        passing
    }

    /// Tells whether this event may be part of a lost call.
    fn follow(&mut self, data: Node, signal: Signal, raw: &[u8]) -> bool {
        let Some(Leaks { scanner, tools }) = &mut self.tool_markup else { return false };
        scanner.push(&recovery::text(data), tools);
        let rules = &self.call.target.upstream.settings.errors;
        if signal == Signal::Error
            && fault::classify(StatusCode::OK, &HeaderMap::new(), raw, rules) == Fault::BadToolCall
        {
            self.lost = Some(Lost::Refused(Bytes::copy_from_slice(raw)));
        } else if signal == Signal::Content && recovery::finish_of(data) == Some(Finish::BadToolCall) {
            self.lost = Some(Lost::Dropped);
        }
        scanner.is_pending() || self.lost.is_some()
    }

    fn begin_judging(&mut self) {
        let (guard, call, progress) = (self.guard.clone(), self.call.clone(), self.flow.progress());
        let answer = ModelOutput::new(Bytes::copy_from_slice(&self.held), true);
        // A caller still connected after its timeout must be timing only silences, so it sets no deadline.
        let timeout = delivery_deadline(&call).filter(|_| call.request.gives_up_at > Some(Instant::now()));
        let limit = self.release_at.unwrap_or_else(|| Instant::now() + LONGEST_HOLD);
        let deadline = Some(timeout.map_or(limit, |timeout| timeout.min(limit)))
            .filter(|_| self.may_ask && !progress.ran_hosted_tool);
        let markup = self.tool_markup.as_ref().and_then(|tool_markup| tool_markup.scanner.markup()).map(String::from);
        // A stream that has whole calls beside the lost one is left as it is, so that none is made twice.
        let lost = self.lost.as_ref().filter(|_| self.release_at.is_none()).map(|lost| match lost {
            Lost::Refused(error) => Some(error.clone()),
            Lost::Dropped => None,
        });
        let deadline = deadline.filter(|_| lost.is_some() || self.lost.is_none());
        self.state = State::Judging(Box::pin(async move {
            if let Some(error) = lost {
                return guard.replace_lost_call(&call, answer, error, progress.usage, deadline).await;
            }
            let recovered = markup.and_then(|markup| lost_calls::from_markup(&call, &answer, &markup));
            guard.judge(&call, recovered.unwrap_or(answer), progress.usage, deadline).await
        }));
    }

    fn release(&mut self, judged: Option<Bytes>) -> Chunk {
        if judged.is_none() && !self.flow.progress().failed {
            self.guard.report(&self.call, "unguarded");
        }
        self.state = State::Released;
        let held = std::mem::take(&mut self.held);
        Chunk::Data(judged.unwrap_or_else(|| held.freeze()))
    }
}
