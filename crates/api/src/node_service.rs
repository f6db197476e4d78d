//! What a node's port answers: metrics and probes from the start, and the rest once the node has joined.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use tower::ServiceExt;

use crate::access::Rejection;
use crate::metrics::NodeMetrics;

#[derive(Clone)]
pub struct NodeService {
    metrics: Arc<NodeMetrics>,
    routes: Arc<OnceLock<Router>>,
    pub readiness: crate::Readiness,
}

impl NodeService {
    pub fn new(metrics: Arc<NodeMetrics>) -> Self {
        Self { metrics, routes: Arc::default(), readiness: Default::default() }
    }

    pub fn open(&self, routes: Router) {
        self.routes.get_or_init(|| routes);
    }

    pub(crate) fn into_router(self) -> Router {
        let scrape = |State(service): State<Self>| service.metrics.scrape();
        let probes = self.readiness.clone().routes();
        probes
            .route("/metrics", any(scrape))
            .merge(crate::console::routes())
            .fallback(pass_on)
            .with_state(self)
    }
}

async fn pass_on(State(service): State<NodeService>, request: Request) -> Response {
    let Some(routes) = service.routes.get() else {
        let why = "this node has not joined its cluster yet; its log says what it waits for";
        return Rejection(StatusCode::SERVICE_UNAVAILABLE, "ErrNodeNotReady", why).into_response();
    };
    routes.clone().oneshot(request).await.into_response()
}
