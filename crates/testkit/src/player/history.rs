//! What a store would hold after the rows played so far, for clients that scan at other times than
//! the recorded one did.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use bytes::Bytes;
use spanfeed_proto::cdcpb::{Row, RowType};

use super::recording::Recording;
use crate::client::encode;

pub(super) struct History {
    /// A raw scan gives only a key's newest version, and a transactional one gives all.
    transactional: bool,
    /// By encoded key, in order of commit ts, with any locks first.
    rows: BTreeMap<Bytes, Vec<Row>>,
    /// Of the whole recording, by key and start ts, since a commit can overtake its prewrite.
    prewrites: HashMap<(Bytes, u64), Row>,
    ended: HashSet<(Bytes, u64)>,
}

impl History {
    pub fn new(recording: &mut Recording) -> Self {
        let prewrites = recording.rows_mut().filter(|row| row.r#type() == RowType::Prewrite);
        Self {
            prewrites: prewrites
                .map(|row| ((row.key.clone(), row.start_ts), row.clone()))
                .collect(),
            transactional: recording.transactions.is_some() || recording.snapshot.is_some(),
            rows: BTreeMap::new(),
            ended: HashSet::new(),
        }
    }

    /// After the whole recording.
    pub fn whole(recording: &mut Recording) -> Self {
        let mut history = Self::new(recording);
        recording.rows_mut().for_each(|row| history.apply(row));
        history
    }

    /// Brings the pairs of `range`, which is in plain keys, up to `ts`.
    pub fn advance(&self, pairs: &mut BTreeMap<Vec<u8>, Vec<u8>>, range: &Range<Vec<u8>>, ts: u64) {
        let versions = self
            .rows
            .range(Bytes::from(encode(&range.start))..Bytes::from(encode(&range.end)))
            .flat_map(|(_, rows)| rows);
        for row in versions.filter(|row| row.r#type() == RowType::Committed && row.commit_ts <= ts)
        {
            match row.op_type() {
                spanfeed_proto::cdcpb::OpType::Put => {
                    pairs.insert(row.key.to_vec(), row.value.to_vec())
                }
                _ => pairs.remove(&row.key[..]),
            };
        }
    }

    pub fn apply(&mut self, row: &Row) {
        let rows = self.rows.entry(encode(&row.key).into()).or_default();
        let name = (row.key.clone(), row.start_ts);
        if !self.transactional {
            if rows.first().is_none_or(|newest| row.commit_ts >= newest.commit_ts) {
                *rows = vec![row.clone()];
            }
            return;
        }
        let stored = match row.r#type() {
            RowType::Prewrite if self.ended.contains(&name) => return,
            RowType::Rollback => None,
            // Without a prewrite, the recorded scan has given it whole.
            RowType::Commit => match self.prewrites.get(&name) {
                Some(prewrite) => {
                    let r#type = RowType::Committed.into();
                    Some(Row { r#type, commit_ts: row.commit_ts, ..prewrite.clone() })
                }
                None => return,
            },
            _ => Some(row.clone()),
        };
        if row.r#type() != RowType::Prewrite {
            self.ended.insert(name);
        }
        rows.retain(|other| other.start_ts != row.start_ts);
        rows.extend(stored);
        rows.sort_by_key(|row| row.commit_ts);
    }

    /// What a scan from `checkpoint_ts` still owes a subscription that has been `sent` some rows.
    pub fn scan(&self, range: Range<Bytes>, checkpoint_ts: u64, sent: &[Row]) -> Vec<Row> {
        let name = |row: &Row| (row.key.clone(), row.r#type, row.start_ts, row.commit_ts);
        let sent: HashSet<_> = sent.iter().map(name).collect();
        let rows = self.rows.range(range).flat_map(|(_, rows)| rows.iter().rev());
        rows.filter(|row| is_above(row, checkpoint_ts) && !sent.contains(&name(row)))
            .cloned()
            .collect()
    }
}

/// Only whole changes are left out of a scan for their age.
pub(super) fn is_above(row: &Row, checkpoint_ts: u64) -> bool {
    row.r#type() != RowType::Committed || row.commit_ts > checkpoint_ts
}
