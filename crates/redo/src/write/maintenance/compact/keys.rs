//! The base of a log of keys: the value of each key at the floor, in key order.

use spanfeed_core::{ChangeRef, Op, Result, Ts};

use super::run::{Compaction, Run, RunWriter};
use super::sorter::{SortedRuns, Sorter};
use crate::Merge;
use crate::format::Manifest;

pub(super) async fn fold(compaction: &Compaction<'_>, manifest: &Manifest) -> Result<Run> {
    let Compaction { floor, memory_bytes, .. } = *compaction;
    let log = compaction.log();
    let files = log.catalog(manifest, manifest.floor, floor).await?.files;
    let mut changes = Merge::new(log, files, manifest.floor, floor, memory_bytes / 4);
    let mut sorter = Sorter::new(compaction);
    while changes.advance().await? {
        sorter.push(as_copied(changes.change(), floor)).await?;
    }
    let runs = sorter.finish().await?;

    // Together with the old base nothing older is left, and so deleted and expired keys can go.
    let mut all_runs = vec![log.base(manifest).await?];
    all_runs.extend_from_slice(&runs);
    let mut sorted = SortedRuns::open(compaction, &all_runs, memory_bytes / 2).await?;
    let mut writer = RunWriter::new(compaction);
    while let Some(change) = sorted.peek() {
        let has_expired = (1..=floor.unix_secs()).contains(&change.expires_at);
        if change.op == Op::Put && !has_expired {
            writer.push(as_copied(change, floor)).await?;
        }
        sorted.advance().await?;
    }
    let base = writer.finish().await?;
    compaction.delete(&runs).await?;
    Ok(base)
}

/// As a copy at `ts` would have given it.
fn as_copied(change: ChangeRef<'_>, ts: Ts) -> ChangeRef<'_> {
    let start_ts = if change.start_ts == Ts::ZERO { Ts::ZERO } else { ts };
    ChangeRef { ts, start_ts, old_value: &[], ..change }
}
