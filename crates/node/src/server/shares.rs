//! How a node's memory and disk are shared between its spans and its watchers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use spanfeed_core::Budget;
use spanfeed_engine::{Memory, Spill};

pub const WATCHERS_MAX: usize = 16;
/// A watcher gets one of this many parts, so that all of them leave three quarters to the spans.
const PARTS: usize = 4 * WATCHERS_MAX;

pub struct Shares {
    pub memory_bytes: usize,
    /// For all spans together.
    pub spill: Spill,
    disk_bytes: usize,
    tenants: Mutex<Tenants>,
}

#[derive(Default)]
struct Tenants {
    /// The memory of each span whose changes flow.
    spans: BTreeMap<u64, Memory>,
    watchers: usize,
}

/// A watcher's part, until it is dropped.
pub struct Seat {
    pub memory_bytes: usize,
    pub spill: Spill,
    shares: Arc<Shares>,
}

impl Shares {
    pub fn new(memory_bytes: usize, spill: Spill) -> Arc<Self> {
        let disk_bytes = spill.disk.limit();
        Arc::new(Self { memory_bytes, spill, disk_bytes, tenants: Mutex::default() })
    }

    pub fn add_span(&self, id: u64, memory: Memory) {
        self.change(|tenants| tenants.spans.insert(id, memory));
    }

    pub fn remove_span(&self, id: u64) {
        self.change(|tenants| tenants.spans.remove(&id));
    }

    /// `None` if all are taken.
    pub fn seat(self: &Arc<Self>) -> Option<Seat> {
        self.change(|it| (it.watchers < WATCHERS_MAX).then(|| it.watchers += 1))?;
        let spill = Spill { disk: Budget::new(self.disk_bytes / PARTS), ..self.spill.clone() };
        Some(Seat { memory_bytes: self.memory_bytes / PARTS, spill, shares: self.clone() })
    }

    /// Then gives every span an equal share of what the watchers leave.
    fn change<T>(&self, change: impl FnOnce(&mut Tenants) -> T) -> T {
        let mut tenants = self.tenants.lock().expect("no panic under this lock");
        let outcome = change(&mut tenants);
        let Tenants { spans, watchers } = &*tenants;
        let left = |bytes: usize| bytes - bytes / PARTS * watchers;
        for memory in spans.values() {
            memory.resize(left(self.memory_bytes) / spans.len());
        }
        self.spill.disk.set_limit(left(self.disk_bytes));
        outcome
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shares.change(|tenants| tenants.watchers -= 1);
    }
}
