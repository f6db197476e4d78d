//! The paths that code outside their own route has to know.

pub(crate) const WATCH: &str = "/api/v1/watch";
pub(crate) const OPENAPI: &str = "/api/v1/openapi.json";
