//! A server reached over Streamable HTTP.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, ClientNotification, JsonRpcMessage};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpPostResponse as Reply,
    StreamableHttpResponseLimits,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use tokio::sync::Notify;

use super::post::{Error, Headers, answer_to, is_refusal, post};
use super::wire;
use crate::mcp::fault::{Fault, MAX_MESSAGE_BYTES};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(30);
/// Extra concurrency for lists, reads and prompts, on top of the tool calls.
const OTHER_REQUESTS: usize = 64;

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
            // Loading the system's root certificates is slow, and fails where there are none.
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
    Ok(StreamableHttpClientTransport::with_client(Http { client, renewed }, config))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.map_or(host == "localhost" || host.ends_with(".localhost"), |address| address.to_canonical().is_loopback())
}

/// Classifies a transport error. The error's own message is not used, since it quotes the URL and the body.
pub fn diagnose(error: &DynamicTransportError) -> Fault {
    let busy = |why: String, retry_after| Fault::Busy { why, retry_after };
    match error.error.downcast_ref::<Error>() {
        Some(Error::HttpStatus(reply)) => {
            let retry_after = reply.retry_after.as_ref().and_then(|seconds| seconds.trim().parse().ok());
            of_status(reply.status, retry_after.map(Duration::from_secs))
        }
        Some(Error::Client(error)) if error.is_connect() => busy("could not be reached".into(), None),
        Some(Error::SessionExpired | Error::ReinitializationFailed(_)) => busy("ended its session".into(), None),
        Some(Error::AuthRequired(_) | Error::InsufficientScope(_)) => of_status(401, None),
        Some(Error::ReservedHeaderConflict(name)) => {
            Fault::Unavailable(format!("cannot be reached: remove `{name}` from its `headers`"))
        }
        Some(Error::UnexpectedContentType(kind)) if kind.as_ref().is_some_and(|kind| kind.contains("html")) => {
            Fault::Broken("sent a web page in place of an answer, and may be busy".into())
        }
        Some(Error::UnexpectedServerResponse(text)) => {
            status_in(text).map_or_else(Fault::unreadable, |status| of_status(status, None))
        }
        Some(Error::UnexpectedContentType(_) | Error::Deserialize(_)) => Fault::unreadable(),
        Some(Error::ResponseBodyTooLarge { .. }) => Fault::TooLarge,
        _ => Fault::disconnected(),
    }
}

fn status_in(text: &str) -> Option<u16> {
    text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
}

fn of_status(status: u16, retry_after: Option<Duration>) -> Fault {
    Fault::Unavailable(match status {
        _ if !is_refusal(status) => return Fault::Failing { status, retry_after },
        429 => return Fault::Busy { why: "is busy (HTTP 429)".into(), retry_after },
        401 | 403 => "refused the gateway's credentials; check its `headers`".into(),
        300..=399 => format!("redirects (HTTP {status}); set its `url` to the final address"),
        404 | 405 => format!("has no Streamable HTTP endpoint there (HTTP {status}); check its `url`"),
        _ => format!("refused the request (HTTP {status})"),
    })
}

/// Uses rmcp's HTTP client, except that messages after the handshake go through `post`.
#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    renewed: Arc<Notify>,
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
        if !matches!(&message, JsonRpcMessage::Request(sent) if matches!(sent.request.method(), "initialize" | "server/discover"))
        {
            let reply = post(&self.client, &uri, &message, session.as_deref(), headers).await;
            if let JsonRpcMessage::Notification(sent) = &message
                && matches!(sent.notification, ClientNotification::InitializedNotification(_))
            {
                self.renewed.notify_one();
            }
            return reply;
        }
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_sse_event_size, limits.max_json_response_size) = (MAX_MESSAGE_BYTES, MAX_MESSAGE_BYTES);
        let reply = self.client.post_message_with_response_limits(uri, message.clone(), session, auth, headers, limits);
        Ok(match reply.await? {
            Reply::Json(error @ JsonRpcMessage::Error(_), _) => answer_to(&message, error),
            reply => reply,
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
        Ok(events.await?.map_ok(wire::incoming_event).boxed())
    }
}
