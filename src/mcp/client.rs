//! The client behind one request: who it is, and how to reach it while the request runs.
#![expect(deprecated, reason = "logging and sampling are deprecated in the newest revision, and in use in the others")]

use std::sync::Arc;

use http::HeaderValue;
use rmcp::model::{
    ClientResult, CustomResult, JsonObject, LoggingLevel, RequestMetaObject, ServerNotification, ServerRequest,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServiceError};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::headers::{InvalidHeader, idempotency_key};

/// The position of the trace id in a `traceparent`.
const TRACE_ID: std::ops::Range<usize> = 3..35;

pub type Question = (ServerRequest, oneshot::Sender<Value>);

/// A name from `[clients]`. Without that table it is `None`, and all callers count as one client.
pub type ClientName = Option<Arc<str>>;

#[derive(Clone)]
pub struct Caller {
    pub client: ClientName,
    /// A digest of the client's name or credential. It scopes idempotency keys and sessions.
    pub scope: [u8; 32],
    pub agent: String,
}

pub struct Client {
    pub context: RequestContext<RoleServer>,
    pub caller: Caller,
    /// The same for all requests of a session, and unique to a stateless request.
    pub session: u64,
    /// The lowest log level that the client wants.
    pub log_level: Option<LoggingLevel>,
    pub trace_id: String,
    /// Takes server requests (elicitation, sampling) for a stateless client, which cannot be sent them directly.
    pub questions: Option<mpsc::Sender<Question>>,
}

impl Client {
    pub fn new(
        mut context: RequestContext<RoleServer>,
        session: u64,
        session_log_level: LoggingLevel,
    ) -> Result<Self, ErrorData> {
        let parts = context.extensions.get::<http::request::Parts>();
        let caller = parts.and_then(|parts| parts.extensions.get::<Caller>()).cloned();
        let caller = caller.ok_or_else(|| ErrorData::internal_error("the request has no caller", None))?;
        let traceparent = traceparent(&context);
        let trace_id = traceparent[TRACE_ID].to_owned();
        context.meta.set_traceparent(traceparent);
        let log_level = if is_stateless(&context) { context.meta.log_level() } else { Some(session_log_level) };
        Ok(Self { context, caller, session, log_level, trace_id, questions: None })
    }

    pub fn idempotency_key(&self) -> Result<Option<bytes::Bytes>, InvalidHeader> {
        let Some(request) = self.context.extensions.get::<http::request::Parts>() else { return Ok(None) };
        Ok(idempotency_key(&request.headers)?.map(|(_, key)| key))
    }

    /// The `_meta` to forward: the client's own, without the fields that describe its connection to the gateway.
    pub fn meta_for_server(&self, server_is_stateless: bool) -> RequestMetaObject {
        const CONNECTION: [&str; 4] = ["protocolVersion", "clientInfo", "clientCapabilities", "logLevel"];
        let mut meta = self.context.meta.clone();
        meta.retain(|key, _| key.strip_prefix("io.modelcontextprotocol/").is_none_or(|key| !CONNECTION.contains(&key)));
        if server_is_stateless {
            // A stateless server asks for input in its result, which only a stateless client understands.
            let mut capabilities = self.context.meta.client_capabilities().unwrap_or_default();
            (capabilities.extensions, capabilities.experimental) = (None, None);
            capabilities.extra = JsonObject::new();
            meta.set_client_capabilities(capabilities);
            if let Some(level) = self.log_level {
                meta.set_log_level(level);
            }
        }
        meta
    }

    /// Forwards progress or a log message, if the client wants it.
    pub async fn tell(&self, mut notification: ServerNotification) {
        match (&mut notification, self.context.meta.get_progress_token(), self.log_level) {
            (ServerNotification::ProgressNotification(progress), Some(token), _) => {
                progress.params.progress_token = token;
            }
            (ServerNotification::LoggingMessageNotification(message), _, Some(level))
                if message.params.level as u8 >= level as u8 => {}
            _ => return,
        }
        let _ = self.context.peer.send_notification(notification).await;
    }

    /// Forwards a server's elicitation or sampling request to the client.
    pub async fn ask(&self, question: ServerRequest) -> Result<ClientResult, ErrorData> {
        let capabilities = self.context.client_capabilities().unwrap_or_default();
        let able = match question {
            ServerRequest::ElicitRequest(_) => capabilities.elicitation.is_some(),
            ServerRequest::CreateMessageRequest(_) => capabilities.sampling.is_some(),
            _ => false,
        };
        if !able || self.is_stateless() && self.questions.is_none() {
            return Err(ErrorData::invalid_request(format!("this client does not take `{}`", question.method()), None));
        }
        let unanswered = || ErrorData::internal_error("the client did not answer", None);
        if let Some(questions) = &self.questions {
            let (reply, answer) = oneshot::channel();
            questions.send((question, reply)).await.map_err(|_| unanswered())?;
            return answer.await.map(|answer| CustomResult(answer).into()).map_err(|_| unanswered());
        }
        self.context.peer.send_request(question).await.map_err(|error| match error {
            ServiceError::McpError(error) => error,
            _ => unanswered(),
        })
    }

    pub fn is_stateless(&self) -> bool {
        is_stateless(&self.context)
    }
}

fn is_stateless(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|version| !version.has_initialize())
}

fn header<'a>(context: &'a RequestContext<RoleServer>, name: &str) -> Option<&'a HeaderValue> {
    context.extensions.get::<http::request::Parts>()?.headers.get(name)
}

/// The `traceparent` from `_meta`, else from the headers, else a new one.
fn traceparent(context: &RequestContext<RoleServer>) -> String {
    let in_header = header(context, "traceparent").and_then(|value| value.to_str().ok());
    match [context.meta.get_traceparent(), in_header].into_iter().flatten().find(|given| is_traceparent(given)) {
        Some(given) => given.into(),
        None => format!("00-{:032x}-{:016x}-01", fastrand::u128(1..), fastrand::u64(1..)),
    }
}

fn is_traceparent(text: &str) -> bool {
    text.split('-').map(str::len).eq([2, 32, 16, 2])
        && text.bytes().all(|byte| matches!(byte, b'-' | b'0'..=b'9' | b'a'..=b'f'))
        && text[TRACE_ID].bytes().any(|digit| digit != b'0')
}
