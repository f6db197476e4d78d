//! What the owner does next, as a pure function of the metadata and the time.
//!
//! Each change is to one feed, and is right on its own provided that the feed has not changed
//! since the view. So any of them may be lost, with the owner or without, and planned again.

mod balance;
mod policy;
mod span_ends;

use std::time::Duration;

use spanfeed_core::{Mode, Ts};

use self::balance::NodeLoads;
#[cfg(test)]
pub(crate) use self::balance::REASSIGNMENTS_MAX;
pub use self::policy::Policy;
use crate::reassignment::{Placement, Reassignment};
use crate::slot::{PendingCopy, is_copying};
use crate::{Assignment, Feed, FeedState, Slot, View};

/// A transactional sink skips a snapshot that is not newer than all that it has applied. This
/// covers the error of the owner's clock.
const SNAPSHOT_LEAD: Duration = Duration::from_secs(1);

/// A feed's id, and what it becomes. `None` deletes it.
pub(crate) type Change = (String, Option<Feed>);

pub(crate) struct Plan {
    pub feeds: Vec<Change>,
    /// Dead nodes whose reports nothing needs any more.
    pub forget: Vec<String>,
    /// To be stored with any of `feeds`.
    pub next_span: u64,
}

pub(crate) fn plan(view: &View, policy: Policy, now: Ts, mut next_span: u64) -> Plan {
    let mut feeds: Vec<_> = view.feeds.values().map(|feed| Feed::clone(&feed.value)).collect();
    for feed in &mut feeds {
        span_ends::handle_ended_spans(feed, view, now);
        finish_pending(feed, now);
        join_spans_if_needed(feed, view);
    }
    let mut loads = NodeLoads::measure(&feeds, view);
    for feed in feeds.iter_mut().filter(|feed| feed.state.runs()) {
        assign(feed, &mut loads, now, &mut next_span);
    }
    balance::begin_reassignments(&mut feeds, view, &mut loads, policy);

    let changes = view.feeds.iter().zip(feeds).filter_map(|((id, old), feed)| {
        let gone =
            feed.state == FeedState::Removed && feed.slots.iter().all(|slot| slot.writer.is_none());
        (gone || feed != *old.value).then(|| (id.clone(), (!gone).then_some(feed)))
    });
    let writers =
        || view.feeds.values().flat_map(|feed| &feed.value.slots).flat_map(|slot| &slot.writer);
    let is_spent = |node: &&String| {
        !view.is_alive(node)
            && view.unreadable.is_empty()
            && writers().all(|writer| writer.node != **node)
    };
    Plan {
        feeds: changes.collect(),
        forget: view.reports.keys().filter(is_spent).cloned().collect(),
        next_span,
    }
}

/// Does whatever was waiting for writers to end.
fn finish_pending(feed: &mut Feed, now: Ts) {
    let is_idle = |slots: &[Slot], span| {
        slots.iter().all(|slot| slot.writer.is_none() || !slot.overlaps(&span))
    };
    if let Some(reassignment) =
        feed.reassignment.take_if(|reassignment| is_idle(&feed.slots, reassignment.span()))
    {
        let span = reassignment.span();
        let new =
            reassignment.apply(&feed.slots).expect("a reassignment lies along its feed's slots");
        let first = feed.slots.partition_point(|slot| slot.span().start < span.start);
        feed.slots.retain(|slot| !slot.overlaps(&span));
        feed.slots.splice(first..first, new);
    }
    if let Some(mut resync) = feed.resync.take_if(|it| is_idle(&feed.slots, it.span.clone())) {
        if feed.definition.mode != Mode::Raw {
            resync.copy_ts = now.plus(SNAPSHOT_LEAD);
        }
        for slot in &mut feed.slots {
            resync.apply(&mut slot.state);
            if !resync.keeps_extra {
                slot.add_prune(&resync.span);
            }
        }
    }
    if !feed.pending_copies.is_empty() && feed.reshape(&feed.span()) {
        for PendingCopy { tables, since } in feed.pending_copies.drain(..) {
            feed.slots[0].state.request_copy(tables, since, now);
        }
    }
    let is_done =
        |slot: &Slot| slot.writer.is_none() && slot.state.checkpoint() >= feed.target_ts();
    let has_request = feed.resync.is_some() || !feed.pending_copies.is_empty();
    if feed.state.runs() && !has_request && feed.slots.iter().all(is_done) {
        feed.state = FeedState::Finished;
        feed.error = None;
    }
}

/// A span needs all of its feed's keys to copy a table, or to hold one for a DDL.
fn join_spans_if_needed(feed: &mut Feed, view: &View) {
    if feed.slots.len() == 1 || !feed.state.runs() || feed.reassignment.is_some() {
        return;
    }
    let needs_whole = |slot: &&Slot| view.report(slot).is_some_and(|it| it.needs_whole_feed);
    let Some(writer) = feed.slots.iter().find(needs_whole).and_then(|slot| slot.writer.as_ref())
    else {
        return;
    };
    if feed.slots.iter().any(|slot| is_copying(&view.state(feed, slot))) {
        return;
    }
    let loads = feed.slots.iter().filter_map(|slot| view.report(slot)?.load);
    let load = loads.fold(0, u64::saturating_add);
    let whole = Placement { span: feed.span(), node: writer.node.clone(), load };
    feed.begin(Reassignment { parts: vec![whole], pinned: false });
}

fn assign(feed: &mut Feed, loads: &mut NodeLoads, now: Ts, next_span: &mut u64) {
    if !feed.pending_copies.is_empty() {
        return;
    }
    let reassigned = feed.reassignment.as_ref().map(|reassignment| reassignment.span());
    let resynced = feed.resync.as_ref().map(|resync| resync.span.clone());
    let waiting = [reassigned, resynced];
    let target_ts = feed.target_ts();
    for slot in &mut feed.slots {
        if slot.writer.is_some()
            || slot.retry_at > now
            || slot.state.progress.min() >= target_ts
            || waiting.iter().flatten().any(|span| slot.overlaps(span))
        {
            continue;
        }
        let Some(node) = loads.choose_node(slot) else { return };
        slot.pinned &= slot.preferred_node.as_ref() == Some(&node);
        slot.preferred_node = Some(node.clone());
        slot.writer = Some(Assignment { id: *next_span, node, stop: false });
        *next_span += 1;
    }
}
