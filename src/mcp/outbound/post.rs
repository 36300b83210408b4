//! Posts one message to a remote server. rmcp's own client exposes neither a JSON response's text nor its status.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    HttpStatusError, SseError, StreamableHttpError, StreamableHttpPostResponse as Reply,
};
use sse_stream::{Sse, SseStream};

use super::wire;
use crate::mcp::fault::MAX_MESSAGE_BYTES;
use crate::mcp::numbers;

const MAX_ERROR_BODY_BYTES: usize = 1 << 20;

pub type Error = StreamableHttpError<reqwest::Error>;
pub type Headers = HashMap<HeaderName, HeaderValue>;

pub async fn post(
    client: &reqwest::Client,
    uri: &str,
    message: &ClientJsonRpcMessage,
    session: Option<&str>,
    headers: Headers,
) -> Result<Reply, Error> {
    let mut request = client.post(uri).header(header::CONTENT_TYPE, "application/json");
    request = request.header(header::ACCEPT, "application/json, text/event-stream");
    if let Some(session) = session {
        request = request.header("mcp-session-id", session);
    }
    let response = request.headers(headers.into_iter().collect()).body(numbers::to_json(message)).send().await?;
    if !response.status().is_success() {
        return read_failure(response, message, session.is_some()).await;
    }
    let awaits_answer = matches!(message, JsonRpcMessage::Request(_));
    if !awaits_answer || matches!(response.status(), StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
        return Ok(Reply::Accepted);
    }
    let kind = header_text(&response, header::CONTENT_TYPE).map(|kind| kind.to_ascii_lowercase());
    match kind.as_deref().and_then(|kind| kind.split(';').next()).map(str::trim) {
        Some("text/event-stream") => Ok(Reply::Sse(events(response), None)),
        Some("application/json") => Ok(answer_to(message, parse(&read(response, MAX_MESSAGE_BYTES).await?)?)),
        _ => Err(Error::UnexpectedContentType(kind)),
    }
}

async fn read_failure(
    response: reqwest::Response,
    sent: &ClientJsonRpcMessage,
    in_session: bool,
) -> Result<Reply, Error> {
    let status = response.status().as_u16();
    let failure = Error::HttpStatus(HttpStatusError::new(status, header_text(&response, header::RETRY_AFTER)));
    match status {
        404 if in_session => return Err(Error::SessionExpired),
        401 | 403 | 429 => return Err(failure),
        _ => {}
    }
    let body = read(response, MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
    let error = match parse(&body) {
        Ok(JsonRpcMessage::Error(error)) => Some(error),
        _ => None,
    };
    if in_session && status == 400 {
        let is_lost = match &error {
            Some(error) => error.error.message.starts_with("Bad Request") && names_session(&error.error.message),
            None => names_session(&String::from_utf8_lossy(&body)),
        };
        if is_lost {
            return Err(Error::SessionExpired);
        }
    }
    let Some(error) = error else { return Err(failure) };
    // A proxy may report its own timeout as a JSON-RPC error, which must not be mistaken for the tool's failure.
    if let JsonRpcMessage::Request(request) = sent
        && request.request.method() == "tools/call"
        && !is_refusal(status)
        && (status != 500 || error.id.as_ref() != Some(&request.id))
    {
        return Err(failure);
    }
    Ok(answer_to(sent, JsonRpcMessage::Error(error)))
}

/// Whether a status shows that the request did not run. A proxy may send any other after passing the request on.
pub fn is_refusal(status: u16) -> bool {
    matches!(status, 301 | 302 | 307 | 308 | 400..=407 | 410 | 411 | 413..=415 | 421 | 422 | 429 | 431)
}

/// Many servers answer 400 rather than 404 for a session that they lost in a restart.
fn names_session(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains("session") || text.contains("not initialized")
}

/// Sets the request id on an error. One from a server's HTTP layer has no id or a wrong one, so rmcp would keep
/// waiting.
pub fn answer_to(sent: &ClientJsonRpcMessage, mut answer: ServerJsonRpcMessage) -> Reply {
    if let (JsonRpcMessage::Request(request), JsonRpcMessage::Error(error)) = (sent, &mut answer) {
        error.id = Some(request.id.clone());
    }
    Reply::Json(answer, None)
}

fn header_text(response: &reqwest::Response, name: HeaderName) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.into())
}

async fn read(response: reqwest::Response, max_size: usize) -> Result<Bytes, Error> {
    match Limited::new(reqwest::Body::from(response), max_size).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Error::ResponseBodyTooLarge { max_size }),
        Err(_) => Err(Error::UnexpectedEndOfStream),
    }
}

fn parse(body: &[u8]) -> Result<ServerJsonRpcMessage, Error> {
    serde_json::from_slice(wire::incoming(body).as_deref().unwrap_or(body)).map_err(Error::Deserialize)
}

fn events(response: reqwest::Response) -> BoxStream<'static, Result<Sse, SseError>> {
    let since_event = Arc::new(AtomicUsize::new(0));
    let counted = since_event.clone();
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(std::io::Error::other)?;
        if counted.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_MESSAGE_BYTES {
            return Err(std::io::Error::other("an event is too large"));
        }
        Ok(chunk)
    });
    let events = SseStream::from_bytes_stream(chunks).inspect_ok(move |_| since_event.store(0, Ordering::Relaxed));
    events.map_ok(wire::incoming_event).boxed()
}
