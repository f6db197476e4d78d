//! The cluster's hold on the source's garbage collection, which the owner keeps.

use std::time::Duration;

use spanfeed_core::{Result, Ts};
use spanfeed_engine::{Hold, overtaken};
use spanfeed_tikv::Pd;

use crate::scheduler::Change;
use crate::view::Meta;
use crate::{Fault, Feed, View};

/// A feed can be created while no node runs, and waits this long for an owner.
const CREATION_TTL: Duration = Duration::from_secs(86_400);

/// Moves the hold to what the feeds need, and returns what that changes about them: a feed that
/// has been overtaken fails, and a new one no longer needs a hold of its own.
pub(crate) async fn renew(
    pd: &Pd,
    view: &View,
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
    let Some(needs) = holders().map(|(_, feed)| view.needs(feed)).chain(unknown).min() else {
        hold.release().await?;
        return hand_over(pd, view).await;
    };
    let asked = needs.max(oldest);
    let lost_through = hold.place(asked).await?;
    if lost_through > asked {
        // PD has taken nothing, and the feeds that are still whole must not go without.
        hold.place(lost_through).await?;
    }
    let fail = |(id, feed): (&str, &Feed)| {
        let needs = Some(view.needs(feed)).filter(|&needs| needs < lost_through)?;
        let (code, why) = if needs < oldest {
            ("CDC:ErrGCTTLExceeded", "it has stood still for longer than gc-ttl: ")
        } else {
            ("CDC:ErrSnapshotLostByGC", "")
        };
        let message = format!("{why}{}", overtaken(needs, lost_through));
        let mut feed = feed.clone();
        feed.fail(Fault { addr: addr.into(), code: code.into(), message });
        Some((id.to_owned(), Some(feed)))
    };
    let failed: Vec<_> = holders().filter_map(fail).collect();
    if failed.is_empty() { hand_over(pd, view).await } else { Ok(failed) }
}

pub(crate) fn creation_hold(pd: &Pd, feed: &Feed) -> Hold {
    Hold::new(pd.clone(), &format!("creating-{}", feed.uid), CREATION_TTL)
}

pub(crate) async fn release(hold: &Hold) {
    if let Err(error) = hold.release().await {
        tracing::warn!(%error, "cannot end a GC hold now; it ends with its TTL");
    }
}

pub(crate) async fn release_all(pd: &Pd, view: &View) -> Result<()> {
    if let Some(meta) = &view.meta {
        cluster_hold(pd, &meta.value, Duration::ZERO).release().await?;
    }
    hand_over(pd, view).await.map(drop)
}

fn cluster_hold(pd: &Pd, meta: &Meta, ttl: Duration) -> Hold {
    Hold::new(pd.clone(), &format!("cluster-{}", meta.id), ttl)
}

/// Ends the holds that feeds were created under.
async fn hand_over(pd: &Pd, view: &View) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for (id, feed) in view.feeds().filter(|(_, feed)| feed.held_apart) {
        creation_hold(pd, feed).release().await?;
        changes.push((id.to_owned(), Some(Feed { held_apart: false, ..feed.clone() })));
    }
    Ok(changes)
}
