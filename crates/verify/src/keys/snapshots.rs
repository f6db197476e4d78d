//! A snapshot of the source and one of the target that must be equal, whatever is being written.

use std::time::Duration;

use spanfeed_core::{ErrorKind, Result, Span};
use spanfeed_sink::{KeyStore, SnapshotPair};
use spanfeed_tikv::Client;
use tokio::time::{Instant, sleep};

use crate::holds::Holds;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Snapshots {
    pub pair: SnapshotPair,
    pub holds: Holds,
}

impl Snapshots {
    /// Gives the feed `timeout` to apply all that was written before now. `None` if no snapshots
    /// are known to match.
    pub async fn pair(
        source: &Client,
        target: &dyn KeyStore,
        span: &Span,
        timeout: Duration,
    ) -> Result<Option<Self>> {
        if !target.pairs_snapshots() {
            return Ok(None);
        }
        let began = source.pd().now().await?;
        let deadline = Instant::now() + timeout;
        let pair = loop {
            match target.snapshot_pair(span).await? {
                Some(pair) if pair.source_ts >= began || Instant::now() >= deadline => {
                    break pair;
                }
                Some(_) => sleep(POLL_INTERVAL).await,
                None => return Ok(unpaired("no feed has applied the whole range")),
            }
        };
        // A store must never be asked to read ahead of its PD.
        if pair.source_ts > source.pd().now().await? {
            return Ok(unpaired("the target's applied ts is not from this source"));
        }
        let sides =
            [(source, pair.source_ts, "source"), (target.client(), pair.target_ts, "target")];
        let holds = match Holds::place(&sides).await {
            Err(error) if error.kind() == ErrorKind::Lost => {
                return Ok(unpaired(&error.to_string()));
            }
            placed => placed?,
        };
        if pair.source_ts < began {
            let behind = humantime::format_duration(began.since(pair.source_ts));
            tracing::warn!(
                "the feed is {behind} behind, and what it has not applied yet is not compared"
            );
        }
        Ok(Some(Self { pair, holds }))
    }
}

fn unpaired(why: &str) -> Option<Snapshots> {
    tracing::warn!("{why}, so the latest values are compared instead of matching snapshots");
    None
}
