//! What the history keeps of an upstream's reply.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use crate::call::Request;
use crate::dialect::fault::ErrorBody;
use crate::telemetry::{MAX_MESSAGE_BYTES, UpstreamError};

const ID_HEADERS: [&str; 4] = ["x-request-id", "request-id", "x-oneapi-request-id", "apim-request-id"];
const MAX_NAME_BYTES: usize = 128;
/// A longer error is an echo of the request, or a web page.
const MAX_ERROR_BYTES: usize = 1 << 20;

pub fn request_id(headers: &HeaderMap) -> Option<Arc<str>> {
    let (_, id) = headers.iter().find(|(name, _)| ID_HEADERS.contains(&name.as_str()))?;
    id.to_str().ok().filter(|id| id.len() <= MAX_NAME_BYTES).map(Arc::from)
}

/// `redact` hides the configured keys.
pub fn upstream_error(request: &Request, body: &Bytes, redact: impl Fn(&mut Bytes)) -> Option<Box<UpstreamError>> {
    let mut body = Some(body.clone()).filter(|body| (1..=MAX_ERROR_BYTES).contains(&body.len()))?;
    redact(&mut body);
    request.caller.redact(&mut body);
    let error = ErrorBody::read(&body);
    let (code, mut message) = error.quote();
    message.iter_mut().for_each(|message| message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES)));
    // The code and the parameter reach the log and the disk, so they must be names and not sentences.
    let is_name = |text: &String| {
        text.len() <= MAX_NAME_BYTES
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:[]".contains(&byte))
    };
    let code = code.or_else(|| error.error.get("code").u64().map(|number| number.to_string()));
    Some(Box::new(UpstreamError {
        code: code.filter(is_name),
        param: error.param().map(String::from).filter(is_name),
        message,
    }))
}
