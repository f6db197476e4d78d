//! The hold of a feed that no owner looks after: one under `run`, or one that is being created.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use spanfeed_core::{Mode, Result, Ts};
use spanfeed_engine::Hold;
use spanfeed_tikv::Pd;

use crate::markers::Markers;

const RENEW_INTERVAL: Duration = Duration::from_secs(5);

/// A GC hold and, for a feed of tables, the marker that keeps physical imports away.
pub struct FeedHold {
    gc: Hold,
    markers: Option<Markers>,
    feed_id: String,
    ttl: Duration,
}

impl FeedHold {
    /// `name` names the GC hold, and `feed_id` the marker.
    pub fn new(pd: &Pd, name: &str, feed_id: &str, mode: Mode, ttl: Duration) -> Self {
        let gc = Hold::new(pd.clone(), name, ttl);
        let markers = (mode == Mode::Table).then(|| Markers::new(pd, gc.service_id(), ttl));
        Self { gc, markers, feed_id: feed_id.to_owned(), ttl }
    }

    /// For the feed to move along with its checkpoint.
    pub fn gc(&self) -> &Hold {
        &self.gc
    }

    /// Makes sure that everything above `needs` is there now, and holds it for the TTL.
    pub async fn place(&mut self, needs: Ts) -> Result<()> {
        self.gc.renew(needs).await?;
        self.mark().await
    }

    pub async fn keep_marked(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(RENEW_INTERVAL.min(self.ttl / 3)).await;
            if let Err(error) = self.mark().await {
                tracing::warn!(%error, "cannot renew the marker that keeps imports away");
            }
        }
    }

    pub async fn release(&mut self) -> Result<()> {
        self.gc.release().await?;
        match &mut self.markers {
            Some(markers) => markers.clear().await,
            None => Ok(()),
        }
    }

    async fn mark(&mut self) -> Result<()> {
        match &mut self.markers {
            Some(markers) => markers.set(&BTreeSet::from([&*self.feed_id])).await,
            None => Ok(()),
        }
    }
}
