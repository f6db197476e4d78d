//! `/metrics`, `/health` and `/tables` of a process that runs one feed.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use futures::future::BoxFuture;
use prometheus::TextEncoder;
use spanfeed_core::Ts;
use spanfeed_core::metrics::Metrics;
use spanfeed_sink::Stall;

use crate::model::Lock;
use crate::table_model::{TablePage, TablesRequest, Verification};
use crate::{Failure, Listener};

/// A checkpoint further behind than this is unhealthy, unless a copy explains it.
const STALLED_SECONDS: f64 = 600.0;

pub struct Health {
    pub checkpoint: Ts,
    pub resolved: Ts,
    pub lag_seconds: f64,
    pub copied: Option<f64>,
    pub lock: Option<Lock>,
    pub stall: Option<Stall>,
    pub verification: Option<Verification>,
}

pub type ListTables =
    Arc<dyn Fn(TablesRequest) -> BoxFuture<'static, Result<TablePage, Failure>> + Send + Sync>;

#[derive(Clone)]
struct Monitor {
    metrics: Metrics,
    health: Arc<dyn Fn() -> Health + Send + Sync>,
    tables: ListTables,
}

/// Serves until dropped. `health` is also called before each scrape, to refresh the gauges.
pub async fn serve(
    listener: Listener,
    metrics: Metrics,
    health: impl Fn() -> Health + Send + Sync + 'static,
    tables: ListTables,
) {
    // It serves only once the feed has started.
    let readiness = crate::Readiness::default();
    readiness.follow(|| None);
    let routes = readiness
        .routes()
        .route("/metrics", get(get_metrics))
        .route("/health", get(get_health))
        .route("/tables", get(get_tables));
    let monitor = Monitor { metrics, health: Arc::new(health), tables };
    let address = listener.address().to_string();
    match listener.serve_routes(routes.with_state(monitor), address).await {}
}

async fn get_metrics(State(monitor): State<Monitor>) -> impl IntoResponse {
    (monitor.health)();
    let mut families = monitor.metrics.gather();
    families.extend(prometheus::gather());
    let text =
        TextEncoder::new().encode_to_string(&families).expect("gathered families are never empty");
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

async fn get_health(State(monitor): State<Monitor>) -> impl IntoResponse {
    let Health { checkpoint, resolved, lag_seconds, copied, lock, stall, verification } =
        (monitor.health)();
    let (code, status) = match copied {
        None if lag_seconds > STALLED_SECONDS => (StatusCode::SERVICE_UNAVAILABLE, "behind"),
        // Still 200, since a probe that restarts the process would not bring the sink back.
        _ if stall.is_some() => (StatusCode::OK, "stalled"),
        _ => (StatusCode::OK, "ok"),
    };
    let mut body = serde_json::json!({
        "status": status,
        "checkpoint": checkpoint.to_string(),
        "resolved": resolved.to_string(),
        "lag_seconds": lag_seconds,
        "copied": copied,
        "lock": lock,
        "error": stall.map(|stall| stall.to_string()),
    });
    if let Some(verification) = verification {
        body["verification"] = serde_json::json!(verification);
    }
    (code, Json(body))
}

async fn get_tables(
    State(monitor): State<Monitor>,
    query: Result<Query<TablesRequest>, QueryRejection>,
) -> Result<Json<TablePage>, Failure> {
    let Query(request) = query.map_err(|rejection| Failure::parameter(rejection.body_text()))?;
    Ok(Json((monitor.tables)(request).await?))
}
