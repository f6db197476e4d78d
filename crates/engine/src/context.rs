//! What the passes of a pipeline share.

use std::time::Duration;

use spanfeed_core::{Clock, Ts};
use spanfeed_sink::{Capabilities, Outbox};
use spanfeed_source::Sharing;
use spanfeed_tikv::Client;
use tokio::sync::watch;

use crate::checkpointer::CheckpointerHandle;
use crate::config::PipelineConfig;
use crate::copy_plan::{CopyPlan, CopyRequest};
use crate::memory::Memory;
use crate::pending_barriers::PendingBarriers;
use crate::progress::{PassProgress, PeerProgress};
use crate::status::Status;

pub(crate) struct PipelineContext {
    pub config: PipelineConfig,
    /// Changes at or below it are not part of the feed.
    pub start_ts: Ts,
    /// The snapshot that a transactional feed begins with; zero for any other.
    pub copy_ts: Ts,
    pub client: Client,
    pub clock: Clock,
    pub memory: Memory,
    pub status: Status,
    pub sharing: Sharing,
    pub sink: Outbox,
    pub capabilities: Capabilities,
    pub barriers: PendingBarriers,
    pub checkpointer: CheckpointerHandle,
    pub peers: watch::Receiver<PeerProgress>,
    pub passes: watch::Sender<PassProgress>,
    /// The newest change that was delivered above the target ts.
    pub overshoot: Option<Ts>,
    pub copy_requests: Vec<CopyRequest>,
    /// The newest, and how far it has been seen to be stored.
    pub copy_plan: CopyPlan,
    pub stored_plan_ts: Ts,
    /// Of the redo log. Zero without one.
    pub flush_interval: Duration,
}

impl PipelineContext {
    /// How far the sink has confirmed the whole span. The stored checkpoint follows it.
    pub fn durable_ts(&self) -> Ts {
        self.barriers.durable.min()
    }

    pub fn others_ts(&self) -> Ts {
        self.peers.borrow().others_ts
    }
}
