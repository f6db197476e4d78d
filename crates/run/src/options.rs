//! What a feed in the foreground is told, beyond its spec.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_api::Admission;
use spanfeed_capture::PdConfig;
use spanfeed_core::Rate;
use spanfeed_feed::Bounds;

pub struct RunOptions {
    pub pd: PdConfig,
    pub bounds: Bounds,
    /// `None` for a directory that is named after the feed.
    pub data_dir: Option<PathBuf>,
    /// The target holds all that the feed has delivered, even if it is another one.
    pub target_has_data: bool,
    /// The tables to empty and copy again, each like an entry of `filter.rules`.
    pub resync_tables: Vec<String>,
    pub rate: Option<Rate>,
    /// For how long the source keeps changes while the feed is down.
    pub gc_ttl: Duration,
    pub memory_bytes: usize,
    /// `None` for half the free space.
    pub disk_bytes: Option<u64>,
    pub monitor: Option<MonitorOptions>,
}

/// The port for metrics and health.
pub struct MonitorOptions {
    pub address: String,
    pub admission: Admission,
}
