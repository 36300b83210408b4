//! A finished request, as the log and the console show it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::log::{self, Level};
use crate::telemetry::Step;
use crate::units::{Money, Usage};

#[derive(Clone, Copy)]
pub struct RequestId(pub u64);

impl RequestId {
    pub fn digits(self) -> [u8; 16] {
        std::array::from_fn(|at| b"0123456789abcdef"[(self.0 >> (60 - 4 * at)) as usize & 15])
    }
}

impl std::fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Serialize)]
pub struct Finished {
    pub id: RequestId,
    #[serde(rename = "ended_ms", serialize_with = "unix_milliseconds")]
    pub ended: SystemTime,
    pub route: &'static str,
    /// As the caller named it.
    pub model: Option<Arc<str>>,
    pub agent: Arc<str>,
    pub client: Option<Arc<str>>,
    pub stream: bool,
    pub status: u16,
    pub error: Option<&'static str>,
    /// The error message, if it is the gateway's own. An upstream's may quote a prompt, so it is never kept.
    pub cause: Option<String>,
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    pub duration: Duration,
    #[serde(rename = "first_token_ms", serialize_with = "milliseconds")]
    pub first_token: Option<Duration>,
    #[serde(rename = "queue_ms", serialize_with = "milliseconds")]
    pub queued: Duration,
    pub attempts: u32,
    pub usage: Option<Usage>,
    pub cost_usd: Option<Money>,
    pub upstream_request_id: Option<Box<str>>,
    #[serde(serialize_with = "timeline")]
    pub steps: Vec<(u64, Step)>,
}

impl Finished {
    /// Written directly rather than through `tracing`, since it is on every request's path.
    pub(super) fn log(&self) {
        log::write(if self.error.is_some() { Level::Warn } else { Level::Info }, self.ended, "request", |line| {
            line.text("id", str::from_utf8(&self.id.digits()).ok());
            line.text("route", self.route);
            line.text("model", self.model.as_deref());
            line.text("agent", &*self.agent);
            line.text("client", self.client.as_deref());
            line.number("status", u64::from(self.status));
            line.number("duration_ms", self.duration.as_millis() as u64);
            line.number("first_token_ms", self.first_token.map(|time| time.as_millis() as u64));
            line.number("queue_ms", self.queued.as_millis() as u64);
            line.number("attempts", u64::from(self.attempts));
            line.number("input_tokens", self.usage.map(|usage| usage.all_input()));
            line.number("output_tokens", self.usage.map(|usage| usage.output));
            line.literal("estimated", self.usage.filter(|usage| usage.estimated).map(|_| true));
            line.literal("cost_usd", self.cost_usd);
            let last = |pick: fn(&Step) -> bool| self.steps.iter().rev().map(|(_, step)| step).find(|step| pick(step));
            let kinds: [fn(&Step) -> bool; 6] = [
                |step| matches!(step, Step::Adapted { .. }),
                |step| matches!(step, Step::Attempt { error: Some(_), .. }),
                |step| matches!(step, Step::Fallback { .. }),
                |step| matches!(step, Step::Compressed { .. }),
                |step| matches!(step, Step::ToolGuard { .. }),
                |step| matches!(step, Step::Replayed { .. }),
            ];
            for step in kinds.into_iter().filter_map(last) {
                match step {
                    Step::Attempt { error, .. } => line.text("retried_after", error.filter(|_| self.attempts > 1)),
                    Step::Adapted { notes } => line.text("adapted", &**notes),
                    Step::Fallback { model, .. } => line.text("fallback", &**model),
                    Step::Compressed { tokens_before, tokens_after } => {
                        line.number("tokens_before", *tokens_before as u64);
                        line.number("tokens_after", *tokens_after as u64);
                    }
                    Step::ToolGuard { result } => line.text("tool_guard", *result),
                    Step::Replayed { how } => line.text("idempotency", *how),
                    Step::Queued { .. } | Step::Backoff { .. } => {}
                }
            }
            line.text("upstream_request_id", self.upstream_request_id.as_deref());
            line.text("error", self.error);
            line.text("cause", self.cause.as_deref());
        });
    }
}

fn milliseconds<S: Serializer>(time: &(impl Copy + Into<Option<Duration>>), serializer: S) -> Result<S::Ok, S::Error> {
    (*time).into().map(|time| time.as_millis() as u64).serialize(serializer)
}

fn unix_milliseconds<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    milliseconds(&time.duration_since(SystemTime::UNIX_EPOCH).ok(), serializer)
}

fn timeline<S: Serializer>(steps: &[(u64, Step)], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Timed<'a> {
        at_ms: u64,
        #[serde(flatten)]
        step: &'a Step,
    }
    serializer.collect_seq(steps.iter().map(|(at_ms, step)| Timed { at_ms: *at_ms, step }))
}
