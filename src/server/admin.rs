//! The gateway's own routes: health, metrics and the admin API.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, Request, State};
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
use crate::config::Capture;
use crate::cost::{self, By, Grouping};
use crate::dialect::request_fix::RequestFix;
use crate::store::StoreError;
use crate::telemetry::history::{self, Bodies, Filter};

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
        .route("/requests/{id}/bodies", get(bodies))
        .route("/documents", get(documents))
        .route("/learned", get(learned).delete(forget))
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
            "has_own_keys": !upstream.settings.api_keys.is_empty(),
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
        "started_ms": gateway.started_at.as_millisecond(),
        "time_zone": stack.config.spending.zone().iana_name(),
        "history_capture": stack.config.history.capture != Capture::Off,
        "simulated": stack.config.simulated,
        "needs_client_key": !stack.config.clients.is_empty(),
        "totals": gateway.shared.telemetry.metrics.totals(),
        "relays": relays.collect::<Vec<_>>(),
        "upstreams": upstreams.collect::<Vec<_>>(),
    }))
}

async fn requests(
    State(gateway): Shared,
    query: Result<Query<Filter>, QueryRejection>,
) -> Result<Json<Value>, Failure> {
    let Query(filter) = query.map_err(|error| Failure::own(Code::INVALID_REQUEST, error.to_string()))?;
    let (requests, failure) =
        history::search(Some(&gateway.shared.telemetry.history), &gateway.shared.store, &filter).await;
    Ok(Json(json!({"requests": requests, "store_error": failure.map(|error| error.to_string())})))
}

async fn bodies(State(gateway): Shared, Path(id): Path<String>) -> Result<Json<Bodies>, Failure> {
    let (history, store) = (&gateway.shared.telemetry.history, &gateway.shared.store);
    history.save(store).await?;
    let (found, _) =
        history::search(Some(history), store, &Filter { id: Some(id), limit: Some(1), ..Filter::default() }).await;
    let missing = || Failure::own(Code::NOT_FOUND, "no body was kept for that id; set `history.capture` to keep them");
    Ok(Json(Bodies::of(store, found.first().ok_or_else(missing)?).await?.ok_or_else(missing)?))
}

async fn documents(State(gateway): Shared) -> Result<Json<Value>, Failure> {
    let configured: Vec<_> = gateway.stack.load().policy.documents.iter().map(|it| (*it.info).clone()).collect();
    let uploaded = gateway.shared.store.documents(None).await?;
    Ok(Json(json!({"configured": configured, "uploaded": uploaded, "repeated_texts": gateway.shared.repeats.hints()})))
}

async fn learned(State(gateway): Shared) -> Json<Value> {
    let shared = &gateway.shared;
    let fixes = shared
        .fixes
        .entries("request_form", |fixes| Vec::from_iter(fixes.iter().map(RequestFix::to_string)).join(", "));
    let mut entries = [shared.translation.entries(), fixes, shared.context.entries()].concat();
    entries.sort_unstable();
    entries.dedup();
    Json(json!({"learned": entries}))
}

async fn forget(State(gateway): Shared) -> StatusCode {
    let shared = &gateway.shared;
    shared.translation.forget_all();
    shared.fixes.forget_all();
    shared.context.forget_all();
    shared.spellings.forget_all();
    StatusCode::NO_CONTENT
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UsageQuery {
    by: Option<Grouping>,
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
    let report = gateway.shared.ledger.report(&cost::Query { by: by.unwrap_or(By::Agent.into()), from, to }).await?;
    Ok(match format {
        Some(Format::Csv) => ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], report.csv()).into_response(),
        Some(Format::Json) | None => Json(report).into_response(),
    })
}

async fn budgets(State(gateway): Shared) -> Result<Json<Value>, Failure> {
    Ok(Json(json!({"budgets": gateway.shared.ledger.budgets().await?})))
}
