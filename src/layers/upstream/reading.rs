//! Reads an upstream's reply: whole where the layers must look at it, else as it comes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Method, StatusCode, header};
use http_body::Body as _;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{bad_response, causes, events, timed_out};
use crate::call::{Body, Buffers, Call, End, Failure, Flow, MAX_HELD_REPLY, Next, Outcome, Reply, Source};
use crate::dialect::{self, Kind, Progress, Whole, sse};
use crate::encoding::Encoding;
use crate::upstream::{CLOSING_TIME, ReplyBody, Upstream};

/// A reply's body, with a limit on each silence.
pub struct Download {
    pub upstream: Arc<Upstream>,
    body: ReplyBody,
    /// Read already, and given again first.
    pub unread: Option<Bytes>,
    patience: Duration,
    /// For the first chunk only. Later deadlines are set when a wait begins.
    deadline: Option<Instant>,
    /// Made only if a chunk has to be waited for.
    timer: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

impl Download {
    /// `None` at the end of the body.
    pub fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        if let Some(chunk) = self.unread.take() {
            return Poll::Ready(Ok(Some(chunk)));
        }
        while !self.body.is_end_stream() {
            match Pin::new(&mut self.body).poll_frame(context) {
                Poll::Ready(None) => break,
                Poll::Ready(Some(Err(error))) => {
                    return Poll::Ready(Err(bad_response(
                        &self.upstream,
                        &format!("broke off its reply ({})", causes(&error)),
                    )));
                }
                Poll::Ready(Some(Ok(frame))) => {
                    if let Some(chunk) = frame.into_data().ok().filter(|chunk| !chunk.is_empty()) {
                        (self.deadline, self.is_waiting) = (None, false);
                        return Poll::Ready(Ok(Some(chunk)));
                    }
                }
                Poll::Pending => {
                    ready!(self.poll_timer(context));
                    let setting = if self.deadline.is_some() { "first_byte_timeout" } else { "idle_timeout" };
                    return Poll::Ready(Err(timed_out(&self.upstream, setting)));
                }
            }
        }
        Poll::Ready(Ok(None))
    }

    /// The last event has come.
    pub fn expect_end(&mut self) {
        self.patience = self.patience.min(CLOSING_TIME);
        self.body.expect_end();
    }

    fn poll_timer(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !std::mem::replace(&mut self.is_waiting, true) {
            let deadline = self.deadline.unwrap_or_else(|| Instant::now() + self.patience);
            match &mut self.timer {
                Some(timer) => timer.as_mut().reset(deadline),
                None => self.timer = Some(Box::pin(sleep_until(deadline))),
            }
        }
        self.timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context))
    }

    async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        std::future::poll_fn(|context| self.poll_chunk(context)).await
    }

    async fn whole(&mut self, buffers: &Buffers) -> Result<Bytes, Failure> {
        let mut collector = buffers.collector((self.body.size_hint().lower() as usize).min(MAX_HELD_REPLY));
        while let Some(chunk) = self.chunk().await? {
            collector.push(chunk);
            if collector.len() > MAX_HELD_REPLY {
                return Err(too_large(&self.upstream));
            }
        }
        Ok(collector.finish())
    }
}

pub async fn read(call: &Call, response: http::Response<ReplyBody>, deadline: Instant, buffers: &Buffers) -> Outcome {
    let (mut head, body) = response.into_parts();
    crate::layers::remove_hop_by_hop(&mut head.headers);
    let (upstream, endpoint) = (call.upstream.clone(), call.endpoint());
    let patience = upstream.settings.idle_timeout;
    let mut download =
        Download { upstream, body, unread: None, patience, deadline: Some(deadline), timer: None, is_waiting: false };
    let (is_success, encoding) = (head.status.is_success(), Encoding::of(&head.headers));
    let is_inspected = endpoint.kind.is_metered() || endpoint.kind == Kind::Models;
    let says_events = content_type_is(&head.headers, "text/event-stream");
    let is_readable = encoding == Encoding::Identity || (encoding != Encoding::Unknown && !says_events);

    if is_success && (endpoint.method == Method::HEAD || !is_inspected || !is_readable) {
        if endpoint.kind == Kind::Stateless && content_type_is(&head.headers, "text/html") {
            return Err(web_page(&call.upstream));
        }
        let flow = Flow::new(Opaque(download), false);
        return Ok(Reply { status: head.status, headers: head.headers, body: Body::Flow(flow) });
    }
    head.headers.remove(header::CONTENT_LENGTH);
    if is_success && encoding == Encoding::Identity && (says_events || call.payload.stream) {
        // Relays mislabel streams, so the first bytes decide.
        if !says_events {
            download.unread = download.chunk().await?;
        }
        if says_events || download.unread.as_deref().is_some_and(sse::starts_a_stream) {
            return Box::pin(events::open(call, head, download)).await;
        }
    }
    let mut bytes = match download.whole(buffers).await {
        Ok(bytes) => bytes,
        // The status has said what matters.
        Err(_) if !is_success => Bytes::new(),
        Err(failure) => return Err(failure),
    };
    if !matches!(encoding, Encoding::Identity | Encoding::Unknown) && !bytes.is_empty() {
        let plain =
            Box::pin(encoding.decode(bytes, MAX_HELD_REPLY)).await.ok().filter(|plain| plain.len() <= MAX_HELD_REPLY);
        bytes = buffers
            .count(plain.ok_or_else(|| bad_response(&call.upstream, "sent a compressed reply that cannot be read"))?);
        head.headers.remove(header::CONTENT_ENCODING);
    }
    let (dialect, body) = (call.dialect(), bytes.clone());
    let whole = crate::cpu::pass(bytes.len(), move || dialect::read_whole(dialect, &body)).await;
    judge(call, head, bytes, whole)
}

/// What a whole reply comes to.
pub fn judge(call: &Call, head: Parts, bytes: Bytes, whole: Whole) -> Outcome {
    let start = bytes.trim_ascii_start().first();
    let is_page = start == Some(&b'<') || (start != Some(&b'{') && content_type_is(&head.headers, "text/html"));
    match whole {
        _ if !head.status.is_success() => Err(Failure::upstream(head.status, head.headers, bytes.clone(), &bytes)),
        // Under a 200, an SDK would hand the error to its app as an answer.
        Whole::Error => {
            Err(Failure::upstream(dialect::fault::implied_status(&bytes), head.headers, bytes.clone(), &bytes))
        }
        _ if is_page => Err(web_page(&call.upstream)),
        Whole::Broken if head.status == StatusCode::OK => {
            Err(bad_response(&call.upstream, "sent a reply that is empty, cut off or not JSON"))
        }
        Whole::Broken => Ok(Reply::whole(head.status, head.headers, bytes)),
        Whole::Answer(usage) => {
            Ok(Reply { status: head.status, headers: head.headers, body: Body::Whole { bytes, usage } })
        }
    }
}

fn content_type_is(headers: &HeaderMap, expected: &str) -> bool {
    let start = headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..expected.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(expected.as_bytes()))
}

fn web_page(upstream: &Upstream) -> Failure {
    bad_response(
        upstream,
        "answered with a web page; it may be busy, or its `url` may be the site's rather than the API's",
    )
}

fn too_large(upstream: &Upstream) -> Failure {
    let mut failure =
        bad_response(upstream, "sent a reply larger than the 256 MiB that the gateway holds; ask for less at once");
    failure.fault = dialect::fault::Fault::Rejected;
    failure
}

/// Bytes that the gateway passes on without understanding them.
struct Opaque(Download);

impl Source for Opaque {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Next> {
        self.0.poll_chunk(context).map(|chunk| match chunk {
            Ok(Some(chunk)) => Next::Data(chunk),
            Ok(None) => Next::End(End::Complete),
            Err(_) => Next::End(End::Broken),
        })
    }

    fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        progress.finished = self.0.body.is_end_stream();
        progress
    }
}
