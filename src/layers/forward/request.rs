//! The HTTP request for one attempt.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use http_body_util::Full;

use crate::call::{Call, Code, Failure};
use crate::config::{Auth, BaseUrl, Issuer};
use crate::headers::{bare_key, header_text, is_other_credential, query};

/// Headers that belong to the caller's account, and are sent only where its key is.
const ACCOUNT_HEADERS: [&str; 4] = ["openai-organization", "openai-project", "anthropic-workspace-id", "cookie"];

/// The idempotency key to send upstream, if the caller gave one. It also covers the caller and the body, since callers
/// may share an upstream's API key, and one idempotency key may lead to several different bodies.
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
    let (endpoint, settings) = (call.endpoint(), &call.target.upstream.settings);
    let mut headers = call.request.headers.clone();
    if call.forwards_credentials() {
        check_issuer(call.target.upstream.issuer, &settings.url, &call.request.caller.credentials)?;
    } else {
        ACCOUNT_HEADERS.into_iter().for_each(|name| drop(headers.remove(name)));
    }
    if !settings.forward_key {
        call.request
            .headers
            .keys()
            .filter(|name| is_other_credential(name))
            .for_each(|name| drop(headers.remove(name)));
    }
    let is_withheld = |pair: &str| {
        (!call.forwards_credentials() && query::is_key(pair)) || (!settings.forward_key && query::is_other_key(pair))
    };
    let query = endpoint.query().map(|text| {
        if text.split('&').any(is_withheld) { query::without(text, is_withheld).into() } else { Cow::from(text) }
    });
    if changes_vendor(call) {
        swap_vendor_headers(endpoint.anthropic, &mut headers);
    }
    authorise(call, &mut headers);
    call.overrides().for_each(|overrides| overrides.set_headers(&mut headers));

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
    for (name, value) in &call.target.headers {
        let values: Vec<_> =
            headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).chain([*value]).collect();
        let joined = header_text(&values.join(","));
        headers.insert(name, joined);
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

/// Keeps another provider's key from reaching OpenAI or Anthropic, where calls go when no upstream is set.
fn check_issuer(
    expected: Option<Issuer>,
    url: &BaseUrl,
    credentials: &[(HeaderName, HeaderValue)],
) -> Result<(), Failure> {
    let Some(expected) = expected else { return Ok(()) };
    let is_foreign = |value| Issuer::of_key(bare_key(value)).is_some_and(|issuer| issuer != expected);
    if credentials.is_empty() || !credentials.iter().all(|(_, value)| is_foreign(value)) {
        return Ok(());
    }
    let host = url.host();
    let message = format!(
        "the API key is another provider's, so it was not sent to {host}; start the gateway with `--upstream` and \
         that provider's URL"
    );
    Err(Failure::own(Code::INVALID_API_KEY, message))
}

/// Whether the call follows Anthropic's conventions for headers and the caller OpenAI's, or the reverse.
fn changes_vendor(call: &Call) -> bool {
    call.endpoint().anthropic != call.request.endpoint.anthropic
}

fn swap_vendor_headers(is_for_anthropic: bool, headers: &mut HeaderMap) {
    let other = if is_for_anthropic { "openai-" } else { "anthropic-" };
    let foreign: Vec<_> = headers.keys().filter(|name| name.as_str().starts_with(other)).cloned().collect();
    foreign.into_iter().for_each(|name| drop(headers.remove(name)));
    if is_for_anthropic {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }
}

fn authorise(call: &Call, headers: &mut HeaderMap) {
    let (settings, credentials) = (&call.target.upstream.settings, &call.request.caller.credentials);
    // The access layer has emptied a header that held the admin key.
    let given = || credentials.iter().filter(|(_, value)| !value.is_empty());
    let key =
        match call.target.key.or((!settings.api_keys.is_empty()).then_some(0)).and_then(|at| settings.api_keys.get(at))
        {
            Some(key) => key.expose().as_bytes(),
            None if !call.forwards_credentials() => return,
            None => match (settings.auth, given().next()) {
                (auth, Some((_, value))) if auth.is_some() || changes_vendor(call) => bare_key(value),
                _ => return headers.extend(given().cloned()),
            },
        };
    let mut set = |name: HeaderName| {
        let scheme = if name == header::AUTHORIZATION { &b"Bearer "[..] } else { b"" };
        if let Ok(mut value) = HeaderValue::try_from([scheme, key].concat()) {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    };
    let follows_caller = !credentials.is_empty() && !changes_vendor(call);
    match settings.auth {
        None if follows_caller => credentials.iter().for_each(|(name, _)| set(name.clone())),
        None if !call.endpoint().anthropic => set(header::AUTHORIZATION),
        Some(Auth::Bearer) => set(header::AUTHORIZATION),
        None | Some(Auth::XApiKey) => set(HeaderName::from_static("x-api-key")),
        Some(Auth::ApiKey) => set(HeaderName::from_static("api-key")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_providers_key_is_kept_from_openai_and_anthropic() {
        let deepseek = format!("sk-{}", "0a".repeat(16));
        for (host, key, is_sent) in [
            ("api.openai.com", &*deepseek, false),
            ("api.openai.com", "sk-ant-a", false),
            ("api.anthropic.com", "sk-proj-a", false),
            ("api.openai.com", "sk-proj-a", true),
            ("api.openai.com", "a-form-of-next-year", true),
            ("relay.test", "sk-ant-a", true),
        ] {
            let credentials = [(header::AUTHORIZATION, header_text(&format!("Bearer {key}")))];
            let url = BaseUrl::parse(&format!("https://{host}")).unwrap();
            assert_eq!(check_issuer(Issuer::of_host(host), &url, &credentials).is_ok(), is_sent, "{host} {key}");
        }
    }
}
