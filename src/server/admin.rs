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
use tower_http::set_header::SetResponseHeaderLayer;

use super::Gateway;
use crate::call::{Code, Failure};
use crate::cost::{self, By};
use crate::store::StoreError;

type Shared = State<Arc<Gateway>>;

pub fn probes() -> Router<Arc<Gateway>> {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}

pub fn metrics_route() -> Router<Arc<Gateway>> {
    Router::new().route("/metrics", get(metrics))
}

pub fn routes(gateway: Arc<Gateway>) -> Router<Arc<Gateway>> {
    let admin = Router::new()
        .route("/status", get(status))
        .route("/requests", get(requests))
        .route("/tools", get(async |State(gateway): Shared| Json(json!({"executions": gateway.mcp.executions()}))))
        .route("/usage", get(usage))
        .route("/budgets", get(budgets))
        .route_layer(SetResponseHeaderLayer::overriding(header::CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .route_layer(SetResponseHeaderLayer::overriding(
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ))
        .route_layer(middleware::from_fn_with_state(gateway, require_admin));
    metrics_route().nest("/admin", admin)
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::own(Code::STORE_UNAVAILABLE, error.to_string())
    }
}

async fn require_admin(State(gateway): Shared, request: Request, next: Next) -> Result<Response, Failure> {
    gateway.stack.load().policy.keys.check_admin(request.headers())?;
    Ok(next.run(request).await)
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
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], crate::runtime::cpu::run(render).await)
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
    let shared_models = stack.config.models.iter().filter(|model| model.relays.len() > 1);
    let relays =
        shared_models.flat_map(|model| model.relays.iter().map(move |relay| (model, relay))).map(|(model, relay)| {
            let upstream = &stack.routes.upstreams[relay.upstream];
            let health = upstream.state.health.of(&relay.model);
            let health = health.lock();
            json!({
                "model": model.name,
                "upstream": upstream.name,
                "weight": relay.weight,
                "answered": health.answered,
                "passed_over": health.is_passed_over(),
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
        "relays": relays.collect::<Vec<_>>(),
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
