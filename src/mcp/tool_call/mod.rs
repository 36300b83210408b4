//! One tool call: validate, claim its key, queue, send and retry, check the result, shrink it, record it.

pub mod idempotency;
pub mod journal;
pub mod originals;
pub mod shrink;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rmcp::ErrorData;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ServerResult,
};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::mcp::client::Client;
use crate::mcp::fault::{Fault, MAX_NAME_BYTES, clip, within, without_page};
use crate::mcp::hub::Hub;
use crate::mcp::inbound::route::Route;
use crate::mcp::outbound::catalog::{Entry, Freshness};
use crate::mcp::outbound::link::decode;
use crate::mcp::outbound::server::Server;
use crate::runtime::backoff::Backoff;
use crate::store::Claim;
use idempotency::{Key, from_stored, to_stored};
use journal::Execution;

const MAX_ATTEMPTS: u32 = 3;
const RETRY_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(1) };
/// A call waits for a free slot this long, or as long as the server's timeout if that is longer.
const MIN_QUEUE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REASON_BYTES: usize = 400;
const REPLAY_NOTE: &str = "[The tool was not run again: this is the stored result of an earlier call with the same \
    arguments and idempotency key, and may be out of date.]";

type ToolResponse = Result<CallToolResponse, ErrorData>;

/// How a call ended.
struct End {
    outcome: &'static str,
    answer: ToolResponse,
    /// Whether a retry with the same key replays this response instead of running the tool again.
    is_final: bool,
}

impl End {
    /// Reports a failure as a tool result, because a protocol error would not reach the model.
    fn failure(outcome: &'static str, text: String) -> Self {
        let result = CallToolResult::error(vec![ContentBlock::text(text)]);
        Self { outcome, answer: Ok(CallToolResponse::Complete(result)), is_final: false }
    }

    /// The start of the error message that the caller received, if the call failed.
    fn reason(&self) -> Option<String> {
        let text = match &self.answer {
            Err(error) => &*error.message,
            Ok(CallToolResponse::Complete(result)) if result.is_error == Some(true) => result
                .content
                .iter()
                .find_map(|block| if let ContentBlock::Text(block) = block { Some(&*block.text) } else { None })?,
            Ok(_) => return None,
        };
        Some(clip(text, MAX_REASON_BYTES))
    }

    fn refusal(outcome: &'static str, message: String) -> Self {
        Self { outcome, answer: Err(ErrorData::invalid_params(message, None)), is_final: false }
    }
}

struct Call<'a> {
    hub: &'a Hub,
    route: &'a Route,
    server: &'a Server,
    client: &'a Client,
    request: CallToolRequestParams,
    arguments: Value,
    record: Execution,
    /// Whether an earlier attempt may have run.
    may_have_run: bool,
}

pub async fn run(hub: &Hub, route: &Route, mut request: CallToolRequestParams, client: &Client) -> ToolResponse {
    if request.name == originals::TOOL_NAME {
        let answer = hub.originals.read(client.caller.scope, request.arguments.unwrap_or_default()).await;
        return Ok(CallToolResponse::Complete(answer));
    }
    let began = Instant::now();
    let record = |server: &str, tool: &str| Execution {
        at_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis),
        server: server.into(),
        tool: clip(tool, MAX_NAME_BYTES),
        agent: client.caller.agent.clone(),
        trace_id: client.trace_id.clone(),
        ..Execution::default()
    };
    let (server, tool) = route.resolve(&request.name).inspect_err(|error| {
        let reason = Some(clip(&error.message, MAX_REASON_BYTES));
        hub.journal.record(Execution { outcome: "unknown_tool", reason, ..record("", &request.name) });
    })?;
    let record = record(server.name(), tool);
    request.name = tool.to_owned().into();
    let arguments = Value::Object(request.arguments.take().unwrap_or_default());
    let mut call = Call { hub, route, server, client, request, arguments, record, may_have_run: false };
    let running = server.admit();
    let end = match &running {
        _ if hub.closing.is_cancelled() => call.unsent(Fault::Unavailable("is shutting down".into())),
        Ok(_) => call.run().await.unwrap_or_else(|end| *end),
        Err(fault) => call.unsent(fault.clone()),
    };
    hub.journal.record(Execution {
        duration_ms: millis(began.elapsed()),
        outcome: end.outcome,
        reason: end.reason(),
        ..call.record
    });
    end.answer
}

impl Call<'_> {
    /// Here and below, `Err` means that the call ended before it was sent.
    async fn run(&mut self) -> Result<End, Box<End>> {
        let tool = self.wait(self.server.settings.timeout, self.validate()).await??;
        let key = Key::of(self.client, self.server.name(), &self.request.name, &self.arguments);
        let key = key.map_err(|problem| End::refusal("invalid_key", problem))?;
        let is_connection_wide = key.as_ref().is_some_and(|key| self.hub.header_keys.is_connection_wide(key));
        // With a header key, a repeat may be meant as a new call, so run it again if that is harmless.
        let is_harmless = tool.is_safe_to_repeat() || (is_connection_wide && tool.is_named_as_lookup());
        let Some(key) = key.filter(|key| !(key.is_from_header() && is_harmless)) else {
            return self.execute(&tool, None).await;
        };
        let unavailable = || {
            let text = "The gateway cannot read its idempotency store, so the tool was not run. Try again shortly.";
            End::failure("unavailable", text.into())
        };
        let claim_timeout = self.queue_timeout().saturating_add(self.server.settings.timeout.saturating_mul(2));
        match self.wait(claim_timeout, self.hub.store.claim(key.digest, key.fingerprint)).await? {
            Ok(Claim::Won(lease)) => {
                let end = self.execute(&tool, Some(&key)).await.unwrap_or_else(|end| *end);
                match &end.answer {
                    Ok(CallToolResponse::Complete(result)) if end.is_final => {
                        // The tool has run, so its result is returned even if it cannot be stored.
                        if let Err(error) = lease.commit(to_stored(result)).await {
                            tracing::warn!(server = self.server.name(), %error, "a keyed tool result was not stored");
                        }
                    }
                    _ => lease.release().await,
                }
                Ok(end)
            }
            Ok(Claim::Stored(reply)) => {
                let mut result = from_stored(&reply).ok_or_else(unavailable)?;
                if is_connection_wide {
                    result.content.push(ContentBlock::text(REPLAY_NOTE));
                }
                Ok(End { outcome: "replayed", answer: Ok(CallToolResponse::Complete(result)), is_final: true })
            }
            Ok(Claim::Conflict) => {
                let text =
                    "This idempotency key was used for a different call, so the tool was not run. Use a new key.";
                Ok(End::failure("key_conflict", text.into()))
            }
            Err(error) => {
                tracing::warn!(server = self.server.name(), %error, "a keyed tool call was refused");
                Ok(unavailable())
            }
        }
    }

    /// Awaits a step before the call is sent, with a timeout. The client may cancel it.
    async fn wait<T>(&self, limit: Duration, step: impl Future<Output = T>) -> Result<T, Box<End>> {
        match self.client.context.ct.run_until_cancelled(timeout(limit, step)).await {
            Some(Ok(done)) => Ok(done),
            Some(Err(_)) => Err(self.unsent(Fault::TimedOut(limit)).into()),
            None => Err(self.unsent(Fault::Cancelled).into()),
        }
    }

    fn unsent(&self, fault: Fault) -> End {
        End::failure(fault.outcome(), format!("{} The tool was not run.", fault.sentence(self.server.name())))
    }

    fn queue_timeout(&self) -> Duration {
        self.server.settings.timeout.max(MIN_QUEUE_TIMEOUT)
    }

    fn public_name(&self, tool: &str) -> String {
        self.route.public_name(self.server, tool)
    }

    /// Refreshes the tool list before rejecting a call, since the cached list may be stale.
    async fn validate(&self) -> Result<Arc<Entry>, Box<End>> {
        let link = self.server.link().await.map_err(|fault| self.unsent(fault))?;
        let known = link.tools(Freshness::Known).await.ok().and_then(|tools| tools.get(&self.request.name));
        if let Some(tool) = known.filter(|tool| tool.input_schema().check(&self.arguments).is_ok()) {
            return Ok(tool);
        }
        let tools = link.tools(Freshness::Current).await.map_err(|fault| self.unsent(fault))?;
        let name = self.public_name(&self.record.tool);
        let Some(tool) = tools.get(&self.request.name) else {
            let nearest = tools.nearest(&self.record.tool).map(|near| self.public_name(near));
            let hint = nearest.map(|near| format!(" Did you mean `{near}`?")).unwrap_or_default();
            return Err(End::refusal("unknown_tool", format!("Unknown tool `{name}`.{hint}")).into());
        };
        tool.input_schema().check(&self.arguments).map_err(|reason| {
            let text =
                format!("Invalid arguments for `{name}`: {reason}. The tool was not run; correct them and call again.");
            End::failure("invalid_arguments", text)
        })?;
        Ok(tool)
    }

    async fn execute(&mut self, tool: &Entry, key: Option<&Key>) -> Result<End, Box<End>> {
        let (queued, server, client) = (Instant::now(), self.server, self.client);
        let slot = self.wait(self.queue_timeout(), server.slots.acquire()).await;
        self.record.queue_ms = millis(queued.elapsed());
        let slot = slot?;

        // A keyed call with side effects is never cancelled, so that the client's retry finds its result.
        let is_cancellable = key.is_none() || tool.is_safe_to_repeat();
        let answer = tokio::select! {
            answer = within(server.settings.timeout, self.attempts(tool, key)) => answer,
            () = client.context.ct.cancelled(), if is_cancellable => Err(Fault::Cancelled),
        };
        drop(slot);
        Ok(match answer {
            Ok(CallToolResponse::Complete(result)) => self.finish(tool, result).await,
            Ok(question) => End { outcome: "input_required", answer: Ok(question), is_final: false },
            Err(fault) if self.record.attempts > 0 => self.failed(tool, fault),
            Err(fault) => self.unsent(fault),
        })
    }

    async fn attempts(&mut self, tool: &Entry, key: Option<&Key>) -> Result<CallToolResponse, Fault> {
        let began = Instant::now();
        loop {
            let link = self.server.link().await?;
            let (mut request, mut meta) = (self.request.clone(), self.client.meta_for_server(link.is_stateless()));
            request.arguments = self.arguments.as_object().cloned();
            if let Some(key) = key {
                key.scope_to_client(&mut meta);
            }
            self.record.attempts += 1;
            let answer = link.request(CallToolRequest::new(request).into(), Some((self.client, meta))).await;
            let fault = match answer.and_then(read_response) {
                Err(fault) if fault.is_transient() && tool.is_safe_to_repeat() => fault,
                Err(fault) if key.is_some() && fault.is_proxied_disconnect() => return Err(Fault::Broken(fault.why())),
                answer => return answer,
            };
            let backoff = RETRY_BACKOFF.delay(self.record.attempts - 1, fastrand::f64());
            let delay = match fault {
                Fault::Busy { retry_after: Some(asked), .. } | Fault::Failing { retry_after: Some(asked), .. } => {
                    asked.max(backoff)
                }
                _ => backoff,
            };
            let time_left = self.server.settings.timeout.saturating_sub(began.elapsed());
            if self.record.attempts >= MAX_ATTEMPTS || delay >= time_left {
                return Err(fault);
            }
            self.may_have_run |= !matches!(fault, Fault::Busy { .. });
            sleep(delay).await;
        }
    }

    fn failed(&self, tool: &Entry, fault: Fault) -> End {
        let outcome = fault.outcome();
        match fault {
            Fault::Answered(error) => End { outcome, answer: Err(error), is_final: false },
            fault if !fault.may_have_run() && !self.may_have_run => self.unsent(fault),
            fault if tool.is_safe_to_repeat() => End::failure(outcome, fault.sentence(self.server.name())),
            fault => {
                let warning = "The tool may have run; check its effect before you call it again.";
                let text = format!("{} {warning}", fault.sentence(self.server.name()));
                End { is_final: true, ..End::failure(outcome, text) }
            }
        }
    }

    async fn finish(&mut self, tool: &Entry, mut result: CallToolResult) -> End {
        let is_error = result.is_error == Some(true);
        if is_error {
            let secrets = &self.server.secrets;
            for text in shrink::texts(&mut result.content) {
                *text = secrets.hide(std::mem::take(text));
            }
            result.structured_content.iter_mut().for_each(|content| secrets.hide_in(content));
            for block in &mut result.content {
                if let ContentBlock::Text(block) = block
                    && let Some(short) = without_page(&block.text)
                {
                    block.text = short;
                }
            }
        } else if let Some(schema) = tool.output_schema() {
            let content = result.structured_content.as_ref().ok_or_else(|| "it has no `structuredContent`".into());
            if let Err(reason) = content.and_then(|content| schema.check(content)) {
                let name = self.public_name(&self.record.tool);
                let text = format!(
                    "`{name}` ran, but its result does not match its output schema: {reason}. \
                     The fault is the server's, not the arguments'."
                );
                return End { is_final: !tool.is_safe_to_repeat(), ..End::failure("invalid_result", text) };
            }
        }
        let schema = tool.output_schema().filter(|_| !is_error).cloned();
        let max_tokens = self.server.settings.max_result_tokens;
        let (mut result, original) = shrink::fit(result, max_tokens, &self.arguments, schema).await;
        self.record.shrunk = original.is_some();
        // A result that was only minified has lost nothing.
        if let Some(original) =
            original.filter(|_| shrink::texts(&mut result.content).any(|text| text.contains(" omitted")))
        {
            let (mark, is_first) = self.hub.originals.keep(self.client.caller.scope, original, max_tokens);
            result.content.push(mark);
            if is_first {
                self.hub.announce_changed_lists();
            }
        }
        let outcome = if is_error { "tool_error" } else { "ok" };
        End { outcome, answer: Ok(CallToolResponse::Complete(result)), is_final: !is_error }
    }
}

fn read_response(result: ServerResult) -> Result<CallToolResponse, Fault> {
    match result {
        ServerResult::CallToolResult(result) => Ok(CallToolResponse::Complete(result)),
        ServerResult::InputRequiredResult(question) => Ok(CallToolResponse::InputRequired(question)),
        ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_) => {
            Ok(CallToolResponse::Complete(CallToolResult::default()))
        }
        other => decode(other).map(CallToolResponse::Complete),
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
