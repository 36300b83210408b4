//! A reply that is passed on as it arrives.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{Stream, stream};

use crate::dialect::Progress;
use crate::units::Usage;

pub enum Chunk {
    /// In an event stream, whole events.
    Data(Bytes),
    End(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Complete,
    /// The stream stopped short, and its last event says so.
    Failed,
    /// The stream stopped short, and only breaking the connection can tell the caller.
    Broken,
    /// The reader left.
    Abandoned,
}

impl End {
    /// A word for logs and spans.
    pub fn error(self) -> Option<&'static str> {
        match self {
            Self::Complete => None,
            Self::Failed | Self::Broken => Some(crate::telemetry::STREAM_CUT),
            Self::Abandoned => Some("caller_left"),
        }
    }
}

/// How a reply ended.
pub struct Ending {
    pub end: End,
    pub usage: Option<Usage>,
    pub output_bytes: u64,
    /// The reply, or the event with its usage, if that usage is itemised.
    pub usage_report: Option<Bytes>,
}

/// Where a flow's chunks come from. It is not polled after its end.
pub trait Source: Send {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk>;

    /// The reply's progress, as of the chunks returned so far.
    fn progress(&self) -> Progress;

    /// As in [`Ending`].
    fn usage_report(&self) -> Option<Bytes> {
        None
    }
}

/// A [`Source`] that is written as an async function.
pub trait Stage: Send + 'static {
    fn next(&mut self) -> impl Future<Output = Chunk> + Send;

    fn progress(&self) -> Progress;
}

type Hook = Box<dyn FnOnce(&mut Ending) + Send>;

/// Permits and meters live in a flow's hooks, so they are settled however it ends.
pub struct Flow {
    source: Box<dyn Source>,
    hooks: Vec<Hook>,
    ended: Option<End>,
    /// Framed as events in the call's dialect. Otherwise the bytes are opaque.
    pub is_events: bool,
}

impl Flow {
    pub fn new(source: impl Source + 'static, is_events: bool) -> Self {
        Self { source: Box::new(source), hooks: Vec::new(), ended: None, is_events }
    }

    pub fn staged(stage: impl Stage, is_events: bool) -> Self {
        let progress = stage.progress();
        let steps = stream::unfold(stage, |mut stage| async move {
            let next = stage.next().await;
            Some(((next, stage.progress()), stage))
        });
        Self::new(Staged { steps: Box::pin(steps), progress }, is_events)
    }

    /// Replaces this flow with one that wraps it.
    pub fn replace_with(&mut self, wrap: impl FnOnce(Self) -> Self) {
        let inner = std::mem::replace(self, Self::new(Nothing, self.is_events));
        *self = wrap(inner);
    }

    pub(super) fn on_end(&mut self, hook: Hook) {
        self.hooks.push(hook);
    }

    pub fn progress(&self) -> Progress {
        self.source.progress()
    }

    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk> {
        if let Some(end) = self.ended {
            return Poll::Ready(Chunk::End(end));
        }
        let next = ready!(self.source.poll_next(context));
        if let Chunk::End(end) = next {
            self.end(end, self.progress(), self.source.usage_report());
        }
        Poll::Ready(next)
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Chunk {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    fn end(&mut self, end: End, progress: Progress, usage_report: Option<Bytes>) {
        self.ended = Some(end);
        let mut ending = Ending { end, usage: progress.usage, output_bytes: progress.output_bytes, usage_report };
        self.hooks.drain(..).for_each(|hook| hook(&mut ending));
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        if self.ended.is_none() {
            let (progress, usage_report) = (self.progress(), self.source.usage_report());
            // Dropping the source ends any wrapped flow first, so hooks run in the same order as at a normal end.
            self.source = Box::new(Nothing);
            // An SDK hangs up as soon as it has read the last event.
            let end = match () {
                () if progress.failed => End::Failed,
                () if progress.finished => End::Complete,
                () => End::Abandoned,
            };
            self.end(end, progress, usage_report);
        }
    }
}

struct Nothing;

impl Source for Nothing {
    fn poll_next(&mut self, _: &mut Context<'_>) -> Poll<Chunk> {
        Poll::Ready(Chunk::End(End::Broken))
    }

    fn progress(&self) -> Progress {
        Progress::default()
    }
}

struct Staged<S> {
    steps: Pin<Box<S>>,
    progress: Progress,
}

impl<S: Stream<Item = (Chunk, Progress)> + Send> Source for Staged<S> {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk> {
        let Some((next, progress)) = ready!(self.steps.as_mut().poll_next(context)) else {
            return Poll::Ready(Chunk::End(End::Broken));
        };
        self.progress = progress;
        Poll::Ready(next)
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}
