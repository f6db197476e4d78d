//! `/livez` and `/readyz`, for a supervisor. They speak of this process alone, and ask nothing of
//! PD or etcd: a restart would not repair an outage there, nor a feed that is behind.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

pub(crate) const PATHS: [&str; 2] = ["/livez", "/readyz"];

type ReadinessCheck = Box<dyn Fn() -> Option<&'static str> + Send + Sync>;

/// Not ready, until it is given a check.
#[derive(Clone, Default)]
pub struct Readiness(Arc<OnceLock<ReadinessCheck>>);

impl Readiness {
    /// `check` says why the process is not ready, if it is not.
    pub fn follow(&self, check: impl Fn() -> Option<&'static str> + Send + Sync + 'static) {
        self.0.get_or_init(|| Box::new(check));
    }

    pub(crate) fn routes<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let ready = move || {
            let reason = match self.0.get() {
                Some(check) => check(),
                None => Some("it has not joined its cluster"),
            };
            std::future::ready(match reason {
                None => (StatusCode::OK, "ok\n".to_owned()),
                Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
            })
        };
        Router::new().route(PATHS[0], get("ok\n")).route(PATHS[1], get(ready))
    }
}
