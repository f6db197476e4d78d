//! What one span knows of each table, for as long as it runs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use spanfeed_schema::TableEvent;

use crate::verification::Verification;

/// Clones show the same span.
#[derive(Clone, Default)]
pub struct TableStats(Arc<Mutex<ById>>);

#[derive(Default)]
struct ById {
    /// By physical id.
    rows_sent: HashMap<i64, u64>,
    /// By a table's lowest physical id.
    verifications: HashMap<i64, Verification>,
}

impl TableStats {
    /// The rows of a physical table that the span has handed to its sink.
    pub fn rows_sent(&self, id: i64) -> u64 {
        self.by_id().rows_sent.get(&id).copied().unwrap_or(0)
    }

    pub fn verification(&self, id: i64) -> Option<Verification> {
        self.by_id().verifications.get(&id).cloned()
    }

    pub fn set_verification(&self, id: i64, verification: Verification) {
        self.by_id().verifications.insert(id, verification);
    }

    pub fn retain_verifications(&self, exists: impl Fn(i64) -> bool) {
        self.by_id().verifications.retain(|&id, _| exists(id));
    }

    /// Takes each event on its way to the sink.
    pub(crate) fn count(&self, event: &TableEvent) {
        let rows_sent = &mut self.by_id().rows_sent;
        match event {
            TableEvent::Rows(rows) => {
                for run in rows.chunk_by(|one, other| one.table().id == other.table().id) {
                    *rows_sent.entry(run[0].table().id).or_default() += run.len() as u64;
                }
            }
            TableEvent::Dropped(ids) => {
                for id in ids.iter() {
                    rows_sent.remove(id);
                }
            }
            _ => {}
        }
    }

    fn by_id(&self) -> MutexGuard<'_, ById> {
        self.0.lock().expect("no panic under this lock")
    }
}
