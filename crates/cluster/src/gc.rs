//! The cluster's hold on the source's garbage collection, which the owner keeps, and the markers
//! that last as long as it does.

use std::collections::BTreeSet;
use std::time::Duration;

use spanfeed_core::{Mode, Result, Ts};
use spanfeed_engine::{Hold, overtaken};
use spanfeed_tikv::Pd;

use crate::markers::Markers;
use crate::scheduler::Change;
use crate::view::{FEED, Meta};
use crate::{Feed, FeedHold, RunningError, View};

/// A feed can be created while no node runs, and waits this long for an owner.
const CREATION_TTL: Duration = Duration::from_secs(86_400);

/// Moves the hold to what the feeds need, and returns what that changes about them: a feed that
/// has been overtaken fails, and a new one no longer needs a hold of its own.
pub(crate) async fn renew(
    pd: &Pd,
    view: &View,
    markers: &mut Markers,
    ttl: Duration,
    now: Ts,
    addr: &str,
) -> Result<Vec<Change>> {
    let Some(meta) = &view.meta else { return Ok(Vec::new()) };
    let hold = cluster_hold(pd, &meta.value, ttl);
    let holders = || view.feeds().filter(|(_, feed)| feed.state.holds_gc());
    let oldest = now.minus(ttl);
    // What an unreadable record needs is unknown, so everything stays that the TTL allows.
    let unknown = (!view.unreadable.is_empty()).then_some(oldest);
    let Some(needs) = holders().map(|(_, feed)| view.needed_ts(feed)).chain(unknown).min() else {
        hold.release().await?;
        return mark_and_hand_over(pd, view, markers).await;
    };
    let asked = needs.max(oldest);
    let lost_through = hold.place(asked).await?;
    if lost_through > asked {
        // PD has taken nothing, and the feeds that are still whole must not go without.
        hold.place(lost_through).await?;
    }
    let fail = |(id, feed): (&str, &Feed)| {
        let needs = view.needed_ts(feed);
        if needs >= lost_through {
            return None;
        }
        let (code, why) = if needs < oldest {
            ("CDC:ErrGCTTLExceeded", "it has stood still for longer than gc-ttl: ")
        } else {
            ("CDC:ErrSnapshotLostByGC", "")
        };
        let message = format!("{why}{}", overtaken(needs, lost_through));
        let mut feed = feed.clone();
        feed.fail(RunningError { addr: addr.into(), code: code.into(), message });
        Some((id.to_owned(), Some(feed)))
    };
    let failed: Vec<_> = holders().filter_map(fail).collect();
    if failed.is_empty() { mark_and_hand_over(pd, view, markers).await } else { Ok(failed) }
}

pub(crate) fn creation_hold(pd: &Pd, id: &str, feed: &Feed) -> FeedHold {
    FeedHold::new(pd, &format!("creating-{}", feed.uid), id, feed.definition.mode, CREATION_TTL)
}

pub(crate) async fn release(mut hold: FeedHold) {
    if let Err(error) = hold.release().await {
        tracing::warn!(%error, "cannot end a GC hold now; it ends with its TTL");
    }
}

pub(crate) async fn release_all(pd: &Pd, view: &View) -> Result<()> {
    if let Some(meta) = &view.meta {
        cluster_hold(pd, &meta.value, Duration::ZERO).release().await?;
    }
    hand_over(pd, view, |_| true).await?;
    match &view.meta {
        Some(meta) => cluster_markers(pd, &meta.value, Duration::ZERO).clear().await,
        None => Ok(()),
    }
}

pub(crate) fn cluster_markers(pd: &Pd, meta: &Meta, ttl: Duration) -> Markers {
    Markers::new(pd, cluster_hold(pd, meta, ttl).service_id(), ttl)
}

fn cluster_hold(pd: &Pd, meta: &Meta, ttl: Duration) -> Hold {
    Hold::new(pd.clone(), &format!("cluster-{}", meta.id), ttl)
}

/// A new feed of tables keeps its own marker until the cluster has one for it. Feeds of keys do
/// not wait for that.
async fn mark_and_hand_over(pd: &Pd, view: &View, markers: &mut Markers) -> Result<Vec<Change>> {
    let is_of_tables = |feed: &Feed| feed.definition.mode == Mode::Table;
    let holders = view.feeds().filter(|(_, feed)| feed.state.holds_gc() && is_of_tables(feed));
    let mut ids: BTreeSet<&str> = holders.map(|(id, _)| id).collect();
    // An unreadable record may be that of a feed of tables.
    ids.extend(view.unreadable.keys().filter_map(|key| key.strip_prefix(FEED)));
    let marked = markers.set(&ids).await;
    if let Err(error) = &marked {
        tracing::warn!(%error, "cannot renew the markers that keep imports away");
    }
    hand_over(pd, view, |feed| marked.is_ok() || !is_of_tables(feed)).await
}

/// Ends the holds that the `chosen` feeds were created under.
async fn hand_over(pd: &Pd, view: &View, chosen: impl Fn(&Feed) -> bool) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for (id, feed) in view.feeds() {
        if feed.has_creation_hold && chosen(feed) {
            creation_hold(pd, id, feed).release().await?;
            changes.push((id.to_owned(), Some(Feed { has_creation_hold: false, ..feed.clone() })));
        }
    }
    Ok(changes)
}
