//! When chaos strikes next, and what it has yet to undo.

use std::time::Duration;

use tokio::time::Instant;

pub struct Chaos {
    /// Generators of their own, so that neither traffic nor timing shifts either sequence.
    pub rng: fastrand::Rng,
    pub outage_rng: fastrand::Rng,
    pub next_fault: Instant,
    pub next_outage: Instant,
    pub cures: Vec<(Instant, Cure)>,
    pub regions_max: usize,
}

/// What ends a fault.
pub enum Cure {
    ReviveStore(u64),
    RestorePd,
    ClearPdFault,
    ClearResolvedFaults,
    SetScansPaused(bool),
    SetWriteLatency(Duration),
}
