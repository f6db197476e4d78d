//! What one span knows of each table, for as long as it runs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use spanfeed_core::Ts;
use spanfeed_core::metrics::{IntCounter, IntGauge, Metrics};
use spanfeed_schema::TableEvent;

use crate::verification::Verification;

/// Clones show the same span.
#[derive(Clone)]
pub struct TableStats {
    by_id: Arc<Mutex<ById>>,
    tables: IntGauge,
    ddls: IntCounter,
}

#[derive(Default)]
struct ById {
    /// By physical id.
    rows_sent: HashMap<i64, u64>,
    /// By a table's lowest physical id.
    verifications: HashMap<i64, Verification>,
    last_row_ts: Ts,
}

impl TableStats {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        Self {
            by_id: Arc::default(),
            tables: metrics.int_gauge("tables", "Tables and partitions whose rows are being read."),
            ddls: metrics.counter("ddl_total", "DDL statements on their way to the sink."),
        }
    }

    pub(crate) fn set_table_count(&self, count: usize) {
        self.tables.set(count as i64);
    }

    /// The rows of a physical table that the span has handed to its sink.
    pub fn rows_sent(&self, id: i64) -> u64 {
        self.by_id().rows_sent.get(&id).copied().unwrap_or(0)
    }

    /// The commit ts of the last row of any table. Zero before the first.
    pub fn last_row_ts(&self) -> Ts {
        self.by_id().last_row_ts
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
        let ById { rows_sent, last_row_ts, .. } = &mut *self.by_id();
        match event {
            TableEvent::Rows(rows) => {
                *last_row_ts = rows.last().map_or(*last_row_ts, |row| row.ts());
                for run in rows.chunk_by(|one, other| one.table().id == other.table().id) {
                    *rows_sent.entry(run[0].table().id).or_default() += run.len() as u64;
                }
            }
            TableEvent::Dropped(ids) => {
                for id in ids.iter() {
                    rows_sent.remove(id);
                }
            }
            TableEvent::Ddl(event) if !event.ddl.is_quiet => self.ddls.inc(),
            _ => {}
        }
    }

    fn by_id(&self) -> MutexGuard<'_, ById> {
        self.by_id.lock().expect("no panic under this lock")
    }
}
