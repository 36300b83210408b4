//! An event stream from the upstream.
//!
//! The stream commits at its first content, or when the caller cannot be kept waiting. Until then its preamble is held
//! and any failure is a failed attempt. Afterwards whole events pass as they come, and a stream that stops short ends
//! in an error event. For `X-Outrigger-Stream: whole` it commits only at its end.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::response::Parts;
use tokio::time::timeout_at;

use super::download::Download;
use super::failures::{aborted, bad_response, classify, window_is_full};
use super::report;
use crate::call::{Body, Buffers, Call, Chunk, End, Failure, Flow, Outcome, Reply, Request, Source, redact};
use crate::config;
use crate::dialect::sse::{self, Framer};
use crate::dialect::{self, Dialect, EventTemplate, Progress, ReplyKind, Signal};
use crate::json::{self, Node};
use crate::units::Usage;

const MAX_PREAMBLE: usize = 4 << 20;
/// An event can hold a whole generated image.
const MAX_EVENT: usize = 64 << 20;
const MAX_HELD_STREAM: usize = 64 << 20;

pub async fn open(call: &Call, hide_usage: bool, head: Parts, download: Download, buffers: &Buffers) -> Outcome {
    let mut events = Events {
        download,
        request: call.request.clone(),
        dialect: call.dialect(),
        framer: Framer::default(),
        progress: Progress::default(),
        hide_usage,
        template: None,
        opening: Opening::Preamble,
        ready: None,
        is_over: false,
        cut: None,
        has_content: false,
        usage_report: None,
        error: None,
        model: call.payload.model.clone(),
        settings: call.target.model.clone(),
        credential: if call.forwards_credentials() { call.request.caller.number() } else { 0 },
    };
    let (deadline, mut held) = (call.request.hold_until(), BytesMut::new());
    while matches!(events.opening, Opening::Preamble) && held.len() < MAX_PREAMBLE {
        let Ok(read) = timeout_at(deadline, std::future::poll_fn(|context| events.poll_events(context))).await else {
            break;
        };
        match read? {
            Some(chunk) if held.is_empty() && matches!(events.opening, Opening::Committed) => {
                events.ready = Some(chunk)
            }
            Some(chunk) => held.extend_from_slice(&chunk),
            None => {
                // A body labelled as a stream may really be a JSON reply, a JSON error or a web page.
                held.extend_from_slice(&events.framer.take_partial());
                if matches!(held.trim_ascii_start().first(), Some(b'{' | b'<')) {
                    let whole = dialect::read_whole(events.dialect, call.endpoint().kind, &held);
                    return classify(call, head, held.freeze(), whole);
                }
                return Err(bad_response(&call.target.upstream, "ended its stream before any content"));
            }
        }
    }
    if let Opening::Aborted(data) = &events.opening {
        // Read as a whole reply, the event may turn out to be an error with a meaning of its own.
        return match dialect::read_whole(events.dialect, call.endpoint().kind, data) {
            _ if dialect::is_bare_overflow(Node::new(data)) => Err(window_is_full().billed(events.progress.usage)),
            whole @ ReplyKind::Error => classify(call, head, data.clone().into(), whole),
            _ => {
                Err(bad_response(&call.target.upstream, &events.cut.unwrap_or_default()).billed(events.progress.usage))
            }
        };
    }
    if let Opening::Failed = events.opening {
        return Err(Failure::upstream(head.status, head.headers, held.freeze(), &call.target.upstream.settings.errors));
    }
    events.opening = Opening::Committed;
    if !held.is_empty() {
        events.ready = Some(held.freeze());
    }
    if call.request.holds_stream && call.may_resend() {
        Box::pin(hold_to_the_end(call, &head, &mut events, buffers)).await?;
    }
    Ok(Reply { status: head.status, headers: head.headers, body: Body::Flow(Flow::new(events, true)) })
}

/// Reads the rest of the stream ahead, so that a cut is only a failed attempt. It stops early if the stream is too
/// large to hold, or once the provider has run a tool, which a second attempt would run again.
async fn hold_to_the_end(call: &Call, head: &Parts, events: &mut Events, buffers: &Buffers) -> Result<(), Failure> {
    let mut held = buffers.collector(0);
    held.push(events.ready.take().unwrap_or_default());
    while held.len() < MAX_HELD_STREAM && !events.progress.ran_hosted_tool {
        let read = std::future::poll_fn(|context| events.poll_events(context)).await;
        let Progress { finished, usage, output_bytes, .. } = events.progress;
        let failure = match (read, events.error.take()) {
            (_, Some(error)) => {
                Failure::upstream(head.status, head.headers.clone(), error, &call.target.upstream.settings.errors)
            }
            (Ok(Some(chunk)), _) => {
                held.push(chunk);
                continue;
            }
            _ if finished => break,
            (Ok(None), _) => events.cut_short(),
            (Err(failure), _) => failure,
        };
        let reported = usage.unwrap_or_else(|| Usage { input: call.payload.rough_tokens(), ..Usage::default() });
        return Err(failure.billed(Some(Usage {
            output: reported.output.max(output_bytes / 4),
            estimated: true,
            ..reported
        })));
    }
    events.ready = Some(held.finish()).filter(|held| !held.is_empty());
    Ok(())
}

enum Opening {
    Preamble,
    Failed,
    /// Holds the data of the event that aborted the answer.
    Aborted(Vec<u8>),
    Committed,
}

struct Events {
    download: Download,
    request: Arc<Request>,
    dialect: &'static dyn Dialect,
    framer: Framer,
    progress: Progress,
    hide_usage: bool,
    /// The template of the latest event, if that event held only text.
    template: Option<EventTemplate>,
    opening: Opening,
    /// Events that were read before the stream committed, to be sent first.
    ready: Option<Bytes>,
    /// The upstream has nothing more to give.
    is_over: bool,
    /// Why the answer is incomplete, if an event showed that it is. That event and the rest are left out.
    cut: Option<String>,
    has_content: bool,
    /// The last event whose usage was itemised.
    usage_report: Option<Bytes>,
    /// The first error event.
    error: Option<Bytes>,
    model: Option<Arc<str>>,
    settings: Option<Arc<config::Model>>,
    credential: u64,
}

impl Events {
    /// The next whole events; `None` at the end of the body.
    fn poll_events(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        while !self.is_over {
            let whole = match ready!(self.download.poll_chunk(context))? {
                Some(chunk) => match self.framer.push(chunk) {
                    whole if whole.is_empty() => self.framer.take_comments(),
                    whole => whole,
                },
                None => {
                    self.is_over = true;
                    self.unterminated_last_event()
                }
            };
            if self.framer.partial_len() > MAX_EVENT {
                return Poll::Ready(Err(bad_response(&self.download.upstream, "sent an event larger than 64 MiB")));
            }
            let shown = self.inspect(whole);
            if !shown.is_empty() || matches!(self.opening, Opening::Aborted(_)) {
                return Poll::Ready(Ok(Some(shown)));
            }
        }
        Poll::Ready(Ok(None))
    }

    /// Some servers leave out the last blank line. An otherwise complete event that ends the answer is accepted.
    fn unterminated_last_event(&mut self) -> Bytes {
        let rest = self.framer.take_partial();
        let mut progress = self.progress;
        let is_last = sse::events(&rest).any(|event| {
            let signal = self.dialect.read_event(Node::new(&event.data), &mut progress);
            let is_whole = json::is_valid(&event.data) || event.data.trim_ascii() == b"[DONE]";
            is_whole && (progress.finished || progress.failed || signal == Signal::Aborted)
        });
        match () {
            () if !is_last => self.framer.push(rest).slice(..0),
            // An SDK drops an event with no blank line, which matters only if it is an error.
            () if progress.failed => [&rest[..], b"\n\n"].concat().into(),
            () => rest,
        }
    }

    /// Why the answer is incomplete, if the event just read shows that it is.
    fn shortfall(&self, data: &[u8], signal: Signal, before: Progress) -> Option<String> {
        if signal == Signal::Aborted {
            return Some(aborted(data));
        }
        let has_ended = self.progress.finished && !before.finished && !self.progress.failed;
        if has_ended && matches!(self.opening, Opening::Preamble) && dialect::is_bare_overflow(Node::new(data)) {
            return Some("found its context window full".into());
        }
        let (habits, model) = (&self.download.upstream.state.finish_reasons, self.model.as_deref().unwrap_or_default());
        let has_reason = !self.progress.lacks_finish_reason;
        // A stream with neither content nor a finish reason has failed, so it does not count towards the model's score.
        let is_empty = !has_reason && !self.has_content;
        (has_ended && (is_empty || !habits.is_whole((model, self.credential), self.progress.calls_tool, has_reason)))
            .then(|| "ended its stream with no finish reason".into())
    }

    fn cut_short(&self) -> Failure {
        bad_response(
            &self.download.upstream,
            self.cut.as_deref().unwrap_or("ended its stream in the middle of the answer"),
        )
    }

    /// Reads each event, and leaves out those that the caller did not ask for.
    fn inspect(&mut self, whole: Bytes) -> Bytes {
        let (mut shown, mut offset): (Option<Vec<u8>>, usize) = (None, 0);
        loop {
            let alike =
                self.template.as_ref().map_or(0, |template| template.skip(&whole[offset..], &mut self.progress));
            shown.iter_mut().for_each(|shown| shown.extend_from_slice(&whole[offset..][..alike]));
            offset += alike;
            let Some(event) = sse::events(&whole[offset..]).next() else { break };
            let (data, before) = (Node::new(&event.data), self.progress);
            let signal =
                if data.is_missing() { Signal::Preamble } else { self.dialect.read_event(data, &mut self.progress) };
            self.cut = self.shortfall(&event.data, signal, before);
            if self.cut.is_some() {
                (self.progress.finished, self.is_over) = (false, true);
                if matches!(self.opening, Opening::Preamble) {
                    self.opening = Opening::Aborted(event.data.to_vec());
                }
                shown.get_or_insert_with(|| whole[..offset].to_vec());
                break;
            }
            if self.progress.usage.is_some_and(|usage| usage.is_itemised) && self.dialect.usage_node(data).is_set() {
                self.usage_report = Some(Bytes::copy_from_slice(data.raw()));
            }
            if signal == Signal::Error && self.error.is_none() {
                self.error = Some(Bytes::copy_from_slice(event.raw));
            }
            self.progress.calls_tool |= signal == Signal::ToolCall;
            let is_content = matches!(signal, Signal::Text | Signal::Content);
            self.has_content |= is_content || signal == Signal::ToolCall;
            self.template =
                is_content.then(|| EventTemplate::of(self.dialect, &event, before, self.progress)).flatten();
            match (&self.opening, signal) {
                (Opening::Preamble, Signal::Error) => self.opening = Opening::Failed,
                (Opening::Preamble, Signal::Text | Signal::Content | Signal::ToolCall) => {
                    self.opening = Opening::Committed
                }
                _ => {}
            }
            if signal == Signal::Usage && self.hide_usage {
                shown.get_or_insert_with(|| whole[..offset].to_vec());
            } else if let Some(shown) = &mut shown {
                shown.extend_from_slice(event.raw);
            }
            offset += event.raw.len();
        }
        let mut shown = shown.map_or(whole, Bytes::from);
        if self.progress.failed {
            self.redact(&mut shown);
        }
        if self.progress.closed || self.progress.failed {
            self.download.expect_end();
        }
        shown
    }

    fn redact(&self, text: &mut Bytes) {
        let of_model = self.settings.iter().flat_map(|model| model.overrides.header_values());
        redact(text, self.download.upstream.secrets().chain(of_model));
    }

    /// The attempt was recorded as a success when the stream committed, so its error is added afterwards.
    fn record_error(&mut self) {
        let Some(event) = self.error.take() else { return };
        let error = report::upstream_error(&self.request, &event, |body| self.redact(body));
        self.request.trace.record().add_stream_error(&self.download.upstream.name, error);
    }
}

impl Source for Events {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk> {
        let read = match self.ready.take() {
            Some(chunk) => Ok(Some(chunk)),
            None => ready!(self.poll_events(context)),
        };
        // At once, since an SDK hangs up when it reads an error event.
        self.record_error();
        let failure = match read {
            Ok(Some(chunk)) => return Poll::Ready(Chunk::Data(chunk)),
            _ if self.progress.failed => return Poll::Ready(Chunk::End(End::Failed)),
            _ if self.progress.finished => return Poll::Ready(Chunk::End(End::Complete)),
            Ok(None) => self.cut_short(),
            Err(failure) => failure,
        };
        (self.is_over, self.progress.failed) = (true, true);
        self.request.trace.record().cut_cause = failure.own.as_ref().map(|(_, message)| message.clone());
        Poll::Ready(Chunk::Data(failure.into_event(self.dialect)))
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn usage_report(&self) -> Option<Bytes> {
        self.usage_report.clone()
    }
}
