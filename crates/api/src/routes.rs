//! A node's routes, put together.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::middleware;
use axum::routing::get;

use crate::{Backend, Client, Command, Failure, forward, openapi, unversioned, v1};

#[derive(Clone)]
pub(crate) struct Api {
    pub backend: Arc<dyn Backend>,
    pub client: Client,
    set_log_level: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

/// Every route of a node but `/metrics`, with no guard on who may call it. `set_log_level` gets
/// the name that the client sent, and says whether it is a level.
pub fn router(
    backend: Arc<dyn Backend>,
    client: Client,
    set_log_level: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> Router {
    let api = Api { backend, client, set_log_level: Arc::new(set_log_level) };
    let document = ([(header::CONTENT_TYPE, "application/json")], openapi::document());
    Router::from(v1::owned().merge(crate::v2::owned()))
        .route_layer(middleware::from_fn_with_state(api.clone(), forward::to_owner))
        .merge(v1::local())
        .merge(crate::v2::local())
        .merge(unversioned::routes())
        .route(openapi::PATH, get(document))
        .with_state(api)
}

impl Api {
    /// A command runs to its end even if its client hangs up, so that it leaves nothing half done.
    pub async fn execute(&self, command: Command) -> Result<(), Failure> {
        let backend = self.backend.clone();
        let outcome = tokio::spawn(async move { backend.execute(command).await }).await;
        outcome.unwrap_or_else(|error| Err(Failure::internal("ErrInternalServerError", error)))
    }

    pub fn set_log_level(&self, level: &str) -> Result<(), Failure> {
        let known = (self.set_log_level)(level).then_some(());
        known.ok_or_else(|| Failure::parameter(format!("fail to change log level: {level}")))
    }
}
