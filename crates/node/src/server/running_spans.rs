//! The spans whose changes flow on this node.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use spanfeed_api::table_model::TableCounts;
use spanfeed_engine::Status;
use spanfeed_feed::table_states::span_counts;

/// Each with its feed's id, by its own. Clones share them.
#[derive(Clone, Default)]
pub struct RunningSpans(Arc<Mutex<BTreeMap<u64, (String, Status)>>>);

impl RunningSpans {
    pub fn add(&self, id: u64, feed_id: &str, status: Status) {
        self.spans().insert(id, (feed_id.into(), status));
    }

    pub fn remove(&self, id: u64) {
        self.spans().remove(&id);
    }

    pub fn counts(&self, feed_id: &str, table_ids: &[i64]) -> TableCounts {
        let of_feed = |(id, status): &(String, Status)| (id == feed_id).then(|| status.clone());
        let statuses = Vec::from_iter(self.spans().values().filter_map(of_feed));
        let mut counts = TableCounts::default();
        for status in statuses {
            counts.add(span_counts(&status, table_ids));
        }
        counts
    }

    fn spans(&self) -> MutexGuard<'_, BTreeMap<u64, (String, Status)>> {
        self.0.lock().expect("no panic under this lock")
    }
}
