//! The rows of transactions, which become changes once they are committed.

use spanfeed_core::{BatchBuilder, ChangeRef, Op, Result, Ts};
use spanfeed_order::{Job, Shelf, Slot};
use spanfeed_proto::cdcpb::RowType;
use spanfeed_tikv::{Row, is_reserved};

use super::Tracker;
use crate::matcher::Match;
use crate::piece::{Phase, Subscription};
use crate::pieces::PieceId;
use crate::{Config, Event};

/// The stage reads this much back from the shelf before it looks at its budget.
const UNSHELVED_BYTES: usize = 512 << 10;
const UNSHELVED_ROWS: usize = 512;

/// The shelf, and the commits that wait to be sent after their prewrites on it.
pub(super) struct Shelving {
    shelf: Shelf,
    commits: BatchBuilder,
    slots: Vec<Slot>,
    slot_bytes: usize,
}

impl Shelving {
    pub fn new(config: &Config) -> Option<Self> {
        let shelf = Shelf::new(config.transactions.as_ref()?.spill.clone(), config.changes.clone());
        Some(Self { shelf, commits: BatchBuilder::default(), slots: Vec::new(), slot_bytes: 0 })
    }
}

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
                let shelf = self.shelving.as_mut().filter(|_| passes).map(|one| &mut one.shelf);
                if let Some(matcher) = self.pieces[id].matcher() {
                    matcher.prewrite(&prewrite, row.generation, scanning, shelf);
                }
                Ok(true)
            }
            _ => {
                let change = self.read_txn_row(row)?;
                let can_send = scanning || !shed;
                let admitted =
                    self.pieces[id].admit_commit(Ts(row.commit_ts), can_send, &self.config);
                Ok(change.filter(|_| admitted).is_some_and(|change| self.send_committed(change)))
            }
        }
    }

    /// Applies the commits and rollbacks that came during the scan.
    pub(super) fn end_txn_scan(&mut self, id: PieceId) -> Result<()> {
        let deferred = self.pieces[id].matcher().map(|matcher| matcher.take_deferred());
        deferred
            .iter()
            .flatten()
            .try_for_each(|row| self.end_prewrite(id, &row.into(), false, true).map(drop))
    }

    /// Hands the stage what there is to write to the shelf, and to read from it.
    pub(super) fn finish_shelving(&mut self) {
        let Some(shelving) = &mut self.shelving else { return };
        self.events.extend(shelving.shelf.take_full().map(|full| Event::Shelf(Job::Shelve(full))));
        if !shelving.slots.is_empty() {
            let commits = shelving.commits.finish(&self.config.changes);
            self.config.metrics.received.inc_by(commits.len() as u64);
            self.config.metrics.shelved.inc_by(commits.len() as u64);
            let pairs = commits.into_iter().zip(shelving.slots.drain(..)).collect();
            self.events.push_back(Event::Shelf(Job::Unshelve(pairs)));
            shelving.slot_bytes = 0;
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
        let (piece, config) = (&mut self.pieces[id], &self.config);
        Ok(match found {
            // It was committed before the snapshot, so the scan has sent it whole.
            Match::Absent if deferred => false,
            Match::Absent | Match::Unknown => piece.admit_commit(commit.ts, false, config),
            Match::Held(prewrite) => {
                let change = prewrite.complete(&commit);
                piece.admit_commit(commit.ts, change.is_some() && !shed, config)
                    && change.is_some_and(|change| self.send_committed(change))
            }
            Match::Shelved(slot) => {
                let admitted = piece.admit_commit(commit.ts, !shed, config);
                if let Some(shelving) = self.shelving.as_mut().filter(|_| admitted) {
                    shelving.commits.push(ChangeRef { value: &[], ..commit });
                    shelving.slot_bytes += slot.size();
                    shelving.slots.push(slot);
                    if shelving.slot_bytes >= UNSHELVED_BYTES
                        || shelving.slots.len() >= UNSHELVED_ROWS
                    {
                        self.finish_shelving();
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
