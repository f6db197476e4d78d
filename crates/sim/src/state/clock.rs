//! The cluster's wall clock and its timestamps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const LOGICAL_BITS: u32 = 18;
const STEP_MS: u64 = 50;

pub struct Clock {
    skew_ms: i64,
    last: u64,
}

/// A duration as a difference between timestamps.
pub fn ticks(duration: Duration) -> u64 {
    u64::try_from((duration.as_nanos() << LOGICAL_BITS) / 1_000_000).unwrap_or(u64::MAX)
}

impl Clock {
    pub fn new(skew_ms: i64) -> Self {
        Self { skew_ms, last: 0 }
    }

    pub fn step(&mut self, ms: i64) {
        self.skew_ms += ms;
    }

    pub fn unix_secs(&self) -> u64 {
        self.unix_ms() / 1000
    }

    /// The last of `count` new timestamps, which share their physical part.
    pub fn allocate(&mut self, count: u64) -> u64 {
        let physical = self.last >> LOGICAL_BITS;
        let exhausted = (self.last + count) >> LOGICAL_BITS != physical;
        let physical = (self.unix_ms() / STEP_MS * STEP_MS).max(physical + u64::from(exhausted));
        self.last = self.last.max(physical << LOGICAL_BITS) + count;
        self.last
    }

    fn unix_ms(&self) -> u64 {
        let machine = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        (machine.as_millis() as u64).saturating_add_signed(self.skew_ms)
    }
}
