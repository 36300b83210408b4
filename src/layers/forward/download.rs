//! A reply's body, with a limit on each silence.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body::Body as _;
use tokio::time::{Instant, Sleep, sleep_until};

use super::failures::{bad_response, causes, timed_out};
use crate::call::{Buffers, Call, Chunk, Decoder, End, Failure, MAX_HELD_REPLY, Source};
use crate::dialect::Progress;
use crate::dialect::fault::Fault;
use crate::upstream::{CLOSING_TIME, ReplyBody, Upstream};

pub const UNDECODABLE: &str = "sent a compressed reply that cannot be read";
const MAX_BLANK: usize = 1 << 20;

pub struct Download {
    pub upstream: Arc<Upstream>,
    body: ReplyBody,
    /// Bytes that were read ahead, to be returned before the rest.
    pub unread: Option<Bytes>,
    /// For a compressed stream.
    pub decoder: Option<Box<Decoder>>,
    idle_timeout: Duration,
    /// The deadline for the first chunk. Later deadlines are set when a wait begins.
    deadline: Option<Instant>,
    /// Made only if a chunk has to be waited for.
    timer: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

impl Download {
    pub fn new(call: &Call, body: ReplyBody, first_byte_by: Instant) -> Self {
        Self {
            upstream: call.target.upstream.clone(),
            body,
            unread: None,
            decoder: None,
            idle_timeout: call.request.timeout(call.target.upstream.settings.idle_timeout),
            deadline: Some(first_byte_by),
            timer: None,
            is_waiting: false,
        }
    }

    /// Reads up to the first byte that is not white space, and reports the chunks before it as heartbeats.
    /// Everything read is put back in `unread`.
    pub async fn skip_keep_alives(&mut self, call: &Call, headers: &HeaderMap) -> Result<(), Failure> {
        let mut blank = Vec::new();
        let first = loop {
            match self.chunk().await? {
                Some(chunk) if chunk.trim_ascii_start().is_empty() && blank.len() < MAX_BLANK => {
                    blank.extend_from_slice(&chunk);
                    beat(call, headers);
                }
                other => break other,
            }
        };
        self.unread =
            if blank.is_empty() { first } else { Some([&blank[..], &first.unwrap_or_default()].concat().into()) };
        Ok(())
    }

    /// `None` at the end of the body.
    pub fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        if let Some(chunk) = self.unread.take() {
            return Poll::Ready(Ok(Some(chunk)));
        }
        loop {
            match self.decoder.as_mut().map(|decoder| decoder.next()) {
                Some(Ok(Some(plain))) => return Poll::Ready(Ok(Some(plain))),
                Some(Err(_)) => return Poll::Ready(Err(bad_response(&self.upstream, UNDECODABLE))),
                Some(Ok(None)) | None => {}
            }
            match (ready!(self.poll_raw(context))?, &mut self.decoder) {
                (Some(chunk), Some(decoder)) => decoder.push(chunk),
                (chunk, _) => return Poll::Ready(Ok(chunk)),
            }
        }
    }

    fn poll_raw(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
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

    /// Shortens the idle timeout once the last event has come, since only the end of the body remains.
    pub fn expect_end(&mut self) {
        self.idle_timeout = self.idle_timeout.min(CLOSING_TIME);
        self.body.expect_end();
    }

    fn poll_timer(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !std::mem::replace(&mut self.is_waiting, true) {
            let deadline = self.deadline.unwrap_or_else(|| Instant::now() + self.idle_timeout);
            match &mut self.timer {
                Some(timer) => timer.as_mut().reset(deadline),
                None => self.timer = Some(Box::pin(sleep_until(deadline))),
            }
        }
        self.timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context))
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        std::future::poll_fn(|context| self.poll_chunk(context)).await
    }

    /// Calls `on_part` for each chunk that is not known to be the last.
    pub async fn whole(&mut self, buffers: &Buffers, on_part: impl Fn()) -> Result<Bytes, Failure> {
        let mut collector = buffers.collector(
            (self.body.size_hint().lower() as usize).min(MAX_HELD_REPLY) + self.unread.as_ref().map_or(0, Bytes::len),
        );
        while let Some(chunk) = self.chunk().await? {
            collector.push(chunk);
            if collector.len() > MAX_HELD_REPLY {
                return Err(too_large(&self.upstream));
            }
            if !self.body.is_end_stream() {
                on_part();
            }
            collector.yield_if_due().await;
        }
        Ok(collector.finish())
    }
}

/// Notes a sign of life, which would have renewed the timeout of a caller who called directly.
pub fn beat(call: &Call, headers: &HeaderMap) {
    // The headers of the gateway's own call, such as a summary, are not the caller's.
    if !call.is_subrequest() && !headers.contains_key(header::CONTENT_ENCODING) {
        call.request.heartbeat.beat(headers);
    }
}

fn too_large(upstream: &Upstream) -> Failure {
    let mut failure =
        bad_response(upstream, "sent a reply larger than the 256 MiB that the gateway holds; ask for less at once");
    failure.fault = Fault::Rejected;
    failure
}

/// Bytes that the gateway passes on without understanding them.
pub struct Opaque(pub Download);

impl Source for Opaque {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk> {
        self.0.poll_chunk(context).map(|chunk| match chunk {
            Ok(Some(chunk)) => Chunk::Data(chunk),
            Ok(None) => Chunk::End(End::Complete),
            Err(_) => Chunk::End(End::Broken),
        })
    }

    fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        progress.finished = self.0.body.is_end_stream();
        progress
    }
}
