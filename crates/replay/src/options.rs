//! What `redo apply` is told.

use std::path::PathBuf;

use spanfeed_core::{Ts, Uri};

/// Is given each amount of bytes that is done, and is dropped at the end.
pub type ProgressBar = Box<dyn Fn(u64) + Send + Sync>;
/// Is given the name of a step, and its bytes in all.
pub type StartProgress = fn(&'static str, u64) -> ProgressBar;

pub struct ApplyOptions {
    pub sink_uri: Uri,
    /// The target is restored, from nothing or from `start_ts`. Otherwise it is the feed's own, and is
    /// repaired from the feed's checkpoint.
    pub restores: bool,
    /// `None` for the latest.
    pub until: Option<Ts>,
    /// The target already holds the source's data as of this ts.
    pub start_ts: Option<Ts>,
    /// It may go on past the newest consistent point.
    pub inexact: bool,
    /// A restore may write over what the target holds.
    pub keeps_existing: bool,
    /// The target holds all that the feed has delivered, even if it is not the feed's own.
    pub target_has_data: bool,
    pub skipped_ddl_ts: Vec<u64>,
    /// For the bookmark. `None` for a directory that is named after the log and the target.
    pub data_dir: Option<PathBuf>,
    /// A feed's file, for the sink's settings.
    pub config: Option<PathBuf>,
    pub zone: Option<String>,
    pub memory_bytes: usize,
    pub progress: StartProgress,
}

impl ApplyOptions {
    /// Repairs the feed's own target, and shows no progress.
    pub fn new(sink_uri: Uri, memory_bytes: usize) -> Self {
        Self {
            sink_uri,
            restores: false,
            until: None,
            start_ts: None,
            inexact: false,
            keeps_existing: false,
            target_has_data: false,
            skipped_ddl_ts: Vec::new(),
            data_dir: None,
            config: None,
            zone: None,
            memory_bytes,
            progress: |_, _| Box::new(drop),
        }
    }
}
