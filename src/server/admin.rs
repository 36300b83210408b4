//! The gateway's own routes: health, metrics and the admin API.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::{HeaderValue, StatusCode, header};
use jiff::civil::Date;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Gateway;
use crate::call::{Code, Failure};
use crate::cost::{self, By};
use crate::dialect::CHAT;
use crate::store::StoreError;

type Shared = State<Arc<Gateway>>;

pub fn health_routes() -> Router<Arc<Gateway>> {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

pub fn routes(gateway: Arc<Gateway>) -> Router {
    let admin = Router::new()
        .route("/status", get(status))
        .route("/requests", get(requests))
        .route("/tools", get(async |State(gateway): Shared| Json(json!({"executions": gateway.mcp.executions()}))))
        .route("/usage", get(usage))
        .route("/budgets", get(budgets))
        .layer(middleware::from_fn_with_state(gateway.clone(), require_admin));
    health_routes()
        .nest("/admin", admin)
        .merge(crate::console::routes())
        .fallback(async || not_found())
        .with_state(gateway)
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        super::body::Response::from(self.into_reply(CHAT)).map(axum::body::Body::new)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::own(Code::STORE_UNAVAILABLE, error.to_string())
    }
}

fn not_found() -> Failure {
    Failure::own(
        Code::NOT_FOUND,
        "there is no such route; a provider's routes are under `/v1`, as in `/v1/chat/completions`",
    )
}

async fn require_admin(State(gateway): Shared, request: Request, next: Next) -> Result<Response, Failure> {
    gateway.stack.load().door.check_admin(request.headers())?;
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

async fn ready(State(gateway): Shared) -> impl IntoResponse {
    if gateway.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn metrics(State(gateway): Shared) -> impl IntoResponse {
    let render = move || {
        gateway.shared.telemetry.metrics.render(&gateway.stack.load().routes.upstreams, gateway.shared.buffers.held())
    };
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], crate::cpu::run(render).await)
}

async fn status(State(gateway): Shared) -> Json<Value> {
    let stack = gateway.stack.load();
    let upstreams = stack.routes.upstreams.iter().map(|upstream| {
        let snapshot = upstream.state.gate.snapshot();
        json!({
            "name": upstream.name,
            "url": upstream.settings.url.to_string(),
            "queued": snapshot.queued,
            "in_flight": snapshot.in_flight,
            "limits": snapshot.lanes,
            "keys": snapshot.keys,
            "open_circuits": upstream.state.breaker.open_models(),
        })
    });
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": gateway.started.elapsed().as_secs(),
        "now_ms": jiff::Timestamp::now().as_millisecond(),
        "today": gateway.shared.ledger.today(),
        "simulated": stack.config.simulated,
        "needs_client_key": !stack.config.clients.is_empty(),
        "totals": gateway.shared.telemetry.metrics.totals(),
        "upstreams": upstreams.collect::<Vec<_>>(),
    }))
}

#[derive(Deserialize)]
struct RequestsQuery {
    id: Option<String>,
    limit: Option<usize>,
}

async fn requests(
    State(gateway): Shared,
    query: Result<Query<RequestsQuery>, QueryRejection>,
) -> Result<Json<Value>, Failure> {
    let Query(RequestsQuery { id, limit }) =
        query.map_err(|error| Failure::own(Code::INVALID_REQUEST, error.to_string()))?;
    Ok(Json(json!({"requests": gateway.shared.telemetry.recent(id.as_deref(), limit.unwrap_or(usize::MAX))})))
}

#[derive(Deserialize)]
struct UsageQuery {
    by: Option<By>,
    from: Option<Date>,
    to: Option<Date>,
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

async fn usage(State(gateway): Shared, query: Result<Query<UsageQuery>, QueryRejection>) -> Result<Response, Failure> {
    let invalid = |error: QueryRejection| {
        Failure::own(Code::INVALID_REQUEST, format!("{error}; dates are written as 2026-01-31"))
    };
    let Query(UsageQuery { by, from, to, format }) = query.map_err(invalid)?;
    let report = gateway.shared.ledger.report(&cost::Query { by: by.unwrap_or(By::Agent), from, to }).await?;
    Ok(match format {
        Some(Format::Csv) => ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], report.csv()).into_response(),
        Some(Format::Json) | None => Json(report).into_response(),
    })
}

async fn budgets(State(gateway): Shared) -> Result<Json<Value>, Failure> {
    Ok(Json(json!({"budgets": gateway.shared.ledger.budgets().await?})))
}
