//! Waiting for a feed's checkpoint.

use std::time::Duration;

use spanfeed_api::Failure;
use spanfeed_cluster::Feed;
use spanfeed_core::{ErrorKind, Ts};
use tokio::time::{Instant, sleep};

use super::handle::{Admin, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Admin {
    /// Returns once the sink has every change up to `ts`. Fails if the feed does not run.
    pub async fn wait(&self, id: &str, ts: Ts, timeout: Option<Duration>) -> Result<()> {
        let began = Instant::now();
        loop {
            let state = match self.metadata.view().await {
                Ok(view) => {
                    let feed = view.feed(id).ok_or_else(|| Failure::no_feed(id))?;
                    let checkpoint = view.checkpoint(feed);
                    if checkpoint >= ts {
                        return Ok(());
                    }
                    let state = describe_state(feed, checkpoint);
                    if !feed.state.runs() {
                        let why = format!("{id} will not reach {}: {state}", ts.described());
                        return Err(Failure::refused("", why));
                    }
                    state
                }
                // A cutover is when PD is most likely to be changing its leader.
                Err(error) if error.kind() == ErrorKind::Unavailable => error.to_string(),
                Err(error) => return Err(error.into()),
            };
            if timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
                let why = format!("{id} has not reached {} in time: {state}", ts.described());
                return Err(Failure::refused("", why));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn describe_state(feed: &Feed, checkpoint: Ts) -> String {
    let state = format!("it is {}, at {}", feed.state.name(), checkpoint.described());
    match &feed.error {
        Some(fault) => format!("{state}; its last error: {}", fault.message),
        None => state,
    }
}
