//! One registration of one region on one stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use spanfeed_proto::cdcpb::{self, Event, OpType, Row, RowType, event};
use spanfeed_proto::metapb;

use super::data::{Keyed, RawVersion};
use super::outbox::{Outbox, Overflow};
use super::progress::Progress;

/// The marks of `txn_source` that stand for a feed's own writes. Rows with a higher bit reach nobody.
const LOOP_SOURCE_MAX: u64 = 0xff;

pub struct Subscription {
    pub store: u64,
    pub stream: u64,
    /// Its key in [`Stream::subscriptions`](super::stream::Stream).
    pub key: (u64, u64),
    pub region: u64,
    pub request_id: u64,
    pub epoch: metapb::RegionEpoch,
    pub checkpoint_ts: u64,
    /// A transactional subscription sees no raw rows.
    pub raw: bool,
    pub filter_loop: bool,
    pub gets_generations: bool,
    /// Filters live rows and transactional scan rows, and never those of a raw scan.
    pub range: Option<std::ops::Range<Bytes>>,
    /// Then nothing is filtered, not even a row without a key.
    pub covers_region: bool,
    pub marks: ResolvedTsFormat,
    /// Whether scan rows that are already queued go out after it has ended.
    pub outlived_by_rows: bool,
    pub outbox: Outbox,
    pub progress: Arc<Progress>,
}

/// How its client gets resolved timestamps.
#[derive(Clone, Copy)]
pub enum ResolvedTsFormat {
    /// One event for each region.
    Legacy,
    /// Many regions in one message, under this request id.
    Batched(u64),
    Never,
}

impl Subscription {
    pub fn stop(&self) {
        self.progress.stopped.cancel();
        self.progress.finish_scan(&self.outbox.meters);
    }

    pub fn resolved_ts(&self) -> u64 {
        self.progress.resolved_ts.load(Relaxed)
    }

    pub fn is_live(&self) -> bool {
        self.progress.live.load(Relaxed)
    }

    pub fn covers(&self, key: &[u8]) -> bool {
        let holds = |range: &std::ops::Range<Bytes>| *range.start <= *key && *key < *range.end;
        self.covers_region || self.range.as_ref().is_none_or(holds)
    }

    pub fn raw_rows(&self, entries: &[RawVersion]) -> Vec<Row> {
        entries.iter().filter(|entry| self.raw && self.covers(entry.key())).map(row).collect()
    }

    pub fn txn_rows(&self, rows: impl Iterator<Item = Row>) -> impl Iterator<Item = Row> {
        let source_max = if self.filter_loop { 0 } else { LOOP_SOURCE_MAX };
        rows.filter(move |row| !self.raw && row.txn_source <= source_max && self.covers(&row.key))
            .map(|row| Row {
                generation: if self.gets_generations { row.generation } else { 0 },
                ..row
            })
    }

    pub fn send_live(&self, index: u64, rows: Vec<Row>, quota: usize) -> Result<(), Overflow> {
        if rows.is_empty() {
            Ok(())
        } else {
            self.outbox.send_live(Event { index, ..self.event_of(rows) }, quota)
        }
    }

    pub fn event_of(&self, entries: Vec<Row>) -> Event {
        self.event(event::Event::Entries(cdcpb::Entries { entries }))
    }

    pub fn event(&self, event: event::Event) -> Event {
        Event { region_id: self.region, index: 0, request_id: self.request_id, event: Some(event) }
    }
}

pub fn row(entry: &RawVersion) -> Row {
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
