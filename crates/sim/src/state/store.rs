//! A TiKV store: its server, its timestamps and its scans.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::clock::Clock;
use super::meters::Meters;
use super::pace::Pace;
use super::stamps::Stamps;
use crate::Config;
use crate::net::Node;

pub struct Store {
    pub node: Node,
    pub stamps: Stamps,
    /// The highest timestamp read at or resolved. A commit ts that the store chooses lies above it.
    pub max_ts: u64,
    pub scan_slots: Arc<Semaphore>,
    pub scan_pace: Pace,
    pub meters: Arc<Meters>,
    pub next_resolved: Instant,
    /// When the regions that it has just taken over start to accept writes.
    pub sync_due: Option<Instant>,
}

impl Store {
    pub fn new(node: Node, config: &Config, clock: &mut Clock, rng: &mut fastrand::Rng) -> Self {
        Self {
            node,
            stamps: Stamps::new(config.timestamp_lag, clock),
            max_ts: 0,
            scan_slots: Arc::new(Semaphore::new(config.scan_slots)),
            scan_pace: Pace::default(),
            meters: Arc::default(),
            next_resolved: Instant::now() + config.resolved_interval.mul_f64(rng.f64()),
            sync_due: None,
        }
    }
}
