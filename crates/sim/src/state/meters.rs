//! A store's counts, which its streams keep without the cluster's lock.

use std::sync::atomic::{AtomicU64, AtomicUsize};

#[derive(Default)]
pub struct Meters {
    pub unfinished_scans: AtomicUsize,
    pub scan_rows_sent: AtomicU64,
    pub live_rows_sent: AtomicU64,
    pub queued_bytes: AtomicUsize,
}
