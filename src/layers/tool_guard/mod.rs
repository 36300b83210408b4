//! Checks a model's tool calls before the caller runs them: repairs a slip, and asks once more for anything else.
//!
//! The caller always gets the first answer. Only the names and arguments of its bad calls are replaced, so its text,
//! ids and signed reasoning stay true to the history that the caller holds.

mod holding;
mod review;

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;

use crate::call::{Body, Call, End, Flow, Handler, Next, Outcome, Step};
use crate::config::GuardMode;
use crate::dialect::{Progress, tools};
use crate::telemetry::Telemetry;
use crate::usage::Usage;
use review::{Answer, Review};

/// A longer answer passes unguarded.
const MAX_ANSWER: usize = 16 << 20;

pub struct ToolGuard<H>(Arc<Guard<H>>);

struct Guard<H> {
    mode: GuardMode,
    telemetry: Arc<Telemetry>,
    inner: H,
}

impl<H> ToolGuard<H> {
    pub fn new(mode: GuardMode, telemetry: Arc<Telemetry>, inner: H) -> Self {
        Self(Arc::new(Guard { mode, telemetry, inner }))
    }
}

impl<H: Handler> Handler for ToolGuard<H> {
    async fn call(&self, call: Call) -> Outcome {
        let guard = &self.0;
        let guarded = (guard.mode != GuardMode::Off && call.is_conversation()).then(|| call.clone());
        let mut reply = guard.inner.call(call).await?;
        let Some(call) = guarded else { return Ok(reply) };
        reply.body = match reply.body {
            Body::Flow(flow) if flow.is_events => Body::Flow(holding::wrap(guard.clone(), call, flow)),
            Body::Whole { bytes, usage } if bytes.len() <= MAX_ANSWER && tools::may_hold_calls(&bytes) => {
                let answer = Answer { bytes, is_events: false };
                let judged = Box::pin(guard.judge(&call, answer, usage, false)).await;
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

struct Judged {
    bytes: Bytes,
    usage: Option<Usage>,
    /// `None` if the answer calls no tool.
    result: Option<&'static str>,
}

impl<H: Handler> Guard<H> {
    async fn judge(&self, call: &Call, answer: Answer, usage: Option<Usage>, ran_hosted_tool: bool) -> Judged {
        let mut review = Review::of(call, answer).await;
        let mut total = None;
        let may_reask = self.mode == GuardMode::Reask
            && !(review.is_final || ran_hosted_tool || call.payload.continues_stored_history)
            && call.may_resend()
            && call.request.is_awaited();
        if let Some(remark) = review.complaint().filter(|_| may_reask)
            && let Some((second, extra)) = self.ask_again(call, remark).await
        {
            review.take_corrections(&Review::of(call, second).await);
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
    async fn ask_again(&self, call: &Call, remark: String) -> Option<(Answer, Option<Usage>)> {
        let dialect = call.dialect();
        let payload = call.on_payload(move |payload| tools::with_remark(dialect, payload, &remark)).await?;
        let mut flow: Flow = match self.inner.call(call.with_payload(payload)).await.ok()?.body {
            Body::Whole { bytes, usage } => return Some((Answer { bytes, is_events: false }, usage)),
            Body::Flow(flow) => flow,
        };
        let mut events = Vec::new();
        while events.len() <= MAX_ANSWER {
            match flow.next().await {
                Next::Data(chunk) => events.extend_from_slice(&chunk),
                Next::End(End::Complete) => {
                    let Progress { usage, .. } = flow.progress();
                    return Some((Answer { bytes: events.into(), is_events: true }, usage));
                }
                Next::End(_) => break,
            }
        }
        None
    }
}
