//! What the layers did for one request. It never holds a key.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use tokio::time::Instant;

use crate::units::{Money, Usage};

/// Steps past this many are not recorded.
const MAX_STEPS: usize = 64;

pub struct Trace {
    pub started: Instant,
    record: Mutex<Record>,
}

#[derive(Default)]
pub struct Record {
    pub attempts: u32,
    /// Attempts that the upstream has not yet answered.
    pub under_way: u32,
    pub queued: Duration,
    /// The total over all upstream calls for the request.
    pub usage: Option<Usage>,
    pub cost: Option<Money>,
    /// Some call had no price, so `cost` is incomplete.
    pub unpriced: bool,
    /// Each step, with its time in milliseconds from the request's start.
    pub steps: Vec<(u64, Step)>,
    /// Why the gateway ended a committed stream, in its own words.
    pub cut_cause: Option<String>,
    /// The body of the latest attempt, where bodies are captured.
    pub sent: Option<Bytes>,
    /// Runs when the last call for the request has ended.
    pub on_end: Option<OnEnd>,
}

type OnEnd = Box<dyn FnOnce(&mut Record) + Send>;

impl Record {
    pub fn known_cost(&self) -> Option<Money> {
        self.cost.filter(|_| !self.unpriced)
    }

    /// Gives the latest attempt at `name` the error that came in its stream.
    pub fn add_stream_error(&mut self, name: &str, error: Option<Box<UpstreamError>>) {
        let latest = self.steps.iter_mut().rev().find_map(|(_, step)| match step {
            Step::Attempt { upstream, error: None, upstream_error, .. } if **upstream == *name => Some(upstream_error),
            _ => None,
        });
        if let Some(upstream_error) = latest {
            *upstream_error = error;
        }
    }
}

/// A step is recorded when it ends.
#[derive(Clone, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    Queued {
        duration_ms: u64,
    },
    Attempt {
        upstream: Arc<str>,
        model: Option<Arc<str>>,
        /// The upstream's status, if it answered.
        status: Option<u16>,
        error: Option<&'static str>,
        duration_ms: u64,
        /// A call of the gateway's own, such as a summary.
        #[serde(rename = "subrequest")]
        is_subrequest: bool,
        upstream_request_id: Option<Arc<str>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        upstream_error: Option<Box<UpstreamError>>,
    },
    Backoff {
        reason: &'static str,
        duration_ms: u64,
    },
    Fallback {
        model: Arc<str>,
        reason: &'static str,
    },
    /// What was translated, lowered or left out.
    Adapted {
        notes: Box<str>,
    },
    /// Passages of these documents were added.
    Documents {
        names: Box<str>,
        bytes: usize,
    },
    Compressed {
        tokens_before: usize,
        tokens_after: usize,
    },
    ToolGuard {
        result: &'static str,
    },
    /// Answered by another request's call: `joined`, `replayed` or `adopted`.
    Replayed {
        how: &'static str,
    },
}

/// An error in the provider's own terms.
#[derive(Clone, Serialize)]
pub struct UpstreamError {
    pub code: Option<String>,
    pub param: Option<String>,
    /// It may quote a prompt, so it is never logged, and is stored only where bodies are captured.
    pub message: Option<String>,
}

impl Drop for Trace {
    fn drop(&mut self) {
        let record = self.record.get_mut();
        if let Some(on_end) = record.on_end.take() {
            on_end(record);
        }
    }
}

impl Trace {
    pub fn new() -> Self {
        Self { started: Instant::now(), record: Mutex::default() }
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }

    pub fn note(&self, step: Step) {
        let at = self.started.elapsed().as_millis() as u64;
        let steps = &mut self.record().steps;
        if steps.len() < MAX_STEPS {
            steps.push((at, step));
        }
    }
}
