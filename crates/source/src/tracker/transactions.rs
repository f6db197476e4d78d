//! The rows of transactions, which become changes once they are committed.

use spanfeed_core::{ChangeRef, Op, Result, Ts};
use spanfeed_order::SortCommand;
use spanfeed_proto::cdcpb::RowType;
use spanfeed_tikv::{Row, is_reserved};

use super::state::Tracker;
use crate::Event;
use crate::ids::PieceId;
use crate::matcher::Match;
use crate::piece::{Phase, Subscription};

/// The stage reads this much of spilled prewrites back before it looks at its budget.
const READ_BACK_BYTES: usize = 512 << 10;
const READ_BACK_ROWS: usize = 512;

impl Tracker {
    /// Returns whether the row was of use. With `shed`, a live commit is left for a later scan.
    pub(super) fn handle_txn_row(
        &mut self,
        id: PieceId,
        row: &Row<'_>,
        shed: bool,
    ) -> Result<bool> {
        let Some(key) = row.key.strip_prefix(self.keyspace.prefix()) else { return Ok(false) };
        let piece = &mut self.pieces[id];
        if !piece.span.contains(key)
            || !self.config.filter.keeps_key(key)
            || is_reserved(self.keyspace, key)
        {
            return Ok(false);
        }
        let Some(Subscription { phase, matcher: Some(matcher), .. }) = piece.subscription() else {
            return Ok(false);
        };
        let scanning = *phase == Phase::Scanning;
        match row.kind {
            RowType::Commit | RowType::Rollback if scanning && matcher.defer(row) => Ok(true),
            RowType::Commit | RowType::Rollback => self.end_prewrite(id, row, shed, false),
            RowType::Prewrite => {
                let Some(prewrite) = self.read_txn_row(row)? else { return Ok(false) };
                // The stage knows no filter, so it gets only what would pass unchanged.
                let passes =
                    self.config.filter.apply(prewrite).is_some_and(|one| one.op == prewrite.op);
                let spill = match &mut self.spilled {
                    Some(spilled) if passes => Some(&mut spilled.spill),
                    _ => None,
                };
                if let Some(matcher) = self.pieces[id].matcher() {
                    matcher.prewrite(&prewrite, row.generation, scanning, spill);
                }
                Ok(true)
            }
            _ => {
                let change = self.read_txn_row(row)?;
                let can_send = scanning || !shed;
                let admitted =
                    self.pieces[id].admit_commit(Ts(row.commit_ts), can_send, &self.config);
                Ok(admitted && change.is_some_and(|change| self.send_committed(change)))
            }
        }
    }

    /// Applies the commits and rollbacks that came during the scan.
    pub(super) fn end_txn_scan(&mut self, id: PieceId) -> Result<()> {
        let Some(matcher) = self.pieces[id].matcher() else { return Ok(()) };
        let deferred = matcher.take_deferred();
        for row in &deferred {
            self.end_prewrite(id, &row.into(), false, true)?;
        }
        Ok(())
    }

    /// Hands the stage what there is to spill, and the commits of what is spilled.
    pub(super) fn flush_spilled_prewrites(&mut self) {
        let Some(spilled) = &mut self.spilled else { return };
        for segment in spilled.spill.take_full() {
            self.events.push_back(Event::SpilledPrewrites(SortCommand::WriteSegment(segment)));
        }
        if !spilled.slots.is_empty() {
            let commits = spilled.commits.finish(&self.config.changes);
            self.config.metrics.received.inc_by(commits.len() as u64);
            self.config.metrics.spilled.inc_by(commits.len() as u64);
            let pairs = commits.into_iter().zip(spilled.slots.drain(..)).collect();
            self.events.push_back(Event::SpilledPrewrites(SortCommand::SpilledCommits(pairs)));
            spilled.slot_bytes = 0;
        }
    }

    fn end_prewrite(
        &mut self,
        id: PieceId,
        row: &Row<'_>,
        shed: bool,
        deferred: bool,
    ) -> Result<bool> {
        let key = &row.key[self.keyspace.prefix().len()..];
        let Some(matcher) = self.pieces[id].matcher() else { return Ok(false) };
        let found = matcher.take(Ts(row.start_ts), key);
        if row.kind == RowType::Rollback {
            return Ok(true);
        }
        let Some(commit) = self.read_txn_row(row)? else { return Ok(false) };
        let piece = &mut self.pieces[id];
        let config = &self.config;
        Ok(match found {
            // It was committed before the snapshot, so the scan has sent it whole.
            Match::Absent if deferred => false,
            Match::Absent | Match::Unknown => piece.admit_commit(commit.ts, false, config),
            Match::Held(prewrite) => {
                let change = prewrite.complete(&commit);
                piece.admit_commit(commit.ts, change.is_some() && !shed, config)
                    && change.is_some_and(|change| self.send_committed(change))
            }
            Match::Spilled(slot) => {
                let admitted = piece.admit_commit(commit.ts, !shed, config);
                if admitted && let Some(spilled) = &mut self.spilled {
                    spilled.commits.push(ChangeRef { value: &[], ..commit });
                    spilled.slot_bytes += slot.size();
                    spilled.slots.push(slot);
                    if spilled.slot_bytes >= READ_BACK_BYTES
                        || spilled.slots.len() >= READ_BACK_ROWS
                    {
                        self.flush_spilled_prewrites();
                    }
                }
                admitted
            }
        })
    }

    #[inline]
    fn read_txn_row<'a>(&self, row: &Row<'a>) -> Result<Option<ChangeRef<'a>>> {
        let wanted = self.config.transactions.as_ref().is_some_and(|one| one.old_values);
        let old_value = if wanted { row.old_value } else { &[] };
        Ok(self.read_row(row)?.map(|change| ChangeRef {
            value: if change.op == Op::Put { change.value } else { &[] },
            start_ts: Ts(row.start_ts),
            old_value,
            ..change
        }))
    }

    #[inline]
    fn send_committed(&mut self, change: ChangeRef<'_>) -> bool {
        self.config.filter.apply(change).map(|change| self.send(change)).is_some()
    }
}
