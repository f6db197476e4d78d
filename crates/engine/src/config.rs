//! What a pipeline reads, and how it delivers that.

use std::sync::Arc;

use spanfeed_core::{Fence, Filter, Limit, Result, Span, Ts};
use spanfeed_order::Spill;
use spanfeed_sink::Delivery;
use spanfeed_source::Sharing;
use spanfeed_tidb::Selection;
use tokio::sync::{Semaphore, watch};

use crate::copy_plan::{CopyRequest, RequestedTables};
use crate::progress::PeerProgress;

#[derive(Clone, Debug)]
pub struct PipelineConfig {
    pub filter: Filter,
    pub delivery: Delivery,
    /// [`Ts::MAX`] for a feed without end.
    pub target_ts: Ts,
    pub rate: Limit,
    pub spill: Spill,
    /// `None` for a feed that has its range and its process to itself.
    pub cluster: Option<ClusterContext>,
    /// In table mode.
    pub tables: Option<TableConfig>,
    /// For a feed of keys that needs only these parts of its span. Other keys of their regions come too.
    pub wanted: Option<Vec<Span>>,
}

#[derive(Clone, Debug)]
pub struct TableConfig {
    pub selection: Arc<Selection>,
    /// The commit ts of each DDL that the sink is to go on without. A redo log still keeps it.
    pub skipped_ddl_ts: Vec<u64>,
}

/// What ties a span of a cluster to its node, and to the feed's other spans.
#[derive(Clone, Debug)]
pub struct ClusterContext {
    pub peers: watch::Receiver<PeerProgress>,
    /// The node's right to write.
    pub fence: Fence,
    /// The node's scans and streams.
    pub sharing: Sharing,
    /// Bounds how many of the node's spans read a schema at once, since its pages lie outside
    /// every span's budget.
    pub schema_permits: Arc<Semaphore>,
}

impl TableConfig {
    /// What the feed carries at `ts`. Tables that an edit has added join only when their copy begins.
    pub fn selection_at(&self, requests: &[CopyRequest], ts: Ts) -> Result<Arc<Selection>> {
        let mut selection = self.selection.clone();
        for request in requests.iter().filter(|request| request.ts > ts) {
            if let RequestedTables::AddedTo(earlier) = &request.tables {
                Arc::make_mut(&mut selection).limit_to(earlier)?;
            }
        }
        Ok(selection)
    }
}

impl PipelineConfig {
    /// A feed by itself, without an end or a rate limit.
    pub fn new(filter: Filter, delivery: Delivery, spill: Spill) -> Self {
        Self {
            filter,
            delivery,
            target_ts: Ts::MAX,
            rate: None.into(),
            spill,
            cluster: None,
            tables: None,
            wanted: None,
        }
    }
}
