//! Translates a reply into the form that the caller asked for, streamed or whole, whichever form it came in.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use tokio::time::Instant;

use super::attempt::Translation;
use super::{Memory, errors};
use crate::call::{Body, Call, Chunk, End, Flow, Outcome, Reply, Source};
use crate::dialect::codec::{ReplyError, ReplyHead, ReplyTranslator};
use crate::dialect::{Api, Operation, Progress, sse, stored_items};
use crate::json::Node;
use crate::runtime::cpu;
use crate::units::Usage;

/// While the upstream sends what is held back, the caller hears something this often.
const KEEP_ALIVE_EVERY: Duration = Duration::from_millis(250);
/// Codex counts only events, and gives up after five minutes without one.
const EVENT_EVERY: Duration = Duration::from_secs(15);

pub fn head(model: &str, is_streamed: bool, estimated_input: u64) -> ReplyHead {
    let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    ReplyHead { seed: fastrand::u128(..), model: model.into(), created, is_streamed, estimated_input }
}

/// Sets the content type of a body that the gateway wrote.
pub fn label(headers: &mut HeaderMap, is_streamed: bool) {
    headers.remove(header::CONTENT_LENGTH);
    headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static(if is_streamed { "text/event-stream" } else { "application/json" }),
    );
}

pub async fn translate(call: &Call, api: Api, memory: &Arc<Memory>, sent: Translation, mut reply: Reply) -> Outcome {
    let (own, operation) = call.endpoint().operation().unwrap_or((api, Operation::Converse));
    let is_streamed = call.payload.stream && operation == Operation::Converse;
    let (owned, memory) = (call.clone(), memory.clone());
    let mut pipe = call
        .on_payload(move |payload| {
            // Only a stream must report its input tokens before the upstream does, so it gets the better estimate.
            let estimate = if is_streamed { sent.payload.rough_tokens() } else { sent.payload.bytes.len() as u64 / 4 };
            let head = head(payload.model(), is_streamed, estimate);
            let translator = ReplyTranslator::new(api, own, payload.root(), head, sent.plan);
            Pipe {
                translator,
                call: owned,
                memory,
                input_to_keep: sent.input_to_keep,
                prompt_digest: sent.prompt_digest,
            }
        })
        .await;
    label(&mut reply.headers, is_streamed);
    let whole = match reply.body {
        Body::Flow(flow) if !flow.is_events => {
            Err(ReplyError::Unusable("sent a reply in an unknown encoding, which cannot be translated"))
        }
        Body::Flow(flow) if is_streamed => {
            let stream = Stream { flow, pipe, own, end: None, last_output: Instant::now(), last_event: Instant::now() };
            return Ok(Reply { body: Body::Flow(Flow::new(stream, true)), ..reply });
        }
        Body::Flow(flow) => pipe.gather(flow).await,
        Body::Whole { bytes, usage } => {
            cpu::pass(bytes.len(), move || {
                pipe.read(&bytes).and_then(|()| pipe.finish(usage)).map(|bytes| (bytes, usage))
            })
            .await
        }
    };
    let (bytes, usage) = whole.map_err(|error| errors::of_reply(error, call))?;
    let bytes = if operation == Operation::Compact { stored_items::compaction_object(&bytes) } else { bytes };
    Ok(Reply { body: Body::Whole { bytes: bytes.into(), usage }, ..reply })
}

struct Pipe {
    translator: ReplyTranslator,
    call: Call,
    memory: Arc<Memory>,
    input_to_keep: Option<Bytes>,
    prompt_digest: [u8; 32],
}

impl Pipe {
    /// `bytes` is a whole reply, or whole events.
    fn read(&mut self, bytes: &[u8]) -> Result<(), ReplyError> {
        if Node::new(bytes).is_object() {
            return self.translator.read(Node::new(bytes));
        }
        sse::events(bytes).try_for_each(|event| self.translator.read(Node::new(&event.data)))
    }

    /// Remembers the reply before the caller can see its end, and gives the rest of the output.
    fn finish(&mut self, usage: Option<Usage>) -> Result<Vec<u8>, ReplyError> {
        self.translator.finish(usage)?;
        let (scope, conversations) = (&self.call.request.caller.scope, &self.memory.conversations);
        let (calls, reasoning) = self.translator.reasoning();
        conversations.keep_reasoning(&self.prompt_digest, calls, reasoning);
        if let Some(input) = self.input_to_keep.take()
            && let Some((id, output)) = self.translator.items()
        {
            conversations.keep_response(scope, &id, &input, &output);
        }
        Ok(self.translator.take_output())
    }

    async fn gather(mut self, mut flow: Flow) -> Result<(Vec<u8>, Option<Usage>), ReplyError> {
        loop {
            match flow.next().await {
                Chunk::Data(events) => self.read(&events)?,
                Chunk::End(End::Complete) => return Ok((self.finish(flow.progress().usage)?, flow.progress().usage)),
                Chunk::End(_) => return Err(ReplyError::CUT),
            }
        }
    }
}

struct Stream {
    flow: Flow,
    pipe: Pipe,
    own: Api,
    /// Set once the last event has been written.
    end: Option<End>,
    last_output: Instant,
    last_event: Instant,
}

impl Stream {
    fn translate(&mut self, chunk: Chunk) -> Result<Vec<u8>, ReplyError> {
        match chunk {
            Chunk::Data(events) => self.pipe.read(&events)?,
            Chunk::End(End::Complete) => {
                return self.pipe.finish(self.flow.progress().usage).inspect(|_| self.end = Some(End::Complete));
            }
            Chunk::End(_) => return Err(ReplyError::CUT),
        }
        let (output, now) = (self.pipe.translator.take_output(), Instant::now());
        if !output.is_empty() {
            (self.last_output, self.last_event) = (now, now);
        } else if now - self.last_output >= KEEP_ALIVE_EVERY {
            let wants_event = now - self.last_event >= EVENT_EVERY;
            self.pipe.translator.keep_alive(wants_event);
            (self.last_output, self.last_event) = (now, if wants_event { now } else { self.last_event });
            return Ok(self.pipe.translator.take_output());
        }
        Ok(output)
    }
}

impl Source for Stream {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Chunk> {
        loop {
            if let Some(end) = self.end {
                return Poll::Ready(Chunk::End(end));
            }
            let chunk = ready!(self.flow.poll_next(context));
            let output = self.translate(chunk).unwrap_or_else(|error| {
                let (status, code, message) = errors::describe(&errors::of_reply(error, &self.pipe.call), self.own);
                self.pipe.translator.fail(status, &code, &message);
                self.end = Some(End::Failed);
                self.pipe.translator.take_output()
            });
            if !output.is_empty() {
                return Poll::Ready(Chunk::Data(output.into()));
            }
        }
    }

    /// The end is that of the translated stream, which finishes some events after the upstream's.
    fn progress(&self) -> Progress {
        let mut progress = self.flow.progress();
        let is_complete = self.end == Some(End::Complete);
        (progress.finished, progress.closed, progress.failed) =
            (is_complete, is_complete, self.end == Some(End::Failed));
        progress
    }
}
