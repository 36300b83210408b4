//! Reports MCP tool calls to the metrics, and failed ones to the history.

use std::time::Duration;

use crate::mcp::Execution;
use crate::store::Log;
use crate::telemetry::{Finished, Step, Telemetry, UpstreamError};

const TOOL_FAILED: &str = "tool_failed";

pub fn report(telemetry: &Telemetry, call: &Execution) {
    telemetry.metrics.count_mcp_call(&call.server, call.outcome, call.duration_ms);
    if call.reason.is_none() {
        return;
    }
    // The reason may quote the arguments, so it goes where an upstream's message does, and is stored only with capture.
    let error = UpstreamError { code: Some(call.outcome.into()), param: None, message: call.reason.clone() };
    let attempt = Step::Attempt {
        upstream: call.server.as_str().into(),
        model: Some(call.tool.as_str().into()),
        status: None,
        error: Some(TOOL_FAILED),
        duration_ms: call.duration_ms.saturating_sub(call.queue_ms),
        is_subrequest: false,
        upstream_request_id: Some(call.trace_id.as_str().into()),
        upstream_error: Some(Box::new(error)),
    };
    let request = Finished {
        model: Some(call.tool.as_str().into()),
        agent: call.agent.as_str().into(),
        duration: Duration::from_millis(call.duration_ms),
        queued: Duration::from_millis(call.queue_ms),
        attempts: call.attempts,
        upstream: Some(call.server.as_str().into()),
        steps: vec![(call.duration_ms, attempt)],
        // MCP reports a failed call under HTTP's 200.
        ..Finished::refusal(fastrand::u64(..), "mcp", 200, TOOL_FAILED)
    };
    telemetry.history.add(Log::Failed, request);
}
