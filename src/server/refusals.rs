//! Records the calls that the gateway refuses outside the stack of layers, so that they can be found later.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode};

use super::Gateway;
use crate::call::{Code, Failure};
use crate::headers::CREDENTIALS;
use crate::layers::observe::stamp;
use crate::telemetry::Finished;

/// Marks a response as the gateway's own error.
#[derive(Clone)]
pub struct Refusal {
    pub error: &'static str,
    pub cause: Option<String>,
}

/// Middleware for `/documents` and `/mcp`.
pub async fn record(
    State((gateway, route)): State<(Arc<Gateway>, &'static str)>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = next.run(request).await;
    // The MCP endpoint words its refusals as JSON-RPC errors.
    if response.status() == StatusCode::NOT_FOUND {
        let cause = Some("there is no such MCP server or session".into());
        response.extensions_mut().get_or_insert(Refusal { error: "not_found", cause });
    }
    recorded(&gateway, route, response)
}

/// Most often a wrong base URL. A browser's stray requests are not recorded.
pub fn unknown_route(gateway: &Gateway, request: &Request) -> Response {
    let message = "there is no such route; a provider's routes are under `/v1`, as in `/v1/chat/completions`";
    let response = Failure::own(Code::NOT_FOUND, message).into_response();
    let has_key = CREDENTIALS.iter().any(|name| request.headers().contains_key(*name));
    if has_key || request.method() != Method::GET { recorded(gateway, "other", response) } else { response }
}

fn recorded(gateway: &Gateway, route: &'static str, mut response: Response) -> Response {
    if let Some(Refusal { error, cause }) = response.extensions_mut().remove() {
        let id = fastrand::u64(..);
        let refused = Finished { cause, ..Finished::refusal(id, route, response.status().as_u16(), error) };
        gateway.shared.telemetry.refused(refused, true);
        stamp(response.headers_mut(), id, &Default::default());
    }
    response
}
