//! What stores send: rows, resolved marks and errors.

use spanfeed_core::key::Readable;
use spanfeed_core::{ChangeRef, Error, Result, Ts};
use spanfeed_proto::cdcpb::{self, OpType, RowType};
use spanfeed_tikv::{Events, Leader, RegionEvent, Row, Rows};

use super::state::{Now, Tracker};
use crate::ids::{PieceId, RegionLocation, StreamId};
use crate::piece::Phase;
use crate::streams::Hold;
use crate::{Event, TS_AGE};

/// A batch is freed only as a whole, so a slow sink frees small ones more evenly.
const BATCH_BYTES: usize = 128 << 10;

impl Tracker {
    /// After an `Unavailable` error the stream must be ended.
    pub fn handle_message(&mut self, stream: StreamId, message: Events, now: Now) -> Result<()> {
        let Some(open) = self.streams.get_mut(stream) else { return Ok(()) };
        open.quiet_sweeps = 0;
        let store_id = open.store_id;
        self.streams.store(store_id).is_lost = false;
        // Judged once for the message, so that its own scan rows do not crowd out its live ones.
        let full = self.config.changes.is_full();
        let handled =
            message.events.iter().try_for_each(|event| self.handle_event(stream, event, full, now));
        self.finish_batch();
        self.flush_spilled_prewrites();
        handled?;
        if let Some(marks) = message.resolved_ts {
            self.handle_resolved_ts(stream, &marks.regions, Ts(marks.ts), now);
        }
        Ok(())
    }

    fn handle_event(
        &mut self,
        stream: StreamId,
        event: &RegionEvent,
        full: bool,
        now: Now,
    ) -> Result<()> {
        let region_id = event.region_id;
        // Events of a registration that has ended can still be on their way.
        let hold = self.streams.get(stream).and_then(|open| open.hold(region_id));
        let Some(hold) = hold.filter(|hold| hold.request_id == event.request_id) else {
            return Ok(());
        };
        if let Some(error) = &event.error {
            self.handle_error(stream, region_id, hold, error, now)
        } else if let Some(rows) = &event.rows {
            self.handle_rows(stream, region_id, hold, Rows::new(rows), full, now)
        } else {
            if let Some(ts) = event.resolved_ts {
                self.handle_resolved_ts(stream, &[region_id], Ts(ts), now);
            }
            Ok(())
        }
    }

    fn handle_rows(
        &mut self,
        stream: StreamId,
        region_id: u64,
        hold: Hold,
        mut rows: Rows<'_>,
        full: bool,
        now: Now,
    ) -> Result<()> {
        let open = self.streams.get_mut(stream).expect("the hold came from this stream");
        if hold.scanning {
            open.scan_quiet_sweeps = 0;
        }
        let store_id = open.store_id;
        let held_up = open.is_scanning() && self.sweeper.paused_lately();
        // A live row this old has been waiting behind scan rows, in memory that the store shares
        // among all its clients.
        let overdue = if held_up { self.horizon(store_id, now) } else { Ts::ZERO };
        self.events_seen += 1;
        let mut seen = 0;
        let mut kept = 0;
        let raw = self.config.transactions.is_none();
        for row in &mut rows {
            match (row.kind, hold.piece) {
                (RowType::Committed, Some(id)) if raw => {
                    seen += 1;
                    let Some(row) = self.read_row(&row)? else { continue };
                    let shed = full || row.ts < overdue;
                    if let Some(change) =
                        self.pieces[id].admit(row, self.events_seen, shed, &self.config)
                    {
                        kept += 1;
                        self.send(change);
                    }
                }
                (
                    RowType::Prewrite | RowType::Commit | RowType::Rollback | RowType::Committed,
                    Some(id),
                ) if !raw => {
                    seen += 1;
                    kept += u64::from(self.handle_txn_row(id, &row, full)?);
                }
                (RowType::Initialized, piece) if hold.scanning => {
                    self.streams.replace_hold(
                        stream,
                        region_id,
                        Some(Hold { scanning: false, ..hold }),
                    );
                    if let Some(id) = piece {
                        self.end_txn_scan(id)?;
                        self.end_scan(id);
                    }
                }
                _ => {}
            }
        }
        self.config.metrics.rows.inc_by(seen);
        self.config.metrics.rows_dropped.inc_by(seen - kept);
        if let Some(id) = hold.piece {
            self.pieces[id].load = self.pieces[id].load.saturating_add(seen as u32);
            self.pieces[id].refusal = None;
            if let Some(matcher) = self.pieces[id].matcher() {
                matcher.settle();
            }
            self.settle_dropped_rows(id);
        }
        if rows.is_damaged() {
            return Err(Error::unavailable(format!(
                "a row of region {region_id} cannot be decoded"
            )));
        }
        Ok(())
    }

    /// `None` for a row of another keyspace, which a scan gives too.
    #[inline]
    pub(super) fn read_row<'a>(&self, row: &Row<'a>) -> Result<Option<ChangeRef<'a>>> {
        let Some(key) = row.key.strip_prefix(self.keyspace.prefix()) else { return Ok(None) };
        let ts = Ts(row.commit_ts);
        match row.op() {
            OpType::Put => Ok(Some(ChangeRef {
                expires_at: row.expires_at,
                ..ChangeRef::put(key, row.value, ts)
            })),
            OpType::Delete => Ok(Some(ChangeRef::delete(key, ts))),
            OpType::Unknown => Err(Error::invalid(format!(
                "the source sent a change of unknown kind {} for key \"{}\" at ts {ts}; \
                 this TiKV may need a newer spanfeed",
                row.op,
                Readable(key),
            ))),
        }
    }

    fn end_scan(&mut self, id: PieceId) {
        let piece = &mut self.pieces[id];
        piece.window.end_scan();
        let from = piece.resolved.min(piece.from);
        if let Some(subscription) = piece.subscription() {
            subscription.phase = Phase::Scanned;
            self.events.push_back(Event::Scanned { from, newest: subscription.newest_scanned });
            self.config.metrics.scans.inc();
        }
    }

    /// Sees to it that rows which a piece has dropped will come again.
    fn settle_dropped_rows(&mut self, id: PieceId) {
        let piece = &mut self.pieces[id];
        let spent = piece.subscription().is_some_and(|subscription| subscription.is_spent());
        if piece.from < piece.resolved {
            let to = piece.from;
            self.events.push_back(Event::Rewound { span: piece.span.clone(), to });
            self.pieces.set_resolved(id, to);
        }
        if spent {
            self.release(id);
        }
    }

    #[inline]
    pub(super) fn send(&mut self, change: ChangeRef<'_>) {
        self.batch.push(change);
        if self.batch.cost() >= BATCH_BYTES {
            self.finish_batch();
        }
    }

    fn finish_batch(&mut self) {
        if !self.batch.is_empty() {
            let changes = self.batch.finish(&self.config.changes);
            self.config.metrics.received.inc_by(changes.len() as u64);
            self.events.push_back(Event::Changes(changes));
        }
    }

    fn handle_resolved_ts(&mut self, stream: StreamId, regions: &[u64], ts: Ts, now: Now) {
        let Some(open) = self.streams.get(stream) else { return };
        self.config.metrics.marked_regions.observe(regions.len() as f64);
        let store_id = open.store_id;
        let mut spent = Vec::new();
        let mut surprised = false;
        let mut ids = Vec::with_capacity(regions.len());
        ids.extend(regions.iter().filter_map(|&region_id| open.hold(region_id)?.piece));
        // The time goes to fetching pieces from memory, which is quickest in the order that they lie.
        ids.sort_unstable();
        ids.dedup();
        self.pieces.resolve_each(&ids, |id, piece| {
            let resolved = piece.mark(ts);
            if let Some(subscription) = piece.subscription().filter(|one| one.is_spent()) {
                surprised |= subscription.incomplete;
                spent.push(id);
            }
            resolved
        });
        // A store with a deeper timestamp cache sends live rows below the horizon, and would spoil
        // every scan of a busy region if the horizon did not follow.
        let store = self.streams.store(store_id);
        let age = now.ts.since(ts).clamp(TS_AGE, TS_AGE * 20);
        store.ts_age =
            if surprised && !self.sweeper.paused_lately() { age } else { age.min(store.ts_age) };
        spent.into_iter().for_each(|id| self.release(id));
    }

    fn handle_error(
        &mut self,
        stream: StreamId,
        region_id: u64,
        hold: Hold,
        error: &cdcpb::Error,
        now: Now,
    ) -> Result<()> {
        if let Some(mismatch) = error.cluster_id_mismatch {
            return Err(Error::invalid(format!(
                "a store of the source belongs to cluster {}, not {}; check the stores' addresses",
                mismatch.current, mismatch.request
            )));
        }
        if let Some(compatibility) = &error.compatibility {
            let mode = self.keyspace.mode();
            let setting = if mode.is_raw() { " with storage.api-version = 2" } else { "" };
            return Err(Error::invalid(format!(
                "the source cannot serve a {mode} feed: it needs TiKV {} or later{setting}",
                compatibility.required_version
            )));
        }
        if error.duplicate_request.is_some() {
            // The store holds something that we do not know of, and its marks would pass for ours.
            self.close(stream, "duplicate", now);
            return Ok(());
        }
        self.streams.replace_hold(stream, region_id, None);
        if let Some(id) = hold.piece {
            self.config.metrics.interruptions.with_label_values(&[cause(error)]).inc();
            let piece = &mut self.pieces[id];
            piece.refusal = Some(cause(error));
            let hint = Leader::from_peer(error.not_leader.and_then(|error| error.leader));
            match (hint, piece.location()) {
                // Hints can go round in a circle, so only the first is followed.
                (Some(leader), Some(location)) if piece.failures == 0 => {
                    piece.failures = 1;
                    piece.window.end_scan();
                    self.enqueue(id, RegionLocation { store_id: leader.store_id, ..location });
                }
                _ => self.retry_later(id, now),
            }
        }
        Ok(())
    }
}

fn cause(error: &cdcpb::Error) -> &'static str {
    [
        (error.not_leader.is_some(), "not_leader"),
        (error.epoch_not_match.is_some(), "epoch_not_match"),
        (error.region_not_found.is_some(), "region_not_found"),
        (error.server_is_busy.is_some(), "server_is_busy"),
        (error.congested.is_some(), "congested"),
    ]
    .into_iter()
    .find_map(|(present, name)| present.then_some(name))
    .unwrap_or("unknown")
}
