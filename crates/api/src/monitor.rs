//! `/metrics` and `/health` of a process that runs one feed.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::TextEncoder;
use spanfeed_core::Ts;
use spanfeed_core::metrics::Metrics;
use spanfeed_sink::Stall;

use crate::Listener;
use crate::model::Lock;

/// A checkpoint further behind than this is unhealthy, unless a copy explains it.
const STALLED_SECONDS: f64 = 600.0;

pub struct Health {
    pub checkpoint: Ts,
    pub resolved: Ts,
    pub lag_seconds: f64,
    pub copied: Option<f64>,
    pub lock: Option<Lock>,
    pub stall: Option<Stall>,
}

#[derive(Clone)]
struct Monitor {
    metrics: Metrics,
    health: Arc<dyn Fn() -> Health + Send + Sync>,
}

/// Serves until dropped. `health` is also called before each scrape, to refresh the gauges.
pub async fn serve(
    listener: Listener,
    metrics: Metrics,
    health: impl Fn() -> Health + Send + Sync + 'static,
) {
    // It serves only once the feed has started.
    let readiness = crate::Readiness::default();
    readiness.follow(|| None);
    let routes =
        readiness.routes().route("/metrics", get(get_metrics)).route("/health", get(get_health));
    let monitor = Monitor { metrics, health: Arc::new(health) };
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
    let Health { checkpoint, resolved, lag_seconds, copied, lock, stall } = (monitor.health)();
    let (code, status) = match copied {
        None if lag_seconds > STALLED_SECONDS => (StatusCode::SERVICE_UNAVAILABLE, "behind"),
        // Still 200, since a probe that restarts the process would not bring the sink back.
        _ if stall.is_some() => (StatusCode::OK, "stalled"),
        _ => (StatusCode::OK, "ok"),
    };
    let body = serde_json::json!({
        "status": status,
        "checkpoint": checkpoint.to_string(),
        "resolved": resolved.to_string(),
        "lag_seconds": lag_seconds,
        "copied": copied,
        "lock": lock,
        "error": stall.map(|stall| stall.to_string()),
    });
    (code, Json(body))
}
