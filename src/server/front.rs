//! Sends each request to the stack, to the MCP hub, or to the gateway's own routes.

use std::sync::Arc;

use axum::Router;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use hyper::body::Incoming;
use tower::ServiceExt;

use super::body::{Response, ResponseBody};
use super::{Gateway, admin};
use crate::call::{Failure, Reply};
use crate::dialect::{CHAT, Endpoint};
use crate::layers::guard::{Door, Upload};
use crate::mcp;

pub struct Front {
    pub gateway: Arc<Gateway>,
    own_routes: Router,
}

impl Front {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self { own_routes: admin::routes(gateway.clone()), gateway }
    }

    pub async fn serve(&self, request: Request<Incoming>) -> Response {
        let stack = self.gateway.stack.load_full();
        let origin = stack.door.shared_origin(request.headers());
        let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
            preflight(request.headers())
        } else if let Some(endpoint) = Endpoint::parse(request.method(), request.uri(), request.headers()) {
            // Calls to a provider skip the router, which would only cost them time.
            stack.serve(endpoint, request).await.into()
        } else {
            Box::pin(self.serve_own(&stack.door, request))
                .await
                .unwrap_or_else(|refusal| refusal.into_reply(CHAT).into())
        };
        if let Some(origin) = origin {
            let headers = response.headers_mut();
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
            headers.append(header::VARY, HeaderValue::from_static("origin"));
        }
        response
    }

    async fn serve_own(&self, door: &Door, request: Request<Incoming>) -> Result<Response, Failure> {
        let path = request.uri().path().trim_end_matches('/');
        // Probes name the gateway by whatever address they reach it at.
        if !matches!(path, "/healthz" | "/readyz") {
            door.check_origin(request.headers())?;
        }
        let response = if path == "/mcp" || path.starts_with("/mcp/") {
            let server = path.strip_prefix("/mcp/").map(str::to_owned);
            let (parts, body) = request.into_parts();
            let upload = Upload::new(body);
            let (caller, _) = door.identify(&parts.headers, None)?;
            let request = Request::from_parts(parts, door.read(upload).await?);
            let caller = mcp::Caller { client: caller.client, scope: caller.scope, agent: caller.agent.to_string() };
            self.gateway.mcp.handle(server.as_deref(), caller, request).await
        } else {
            let Ok(response) = self.own_routes.clone().oneshot(request).await;
            response
        };
        Ok(response.map(ResponseBody::Own))
    }
}

fn preflight(asked: &HeaderMap) -> Response {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, PUT, PATCH, DELETE"));
    headers.extend(
        asked
            .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
            .map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone())),
    );
    Reply::whole(StatusCode::NO_CONTENT, headers, Bytes::new()).into()
}
