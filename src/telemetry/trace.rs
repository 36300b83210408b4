//! What the layers did for one request. It never holds a prompt, an answer or a key.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use tokio::time::Instant;

use crate::units::{Money, Usage};

/// Steps past this are counted but not listed.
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
    /// With the milliseconds from the request's start.
    pub steps: Vec<(u64, Step)>,
}

impl Record {
    pub fn known_cost(&self) -> Option<Money> {
        self.cost.filter(|_| !self.unpriced)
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
        /// The upstream's, if it answered.
        status: Option<u16>,
        error: Option<&'static str>,
        duration_ms: u64,
        /// A call of the gateway's own, such as a summary.
        #[serde(rename = "subrequest")]
        is_subrequest: bool,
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
