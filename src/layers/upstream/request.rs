//! The HTTP request for one attempt.

use std::sync::LazyLock;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use http_body_util::Full;

use crate::call::{Call, Code, Failure, header_text};
use crate::config::Auth;
use crate::layers::guard::{bare_key, is_other_credential};

/// Marks the requests of this process, so that one which comes back to it is known for a loop.
pub static VIA: LazyLock<String> = LazyLock::new(|| format!("1.1 outrigger-{:08x}", fastrand::u32(..)));

/// They belong to the caller's account, and go only where its key may.
const ACCOUNT_HEADERS: [&str; 3] = ["openai-organization", "openai-project", "cookie"];
const KEY_PARAMETERS: [&str; 3] = ["key=", "api-key=", "api_key="];

/// The idempotency key for the upstream, if the caller gave one. Callers may share an upstream's API key, and one
/// caller's idempotency key may stand for several different bodies.
pub async fn derived_key(call: &Call) -> Option<(HeaderName, HeaderValue)> {
    let (name, key) = call.request.idempotency_key.as_ref().filter(|_| !call.endpoint().is_read())?;
    let (scope, key) = (call.request.caller.scope, key.clone());
    let digest = call.on_payload(move |payload| {
        let body = payload.as_sent.as_ref().unwrap_or(&payload.bytes);
        blake3::Hasher::new_keyed(&scope).update(&key).update(b"\n").update(body).finalize()
    });
    Some((name.clone(), header_text(&digest.await.to_hex()[..32])))
}

pub fn build(
    call: &Call,
    derived_key: Option<(HeaderName, HeaderValue)>,
) -> Result<http::Request<Full<Bytes>>, Failure> {
    let (endpoint, settings) = (call.endpoint(), &call.upstream.settings);
    let mut headers = call.request.headers.clone();
    let mut query = endpoint.query().map(std::borrow::Cow::from);
    if !call.forwards_credentials() {
        ACCOUNT_HEADERS.into_iter().for_each(|name| drop(headers.remove(name)));
    }
    if !settings.forward_key {
        call.request
            .headers
            .keys()
            .filter(|name| is_other_credential(name))
            .for_each(|name| drop(headers.remove(name)));
    }
    if let Some(text) = query.as_mut().filter(|_| !call.forwards_credentials()) {
        let kept: Vec<_> =
            text.split('&').filter(|pair| !KEY_PARAMETERS.iter().any(|key| pair.starts_with(key))).collect();
        *text = kept.join("&").into();
    }
    authorise(call, &mut headers);

    let body = call.payload.as_sent.clone().unwrap_or_else(|| {
        headers.remove(header::CONTENT_ENCODING);
        call.payload.bytes.clone()
    });
    if body.is_empty() && !endpoint.is_read() {
        headers.insert(header::CONTENT_LENGTH, HeaderValue::from_static("0"));
    }
    if let Some((name, key)) = derived_key {
        headers.insert(name, key);
    }
    if let Some(beta) = call.beta {
        let mut betas: Vec<_> =
            headers.get_all("anthropic-beta").iter().filter_map(|value| value.to_str().ok()).collect();
        betas.push(beta);
        let joined = header_text(&betas.join(","));
        headers.insert("anthropic-beta", joined);
    }

    let uri =
        settings.url.join(endpoint.anthropic, endpoint.path(), query.as_deref().filter(|query| !query.is_empty()));
    let mut request = http::Request::new(Full::new(body));
    *request.uri_mut() =
        uri.map_err(|_| Failure::own(Code::INVALID_REQUEST, "the path and query are too long for the upstream's URL"))?;
    *request.method_mut() = endpoint.method.clone();
    *request.headers_mut() = headers;
    Ok(request)
}

fn authorise(call: &Call, headers: &mut HeaderMap) {
    let (settings, credentials) = (&call.upstream.settings, &call.request.caller.credentials);
    let key = match call.key.or((!settings.api_keys.is_empty()).then_some(0)).and_then(|at| settings.api_keys.get(at)) {
        Some(key) => key.expose().as_bytes(),
        None if !call.forwards_credentials() => return,
        None => match (settings.auth, credentials.first()) {
            (Some(_), Some((_, value))) => bare_key(value),
            _ => return headers.extend(credentials.iter().cloned()),
        },
    };
    let mut set = |name: HeaderName| {
        let scheme = if name == header::AUTHORIZATION { &b"Bearer "[..] } else { b"" };
        if let Ok(mut value) = HeaderValue::try_from([scheme, key].concat()) {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    };
    // An errand in another dialect cannot go by the header that the caller used.
    let follows_caller = !credentials.is_empty() && call.endpoint().anthropic == call.request.endpoint.anthropic;
    match settings.auth {
        None if follows_caller => credentials.iter().for_each(|(name, _)| set(name.clone())),
        None if !call.endpoint().anthropic => set(header::AUTHORIZATION),
        Some(Auth::Bearer) => set(header::AUTHORIZATION),
        None | Some(Auth::XApiKey) => set(HeaderName::from_static("x-api-key")),
        Some(Auth::ApiKey) => set(HeaderName::from_static("api-key")),
    }
}
