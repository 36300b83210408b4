//! Telemetry: metrics, the log and the history of requests.

mod finished;
pub mod history;
pub mod log;
mod metrics;
pub mod spans;
mod totals;
mod trace;

pub use finished::{Finished, RequestId};
use history::History;
pub use metrics::Metrics;
pub use trace::{Record, Step, Trace, UpstreamError};

use crate::store::Log;

/// The error of a reply that failed after its 200.
pub const STREAM_CUT: &str = "stream_cut";

/// The most of an error's message that a record keeps.
pub const MAX_MESSAGE_BYTES: usize = 600;

pub struct Telemetry {
    pub metrics: Metrics,
    pub history: History,
}

impl Telemetry {
    pub fn new() -> prometheus::Result<Self> {
        Ok(Self { metrics: Metrics::new()?, history: History::default() })
    }

    pub fn finished(&self, request: Finished) {
        self.metrics.count_request(&request);
        request.log();
        self.history.add(if request.error.is_some() { Log::Failed } else { Log::Succeeded }, request);
    }

    /// Records a request that never became a call.
    pub fn refused(&self, mut request: Finished, is_stranger: bool) {
        request.cause.iter_mut().for_each(|cause| cause.truncate(cause.floor_char_boundary(MAX_MESSAGE_BYTES)));
        self.metrics.count_status(request.route, "", request.status);
        let Finished { id, route, status, error, ref cause, .. } = request;
        tracing::warn!(%id, route, status, error, cause, "request");
        self.history.add(if is_stranger { Log::Refused } else { Log::Failed }, request);
    }
}
