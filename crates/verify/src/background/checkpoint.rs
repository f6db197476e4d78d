//! The checkpoint of a whole feed, as one of its spans sees it.

use std::time::Duration;

use spanfeed_core::{Clock, Ts};
use spanfeed_engine::{PeerProgress, Status};
use tokio::sync::watch;
use tokio::time::sleep;

/// A difference counts only once the feed has passed it, and other feeds' checks wait meanwhile.
const LAG_MAX: Duration = Duration::from_secs(60);
const LAG_POLL_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct FeedCheckpoint {
    pub status: Status,
    /// `None` for a feed that has only one span.
    pub peers: Option<watch::Receiver<PeerProgress>>,
    pub clock: Clock,
}

impl FeedCheckpoint {
    pub async fn wait_until(&self, ts: Ts) {
        while self.get() < ts {
            sleep(if self.is_behind() { LAG_POLL_INTERVAL } else { POLL_INTERVAL }).await;
        }
    }

    pub async fn wait_until_caught_up(&self) {
        while self.is_behind() {
            sleep(LAG_POLL_INTERVAL).await;
        }
    }

    pub async fn wait_until_behind(&self) {
        while !self.is_behind() {
            sleep(LAG_POLL_INTERVAL).await;
        }
    }

    /// So is a feed that copies any of its keys, since its checkpoint is zero.
    fn is_behind(&self) -> bool {
        self.clock.now().since(self.get()) > LAG_MAX
    }

    fn get(&self) -> Ts {
        let others_ts = self.peers.as_ref().map_or(Ts::MAX, |peers| peers.borrow().others_ts);
        self.status.snapshot().checkpoint.min(others_ts)
    }
}
