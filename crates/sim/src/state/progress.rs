//! How far a subscription has come. Its scan and its stream share this without the cluster's lock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tokio_util::sync::CancellationToken;

use super::meters::Meters;

#[derive(Default)]
pub struct Progress {
    /// Its snapshot is taken, so later writes come as live rows.
    pub live: AtomicBool,
    /// `INITIALIZED` has left the queue, or never will.
    scan_over: AtomicBool,
    /// The highest resolved timestamp worked out for it. A lock that comes late does not lower it.
    pub resolved_ts: AtomicU64,
    pub silenced: AtomicBool,
    pub stopped: CancellationToken,
}

impl Progress {
    /// A resolved timestamp queued from now on cannot overtake `INITIALIZED`.
    pub fn is_initialized(&self) -> bool {
        self.scan_over.load(SeqCst)
    }

    pub fn finish_scan(&self, meters: &Meters) {
        if !self.scan_over.swap(true, SeqCst) {
            meters.unfinished_scans.fetch_sub(1, SeqCst);
        }
    }
}
