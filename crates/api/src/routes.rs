//! A node's routes, put together.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::middleware;
use axum::routing::get;

use crate::state::ApiState;
use crate::{
    Backend, Client, TableBackend, Users, drain, forward, openapi, paths, unversioned, users, v1,
    v2,
};

/// Every route of a node but `/metrics`, with no guard but `users`. `set_log_level` gets
/// the name that the client sent, and says whether it is a level.
pub fn router(
    backend: Arc<dyn Backend>,
    tables: Arc<dyn TableBackend>,
    client: Client,
    users: Option<Arc<dyn Users>>,
    set_log_level: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> Router {
    let api = ApiState::new(backend, tables, client, set_log_level);
    let document = ([(header::CONTENT_TYPE, "application/json")], openapi::document());
    let mut routes = Router::from(v1::owned().merge(v2::owned()))
        .route_layer(middleware::from_fn_with_state(api.clone(), forward::to_owner))
        .merge(v1::local())
        .merge(v2::local())
        .merge(drain::routes())
        .merge(unversioned::routes())
        .route(paths::OPENAPI, get(document));
    if let Some(users) = users {
        routes = routes.route_layer(middleware::from_fn_with_state(users, users::require));
    }
    routes.with_state(api)
}
