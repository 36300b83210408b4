//! Every route of the gateway, and the HTTP middleware around them.

use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use futures_util::FutureExt;
use http::{HeaderName, Method};
use tower::util::{BoxCloneSyncService, Either};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer, ExposeHeaders};
use tower_http::sensitive_headers::SetSensitiveRequestHeadersLayer;

use super::when_woken::WhenWoken;
use super::{Gateway, admin, documents, refusals};
use crate::call::{Code, Failure};
use crate::dialect::Endpoint;
use crate::headers::CREDENTIALS;
use crate::layers::access::{Inbound, Upload};
use crate::mcp;

/// The routes that most calls take. Other spellings and the providers' other routes take the slower fallback.
const MODEL_ROUTES: [&str; 4] = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"];

pub trait App:
    Service<Request, Response = Response<Self::Body>, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static
{
    type Body: http_body::Body<Data: Send, Error: Into<tower::BoxError>> + Send + Unpin + 'static;
}

impl<S, B> App for S
where
    S: Service<Request, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static,
    B: http_body::Body<Data: Send, Error: Into<tower::BoxError>> + Send + Unpin + 'static,
{
    type Body = B;
}

pub fn app(gateway: Arc<Gateway>) -> impl App {
    ServiceBuilder::new()
        .layer(CatchPanicLayer::custom(panicked))
        .layer_fn(|router| cors_for_listed_origins(gateway.clone(), router))
        .service(router(gateway.clone()))
}

fn router(gateway: Arc<Gateway>) -> Router {
    let origin_check = middleware::from_fn_with_state(gateway.clone(), check_origin);
    let for_clients = |name, routes: Router<_>| {
        let recording = middleware::from_fn_with_state((gateway.clone(), name), refusals::record);
        routes.route_layer(origin_check.clone()).route_layer(recording)
    };
    let mcp = Router::new().route("/mcp", any(mcp)).route("/mcp/", any(mcp)).route("/mcp/{*server}", any(mcp));
    let own = admin::routes(gateway.clone())
        .merge(crate::console::routes())
        .route_layer(origin_check.clone())
        .merge(for_clients("documents", documents::routes()))
        .merge(for_clients("mcp", mcp))
        // Provider calls mark their keys as sensitive when they read them, which is cheaper than this layer.
        .route_layer(SetSensitiveRequestHeadersLayer::new(CREDENTIALS.map(HeaderName::from_static)))
        // Probes skip the origin check, since they may use any address as the host.
        .merge(admin::probes())
        .with_state(gateway.clone());
    let provider = service_fn(move |request| proxy(&gateway, request));
    MODEL_ROUTES
        .iter()
        .fold(own, |router, path| router.route_service(path, provider.clone()))
        .fallback_service(provider)
}

/// Hands a request to the stack of layers.
fn proxy(gateway: &Gateway, request: Request) -> impl Future<Output = Result<Response, Infallible>> + use<> {
    let Some(endpoint) = Endpoint::parse(request.method(), request.uri(), request.headers()) else {
        return std::future::ready(Ok(refusals::unknown_route(gateway, &request))).left_future();
    };
    let (dialect, stack) = (endpoint.dialect, gateway.stack.load_full());
    let outcome = WhenWoken::new(stack.service.run(Inbound { endpoint, request }));
    outcome
        .map(move |outcome| Ok(outcome.unwrap_or_else(|failure| failure.into_reply(dialect)).into_response()))
        .right_future()
}

async fn mcp(
    State(gateway): State<Arc<Gateway>>,
    server: Option<Path<String>>,
    request: Request,
) -> Result<Response, Failure> {
    let (policy, (parts, body)) = (gateway.stack.load().policy.clone(), request.into_parts());
    let upload = Upload::new(body);
    let (caller, _) = policy.keys.identify(&parts.headers, None)?;
    let request = http::Request::from_parts(parts, policy.bodies.read(upload).await?);
    let caller = mcp::Caller { client: caller.client, scope: caller.scope, agent: caller.agent.to_string() };
    let server = server.as_ref().map(|name| name.trim_end_matches('/'));
    Ok(gateway.mcp.handle(server, caller, request).await)
}

async fn check_origin(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Result<Response, Failure> {
    gateway.stack.load().policy.origins.check(request.headers())?;
    Ok(next.run(request).await)
}

/// Applies CORS only to listed origins, since the layer would answer every `OPTIONS` and add `Vary` to every response.
fn cors_for_listed_origins(
    gateway: Arc<Gateway>,
    router: Router,
) -> impl Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + Sync {
    let cors = CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(ExposeHeaders::any());
    let shared = Arc::new((gateway, BoxCloneSyncService::new(cors.layer(router.clone())), router));
    service_fn(move |request: Request| {
        let (gateway, with_cors, router) = &*shared;
        let is_listed = gateway.stack.load().policy.origins.allows_cors(request.headers());
        let service = if is_listed { Either::Left(with_cors.clone()) } else { Either::Right(router.clone()) };
        service.oneshot(request)
    })
}

/// The panic message goes only to the log, since it may quote a request.
fn panicked(_: Box<dyn Any + Send>) -> Response {
    Failure::own(Code::INTERNAL_ERROR, "the gateway failed on this request; please report it, with its log")
        .into_response()
}
