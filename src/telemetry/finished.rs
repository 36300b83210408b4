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
    /// The model as the caller named it.
    pub model: Option<Arc<str>>,
    pub agent: Arc<str>,
    pub client: Option<Arc<str>>,
    pub stream: bool,
    pub status: u16,
    pub error: Option<&'static str>,
    /// The error message, if it is the gateway's own. An upstream's is in the attempt that got it.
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
    /// The upstream of the last attempt. `upstream_request_id` is that attempt's too.
    pub upstream: Option<Arc<str>>,
    pub upstream_request_id: Option<Arc<str>>,
    #[serde(serialize_with = "timeline")]
    pub steps: Vec<(u64, Step)>,
}

impl Finished {
    /// A request that was refused before it became a call.
    pub fn refusal(id: u64, route: &'static str, status: u16, error: &'static str) -> Self {
        Self {
            id: RequestId(id),
            ended: SystemTime::now(),
            route,
            model: None,
            agent: Arc::default(),
            client: None,
            stream: false,
            status,
            error: Some(error),
            cause: None,
            duration: Duration::ZERO,
            first_token: None,
            queued: Duration::ZERO,
            attempts: 0,
            usage: None,
            cost_usd: None,
            upstream: None,
            upstream_request_id: None,
            steps: Vec::new(),
        }
    }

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
            if self.usage.is_some_and(|usage| usage.estimated) {
                line.literal("estimated", b"true");
            }
            if let Some(cost) = self.cost_usd {
                line.literal("cost_usd", cost.decimal(&mut Default::default()));
            }
            line.text("upstream", self.upstream.as_deref());
            if !matches!(self.steps[..], [] | [(_, Step::Attempt { error: None, upstream_error: None, .. })]) {
                self.log_steps(line);
            }
            line.text("upstream_request_id", self.upstream_request_id.as_deref());
            line.text("error", self.error);
            line.text("cause", self.cause.as_deref());
        });
    }

    /// Why each attempt but the last failed, and the latest step of each other kind.
    fn log_steps(&self, line: &mut log::Line) {
        let steps = || self.steps.iter().map(|(_, step)| step);
        let attempts = steps().filter_map(|step| match step {
            Step::Attempt { error, upstream_error, is_subrequest: false, .. } => Some((*error, upstream_error)),
            _ => None,
        });
        if let Some(((_, last), earlier)) = Vec::from_iter(attempts).split_last() {
            let reasons: Vec<_> = earlier.iter().filter_map(|(error, _)| *error).collect();
            line.text("retried_after", (!reasons.is_empty()).then(|| reasons.join(",")).as_deref());
            line.text("upstream_code", last.as_ref().and_then(|error| error.code.as_deref()));
            line.text("upstream_param", last.as_ref().and_then(|error| error.param.as_deref()));
        }
        let mut seen = Vec::new();
        for step in steps().rev() {
            if seen.contains(&std::mem::discriminant(step)) {
                continue;
            }
            seen.push(std::mem::discriminant(step));
            match step {
                Step::Adapted { notes } => line.text("adapted", &**notes),
                Step::Fallback { model, .. } => line.text("fallback", &**model),
                Step::Documents { names, .. } => line.text("documents", &**names),
                Step::Compressed { tokens_before, tokens_after } => {
                    line.number("tokens_before", *tokens_before as u64);
                    line.number("tokens_after", *tokens_after as u64);
                }
                Step::ToolGuard { result } => line.text("tool_guard", *result),
                Step::Replayed { how } => line.text("idempotency", *how),
                Step::Attempt { .. } | Step::Queued { .. } | Step::Backoff { .. } => {}
            }
        }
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
