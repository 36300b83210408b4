//! The HTTP side of `/mcp`: checks the route and the session, then hands the request to rmcp.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;

use super::handler::Handler;
use super::sessions::Owner;
use crate::mcp::client::{Caller, ClientName};
use crate::mcp::fault::{MAX_NAME_BYTES, clip};
use crate::mcp::hub::Hub;
use crate::mcp::numbers;

const SESSION_HEADER: &str = "mcp-session-id";

impl Hub {
    /// Serves `/mcp/NAME`, or `/mcp` with no name. The caller has checked the key, `Host`, `Origin` and the size.
    pub async fn handle(
        self: &Arc<Self>,
        server: Option<&str>,
        caller: Caller,
        mut request: Request<Bytes>,
    ) -> Response<Body> {
        if let Some(refusal) = self.refuse_route(server) {
            return refusal;
        }
        let owner = Owner { scope: caller.scope, server: server.map(Arc::from) };
        let client = caller.client.clone();
        request.extensions_mut().insert(caller);
        // rmcp wants a `Host` even when it checks none.
        request.headers_mut().insert(header::HOST, HeaderValue::from_static("localhost"));
        // A stateless client cancels by disconnecting. A handshake always completes, so that its session is counted.
        let hung_up = CancellationToken::new();
        let _on_hang_up = request.headers().contains_key("mcp-method").then(|| hung_up.clone().drop_guard());
        let serving = hung_up.run_until_cancelled_owned(Box::pin(self.clone().serve(owner, client, request)));
        match self.launcher.runtime.spawn(serving).await {
            Ok(Some(response)) => response,
            _ => refusal(StatusCode::INTERNAL_SERVER_ERROR, "The gateway could not serve the request."),
        }
    }

    fn refuse_route(&self, wanted: Option<&str>) -> Option<Response<Body>> {
        let known = self.server_names();
        let problem = match wanted {
            _ if known.is_empty() => "No MCP server is configured; add an [mcp.NAME] table.".into(),
            Some(wanted) if known.iter().all(|name| name != wanted) => {
                format!("There is no MCP server `{}`; there are: {}.", clip(wanted, MAX_NAME_BYTES), known.join(", "))
            }
            _ => return None,
        };
        Some(refusal(StatusCode::NOT_FOUND, &problem))
    }

    async fn serve(self: Arc<Self>, owner: Owner, client: ClientName, request: Request<Bytes>) -> Response<Body> {
        let method = request.method().clone();
        let session = request.headers().get(SESSION_HEADER).map(|id| id.to_str().unwrap_or_default().to_owned());
        if session.as_ref().is_some_and(|id| !self.sessions.admit(id, &owner)) {
            return refusal(StatusCode::NOT_FOUND, "Session not found; send `initialize` to begin a new one.");
        }
        // Within a session, a running call may still need the client's answer or its cancellation.
        if self.closing.is_cancelled() && (session.is_none() || method == Method::GET) {
            let mut response = refusal(StatusCode::SERVICE_UNAVAILABLE, "The gateway is shutting down.");
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
            return response;
        }
        let mut config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .disable_allowed_origins()
            .with_max_request_body_bytes(usize::MAX)
            .with_sse_retry(None)
            .with_json_response(true);
        if method == Method::GET {
            config = config.with_cancellation_token(self.closing.clone());
        }
        let request = request.map(|body| Full::new(numbers::mask(&body).map_or(body, Bytes::from)));
        let (hub, server) = (self.clone(), owner.server.clone());
        let front = move || Ok(Handler::new(hub.clone(), server.clone(), client.clone()));
        let mut response =
            StreamableHttpService::new(front, self.sessions.manager.clone(), config).handle(request).await;
        if let Some(begun) = response.headers().get(SESSION_HEADER).and_then(|id| id.to_str().ok()) {
            self.sessions.begin(begun, owner).await;
        }
        if let Some(ended) = session.filter(|_| method == Method::DELETE && response.status().is_success()) {
            self.sessions.end(&ended);
            // The Python SDK treats rmcp's 202 as a failure.
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        // rmcp writes each message as one frame.
        let unmask = |message: Bytes| numbers::unmask(&message).map_or(message, Bytes::from);
        response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(unmask))))
    }
}

fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let error = serde_json::json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": message}});
    let mut response = Response::new(Body::from(error.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
