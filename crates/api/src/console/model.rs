//! The replies that the console is drawn from. Their timestamps fit any JSON reader.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::{FeedError, FeedOptions};

/// Why a feed is behind.
#[derive(Serialize, ToSchema)]
pub struct Explanation {
    pub cause: Cause,
    /// One sentence.
    pub answer: String,
    /// Empty if there is nothing to do.
    pub next_step: String,
    /// From the checkpoint, or from the start of a copy, to PD's clock. 0 once it has finished.
    pub lag_seconds: f64,
}

/// What holds a feed's checkpoint. Later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    None,
    Paused,
    Error,
    Failed,
    Node,
    Region,
    Store,
    Lock,
    Scan,
    Sink,
    LateWrites,
    Redo,
    Ddl,
    RateLimit,
    Memory,
    Disk,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct BoardRequest {
    /// Leave out the history up to this time, in Unix milliseconds.
    pub after_ms: u64,
}

/// The whole cluster.
#[derive(Serialize, ToSchema)]
pub struct Board {
    /// PD's clock, in Unix milliseconds.
    pub now_ms: u64,
    /// In order of address.
    pub nodes: Vec<BoardNode>,
    /// In order of id.
    pub feeds: Vec<BoardFeed>,
}

#[derive(Serialize, ToSchema)]
pub struct BoardNode {
    pub id: String,
    pub address: String,
    pub release: String,
    pub is_owner: bool,
}

#[derive(Serialize, ToSchema)]
pub struct BoardFeed {
    pub id: String,
    /// Differs between feeds that have had the same id.
    pub uid: String,
    pub state: String,
    /// Secrets are masked.
    pub sink_uri: String,
    /// In Unix milliseconds. Zero while a copy lasts.
    pub checkpoint_ms: u64,
    /// As a string, since JSON readers would round it.
    pub target_ts: Option<String>,
    /// The last one, until every span has got past its own.
    pub error: Option<FeedError>,
    pub explanation: Explanation,
    /// The percentage of regions that a running copy has read.
    pub copied: Option<u8>,
    /// For how long the source keeps the feed's changes, were it to stand still. Null if it holds
    /// nothing, or if no node tells its `gc-ttl`.
    pub gc_seconds_left: Option<u64>,
    /// The `filter.rules` of a feed of tables.
    pub tables: Vec<String>,
    pub options: FeedOptions,
    /// In key order.
    pub spans: Vec<BoardSpan>,
    /// Up to ten minutes, as this node has seen them: Unix milliseconds, seconds of lag, and changes
    /// a second.
    #[schema(value_type = Vec<Vec<f64>>)]
    pub history: Vec<[f64; 3]>,
}

#[derive(Serialize, ToSchema)]
pub struct BoardSpan {
    /// With C's escapes, as is `end`.
    pub start: String,
    /// Null for no bound.
    pub end: Option<String>,
    /// The id of the node that runs it.
    pub node: Option<String>,
    pub lag_seconds: f64,
    pub regions: u64,
    /// Changes a second, once it has run for long enough to tell.
    pub load: Option<u64>,
    pub copied: Option<u8>,
}
