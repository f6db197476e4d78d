//! The scan that starts a subscription: the newest version of every raw key of the region, if above the checkpoint.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use spanfeed_proto::cdcpb::{self, Row, RowType};
use tokio::sync::OwnedSemaphorePermit;

use super::outbox::{Overflow, Scanned};
use super::subscription::row;
use super::{Subscription, region_not_found};
use crate::data::Data;
use crate::world::{Shared, World};

const EVENT_BYTES_MAX: usize = 32 * 1024;
const EVENT_ROWS_MAX: usize = 1024;
/// Keys read between two turns for the other tasks, when none of them is sent.
const KEYS_PER_TURN: usize = 4096;

pub async fn run(world: Shared, subscription: Arc<Subscription>) {
    if let Some(Err(_)) =
        subscription.state.stopped.run_until_cancelled(scan(&world, &subscription)).await
    {
        let region = subscription.region;
        world.lock().end_subscriptions(
            region,
            |other| std::ptr::eq(other, &*subscription),
            &region_not_found(region),
        );
    }
}

async fn scan(world: &Shared, subscription: &Arc<Subscription>) -> Result<(), Overflow> {
    let slots = world.lock().store(subscription.store).scan_slots.clone();
    let slot = slots.acquire_owned().await.expect("the semaphore is never closed");
    let Some((snapshot, start, end)) = world.lock().take_snapshot(subscription) else {
        return Ok(());
    };
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for (entry, nth) in snapshot.range(&start, &end).take_while(|_| subscription.raw).zip(1..) {
        if nth % KEYS_PER_TURN == 0 {
            tokio::task::yield_now().await;
        }
        if entry.ts <= subscription.checkpoint_ts {
            continue;
        }
        let size = entry.key_and_value().len();
        if !rows.is_empty() && (bytes + size >= EVENT_BYTES_MAX || rows.len() == EVENT_ROWS_MAX) {
            let next = Vec::with_capacity(rows.len() + 1);
            send(
                world,
                subscription,
                std::mem::replace(&mut rows, next),
                std::mem::take(&mut bytes),
                None,
            )
            .await?;
        }
        rows.push(row(entry));
        bytes += size;
    }
    rows.push(Row { r#type: RowType::Initialized.into(), ..Default::default() });
    send(world, subscription, rows, bytes, Some(slot)).await
}

async fn send(
    world: &Shared,
    subscription: &Arc<Subscription>,
    rows: Vec<Row>,
    bytes: usize,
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
    subscription
        .outbox
        .send_scanned(Scanned { subscription: subscription.clone(), rows, slot })
        .await
}

impl World {
    /// Divides history: what was applied before comes from the scan, and what is applied after comes live.
    fn take_snapshot(&mut self, subscription: &Subscription) -> Option<(Data, Bytes, Bytes)> {
        if subscription.state.stopped.is_cancelled() {
            return None;
        }
        match self.regions.check(subscription.store, subscription.region, subscription.epoch) {
            Ok(region) => {
                subscription.state.live.store(true, Relaxed);
                Some((
                    self.data.snapshot(&region.start, &region.end),
                    region.start.clone(),
                    region.end.clone(),
                ))
            }
            Err(error) => {
                let (not_leader, epoch_not_match, region_not_found) =
                    (error.not_leader, error.epoch_not_match, error.region_not_found);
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
