//! What becomes of a span, and of its feed, when its writer ends.

use std::time::Duration;

use spanfeed_core::{Backoff, Ts};

use crate::report::SpanEnd;
use crate::{Feed, FeedState, RunningError, Slot, View};

const BACKOFF: Backoff = Backoff::from_millis(500, 60_000);
/// Failures in a row, of one span, that put its feed in state `error`.
const FAILURES_SHOWN: u32 = 3;
const HISTORY_AGE: Duration = Duration::from_secs(120);
const HISTORY_MAX: usize = 8;

pub(super) fn handle_ended_spans(feed: &mut Feed, view: &View, now: Ts) {
    let verify_record = view.verify_record(feed).cloned();
    for index in 0..feed.slots.len() {
        let slot = &mut feed.slots[index];
        let Some((addr, SpanEnd { error: Some(message), lost, .. })) = release_slot(slot, view)
        else {
            continue;
        };
        if feed.resync.as_ref().is_some_and(|resync| slot.overlaps(&resync.span))
            || (!feed.pending_copies.is_empty() && !lost)
        {
            continue;
        }
        let error_with = |code: &str| RunningError { addr, code: code.into(), message };
        if lost {
            feed.fail(error_with("CDC:ErrSnapshotLostByGC"));
        } else if feed.state.runs() {
            slot.retry_at =
                now.plus(BACKOFF.delay(slot.failures, now.0 ^ slot.predecessors.len() as u64));
            slot.failures = slot.failures.saturating_add(1);
            // The cause may lie with the node.
            if !slot.pinned {
                slot.preferred_node = None;
            }
            feed.error = Some(error_with("CDC:ErrProcessorUnknown"));
            feed.history.retain(|&at| at >= now.minus(HISTORY_AGE).unix_ms());
            feed.history.push(now.unix_ms());
            feed.history.drain(..feed.history.len().saturating_sub(HISTORY_MAX));
        }
    }
    // Reports are written anyway, so the feed takes the record only in the write that ends a writer.
    if feed.slots[0].writer.is_none() {
        feed.verify_record = verify_record;
        feed.outdated_checker = None;
    }
    if feed.state.runs() {
        let failures = feed.slots.iter().map(|slot| slot.failures).max().unwrap_or(0);
        feed.state = if failures >= FAILURES_SHOWN { FeedState::Error } else { FeedState::Normal };
        if failures == 0 {
            feed.error = None;
        }
    }
}

/// Takes the slot back from a writer that has ended, or whose node's lease has. Returns the node's
/// address and how the writer ended, if it said.
fn release_slot(slot: &mut Slot, view: &View) -> Option<(String, SpanEnd)> {
    let writer = slot.writer.clone()?;
    let report = view.report(slot).cloned().unwrap_or_default();
    let mut state = slot.state.clone();
    report.advance(&mut state);
    // A sink can open, and even take what comes before the change that it refuses, and so only
    // a writer that is still running can show that the trouble is over.
    if state.progress != slot.state.progress
        && report.end.as_ref().is_none_or(|end| end.error.is_none())
    {
        slot.failures = 0;
    }
    if report.end.is_none() && view.is_alive(&writer.node) {
        return None;
    }
    state.clean = report.end.as_ref().is_some_and(|end| end.clean);
    slot.state = state;
    slot.writer = None;
    slot.load = report.load.unwrap_or(slot.load);
    if report.pruned {
        slot.prune = None;
    }
    if report.checkpoint.is_some() {
        slot.predecessors = vec![writer.id];
    } else if report.end.is_none() {
        // It may have opened its sink since its last report.
        slot.predecessors.push(writer.id);
    }
    let addr = view.node(&writer.node).map(|node| node.address.clone());
    Some((addr.unwrap_or_default(), report.end?))
}
