//! The port on which `run` serves its metrics and its health.

use spanfeed_api::Listener;
use spanfeed_api::model::Lock;
use spanfeed_api::monitor::{self, Health};
use spanfeed_core::Result;
use spanfeed_core::key::Readable;
use spanfeed_core::metrics::Metrics;
use spanfeed_engine::{Snapshot, Status};

use crate::options::MonitorOptions;

pub async fn listen(options: &MonitorOptions) -> Result<Listener> {
    let listener = Listener::bind(&options.address, &options.admission).await;
    let listener = listener.map_err(|error| error.context("--addr"))?;
    tracing::info!("serving metrics and health on {}", listener.url());
    Ok(listener)
}

/// Serves until dropped.
pub async fn serve(listener: Listener, metrics: Metrics, status: Status) {
    monitor::serve(listener, metrics, move || health(&status)).await;
}

fn health(status: &Status) -> Health {
    let Snapshot { checkpoint, resolved, lag, copied } = status.snapshot();
    let lock = status.blocking_lock().map(|lock| Lock {
        key: Readable(&lock.key).to_string(),
        start_ts: lock.start_ts.to_string(),
        age_seconds: lock.age.as_secs_f64(),
    });
    let stall = status.stall();
    Health { checkpoint, resolved, lag_seconds: lag.as_secs_f64(), copied, lock, stall }
}
