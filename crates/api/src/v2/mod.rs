//! `/api/v2`: TiCDC's routes.

mod changefeeds;
mod cluster;
pub(crate) mod model;
mod replica_config;
mod replies;
mod synced;
mod unsafe_routes;

use utoipa_axum::router::OpenApiRouter;

use crate::state::ApiState;

/// The routes that each node answers for itself.
pub(crate) fn local() -> OpenApiRouter<ApiState> {
    cluster::local().merge(unsafe_routes::routes())
}

/// The routes that the owner answers.
pub(crate) fn owned() -> OpenApiRouter<ApiState> {
    cluster::owned().merge(changefeeds::routes())
}
