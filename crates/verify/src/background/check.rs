//! What every round of one feed works with.

use std::sync::Arc;
use std::time::Duration;

use spanfeed_capture::Source;
use spanfeed_core::{Error, Result};
use spanfeed_feed::FeedSpec;
use spanfeed_feed::file::VerifyConfig;
use spanfeed_sink::Destination;
use tokio::time::{Instant, timeout};

use super::checkpoint::FeedCheckpoint;
use super::recorder::Recorder;
use super::turns::Turns;

/// For a suspect to clear without a wait for the feed's checkpoint.
pub(crate) const SETTLE: Duration = Duration::from_secs(1);
const STEP_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) struct Check {
    pub spec: FeedSpec,
    pub config: VerifyConfig,
    pub source: Source,
    pub destination: Arc<dyn Destination>,
    pub target_id: Option<String>,

    pub checkpoint: FeedCheckpoint,
    pub turns: Turns,
    pub recorder: Recorder,
}

impl Check {
    /// Does `work` in a turn of its own. If the feed falls behind meanwhile, the turn is given up, and the
    /// work is begun again once the feed has caught up.
    pub async fn step<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        loop {
            self.checkpoint.wait_until_caught_up().await;
            let attempt = async {
                // Boxed, since hundreds of feeds may be between steps.
                let work = Box::pin(timeout(STEP_TIMEOUT, work()));
                tokio::select! {
                    biased;
                    () = self.checkpoint.wait_until_behind() => None,
                    outcome = work => Some(outcome),
                }
            };
            if let Some(outcome) = self.turns.take(self.config.cpu_percent, attempt).await {
                return outcome.unwrap_or_else(|_| Err(too_slow()));
            }
        }
    }

    /// Does a read of the source or the target, and charges the step for the servers' time.
    pub async fn read<T>(&self, read: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let outcome = read.await;
        self.turns.charge_servers(began.elapsed());
        outcome
    }

    /// Returns once the target has all that the source has now.
    pub async fn wait_for_feed(&self) -> Result<()> {
        self.checkpoint.wait_until(self.source.client.pd().now().await?).await;
        Ok(())
    }
}

fn too_slow() -> Error {
    let limit = humantime::format_duration(STEP_TIMEOUT);
    Error::invalid(format!("one range took more than {limit} to compare"))
}
