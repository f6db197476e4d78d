//! What the stages of a writer share.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use spanfeed_sink::Context;
use tokio::sync::watch;

use super::plan::Plan;
use super::pool::Pool;
use crate::config::Settings;
use crate::manifest_writer::ManifestWriter;
use crate::metrics::LogMetrics;

const SHOW_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Shared {
    pub manifest_writer: ManifestWriter,
    pub settings: Settings,
    pub plan: Plan,
    pub context: Context,
    pub metrics: LogMetrics,
    pub pool: Arc<Pool>,
    /// How many flushes and discards the committer is done with.
    pub settled: watch::Sender<u64>,
}

impl Shared {
    /// Runs by itself, so that the cut's age grows while the storage is away.
    pub async fn show(&self) -> Infallible {
        let mut stored = self.manifest_writer.watch();
        loop {
            let manifest = stored.borrow_and_update().clone();
            self.plan.host.set_recoverable(manifest.cut().unwrap_or_default());
            if let Some(clock) = &self.context.clock {
                self.metrics.show(&manifest, clock.now());
            }
            let _ = tokio::time::timeout(SHOW_INTERVAL, stored.changed()).await;
        }
    }
}
