//! Checks a model's tool calls before the caller runs them: repairs a slip, and asks once more for anything else.
//!
//! The caller always gets the first answer. Only the names and arguments of its bad calls are replaced, so its text,
//! ids and signed reasoning stay true to the history that the caller holds.

mod holding;
mod pairing;
mod review;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use tokio::time::{Instant, timeout_at};

use crate::call::{Body, Call, Chunk, End, Flow, Outcome};
use crate::config::GuardMode;
use crate::dialect::{Progress, tools};
use crate::layers::adapter::Next;
use crate::telemetry::{Step, Telemetry};
use crate::units::Usage;
use review::{ModelOutput, Review};

/// A longer answer passes unguarded.
const MAX_ANSWER: usize = 16 << 20;
/// How long a whole reply waits for its correction, unless it took longer itself.
const SECOND_ASK_TIMEOUT: Duration = Duration::from_secs(30);
/// The most that is kept of a caller's timeout to deliver the first answer in.
const DELIVERY_MARGIN: Duration = Duration::from_secs(2);

pub struct ToolGuard(Arc<Guard>);

struct Guard {
    mode: GuardMode,
    telemetry: Arc<Telemetry>,
    next: Next,
}

impl ToolGuard {
    pub fn new(mode: GuardMode, telemetry: Arc<Telemetry>, next: Next) -> Self {
        Self(Arc::new(Guard { mode, telemetry, next }))
    }

    pub async fn call(&self, call: Call) -> Outcome {
        let guard = &self.0;
        let guarded = (guard.mode != GuardMode::Off && call.is_conversation()).then(|| call.clone());
        let mut reply = guard.next.run(call).await?;
        let Some(call) = guarded else { return Ok(reply) };
        reply.body = match reply.body {
            Body::Flow(flow) if flow.is_events => Body::Flow(holding::wrap(guard.clone(), call, flow)),
            Body::Whole { bytes, usage } if bytes.len() <= MAX_ANSWER && tools::may_hold_calls(&bytes) => {
                let answer = ModelOutput { bytes, is_events: false };
                let limit = Instant::now() + SECOND_ASK_TIMEOUT.max(call.trace().started.elapsed());
                let deadline = delivery_deadline(&call).map_or(limit, |deadline| deadline.min(limit));
                let judged = Box::pin(guard.judge(&call, answer, usage, Some(deadline))).await;
                if let Some(result) = judged.result.filter(|result| *result != "valid") {
                    reply.headers.insert("x-outrigger-tool-guard", HeaderValue::from_static(result));
                }
                Body::Whole { bytes: judged.bytes, usage: judged.usage }
            }
            other => other,
        };
        Ok(reply)
    }
}

/// The caller's own timeout, if it stated one.
fn caller_timeout(call: &Call) -> Option<Duration> {
    Some(call.request.gives_up_at?.saturating_duration_since(call.trace().started))
}

/// When an answer must leave to reach the caller within its timeout.
fn delivery_deadline(call: &Call) -> Option<Instant> {
    let timeout = caller_timeout(call)?;
    Some(call.trace().started + (timeout - DELIVERY_MARGIN.min(timeout / 5)))
}

struct Judged {
    bytes: Bytes,
    usage: Option<Usage>,
    /// `None` if the answer calls no tool.
    result: Option<&'static str>,
}

impl Guard {
    /// The model may be asked again only if there is a `deadline` for its answer.
    async fn judge(&self, call: &Call, answer: ModelOutput, usage: Option<Usage>, deadline: Option<Instant>) -> Judged {
        let mut review = Review::of(call, answer).await;
        let mut total = None;
        let may_reask = self.mode == GuardMode::Reask
            && !(review.is_final || call.payload.continues_stored_history)
            && call.may_resend()
            && call.request.is_awaited();
        if let Some(deadline) = deadline.filter(|deadline| may_reask && Instant::now() < *deadline)
            && let Some(remark) = review.complaint()
            && let Ok(Some((second, extra))) = timeout_at(deadline, self.ask_again(call, remark)).await
        {
            review = review.corrected_by(Review::of(call, second).await, call).await;
            total = usage.zip(extra).map(|(mut total, extra)| {
                total += extra;
                total
            });
        }
        for result in review.results() {
            self.telemetry.metrics.tool_calls.with_label_values(&[result]).inc();
        }
        let result =
            ["failed", "reasked", "repaired", "valid"].into_iter().find(|worst| review.results().any(|r| r == *worst));
        if let Some(result) = result {
            call.trace().note(Step::ToolGuard { result });
        }
        Judged { bytes: review.rewritten(call.dialect(), total), usage: total.or(usage), result }
    }

    /// Streamed if the first call was, since some upstreams serve nothing else.
    async fn ask_again(&self, call: &Call, remark: String) -> Option<(ModelOutput, Option<Usage>)> {
        let dialect = call.dialect();
        let payload = call.on_payload(move |payload| tools::with_remark(dialect, payload, &remark)).await?;
        let mut flow: Flow = match self.next.run(call.with_payload(payload)).await.ok()?.body {
            Body::Whole { bytes, usage } => return Some((ModelOutput { bytes, is_events: false }, usage)),
            Body::Flow(flow) => flow,
        };
        let mut events = Vec::new();
        while events.len() <= MAX_ANSWER {
            match flow.next().await {
                Chunk::Data(chunk) => events.extend_from_slice(&chunk),
                Chunk::End(End::Complete) => {
                    let Progress { usage, .. } = flow.progress();
                    return Some((ModelOutput { bytes: events.into(), is_events: flow.is_events }, usage));
                }
                Chunk::End(_) => break,
            }
        }
        None
    }
}
