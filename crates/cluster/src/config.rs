//! The settings of one node.

use std::time::Duration;

use spanfeed_core::metrics::Histogram;

use crate::Policy;

pub struct Config {
    /// Where others reach this node.
    pub address: String,
    pub release: String,
    pub lease: Duration,
    pub gc_ttl: Duration,
    pub zone: Option<String>,
    pub policy: Policy,
    /// Is told how long the owner takes to plan each round.
    pub schedule_seconds: Histogram,
}
