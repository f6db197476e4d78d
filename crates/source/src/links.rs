//! The I/O behind each of the tracker's streams.

use std::collections::BTreeMap;
use std::task::{Context, Poll};
use std::time::Duration;

use spanfeed_core::Result;
use spanfeed_proto::cdcpb::ChangeDataRequest;
use spanfeed_tikv::{EventStream, RequestSender, Store};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::SourceMetrics;
use crate::ids::StreamId;
use crate::sharing::{Multiplexer, Pace, StreamItem, Substream};
use crate::tracker::Tracker;

/// An older store reads a request to deregister as a registration, and cannot tell apart two
/// subscriptions to a region on one stream.
const MULTIPLEXES_SINCE: (u32, u32) = (7, 5);
/// For how long a source that has kept others waiting at a store stays out of their way.
const BACKLOGGED_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Links {
    /// With the store's id.
    by_id: BTreeMap<StreamId, (u64, Link)>,
    last_read: Option<StreamId>,
    multiplexer: Option<Multiplexer>,
    /// By store.
    backlogged_until: BTreeMap<u64, Instant>,
    closing: JoinSet<()>,
    metrics: SourceMetrics,
}

enum Link {
    /// The store's address is being looked up.
    Opening(Vec<ChangeDataRequest>),
    Own(RequestSender, EventStream),
    Shared(Substream),
}

pub(crate) fn can_deregister(store: &Store) -> bool {
    store.version >= MULTIPLEXES_SINCE
}

impl Links {
    pub fn new(multiplexer: Option<Multiplexer>, metrics: SourceMetrics) -> Self {
        Self {
            by_id: BTreeMap::new(),
            last_read: None,
            multiplexer,
            backlogged_until: BTreeMap::new(),
            closing: JoinSet::new(),
            metrics,
        }
    }

    /// `None` once the stream is closed.
    pub fn store_of(&self, stream: StreamId) -> Option<u64> {
        self.by_id.get(&stream).map(|(store_id, _)| *store_id)
    }

    /// Its requests wait for [`Links::connect`].
    pub fn add(&mut self, stream: StreamId, store_id: u64) {
        self.by_id.insert(stream, (store_id, Link::Opening(Vec::new())));
        self.metrics.streams_opened.inc();
    }

    pub fn connect(&mut self, stream: StreamId, store: &Store) {
        let Some((store_id, link)) = self.by_id.get_mut(&stream) else { return };
        let connected = match &self.multiplexer {
            Some(multiplexer) if store.version >= MULTIPLEXES_SINCE => {
                let pace = match self.backlogged_until.get(store_id) {
                    Some(until) if Instant::now() < *until => Pace::Backlogged,
                    _ => Pace::Prompt,
                };
                Link::Shared(multiplexer.open(*store_id, store, pace))
            }
            _ => {
                let (sender, events) = store.event_feed();
                Link::Own(sender, events)
            }
        };
        if let Link::Opening(early) = std::mem::replace(link, connected) {
            early.into_iter().for_each(|request| self.send(stream, request));
        }
    }

    pub fn send(&mut self, stream: StreamId, request: ChangeDataRequest) {
        match self.by_id.get_mut(&stream) {
            Some((_, Link::Opening(early))) => early.push(request),
            Some((_, Link::Own(sender, _))) => sender.send(request),
            Some((_, Link::Shared(substream))) => substream.send(request),
            None => {}
        }
    }

    /// The next message of any stream that may be read, taking streams in turn.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        tracker: &Tracker,
    ) -> Poll<(StreamId, Result<StreamItem>)> {
        let first = StreamId(self.last_read.map_or(0, |last| last.0 + 1));
        for range in [first..StreamId(u64::MAX), StreamId(0)..first] {
            for (&stream, (_, link)) in self.by_id.range_mut(range) {
                if tracker.may_read(stream)
                    && let Poll::Ready(item) = link.poll_next(cx)
                {
                    self.last_read = Some(stream);
                    if let Ok(StreamItem::Events(_, bytes)) = &item {
                        self.metrics.message_bytes.observe(*bytes as f64);
                    }
                    return Poll::Ready((stream, item));
                }
            }
        }
        Poll::Pending
    }

    /// Decides which shared streams the next links to this one's store go on.
    pub fn set_pace(&mut self, stream: StreamId, pace: Pace) {
        let Some(store_id) = self.store_of(stream) else { return };
        match pace {
            Pace::Prompt => self.backlogged_until.remove(&store_id),
            Pace::Backlogged => {
                self.backlogged_until.insert(store_id, Instant::now() + BACKLOGGED_FOR)
            }
        };
    }

    pub fn note_scans(&self, tracker: &Tracker) {
        for (&stream, (_, link)) in &self.by_id {
            if let Link::Shared(substream) = link
                && tracker.has_scans_on(stream)
            {
                substream.note_scanning();
            }
        }
    }

    pub fn note_silence(&self, stream: StreamId) {
        if let Some((_, Link::Shared(substream))) = self.by_id.get(&stream) {
            substream.note_silence();
        }
    }

    pub fn close(&mut self, stream: StreamId) {
        while self.closing.try_join_next().is_some() {}
        let Some((_, link)) = self.by_id.remove(&stream) else { return };
        self.metrics.streams_closed.inc();
        match link {
            Link::Opening(_) => {}
            Link::Own(sender, events) => drop(self.closing.spawn(events.close(sender))),
            Link::Shared(substream) => drop(self.closing.spawn(substream.close())),
        }
    }

    pub fn close_all(&mut self) {
        while let Some(&stream) = self.by_id.keys().next() {
            self.close(stream);
        }
    }

    /// Waits for the stores to confirm what has been closed.
    pub async fn closed(&mut self) {
        std::mem::take(&mut self.closing).join_all().await;
    }
}

impl Link {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<StreamItem>> {
        match self {
            Self::Opening(_) => Poll::Pending,
            Self::Own(_, events) => {
                let polled = events.poll_next(cx);
                polled.map_ok(|message| StreamItem::Events(message, events.last_message_bytes()))
            }
            Self::Shared(substream) => substream.poll_next(cx),
        }
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.metrics.streams_closed.inc_by(self.by_id.len() as u64);
    }
}
