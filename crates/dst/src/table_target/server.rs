//! What the target's sinks share with the trial: its data, its queue of writes and its faults.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::sleep;

use super::database::{Database, Write};
use crate::ambient::{TICK_MS, now_ms};
use crate::net::{self, Disruption, Service};
use crate::process::running;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const SLOW_WRITE_MS_MAX: u64 = 2000;

/// Clones are the same target.
#[derive(Clone, Default)]
pub struct TableTarget(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    database: Database,
    /// Durable, and not judged or applied yet.
    committed: Vec<Write>,
    has_rolled_back: bool,
    stalled_until_ms: u64,
    slow_until_ms: u64,
    rolls_back_until_ms: u64,
}

impl TableTarget {
    pub fn database(&self) -> MappedMutexGuard<'_, Database> {
        MutexGuard::map(self.0.lock(), |state| &mut state.database)
    }

    /// In the order of their commits.
    pub fn take_committed(&self) -> Vec<Write> {
        std::mem::take(&mut self.0.lock().committed)
    }

    pub fn has_rolled_back(&self) -> bool {
        self.0.lock().has_rolled_back
    }

    /// Waits until the calling machine can reach the target. False if the writes are rolled back.
    pub async fn commit(&self, writes: Vec<Write>) -> bool {
        let disruption = || net::disruption(running(), Service::Target.addr());
        let latency_ms_max = match disruption() {
            Some(Disruption::Delay(most_ms)) => most_ms,
            _ if now_ms() < self.0.lock().slow_until_ms => SLOW_WRITE_MS_MAX,
            _ => 2 * TICK_MS,
        };
        sleep(Duration::from_millis(fastrand::u64(..=latency_ms_max))).await;
        while !matches!(disruption(), None | Some(Disruption::Delay(_))) || self.is_stalled() {
            sleep(RETRY_PAUSE).await;
        }
        let mut state = self.0.lock();
        if now_ms() < state.rolls_back_until_ms {
            state.has_rolled_back = true;
            return false;
        }
        state.committed.extend(writes);
        true
    }

    pub fn stall_until(&self, ms: u64) {
        self.0.lock().stalled_until_ms = ms;
    }

    pub fn slow_until(&self, ms: u64) {
        self.0.lock().slow_until_ms = ms;
    }

    pub fn roll_back_until(&self, ms: u64) {
        self.0.lock().rolls_back_until_ms = ms;
    }

    pub fn heal(&self) {
        self.stall_until(0);
        self.slow_until(0);
        self.roll_back_until(0);
    }

    fn is_stalled(&self) -> bool {
        now_ms() < self.0.lock().stalled_until_ms
    }
}
