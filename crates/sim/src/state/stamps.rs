//! A store's cache of PD timestamps. It uses the oldest first, which is why raw writes are stamped seconds in the past.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

use super::clock::{Clock, ticks};

const RENEWAL: Duration = Duration::from_millis(100);
const BATCH: u64 = 2048;

pub struct Stamps {
    batches: VecDeque<RangeInclusive<u64>>,
    lag: u64,
    next_renewal: Instant,
    /// The timestamps of writes that have yet to apply. The resolved timestamp stays below them.
    pub in_flight: BTreeSet<u64>,
}

impl Stamps {
    /// Starts as full as if the store had been running for a while.
    pub fn new(lag: Duration, clock: &mut Clock) -> Self {
        let last = clock.allocate(BATCH);
        let lag = ticks(lag);
        let step = ticks(RENEWAL);
        let ends = (0..=lag.min(last - BATCH) / step).rev().map(|age| last - age * step);
        let batches = ends.map(|end| end - BATCH + 1..=end).collect();
        Self { batches, lag, next_renewal: Instant::now() + RENEWAL, in_flight: BTreeSet::new() }
    }

    pub fn take(&mut self, clock: &mut Clock) -> u64 {
        loop {
            match self.batches.front_mut().map(Iterator::next) {
                Some(Some(ts)) => return ts,
                Some(None) => drop(self.batches.pop_front()),
                None => _ = self.fetch(clock),
            }
        }
    }

    /// Not called while PD is away, so the cache then grows older.
    pub fn renew(&mut self, now: Instant, clock: &mut Clock) {
        if self.next_renewal <= now {
            self.next_renewal = (self.next_renewal + RENEWAL).max(now);
            let oldest = self.fetch(clock).saturating_sub(self.lag);
            self.batches.retain(|batch| *batch.end() >= oldest);
        }
    }

    pub fn clear(&mut self) {
        self.batches.clear();
    }

    fn fetch(&mut self, clock: &mut Clock) -> u64 {
        let last = clock.allocate(BATCH);
        self.batches.push_back(last - BATCH + 1..=last);
        last
    }
}
