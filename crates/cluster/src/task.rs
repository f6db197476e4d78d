//! One run of a span, as a node hands it to whoever moves the changes.

use std::sync::Arc;

use futures::future::BoxFuture;
use spanfeed_core::{Fence, Limit, Pins, Result};
use spanfeed_engine::PeerProgress;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Feed, Reporter, Slot};

pub trait Runner: Send + Sync {
    /// Runs the span until `task.stop`, its target ts or an error. It writes nothing after that.
    fn run(self: Arc<Self>, task: SpanTask) -> BoxFuture<'static, Result<()>>;
}

pub struct SpanTask {
    pub id: u64,
    pub feed_id: String,
    pub feed: Arc<Feed>,
    pub slot: Slot,
    /// This node's id, and its right to write. The two change together.
    pub node: String,
    pub fence: Fence,
    pub stop: CancellationToken,
    /// The span's share of the feed's limit.
    pub rate: Limit,
    pub peers: watch::Receiver<PeerProgress>,
    pub reporter: Reporter,
    pub pins: Arc<dyn Pins>,
}
