//! A stream's two queues, merged in no fixed order: live events, bounded only by the store's quota, and scan events,
//! which wait for the reader.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{Stream, stream};
use spanfeed_proto::cdcpb::{self, ChangeDataEvent, Event, ResolvedTs, Row, event};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tonic::Status;

use super::meters::Meters;
use super::progress::Progress;

const SCAN_EVENTS_QUEUED_MAX: usize = 128;
const MESSAGE_EVENTS_MAX: usize = 64;
const MESSAGE_BYTES_MAX: usize = 6 << 20;
/// What timestamps, types and framing add to a row's key and value.
const ROW_OVERHEAD: usize = 30;

#[derive(Clone)]
pub struct Outbox {
    pub meters: Arc<Meters>,
    live: mpsc::UnboundedSender<Live>,
    scans: mpsc::Sender<Scanned>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    Quota,
    ReaderGone,
}

/// How a stream ends. What is still queued is lost.
pub struct Ending {
    pub delay: Duration,
    pub status: Result<(), Status>,
}

pub struct Scanned {
    pub event: Event,
    /// That of its subscription.
    pub progress: Arc<Progress>,
    /// Whether it goes out even if the subscription has ended by then.
    pub outlives_subscription: bool,
    /// The event that ends in `INITIALIZED` holds the scan's slot until it is sent.
    pub slot: Option<OwnedSemaphorePermit>,
}

struct Live {
    item: Item,
    _charge: Option<Charge>,
}

enum Item {
    Event(Event),
    Resolved(ResolvedTs),
}

struct Charge {
    meters: Arc<Meters>,
    bytes: usize,
}

struct Drain {
    meters: Arc<Meters>,
    live: mpsc::UnboundedReceiver<Live>,
    scans: mpsc::Receiver<Scanned>,
    ended: oneshot::Receiver<Ending>,
    rng: fastrand::Rng,
    /// Taken from a queue, but not fit for the last message.
    held: Option<Item>,
}

pub fn open(
    meters: Arc<Meters>,
    rng: fastrand::Rng,
    ended: oneshot::Receiver<Ending>,
) -> (Outbox, impl Stream<Item = Result<ChangeDataEvent, Status>>) {
    let (live_in, live) = mpsc::unbounded_channel();
    let (scans_in, scans) = mpsc::channel(SCAN_EVENTS_QUEUED_MAX);
    let outbox = Outbox { meters: meters.clone(), live: live_in, scans: scans_in };
    (outbox, stream::try_unfold(Drain { meters, live, scans, ended, rng, held: None }, Drain::next))
}

impl Ending {
    pub fn now(status: Result<(), Status>) -> Self {
        Self { delay: Duration::ZERO, status }
    }
}

impl Outbox {
    pub fn send_live(&self, event: Event, quota: usize) -> Result<(), Overflow> {
        self.send_charged(size(&event), Item::Event(event), quota)
    }

    pub fn send_resolved(&self, resolved: ResolvedTs, quota: usize) -> Result<(), Overflow> {
        self.send_charged(
            ROW_OVERHEAD + 8 * resolved.regions.len(),
            Item::Resolved(resolved),
            quota,
        )
    }

    /// Errors bypass the quota, but wait behind the backlog.
    pub fn send_error(&self, region_id: u64, request_id: u64, error: cdcpb::Error) {
        let event =
            Event { region_id, index: 0, request_id, event: Some(event::Event::Error(error)) };
        // A reader that has gone needs no error.
        let _ = self.live.send(Live { item: Item::Event(event), _charge: None });
    }

    pub async fn send_scanned(&self, scanned: Scanned) -> Result<(), Overflow> {
        self.scans.send(scanned).await.map_err(|_| Overflow::ReaderGone)
    }

    fn send_charged(&self, bytes: usize, item: Item, quota: usize) -> Result<(), Overflow> {
        let charge = Charge { meters: self.meters.clone(), bytes };
        if self.meters.queued_bytes.fetch_add(bytes, Relaxed) + bytes > quota {
            return Err(Overflow::Quota);
        }
        self.live.send(Live { item, _charge: Some(charge) }).map_err(|_| Overflow::ReaderGone)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meters.queued_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl Drain {
    async fn next(mut self) -> Result<Option<(ChangeDataEvent, Self)>, Status> {
        loop {
            let early = self.ended.try_recv().ok();
            if early.is_none()
                && let Some(message) = self.message()
            {
                return Ok(Some((message, self)));
            }
            let ending = match early {
                Some(ending) => Some(ending),
                None if self.ended.is_terminated() => None,
                None => tokio::select! {
                    biased;
                    ending = &mut self.ended => ending.ok(),
                    Some(live) = self.live.recv() => {
                        self.held = Some(self.pass_live(live));
                        continue;
                    }
                    Some(scanned) = self.scans.recv() => {
                        self.held = self.pass_scanned(scanned);
                        continue;
                    }
                },
            };
            let Ending { delay, status } = ending
                .unwrap_or_else(|| Ending::now(Err(Status::unavailable("the store is gone"))));
            drop(self);
            tokio::time::sleep(delay).await;
            return status.map(|()| None);
        }
    }

    /// Whatever is queued, up to a message's limits. A resolved timestamp travels alone.
    fn message(&mut self) -> Option<ChangeDataEvent> {
        let mut events = Vec::new();
        let mut bytes = 0;
        while events.len() < MESSAGE_EVENTS_MAX {
            match self.held.take().or_else(|| self.pop()) {
                Some(Item::Resolved(resolved)) if events.is_empty() => {
                    return Some(ChangeDataEvent { events, resolved_ts: Some(resolved) });
                }
                Some(Item::Event(event))
                    if events.is_empty() || bytes + size(&event) <= MESSAGE_BYTES_MAX =>
                {
                    bytes += size(&event);
                    events.push(event);
                }
                other => {
                    self.held = other;
                    break;
                }
            }
        }
        (!events.is_empty()).then_some(ChangeDataEvent { events, resolved_ts: None })
    }

    fn pop(&mut self) -> Option<Item> {
        if self.rng.bool() {
            self.pop_live().or_else(|| self.pop_scanned())
        } else {
            self.pop_scanned().or_else(|| self.pop_live())
        }
    }

    fn pop_live(&mut self) -> Option<Item> {
        self.live.try_recv().ok().map(|live| self.pass_live(live))
    }

    fn pop_scanned(&mut self) -> Option<Item> {
        loop {
            let scanned = self.scans.try_recv().ok()?;
            if let Some(item) = self.pass_scanned(scanned) {
                return Some(item);
            }
        }
    }

    fn pass_live(&self, live: Live) -> Item {
        if let Item::Event(event) = &live.item {
            self.meters.live_rows_sent.fetch_add(rows(event).len() as u64, Relaxed);
        }
        live.item
    }

    fn pass_scanned(&self, scanned: Scanned) -> Option<Item> {
        let Scanned { event, progress, outlives_subscription, slot } = scanned;
        if progress.stopped.is_cancelled() && !outlives_subscription {
            return None;
        }
        if slot.is_some() {
            progress.finish_scan(&self.meters);
        }
        let sent = rows(&event).len() - usize::from(slot.is_some());
        self.meters.scan_rows_sent.fetch_add(sent as u64, Relaxed);
        Some(Item::Event(event))
    }
}

fn rows(event: &Event) -> &[Row] {
    match &event.event {
        Some(event::Event::Entries(entries)) => &entries.entries,
        _ => &[],
    }
}

fn size(event: &Event) -> usize {
    ROW_OVERHEAD
        + rows(event)
            .iter()
            .map(|row| row.key.len() + row.value.len() + row.old_value.len() + ROW_OVERHEAD)
            .sum::<usize>()
}
