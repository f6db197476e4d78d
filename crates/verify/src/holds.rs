//! Keeps snapshots from garbage collection while they are read.

use std::convert::Infallible;
use std::time::Duration;

use spanfeed_capture::{end_hold, new_feed_id};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_engine::Hold;
use spanfeed_tikv::Client;
use tokio::time::sleep;

const GC_TTL: Duration = Duration::from_secs(120);

pub(crate) struct Holds(Vec<HeldSnapshot>);

struct HeldSnapshot {
    hold: Hold,
    ts: Ts,
    side: &'static str,
}

impl Holds {
    /// Takes each cluster with its snapshot, and its name for errors.
    pub async fn place(snapshots: &[(&Client, Ts, &'static str)]) -> Result<Self> {
        let id = new_feed_id();
        let mut holds = Self(Vec::new());
        for &(client, ts, side) in snapshots {
            let hold = Hold::new(client.pd().clone(), &format!("verify-{id}-{side}"), GC_TTL);
            holds.0.push(HeldSnapshot { hold, ts, side });
        }
        if let Err(error) = holds.check().await {
            holds.release().await;
            return Err(error);
        }
        Ok(holds)
    }

    /// Ends them after `work`, whose outcome counts only if no snapshot has been collected.
    pub async fn during<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = self.keep() => match never {},
        };
        let checked = self.check().await;
        self.release().await;
        checked.and(outcome)
    }

    /// Renews them. A read of a snapshot that has been collected gives no error.
    async fn check(&self) -> Result<()> {
        for HeldSnapshot { hold, ts, side } in &self.0 {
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
        for snapshot in &self.0 {
            end_hold(snapshot.hold.release()).await;
        }
    }
}
