//! A snapshot of the source and one of the target that must be equal, whatever is being written.

use std::convert::Infallible;
use std::time::Duration;

use spanfeed_capture::{end_hold, new_feed_id};
use spanfeed_core::{Error, ErrorKind, Result, Span, Ts};
use spanfeed_engine::Hold;
use spanfeed_sink::{KeyStore, SnapshotPair};
use spanfeed_tikv::Client;
use tokio::time::{Instant, sleep};

const GC_TTL: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Snapshots {
    pub pair: SnapshotPair,
    holds: [(Hold, Ts, &'static str); 2],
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
        let id = format!("verify-{}", new_feed_id());
        let hold = |client: &Client, ts, side| {
            (Hold::new(client.pd().clone(), &format!("{id}-{side}"), GC_TTL), ts, side)
        };
        let holds = [
            hold(source, pair.source_ts, "source"),
            hold(target.client(), pair.target_ts, "target"),
        ];
        let snapshots = Self { pair, holds };
        if let Err(error) = snapshots.check().await {
            snapshots.release().await;
            return match error.kind() {
                ErrorKind::Lost => Ok(unpaired(&error.to_string())),
                _ => Err(error),
            };
        }
        if pair.source_ts < began {
            let behind = humantime::format_duration(began.since(pair.source_ts));
            tracing::warn!(
                "the feed is {behind} behind, and what it has not applied yet is not compared"
            );
        }
        Ok(Some(snapshots))
    }

    /// Keeps both snapshots from garbage collection while `work` reads them.
    pub async fn hold_during<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = self.keep() => match never {},
        };
        let checked = self.check().await;
        self.release().await;
        checked.and(outcome)
    }

    /// Renews both GC holds. A read of a snapshot that has been collected gives no error.
    async fn check(&self) -> Result<()> {
        for (hold, ts, side) in &self.holds {
            if hold.place(*ts).await? > *ts {
                let what =
                    format!("the {side}'s garbage collection has passed its snapshot at ts {ts}");
                return Err(Error::lost(what));
            }
        }
        Ok(())
    }

    async fn keep(&self) -> Infallible {
        loop {
            sleep(GC_TTL / 4).await;
            // The check at the end tells whether it was enough.
            let _ = self.check().await;
        }
    }

    async fn release(&self) {
        for (hold, ..) in &self.holds {
            end_hold(hold.release()).await;
        }
    }
}

fn unpaired(why: &str) -> Option<Snapshots> {
    tracing::warn!("{why}, so the latest values are compared instead of matching snapshots");
    None
}
