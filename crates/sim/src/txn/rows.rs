//! Locks and versions as a feed shows them.

use spanfeed_proto::cdcpb::{OpType, Row, RowType};
use spanfeed_proto::kvrpcpb::Op;

use crate::state::mvcc::{Effect, History, Lock, Mvcc, SHORT_VALUE_MAX, short};
use crate::world::World;

impl Mvcc {
    /// What a scan says of a key: its lock, and then its versions above the checkpoint, newest first.
    pub fn scan_rows<'a>(
        &'a self,
        history: &'a History,
        checkpoint_ts: u64,
    ) -> impl Iterator<Item = Row> + Send + 'a {
        let lock = self.locks.get(&history.key).filter(|lock| lock.is_change());
        let newer = history.versions.iter().rev();
        let newer = newer.take_while(move |version| version.commit_ts > checkpoint_ts);
        let committed = newer.filter(|version| version.op != Op::Lock).map(|version| Row {
            start_ts: version.start_ts,
            commit_ts: version.commit_ts,
            r#type: RowType::Committed.into(),
            op_type: op_type(version.op),
            key: history.key.clone(),
            value: version.value.clone(),
            old_value: history.value_at(version.commit_ts - 1).unwrap_or_default(),
            txn_source: version.source,
            ..Default::default()
        });
        lock.map(|lock| self.whole_row(lock, RowType::Prewrite, 0)).into_iter().chain(committed)
    }

    pub(super) fn whole_row(&self, lock: &Lock, kind: RowType, commit_ts: u64) -> Row {
        Row {
            value: lock.value.clone(),
            old_value: self.value_at(&lock.key, u64::MAX).unwrap_or_default(),
            generation: lock.generation,
            ..bare_row(lock, kind, commit_ts)
        }
    }
}

impl World {
    /// Must come before the effects are stored, so that the old values are still the newest.
    pub fn publish_effects(&mut self, id: u64, effects: &[Effect]) {
        let Some(region) = self.regions.get(id) else { return };
        if region.subscriptions.is_empty() {
            return self.publish_txn_rows(id, &[]);
        }
        // From 8.5 on, a lock holds back only the subscriptions whose range it lies in.
        let by_range = self.config.version.tracks_locks_by_range();
        let resolved = |key: &[u8]| {
            let held = region.subscriptions.iter().filter(|held| !by_range || held.covers(key));
            held.map(|held| held.resolved_ts()).max().unwrap_or(0)
        };
        let (misread, sound): (Vec<_>, Vec<_>) =
            effects.iter().partition(|effect| self.passes_for_raw(effect.key()));
        let mut rows: Vec<Row> = sound.into_iter().filter_map(|effect| self.row(effect)).collect();
        if let Some(row) = rows.iter().find(|row| (1..=resolved(&row.key)).contains(&row.commit_ts))
        {
            self.seen.violation(format!(
                "transaction {} committed below the resolved ts of region {id}, which crashes a store",
                row.start_ts
            ));
        }
        // What a misread key decodes to is a matter of its bytes: an error, or a row that nobody gets.
        if !misread.is_empty() && self.rng.bool() {
            return self.fail_subscriptions(id);
        }
        self.rng.shuffle(&mut rows);
        self.publish_txn_rows(id, &rows);
    }

    fn row(&self, effect: &Effect) -> Option<Row> {
        let version = self.config.version;
        match effect {
            Effect::Lock(lock) | Effect::Relock(lock) if !lock.is_change() => {
                (lock.op == Op::Lock && version.sends_empty_rows_for_locks()).then(Row::default)
            }
            Effect::Commit(lock, _) | Effect::CommitInOnePhase(lock, _) if !lock.is_change() => {
                version.sends_empty_rows_for_commits().then(Row::default)
            }
            Effect::Relock(lock) if lock.value.len() > SHORT_VALUE_MAX => None,
            Effect::Lock(lock) | Effect::Relock(lock) => {
                Some(self.mvcc.whole_row(lock, RowType::Prewrite, 0))
            }
            Effect::Commit(lock, commit_ts) => Some(bare_row(lock, RowType::Commit, *commit_ts)),
            Effect::CommitInOnePhase(lock, commit_ts) => {
                Some(self.mvcc.whole_row(lock, RowType::Committed, *commit_ts))
            }
            Effect::Unlock(_) => None,
            &Effect::Rollback { ref key, start_ts, protected } => {
                // A rollback is stored at its start ts, where another transaction's commit may be already.
                let versions =
                    self.mvcc.histories.get(key).map_or(&[][..], |found| &found.versions);
                let overlaps = versions.binary_search_by_key(&start_ts, |at| at.commit_ts).is_ok();
                (protected || !overlaps).then(|| Row {
                    start_ts,
                    r#type: RowType::Rollback.into(),
                    key: key.clone(),
                    value: if protected && !overlaps { "p" } else { "" }.into(),
                    ..Default::default()
                })
            }
        }
    }
}

fn bare_row(lock: &Lock, kind: RowType, commit_ts: u64) -> Row {
    Row {
        start_ts: lock.start_ts,
        commit_ts,
        r#type: kind.into(),
        op_type: op_type(lock.op),
        key: lock.key.clone(),
        value: short(&lock.value),
        txn_source: lock.source,
        ..Default::default()
    }
}

fn op_type(op: Op) -> i32 {
    if op == Op::Put { OpType::Put } else { OpType::Delete }.into()
}
