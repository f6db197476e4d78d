//! Where the transactions of an exactly-once feed begin and end. There is no I/O here.

use std::time::Duration;

use spanfeed_core::{Change, Progress, Span, Ts};
use spanfeed_schema::{DdlEvent, Row};
use spanfeed_sink::Barrier;
use tokio::time::Instant;

/// A transaction ends at the first chance after either of these.
const BYTES_MAX: usize = 16 << 20;
const AGE_MAX: Duration = Duration::from_millis(500);

/// The transaction that is open, or that the next event will open.
pub struct Transaction {
    /// What the brokers will hold once all earlier transactions are committed.
    position: Progress,
    /// The span last begun, and how far this transaction takes it.
    span: Span,
    through: Ts,
    bytes: usize,
    /// When it got its first event or barrier.
    since: Option<Instant>,
    barriers: Vec<Barrier>,
}

/// A change, a row or a DDL.
pub trait Event {
    /// How far `position` has got at this event's key.
    fn progress(&self, position: &Progress) -> Option<Ts>;
    fn commit_ts(&self) -> Ts;
    fn bytes(&self) -> usize;
}

impl Transaction {
    pub fn new(span: Span, committed: Option<&Progress>) -> Self {
        Self {
            position: committed.cloned().unwrap_or_else(|| Progress::new(span.clone(), Ts::ZERO)),
            span,
            through: Ts::ZERO,
            bytes: 0,
            since: None,
            barriers: Vec::new(),
        }
    }

    /// Call it between two transactions.
    pub fn begin(&mut self, span: Span) {
        self.span = span;
        self.through = Ts::ZERO;
    }

    /// Leaves in `batch` what belongs to this transaction, and drops what an earlier one had. Returns
    /// the rest, which must wait for a commit. Events that share a ts are never parted.
    pub fn admit<E: Event>(&mut self, batch: &mut Vec<E>) -> Vec<E> {
        batch
            .retain(|event| event.progress(&self.position).is_none_or(|ts| event.commit_ts() > ts));
        let is_old = self.is_old();
        for (at, event) in batch.iter().enumerate() {
            if (is_old || self.bytes >= BYTES_MAX) && event.commit_ts() > self.through {
                return batch.split_off(at);
            }
            self.extend(event.commit_ts(), event.bytes());
        }
        Vec::new()
    }

    /// Keeps a barrier until the commit. Barriers that queue up share one.
    pub fn hold(&mut self, barrier: Barrier) {
        self.extend(barrier.through, 0);
        self.barriers.push(barrier);
    }

    pub fn is_old(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= AGE_MAX)
    }

    /// Ends the open transaction, if any, which must have every event up to its newest ts. Returns the
    /// position to commit, and the barriers to confirm after that.
    pub fn end(&mut self) -> Option<(&Progress, Vec<Barrier>)> {
        self.since.take()?;
        self.bytes = 0;
        self.position.forward(&self.span, self.through);
        Some((&self.position, std::mem::take(&mut self.barriers)))
    }

    #[inline]
    fn extend(&mut self, through: Ts, bytes: usize) {
        self.since.get_or_insert_with(Instant::now);
        self.through = self.through.max(through);
        self.bytes += bytes;
    }
}

impl Event for Change {
    #[inline]
    fn progress(&self, position: &Progress) -> Option<Ts> {
        position.at(self.key())
    }

    #[inline]
    fn commit_ts(&self) -> Ts {
        self.ts()
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.size()
    }
}

impl Event for Row {
    #[inline]
    fn progress(&self, position: &Progress) -> Option<Ts> {
        position.at(self.key())
    }

    #[inline]
    fn commit_ts(&self) -> Ts {
        self.ts()
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.size()
    }
}

impl Event for DdlEvent {
    fn progress(&self, position: &Progress) -> Option<Ts> {
        position.at(&self.key())
    }

    fn commit_ts(&self) -> Ts {
        self.ts
    }

    fn bytes(&self) -> usize {
        self.ddl.query.len()
    }
}
