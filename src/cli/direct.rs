//! Upstream requests made by CLI commands. They use the gateway's HTTP client but none of its layers.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use tokio::time::timeout;

use super::Stop;
use super::terminal::printable;
use crate::call::redact;
use crate::config::{self, Auth};
use crate::dialect::{Api, fault};
use crate::layers::forward::{causes, unreachable};
use crate::upstream::{ReplyBody, Upstream};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BODY: usize = 32 << 20;

/// Errors are sentences for the user, with no key in them.
#[derive(Clone, Copy)]
pub struct Direct<'a> {
    pub upstream: &'a Upstream,
    pub key: Option<&'a str>,
    /// Follow Anthropic's conventions for the URL and the key.
    pub anthropic: bool,
}

/// An upstream at `url` with no name, and every setting at its default.
pub fn upstream_at(url: &str) -> Result<Upstream, Stop> {
    let config = config::from_text("", Some("127.0.0.1:0".into()), Some(url.to_owned()));
    let mut config = config.map_err(|error| Stop::Misused(error.0.replace("--upstream", "--url")))?;
    let mut settings = config.upstreams.remove(0);
    settings.name.clear();
    Ok(Upstream::new(settings, None))
}

impl Direct<'_> {
    /// A POST if there is a body, else a GET.
    pub async fn send(
        self,
        route: &str,
        query: Option<&str>,
        body: Option<String>,
    ) -> Result<Response<ReplyBody>, String> {
        let settings = &self.upstream.settings;
        let uri = settings.url.join(self.anthropic, route, query).map_err(|error| error.to_string())?;
        let mut request =
            Request::builder().uri(uri).header(header::USER_AGENT, concat!("outrigger/", env!("CARGO_PKG_VERSION")));
        if body.is_some() {
            request = request.method(Method::POST).header(header::CONTENT_TYPE, "application/json");
        }
        if self.anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        if let Some(key) = self.key {
            let (name, scheme) =
                match settings.auth.unwrap_or(if self.anthropic { Auth::XApiKey } else { Auth::Bearer }) {
                    Auth::Bearer => ("authorization", "Bearer "),
                    Auth::XApiKey => ("x-api-key", ""),
                    Auth::ApiKey => ("api-key", ""),
                };
            let value = HeaderValue::try_from([scheme, key].concat()).map_err(|_| "the key has a line break in it")?;
            request = request.header(name, value);
        }
        let mut request = request.body(Full::from(body.unwrap_or_default())).map_err(|error| error.to_string())?;
        settings.overrides.set_headers(request.headers_mut());
        let sent = self.upstream.send(request).await;
        sent.map_err(|error| match settings.name.as_str() {
            "" => format!("cannot connect to {} ({}); check `--url` and any proxy", settings.url, causes(&error)),
            _ => unreachable(self.upstream, &error).own.take().map(|(_, message)| message).unwrap_or_default(),
        })
    }

    pub async fn model_list(self) -> Result<(StatusCode, Bytes), String> {
        let fetch = async {
            let response = self.send("/models", self.anthropic.then_some("limit=1000"), None).await?;
            Ok((response.status(), whole(response).await?))
        };
        timeout(TIMEOUT, fetch)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {TIMEOUT:?}; check the URL and any proxy")))
    }

    /// Probes with an empty request, which no upstream can bill. `None` if the error response is inconclusive.
    pub async fn has_api(self, api: Api) -> Option<bool> {
        let ask = async {
            let response = self.send(api.route(), None, Some("{}".into())).await.ok()?;
            Some((response.status(), whole(response).await.ok()?))
        };
        let (status, body) = timeout(TIMEOUT, ask).await.ok()??;
        match status.as_u16() {
            _ if fault::is_missing_route(status, &body, "") || body.trim_ascii_start().starts_with(b"<") => Some(false),
            200 | 400 | 404 | 422 => Some(true),
            _ => None,
        }
    }

    /// The message from an error body, redacted and safe to print.
    pub fn quote(self, body: &[u8]) -> String {
        let mut body = Bytes::copy_from_slice(body);
        redact(&mut body, self.upstream.secrets().chain(self.key));
        printable(&fault::message(&body))
    }
}

pub async fn whole(response: Response<ReplyBody>) -> Result<Bytes, String> {
    let body = Limited::new(response.into_body(), MAX_BODY).collect().await;
    body.map(|body| body.to_bytes()).map_err(|error| format!("the reply could not be read: {error}"))
}
