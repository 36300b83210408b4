//! A server reached over Streamable HTTP.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderName, HeaderValue, header};
use http_body_util::{BodyExt, Limited};
use rmcp::model::{ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, ServerResult};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse as Reply, StreamableHttpResponseLimits,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use tokio::sync::Notify;

use super::fault::{Fault, MAX_MESSAGE_BYTES};
use super::task_tools;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(30);
/// Room for lists, reads and prompts beside the tool calls.
const OTHER_REQUESTS: usize = 64;

type Error = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

/// `renewed` is notified each time a session begins.
pub fn transport(
    url: &str,
    headers: &BTreeMap<String, String>,
    concurrency: usize,
    renewed: Arc<Notify>,
) -> Result<StreamableHttpClientTransport<Http>, Fault> {
    let unusable = |what: &str| Fault::Unavailable(format!("cannot be reached: {what}"));
    let parsed = reqwest::Url::parse(url).map_err(|_| unusable("its `url` is not a URL"))?;
    // A redirect would carry the configured headers to another host.
    let mut client =
        reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    if parsed.host_str().is_some_and(is_loopback) {
        client = client.no_proxy();
        if parsed.scheme() == "http" {
            // Loading the system's roots takes a while, and fails where there are none.
            client = client.tls_certs_only([]);
        }
    }
    let client = client.build().map_err(|_| unusable("no TLS roots were found; install `ca-certificates`"))?;

    let mut config = StreamableHttpClientTransportConfig::with_uri(url)
        .max_concurrent_requests(concurrency.saturating_add(OTHER_REQUESTS))
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES);
    let mut backoff = ExponentialBackoff::default();
    backoff.max_delay = Some(MAX_RECONNECT_DELAY);
    config.retry_config = Arc::new(backoff);
    for (name, value) in headers {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(unusable("one of its `headers` has a character that HTTP does not allow"));
        };
        value.set_sensitive(true);
        config.custom_headers.insert(name, value);
    }
    Ok(StreamableHttpClientTransport::with_client(Http { client, renewed, has_tasks_in_json: Arc::default() }, config))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.map_or(host == "localhost" || host.ends_with(".localhost"), |address| address.to_canonical().is_loopback())
}

/// The errors' own texts quote the URL and the body, so none of them is used.
pub fn diagnose(error: &DynamicTransportError) -> Fault {
    let busy = |why: String, retry_after| Fault::Busy { why, retry_after };
    match error.error.downcast_ref::<Error>() {
        Some(Error::HttpStatus(reply)) if matches!(reply.status, 429 | 503) => {
            let retry_after = reply.retry_after.as_ref().and_then(|seconds| seconds.trim().parse().ok());
            busy(format!("is busy (HTTP {})", reply.status), retry_after.map(Duration::from_secs))
        }
        Some(Error::HttpStatus(reply)) => Fault::Broken(format!("is busy or failing (HTTP {})", reply.status)),
        Some(Error::Client(error)) if error.is_connect() => busy("could not be reached".into(), None),
        Some(Error::SessionExpired | Error::ReinitializationFailed(_)) => busy("ended its session".into(), None),
        Some(Error::AuthRequired(_) | Error::InsufficientScope(_)) => refused(401),
        Some(Error::ReservedHeaderConflict(name)) => {
            Fault::Unavailable(format!("cannot be reached: remove `{name}` from its `headers`"))
        }
        Some(Error::UnexpectedContentType(kind)) if kind.as_ref().is_some_and(|kind| kind.contains("html")) => {
            Fault::Broken("sent a web page in place of an answer, and may be busy".into())
        }
        Some(Error::UnexpectedServerResponse(text)) => status_in(text).map_or_else(Fault::unreadable, refused),
        Some(Error::UnexpectedContentType(_) | Error::Deserialize(_)) => Fault::unreadable(),
        Some(Error::ResponseBodyTooLarge { .. }) => Fault::TooLarge,
        _ => Fault::disconnected(),
    }
}

fn status_in(text: &str) -> Option<u16> {
    text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
}

fn refused(status: u16) -> Fault {
    Fault::Unavailable(match status {
        401 | 403 => "refused the gateway's credentials; check its `headers`".into(),
        300..=399 => format!("redirects (HTTP {status}); set its `url` to the final address"),
        404 | 405 => format!("has no Streamable HTTP endpoint there (HTTP {status}); check its `url`"),
        _ => format!("refused the request (HTTP {status})"),
    })
}

/// rmcp's client, made to understand two common replies that it would otherwise wait out until the timeout, and
/// to leave out `task_tools`.
#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    renewed: Arc<Notify>,
    /// Whether the server has tasks and answers in plain JSON, whose text rmcp does not show.
    has_tasks_in_json: Arc<AtomicBool>,
}

impl Http {
    /// `None` after any trouble, which rmcp's client then meets and explains.
    async fn list_tools(
        &self,
        uri: &str,
        message: &ClientJsonRpcMessage,
        session: Option<&str>,
        headers: Headers,
    ) -> Option<Reply> {
        let mut request = self.client.post(uri).headers(headers.into_iter().collect()).json(message);
        request = request.header(header::ACCEPT, "application/json, text/event-stream");
        if let Some(session) = session {
            request = request.header("mcp-session-id", session);
        }
        let response = request.send().await.ok()?.error_for_status().ok()?;
        if !response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
        {
            // Events are filtered as they pass through rmcp.
            self.has_tasks_in_json.store(false, Ordering::Relaxed);
            return None;
        }
        let body = Limited::new(reqwest::Body::from(response), MAX_MESSAGE_BYTES).collect().await.ok()?.to_bytes();
        let body = task_tools::filter(&body).map_or(body, Into::into);
        match serde_json::from_slice(&body).ok()? {
            answer @ JsonRpcMessage::Response(_) => Some(Reply::Json(answer, None)),
            _ => None,
        }
    }
}

/// Many servers answer 400 rather than 404 for a session that they lost in a restart.
fn reports_lost_session(reply: &Result<Reply, Error>) -> bool {
    let text = match reply {
        Ok(Reply::Json(JsonRpcMessage::Error(error), _)) if error.error.message.starts_with("Bad Request") => {
            &error.error.message
        }
        Err(Error::UnexpectedServerResponse(text)) if status_in(text) == Some(400) => text,
        _ => return false,
    };
    let text = text.to_ascii_lowercase();
    text.contains("session") || text.contains("not initialized")
}

impl StreamableHttpClient for Http {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<Reply, Error> {
        if self.has_tasks_in_json.load(Ordering::Relaxed)
            && matches!(&message, JsonRpcMessage::Request(sent) if sent.request.method() == "tools/list")
            && let Some(reply) = self.list_tools(&uri, &message, session.as_deref(), headers.clone()).await
        {
            return Ok(reply);
        }
        let (request, begins_session) = match &message {
            JsonRpcMessage::Request(request) => (Some(request.id.clone()), false),
            JsonRpcMessage::Notification(sent) => {
                (None, matches!(sent.notification, ClientNotification::InitializedNotification(_)))
            }
            _ => (None, false),
        };
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_sse_event_size, limits.max_json_response_size) = (MAX_MESSAGE_BYTES, MAX_MESSAGE_BYTES);
        let in_session = session.is_some();
        let reply = self.client.post_message_with_response_limits(uri, message, session, auth, headers, limits).await;
        if in_session && reports_lost_session(&reply) {
            return Err(Error::SessionExpired);
        }
        if begins_session {
            self.renewed.notify_one();
        }
        let mut reply = reply?;
        match &mut reply {
            // An error from a server's HTTP layer has no id, or a made-up one.
            Reply::Json(JsonRpcMessage::Error(error), _) => error.id = request,
            Reply::Json(JsonRpcMessage::Response(answer), _) => {
                if let ServerResult::InitializeResult(about) = &answer.result {
                    self.has_tasks_in_json.store(about.capabilities.extra.contains_key("tasks"), Ordering::Relaxed);
                }
            }
            _ => {}
        }
        Ok(match reply {
            Reply::Sse(events, session) => Reply::Sse(events.map_ok(task_tools::filter_event).boxed(), session),
            other => other,
        })
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.client.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<sse_stream::Sse, SseError>>, Error> {
        let events =
            self.client.get_stream_with_max_sse_event_size(uri, session, last_event, auth, headers, MAX_MESSAGE_BYTES);
        Ok(events.await?.map_ok(task_tools::filter_event).boxed())
    }
}
