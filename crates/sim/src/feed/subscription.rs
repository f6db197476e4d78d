//! One registration of one region on one stream.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytes::Bytes;
use spanfeed_proto::cdcpb::{self, Event, OpType, Row, RowType, event};
use spanfeed_proto::metapb;
use tokio_util::sync::CancellationToken;

use super::outbox::{Outbox, Overflow};
use crate::data::{Keyed, RawVersion};

/// The marks of `txn_source` that stand for a feed's own writes. Rows with a higher bit reach nobody.
const LOOP_SOURCE_MAX: u64 = 0xff;

pub struct Subscription {
    pub store: u64,
    pub(super) stream: u64,
    /// Its key in [`Stream::subscriptions`](super::Stream).
    pub(super) key: (u64, u64),
    pub(super) region: u64,
    pub(super) request_id: u64,
    pub(super) epoch: metapb::RegionEpoch,
    pub(super) checkpoint_ts: u64,
    /// A transactional subscription sees no raw rows.
    pub(super) raw: bool,
    pub(super) filter_loop: bool,
    pub(super) gets_generations: bool,
    /// Filters live rows and transactional scan rows, and never those of a raw scan.
    pub(super) range: Option<std::ops::Range<Bytes>>,
    /// Then nothing is filtered, not even a row without a key.
    pub(super) covers_region: bool,
    pub(super) marks: ResolvedTsFormat,
    /// Whether scan rows that are already queued go out after it has ended.
    pub(super) outlived_by_rows: bool,
    pub(super) outbox: Outbox,
    pub(super) state: State,
}

/// How its client gets resolved timestamps.
#[derive(Clone, Copy)]
pub(super) enum ResolvedTsFormat {
    /// One event for each region.
    Legacy,
    /// Many regions in one message, under this request id.
    Batched(u64),
    Never,
}

#[derive(Default)]
pub(super) struct State {
    /// Its snapshot is taken, so later writes come as live rows.
    pub live: AtomicBool,
    /// `INITIALIZED` has left the queue, or never will.
    scan_over: AtomicBool,
    /// The highest resolved timestamp worked out for it. A lock that comes late does not lower it.
    pub resolved_ts: AtomicU64,
    pub silenced: AtomicBool,
    pub stopped: CancellationToken,
}

impl Subscription {
    pub fn stop(&self) {
        self.state.stopped.cancel();
        self.finish_scan();
    }

    pub fn resolved_ts(&self) -> u64 {
        self.state.resolved_ts.load(Relaxed)
    }

    pub(super) fn is_live(&self) -> bool {
        self.state.live.load(Relaxed)
    }

    /// A resolved timestamp queued from now on cannot overtake `INITIALIZED`.
    pub(super) fn is_initialized(&self) -> bool {
        self.state.scan_over.load(SeqCst)
    }

    pub(super) fn finish_scan(&self) {
        if !self.state.scan_over.swap(true, SeqCst) {
            self.outbox.meters.unfinished_scans.fetch_sub(1, SeqCst);
        }
    }

    pub fn covers(&self, key: &[u8]) -> bool {
        let holds = |range: &std::ops::Range<Bytes>| *range.start <= *key && *key < *range.end;
        self.covers_region || self.range.as_ref().is_none_or(holds)
    }

    pub(super) fn raw_rows(&self, entries: &[RawVersion]) -> Vec<Row> {
        entries.iter().filter(|entry| self.raw && self.covers(entry.key())).map(row).collect()
    }

    pub(super) fn txn_rows(&self, rows: impl Iterator<Item = Row>) -> impl Iterator<Item = Row> {
        let source_max = if self.filter_loop { 0 } else { LOOP_SOURCE_MAX };
        rows.filter(move |row| !self.raw && row.txn_source <= source_max && self.covers(&row.key))
            .map(|row| Row {
                generation: if self.gets_generations { row.generation } else { 0 },
                ..row
            })
    }

    pub(super) fn send_live(
        &self,
        index: u64,
        rows: Vec<Row>,
        quota: usize,
    ) -> Result<(), Overflow> {
        if rows.is_empty() {
            Ok(())
        } else {
            self.outbox.send_live(Event { index, ..self.event_of(rows) }, quota)
        }
    }

    pub(super) fn event_of(&self, entries: Vec<Row>) -> Event {
        self.event(event::Event::Entries(cdcpb::Entries { entries }))
    }

    pub(super) fn event(&self, event: event::Event) -> Event {
        Event { region_id: self.region, index: 0, request_id: self.request_id, event: Some(event) }
    }
}

pub(super) fn row(entry: &RawVersion) -> Row {
    Row {
        start_ts: entry.ts,
        commit_ts: entry.ts,
        r#type: RowType::Committed.into(),
        op_type: if entry.deleted { OpType::Delete } else { OpType::Put }.into(),
        key: entry.shared_key(),
        value: entry.shared_value(),
        expire_ts_unix_secs: entry.expires_at,
        ..Default::default()
    }
}
