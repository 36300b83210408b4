//! All configured servers, and the HTTP door to them.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use parking_lot::RwLock;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::runtime::Handle;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::client::Caller;
use super::fault::clip;
use super::front::Front;
use super::journal::{Execution, Journal, Observer};
use super::notices::{Announcer, Notice};
use super::questions::Parked;
use super::route::Route;
use super::server::Server;
use super::sessions::{Owner, Sessions};
use super::settings::Settings;
use crate::store::Store;

const SESSION_HEADER: &str = "mcp-session-id";
/// A client further behind than this is told that every list changed.
const MAX_WAITING_NOTICES: usize = 256;

pub struct Hub {
    servers: RwLock<Vec<Arc<Server>>>,
    supervisors: TaskTracker,
    sessions: Sessions,
    runtime: Handle,
    pub(super) store: Store,
    pub(super) journal: Journal,
    pub(super) parked: Parked,
    pub(super) notices: broadcast::Sender<Notice>,
    pub(super) closing: CancellationToken,
}

impl Hub {
    /// Returns at once. All MCP work runs on the calling runtime, which keeps it off the threads that proxy models.
    pub fn start(servers: Vec<Settings>, store: Store, observe: Observer) -> Arc<Self> {
        let hub = Arc::new(Self {
            servers: RwLock::default(),
            supervisors: TaskTracker::new(),
            sessions: Sessions::new(),
            runtime: Handle::current(),
            store,
            journal: Journal::new(observe),
            parked: Parked::default(),
            notices: broadcast::Sender::new(MAX_WAITING_NOTICES),
            closing: CancellationToken::new(),
        });
        hub.reconfigure(servers);
        hub
    }

    /// Unchanged servers keep running. The others finish their calls and stop.
    pub fn reconfigure(&self, wanted: Vec<Settings>) {
        let mut servers = self.servers.write();
        if self.closing.is_cancelled() {
            return;
        }
        let mut previous = std::mem::take(&mut *servers);
        for settings in wanted {
            servers.push(match previous.iter().position(|server| server.settings == settings) {
                Some(unchanged) => previous.swap_remove(unchanged),
                None => self.launch(settings),
            });
        }
        for server in previous {
            server.retire();
            server.announcer.everything_changed();
        }
    }

    fn launch(&self, settings: Settings) -> Arc<Server> {
        let announcer = Announcer { server: settings.name.as_str().into(), notices: self.notices.clone() };
        let server = Server::new(settings, announcer);
        self.supervisors.spawn_on(server.clone().supervise(), &self.runtime);
        server
    }

    pub(super) fn route(&self, name: Option<&str>) -> Option<Route> {
        let servers = self.servers.read();
        match name {
            Some(name) => servers.iter().find(|server| server.name() == name).cloned().map(Route::One),
            None => Some(Route::All(servers.clone())),
        }
    }

    /// Serves `/mcp/NAME`, or `/mcp` with no name. The caller has checked the key, `Host`, `Origin` and the size.
    pub async fn handle(
        self: &Arc<Self>,
        server: Option<&str>,
        caller: Caller,
        request: Request<Bytes>,
    ) -> Response<Body> {
        if let Some(refusal) = self.refuse_route(server) {
            return refusal;
        }
        let owner = Owner { scope: caller.scope, server: server.map(Arc::from) };
        let mut request = request.map(Full::new);
        request.extensions_mut().insert(caller);
        // rmcp wants a `Host` even when it checks none.
        request.headers_mut().insert(header::HOST, HeaderValue::from_static("localhost"));
        // A stateless client cancels by hanging up. A handshake is finished regardless, so that its session is counted.
        let hung_up = CancellationToken::new();
        let _on_hang_up = request.headers().contains_key("mcp-method").then(|| hung_up.clone().drop_guard());
        match self.runtime.spawn(hung_up.run_until_cancelled_owned(Box::pin(self.clone().serve(owner, request)))).await
        {
            Ok(Some(response)) => response,
            _ => refusal(StatusCode::INTERNAL_SERVER_ERROR, "The gateway could not serve the request."),
        }
    }

    fn refuse_route(&self, wanted: Option<&str>) -> Option<Response<Body>> {
        let servers = self.servers.read();
        let problem = match wanted {
            _ if servers.is_empty() => "No MCP server is configured; add an [mcp.NAME] table.".into(),
            Some(wanted) if servers.iter().all(|server| server.name() != wanted) => {
                let known: Vec<_> = servers.iter().map(|server| server.name()).collect();
                format!("There is no MCP server `{}`; there are: {}.", clip(wanted, 128), known.join(", "))
            }
            _ => return None,
        };
        Some(refusal(StatusCode::NOT_FOUND, &problem))
    }

    async fn serve(self: Arc<Self>, owner: Owner, request: Request<Full<Bytes>>) -> Response<Body> {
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
        let (hub, server) = (self.clone(), owner.server.clone());
        let front = move || Ok(Front::new(hub.clone(), server.clone()));
        let mut response =
            StreamableHttpService::new(front, self.sessions.manager.clone(), config).handle(request).await;
        if let Some(begun) = response.headers().get(SESSION_HEADER).and_then(|id| id.to_str().ok()) {
            self.sessions.begin(begun, owner).await;
        }
        if let Some(ended) = session.filter(|_| method == Method::DELETE && response.status().is_success()) {
            self.sessions.end(&ended);
            // The Python SDK takes rmcp's 202 for a failure.
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        response.map(Body::new)
    }

    /// The last 1,000 tool calls, newest first.
    pub fn executions(&self) -> Vec<Execution> {
        self.journal.newest_first()
    }

    /// Ends the listening streams, lets running calls finish, then stops the children.
    pub async fn shutdown(&self) {
        self.closing.cancel();
        self.servers.read().iter().for_each(|server| server.retire());
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}

fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let error = serde_json::json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": message}});
    let mut response = Response::new(Body::from(error.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
