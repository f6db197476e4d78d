//! Folds the oldest changes of an archive into its base, so that their files can go.
//!
//! Memory does not depend on their number: they are sorted with runs in the storage. No manifest lists
//! a run, so what a crash leaves is swept.

mod keys;
mod run;
mod sorter;
mod table_lives;
mod tables;

use std::time::Duration;

use spanfeed_core::{Mode, Result, Ts};

use self::run::{Compaction, Run};
use crate::format::Manifest;
use crate::write::shared::Shared;

/// A compaction takes a quarter of the log's budget.
const PER_BUDGET: usize = 4;
const MEMORY_BYTES_MIN: usize = 256 << 10;

/// Each compaction writes the whole base again, so it waits until it frees a fair share of that.
pub(super) fn is_due(manifest: &Manifest, floor: Ts, retention: Duration) -> bool {
    let base_bytes = manifest.base.as_ref().map_or(0, |base| base.total_bytes);
    let is_worthwhile = manifest.bytes_through(floor) >= base_bytes / 2;
    let wait = if is_worthwhile { retention / 2 } else { retention.saturating_mul(4) };
    floor.since(manifest.floor) >= wait
}

/// Writes the base for `floor`, which must be a consistent point.
pub(super) async fn compact(shared: &Shared, manifest: &Manifest, floor: Ts) -> Result<Run> {
    let budget = &shared.plan.file_budget;
    let memory_bytes = (budget.limit() / PER_BUDGET).max(MEMORY_BYTES_MIN);
    let _lease = budget.lease(memory_bytes);
    let compaction = Compaction { shared, floor, memory_bytes };
    match manifest.feed.mode {
        Mode::Raw | Mode::Txn => keys::fold(&compaction, manifest).await,
        Mode::Table => tables::fold(&compaction, manifest).await,
    }
}
