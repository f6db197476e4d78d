//! Runs a feed until it ends, and starts it again from its checkpoint when it asks for that.

use std::time::Duration;

use spanfeed_core::metrics::Sent;
use spanfeed_core::{ErrorKind, Result, Ts};
use spanfeed_engine::{Ending, Status};
use spanfeed_feed::{FeedSpec, When};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::options::RunOptions;
use crate::prepare::{Prepared, prepare};

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// `show_status` runs beside each start of the feed.
pub async fn run<F: Future<Output = ()> + Send + 'static>(
    spec: FeedSpec,
    mut options: RunOptions,
    show_status: fn(Status, Sent) -> F,
    stop: CancellationToken,
) -> Result<Ending> {
    let mut is_restart = false;
    loop {
        let error = match stop.run_until_cancelled(prepare(&spec, &options, is_restart)).await {
            None => return Ok(Ending::Stopped),
            Some(Ok(Prepared::Ended(ending))) => return Ok(ending),
            Some(Ok(Prepared::Ready(ready))) => {
                // An offset such as +10m must not count from each restart.
                let target_ts = ready.feed.config.target_ts;
                options.bounds.target_ts = (target_ts < Ts::MAX).then_some(When::At(target_ts));
                // It speaks of the target of this moment, and of none that takes its place.
                options.target_has_data = false;
                options.resync_tables.clear();
                let mut beside = JoinSet::new();
                beside.spawn(show_status(ready.feed.status.clone(), ready.metrics.sent().clone()));
                match ready.run(beside, stop.clone()).await {
                    Err(error) if error.wants_restart() => error,
                    ended => return ended,
                }
            }
            Some(Err(error)) if is_restart && error.kind() == ErrorKind::Unavailable => error,
            Some(Err(error)) => return Err(error),
        };
        tracing::warn!("{error}; starting again from the checkpoint");
        is_restart = true;
        stop.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await;
    }
}
