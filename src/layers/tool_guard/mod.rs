//! Checks a model's tool calls and structured answers before the caller uses them. It repairs small mistakes, and asks
//! once more for anything else.
//!
//! The caller always gets the first answer. Only the names and arguments of its bad calls are replaced, so its text,
//! ids and signed reasoning stay true to the history that the caller holds.

mod holding;
mod lost_calls;
mod pairing;
mod review;
mod reviewed;
mod structured;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use tokio::time::{Instant, timeout_at};

use crate::call::{Body, Call, Chunk, End, Flow, Outcome, Reply};
use crate::config::GuardMode;
use crate::dialect::fault::Fault;
use crate::dialect::{self, Progress, tools};
use crate::layers::support::async_layer::Next;
use crate::telemetry::{Step, Telemetry};
use crate::units::Usage;
use review::{ModelOutput, Review};

const RESULT_HEADER: &str = "x-outrigger-tool-guard";
/// A longer answer passes unguarded.
const MAX_ANSWER: usize = 16 << 20;
/// How long a whole reply waits for its correction, unless it took longer itself.
const SECOND_ASK_TIMEOUT: Duration = Duration::from_secs(30);
/// The most of a caller's timeout that is reserved for delivering the first answer.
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
        if guard.mode == GuardMode::Off || !call.is_conversation() {
            return guard.next.run(call).await;
        }
        // The reply that follows a refusal is checked too, but the model is asked again only once.
        let (mut reply, may_ask) = match guard.next.run(call.clone()).await {
            Err(failure) if failure.fault == Fault::BadToolCall => {
                (Box::pin(guard.after_refusal(&call, failure)).await?, false)
            }
            outcome => (outcome?, true),
        };
        let needs_a_look = |bytes: &Bytes| {
            call.payload.may_ask_for_json || lost_calls::is_possible(&call) || tools::may_hold_calls(bytes)
        };
        reply.body = match reply.body {
            Body::Flow(flow) if flow.is_events => Body::Flow(holding::wrap(guard.clone(), call, flow, may_ask)),
            Body::Whole { bytes, usage } if bytes.len() <= MAX_ANSWER && needs_a_look(&bytes) => {
                let judged = Box::pin(guard.judge_whole(&call, bytes, usage, may_ask)).await;
                if let Some(result) = judged.result.filter(|result| *result != "valid") {
                    reply.headers.insert(RESULT_HEADER, HeaderValue::from_static(result));
                }
                Body::Whole { bytes: judged.bytes, usage: judged.usage }
            }
            other => other,
        };
        Ok(reply)
    }
}

fn summed(first: Option<Usage>, second: Option<Usage>) -> Option<Usage> {
    let mut total = first?;
    total += second?;
    Some(total)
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

struct GuardedReply {
    bytes: Bytes,
    usage: Option<Usage>,
    /// `None` if the answer calls no tool.
    result: Option<&'static str>,
}

impl Guard {
    async fn judge_whole(&self, call: &Call, bytes: Bytes, usage: Option<Usage>, may_ask: bool) -> GuardedReply {
        let limit = Instant::now()
            + if may_ask { SECOND_ASK_TIMEOUT.max(call.trace().started.elapsed()) } else { Duration::ZERO };
        let deadline = delivery_deadline(call).map_or(limit, |deadline| deadline.min(limit));
        let mut answer = ModelOutput::new(bytes, false);
        if lost_calls::is_possible(call) {
            if dialect::may_be_dropped_call(&answer.bytes) && lost_calls::was_dropped(&answer) {
                return self.replace_lost_call(call, answer, None, usage, may_ask.then_some(deadline)).await;
            }
            if lost_calls::may_hold_markup(&answer.bytes) {
                answer = lost_calls::from_whole_reply(call, &answer).await.unwrap_or(answer);
            }
        }
        if call.payload.may_ask_for_json
            && let Some(judged) = self.judge_answer(call, &answer.bytes, usage, deadline).await
        {
            return judged;
        }
        match tools::may_hold_calls(&answer.bytes) {
            true => self.judge(call, answer, usage, Some(deadline)).await,
            false => GuardedReply { bytes: answer.bytes, usage, result: None },
        }
    }

    fn may_ask_again(&self, call: &Call) -> bool {
        self.mode == GuardMode::Reask
            && !call.payload.continues_stored_history
            && call.may_resend()
            && call.request.is_awaited()
    }

    fn report(&self, call: &Call, result: &'static str) {
        self.telemetry.metrics.tool_calls.with_label_values(&[result]).inc();
        call.trace().note(Step::ToolGuard { result });
    }

    /// The model may be asked again only if there is a `deadline` for its answer.
    async fn judge(
        &self,
        call: &Call,
        answer: ModelOutput,
        usage: Option<Usage>,
        deadline: Option<Instant>,
    ) -> GuardedReply {
        let mut review = Review::of(call, answer).await;
        let mut total = None;
        let may_reask = !review.is_final && self.may_ask_again(call);
        if let Some(deadline) = deadline.filter(|deadline| may_reask && Instant::now() < *deadline)
            && let Some(remark) = review.complaint()
            && let Ok(Some((second, extra))) = timeout_at(deadline, self.ask_again(call, remark)).await
        {
            review = review.corrected_by(Review::of(call, second).await, call).await;
            total = summed(usage, extra);
        }
        for result in review.results() {
            self.telemetry.metrics.tool_calls.with_label_values(&[result]).inc();
        }
        let result =
            ["failed", "reasked", "repaired", "valid"].into_iter().find(|worst| review.results().any(|r| r == *worst));
        if let Some(result) = result {
            call.trace().note(Step::ToolGuard { result });
        }
        GuardedReply { bytes: review.rewritten(call.dialect(), total), usage: total.or(usage), result }
    }

    /// Streamed if the first call was, since some upstreams serve nothing else.
    async fn send_with_remark(&self, call: &Call, remark: String) -> Option<Reply> {
        let dialect = call.dialect();
        let payload = call.on_payload(move |payload| tools::with_remark(dialect, payload, &remark)).await?;
        self.next.run(call.with_payload(payload)).await.ok()
    }

    async fn ask_again(&self, call: &Call, remark: String) -> Option<(ModelOutput, Option<Usage>)> {
        let mut flow: Flow = match self.send_with_remark(call, remark).await?.body {
            Body::Whole { bytes, usage } => return Some((ModelOutput::new(bytes, false), usage)),
            Body::Flow(flow) => flow,
        };
        let mut events = Vec::new();
        while events.len() <= MAX_ANSWER {
            match flow.next().await {
                Chunk::Data(chunk) => events.extend_from_slice(&chunk),
                Chunk::End(End::Complete) => {
                    let Progress { usage, .. } = flow.progress();
                    return Some((ModelOutput::new(events.into(), flow.is_events), usage));
                }
                Chunk::End(_) => break,
            }
        }
        None
    }
}
