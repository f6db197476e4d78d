//! The scan that starts a subscription: what the region holds above the checkpoint. That is the newest version of
//! each raw key, or every version and lock of each transactional one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use spanfeed_proto::cdcpb::{self, Row, RowType};
use tokio::sync::OwnedSemaphorePermit;

use super::endings::region_not_found;
use crate::state::data::Data;
use crate::state::mvcc::Mvcc;
use crate::state::outbox::{Overflow, Scanned};
use crate::state::subscription::{Subscription, row};
use crate::world::{Shared, World};

const EVENT_BYTES_MAX: usize = 32 * 1024;
const EVENT_ROWS_MAX: usize = 1024;
/// Keys read between two turns for the other tasks, when none of them is sent.
const KEYS_PER_TURN: usize = 4096;

struct Snapshot {
    raw: Data,
    mvcc: Mvcc,
    start: Bytes,
    end: Bytes,
}

/// The rows of one event.
#[derive(Default)]
struct Page {
    rows: Vec<Row>,
    bytes: usize,
}

impl Page {
    /// Returns the rows so far, if this one belongs to the next event.
    fn add(&mut self, row: Row) -> Option<Self> {
        let size = row.key.len() + row.value.len() + row.old_value.len();
        let count = self.rows.len();
        let is_full =
            count > 0 && (self.bytes + size >= EVENT_BYTES_MAX || count == EVENT_ROWS_MAX);
        let full = is_full.then(|| {
            std::mem::replace(self, Self { rows: Vec::with_capacity(count + 1), bytes: 0 })
        });
        self.rows.push(row);
        self.bytes += size;
        full
    }
}

pub async fn run(world: Shared, subscription: Arc<Subscription>) {
    if let Some(Err(_)) =
        subscription.progress.stopped.run_until_cancelled(scan(&world, &subscription)).await
    {
        let region = subscription.region;
        world.lock().end_subscriptions(
            region,
            |other| std::ptr::eq(other, &*subscription),
            &region_not_found(region),
        );
    }
}

async fn scan(world: &Shared, subscription: &Subscription) -> Result<(), Overflow> {
    let slots = world.lock().store(subscription.store).scan_slots.clone();
    let slot = slots.acquire_owned().await.expect("the semaphore is never closed");
    let Some(Snapshot { raw, mvcc, start, end }) = world.lock().take_snapshot(subscription) else {
        return Ok(());
    };
    let mut page = Page::default();
    let checkpoint_ts = subscription.checkpoint_ts;
    if subscription.raw {
        for (entry, nth) in raw.range(&start, &end).zip(1..) {
            take_turns(nth).await;
            if entry.ts > checkpoint_ts
                && let Some(full) = page.add(row(entry))
            {
                send(world, subscription, full, None).await?;
            }
        }
    } else {
        for (history, nth) in mvcc.histories.range(&start, &end).zip(1..) {
            take_turns(nth).await;
            let rows = subscription.txn_rows(mvcc.scan_rows(history, checkpoint_ts));
            let full: Vec<Page> = rows.filter_map(|row| page.add(row)).collect();
            for full in full {
                send(world, subscription, full, None).await?;
            }
        }
    }
    page.rows.push(Row { r#type: RowType::Initialized.into(), ..Default::default() });
    send(world, subscription, page, Some(slot)).await
}

async fn take_turns(nth_key: usize) {
    if nth_key.is_multiple_of(KEYS_PER_TURN) {
        tokio::task::yield_now().await;
    }
}

async fn send(
    world: &Shared,
    subscription: &Subscription,
    Page { rows, bytes }: Page,
    slot: Option<OwnedSemaphorePermit>,
) -> Result<(), Overflow> {
    let (wait, mut paused) = {
        let mut world = world.lock();
        let pace = &mut world.store(subscription.store).scan_pace;
        pace.book(bytes);
        (pace.backlog(), world.scans_paused.subscribe())
    };
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
    paused.wait_for(|paused| !paused).await.map_err(|_| Overflow::ReaderGone)?;
    let scanned = Scanned {
        event: subscription.event_of(rows),
        progress: subscription.progress.clone(),
        outlives_subscription: subscription.outlived_by_rows,
        slot,
    };
    subscription.outbox.send_scanned(scanned).await
}

impl World {
    /// Divides history: what was applied before comes from the scan, and what is applied after comes live.
    fn take_snapshot(&mut self, subscription: &Subscription) -> Option<Snapshot> {
        if subscription.progress.stopped.is_cancelled() {
            return None;
        }
        match self.regions.check(subscription.store, subscription.region, subscription.epoch) {
            Ok(region) => {
                subscription.progress.live.store(true, Relaxed);
                let start = region.start.clone();
                let end = region.end.clone();
                let raw = self.data.snapshot(&start, &end);
                let mvcc = self.mvcc.snapshot(&start, &end);
                Some(Snapshot { raw, mvcc, start, end })
            }
            Err(error) => {
                let not_leader = error.not_leader;
                let epoch_not_match = error.epoch_not_match;
                let region_not_found = error.region_not_found;
                let error = cdcpb::Error {
                    not_leader,
                    epoch_not_match,
                    region_not_found,
                    ..Default::default()
                };
                // One stale registration ends the region for every client of this store.
                self.end_subscriptions(
                    subscription.region,
                    |other| other.store == subscription.store,
                    &error,
                );
                None
            }
        }
    }
}
