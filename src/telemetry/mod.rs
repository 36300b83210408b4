//! Telemetry: metrics, the log and recent requests.

mod finished;
pub mod log;
mod metrics;
pub mod spans;
mod totals;
mod trace;

use std::collections::VecDeque;

use parking_lot::Mutex;

pub use finished::{Finished, RequestId};
pub use metrics::Metrics;

pub use trace::{Record, Step, Trace};

const RECENT_REQUESTS: usize = 1000;

/// The error of a reply that failed after its 200.
pub const STREAM_CUT: &str = "stream_cut";

pub struct Telemetry {
    pub metrics: Metrics,
    recent: Mutex<VecDeque<Finished>>,
}

impl Telemetry {
    pub fn new() -> prometheus::Result<Self> {
        Ok(Self { metrics: Metrics::new()?, recent: Mutex::default() })
    }

    pub fn finished(&self, request: Finished) {
        self.metrics.count_request(&request);
        request.log();
        let mut recent = self.recent.lock();
        recent.push_front(request);
        let oldest = if recent.len() > RECENT_REQUESTS { recent.pop_back() } else { None };
        drop((recent, oldest));
    }

    /// Records a request that access control rejected. It is not listed as recent, so strangers cannot evict real ones.
    pub fn refused(&self, id: u64, route: &'static str, status: u16, error: &str, cause: Option<&str>) {
        self.metrics.count_status(route, "", status);
        tracing::warn!(id = %RequestId(id), route, status, error, cause, "request");
    }

    /// Newest first.
    pub fn recent(&self, id: Option<&str>, limit: usize) -> Vec<Finished> {
        let is_wanted = |request: &&Finished| id.is_none_or(|id| id.as_bytes() == request.id.digits());
        self.recent.lock().iter().filter(is_wanted).take(limit).cloned().collect()
    }
}
