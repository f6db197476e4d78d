//! The port on which `run` serves its metrics, its health and its tables.

use spanfeed_api::Listener;
use spanfeed_api::model::Lock;
use spanfeed_api::monitor::{self, Health, ListTables};
use spanfeed_core::Result;
use spanfeed_core::key::Readable;
use spanfeed_core::metrics::Metrics;
use spanfeed_engine::{Snapshot, Status};
use spanfeed_feed::table_states::describe_verification;

use crate::options::MonitorOptions;

pub async fn listen(options: &MonitorOptions) -> Result<Listener> {
    let listener = Listener::bind(&options.address, &options.admission).await;
    let listener = listener.map_err(|error| error.context("--addr"))?;
    tracing::info!("serving metrics and health on {}", listener.url());
    Ok(listener)
}

/// Serves until dropped.
pub async fn serve(listener: Listener, metrics: Metrics, status: Status, tables: ListTables) {
    monitor::serve(listener, metrics, move || health(&status), tables).await;
}

fn health(status: &Status) -> Health {
    let Snapshot { checkpoint, resolved, lag, copied } = status.snapshot();
    let lock = status.blocking_lock().map(|lock| Lock {
        key: Readable(&lock.key).to_string(),
        start_ts: lock.start_ts.to_string(),
        age_seconds: lock.age.as_secs_f64(),
    });
    let stall = status.stall();
    let summary = status.verify_record().and_then(|record| record.summary());
    let verification = summary.and_then(describe_verification);
    Health {
        checkpoint,
        resolved,
        lag_seconds: lag.as_secs_f64(),
        copied,
        lock,
        stall,
        verification,
    }
}
