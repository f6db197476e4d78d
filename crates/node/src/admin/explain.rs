//! Why a feed is behind, in words: from its state, and from what its slowest span reports.

use std::time::Duration;

use spanfeed_api::Failure;
use spanfeed_api::console::model::{Cause, Explanation};
use spanfeed_cluster::{Feed, FeedState, SPANS_MAX, Slot, View};
use spanfeed_core::{Mode, Ts};
use spanfeed_engine::{LagCause, Site};

use super::handle::{Admin, Result};

/// A span reports its lag cause from 12 s on, which leaves the report time to arrive.
const BEHIND: Duration = Duration::from_secs(15);

struct Finding {
    cause: Cause,
    /// It follows "because".
    reason: String,
    next_step: String,
}

impl Admin {
    pub async fn explain(&self, id: &str) -> Result<Explanation> {
        let view = self.metadata.view().await?;
        let feed = view.feed(id).ok_or_else(|| Failure::no_feed(id))?;
        Ok(explain(&view, id, feed, self.pd().now().await?))
    }
}

pub fn explain(view: &View, id: &str, feed: &Feed, now: Ts) -> Explanation {
    let lag = lag(view, feed, now);
    let copy = copied(view, feed).map(|percent| format!(", with {percent}% copied,"));
    let copy = copy.unwrap_or_default();
    let trail = words(lag);
    let (cause, answer, next_step) = match find(view, id, feed, now) {
        Some(Finding { cause, reason, next_step }) => {
            (cause, format!("{id} is {trail} behind{copy} because {reason}."), next_step)
        }
        None if feed.state == FeedState::Finished => (
            Cause::None,
            format!("{id} has finished: it has reached its target ts."),
            String::new(),
        ),
        None if view.checkpoint(feed) < view.resume_ts(feed) => (
            Cause::None,
            format!(
                "{id} is copying tables, and its checkpoint waits for that. The others trail by {trail}."
            ),
            format!("`changefeed tables -c {id}` shows how far the copy is."),
        ),
        None if view.checkpoint(feed) < view.needed_ts(feed) => {
            (Cause::None, format!("{id} has just begun its copy."), String::new())
        }
        None => {
            let answer = format!("{id} is not behind: its checkpoint trails by {trail}.");
            (Cause::None, answer, String::new())
        }
    };
    Explanation { cause, answer, next_step, lag_seconds: lag.as_secs_f64() }
}

/// From the checkpoint, or from the start of a copy.
pub fn lag(view: &View, feed: &Feed, now: Ts) -> Duration {
    if feed.state == FeedState::Finished { Duration::ZERO } else { now.since(view.needed_ts(feed)) }
}

/// The percentage that a copy has read, while every span that has some to read says so.
pub fn copied(view: &View, feed: &Feed) -> Option<u8> {
    let mut read = 0;
    let mut regions = 0;
    let mut is_copying = false;
    for slot in &feed.slots {
        let state = view.state(feed, slot);
        let report = view.report(slot);
        let is_done = state.progress.min() >= state.copy_ts;
        let percent = if is_done { 100 } else { u64::from(report?.copied?) };
        let weight = report.map_or(0, |report| report.regions).max(1);
        read += percent * weight;
        regions += weight;
        is_copying |= !is_done;
    }
    is_copying.then(|| (read / regions) as u8)
}

/// `None` if nothing holds the feed.
fn find(view: &View, id: &str, feed: &Feed, now: Ts) -> Option<Finding> {
    match feed.state {
        FeedState::Finished | FeedState::Removed => None,
        FeedState::Stopped => Some(finding(
            Cause::Paused,
            "it is paused",
            format!("Resume it before its GC hold runs out: `cli changefeed resume -c {id}`."),
        )),
        FeedState::Failed if feed.definition.mode == Mode::Table => Some(finding(
            Cause::Failed,
            "the source has collected changes that it needs",
            "Create a new feed with --copy, into an empty target.",
        )),
        FeedState::Failed => Some(finding(
            Cause::Failed,
            "the source has collected changes that it needs",
            format!(
                "Copy its keys again with `cli changefeed resync -c {id}`, or create a new feed \
                 with a copy."
            ),
        )),
        _ if view.nodes().next().is_none() => {
            Some(finding(Cause::Node, "no node is running", "Start `spanfeed server`."))
        }
        FeedState::Error => error(id, feed),
        FeedState::Normal if lag(view, feed, now) < BEHIND => None,
        FeedState::Normal => Some(of_span(view, id, feed, slowest(view, feed), now)),
    }
}

fn slowest<'a>(view: &View, feed: &'a Feed) -> &'a Slot {
    let slots = feed.slots.iter().min_by_key(|slot| view.state(feed, slot).needed_ts());
    let slowest = slots.expect("a feed has a slot");
    let cause = view.report(slowest).and_then(|report| report.lag_cause.as_ref());
    if cause != Some(&LagCause::Redo) {
        return slowest;
    }
    // A redo log's cut is that of all spans, so one that logs nothing holds the others.
    let is_to_blame = |slot: &&Slot| match view.report(slot) {
        None => view.state(feed, slot).needed_ts() < feed.target_ts(),
        Some(report) => report.lag_cause.as_ref().is_some_and(|it| *it != LagCause::Redo),
    };
    feed.slots.iter().find(is_to_blame).unwrap_or(slowest)
}

fn error(id: &str, feed: &Feed) -> Option<Finding> {
    let fault = feed.error.as_ref()?;
    let message = fault.message.replace(char::is_control, " ");
    Some(finding(
        Cause::Error,
        format!("a span keeps failing, last on {}: {}", fault.addr, message.trim_end_matches('.')),
        format!(
            "Repair what the error names. It is retried within a minute, or at once by \
             `cli changefeed resume -c {id}`."
        ),
    ))
}

fn of_span(view: &View, id: &str, feed: &Feed, slot: &Slot, now: Ts) -> Finding {
    let writer = slot.writer.as_ref().and_then(|writer| view.node(&writer.node));
    let Some(node) = writer.map(|node| &node.address) else {
        return error(id, feed).unwrap_or_else(|| {
            finding(
                Cause::Node,
                "one of its spans is on no node",
                format!(
                    "Wait for the owner to place it. If this lasts, read the owner's log, or add a \
                     node if each has its {SPANS_MAX} spans."
                ),
            )
        });
    };
    let has_begun = |resolved: Ts, copied: Option<u8>| resolved > Ts::ZERO || copied.is_some();
    let Some(report) = view.report(slot).filter(|it| has_begun(it.resolved, it.copied)) else {
        return error(id, feed).unwrap_or_else(|| {
            finding(
                Cause::Node,
                format!("node {node} is still starting one of its spans"),
                "Wait for it to reach the source and the sink, and in a resync to prune the \
                 target. If this lasts, read that node's log.",
            )
        });
    };
    match (&report.lag_cause, &report.lock) {
        (
            None | Some(LagCause::Unresolved(_) | LagCause::Copy | LagCause::Schema),
            Some((key, start_ts)),
        ) => finding(
            Cause::Lock,
            format!(
                "a live transaction with start ts {start_ts}, {} old, has a lock on key \"{key}\"",
                words(now.since(*start_ts))
            ),
            "Have its client commit or roll back. The feed resolves the lock by itself if the \
             client dies.",
        ),
        (cause, _) => {
            let unconfirmed = report.resolved.since(view.state(feed, slot).needed_ts());
            of_lag_cause(cause.as_ref().unwrap_or(&LagCause::Unknown), id, feed, node, unconfirmed)
        }
    }
}

/// `unconfirmed` is the time from the span's checkpoint to its resolved ts.
fn of_lag_cause(
    cause: &LagCause,
    id: &str,
    feed: &Feed,
    node: &str,
    unconfirmed: Duration,
) -> Finding {
    let rate = feed.definition.rate.map(|rate| rate.to_string());
    match cause {
        LagCause::Leaderless(site) => finding(
            Cause::Region,
            format!("PD names no leader for {}", region(site)),
            "Look at the region with pd-ctl: it needs a majority of its stores.",
        ),
        LagCause::Refused { site, error } => finding(
            Cause::Region,
            format!("{} keeps refusing {} with {error}", store(site), region(site)),
            "Read that store's log, or move the region's leader to another store.",
        ),
        LagCause::Unresolved(site) => finding(
            Cause::Region,
            format!("{} does not advance the resolved ts of {}", store(site), region(site)),
            "Check that the store reaches PD and the region's other peers. A store resolves \
             regions in groups, so the fault may be another's; moving leaders away tells which.",
        ),
        LagCause::Store(site) => finding(
            Cause::Store,
            format!("{}, which leads {}, does not answer", store(site), region(site)),
            format!("Bring the store back, or check that node {node} can reach it."),
        ),
        LagCause::Scan(site) => finding(
            Cause::Scan,
            format!("{} has yet to finish scanning {}", store(site), region(site)),
            "Wait for it. If it is slow, look at the store's load and its \
             cdc.incremental-scan-speed-limit.",
        ),
        LagCause::Copy => finding(
            Cause::Scan,
            "it is still reading the source's snapshot",
            format!(
                "Wait for it: it goes as fast as the sink takes it. If it stands still, read the \
                 log of node {node}."
            ),
        ),
        LagCause::Schema => finding(
            Cause::Ddl,
            "it has yet to read TiDB's schema and DDL jobs that far",
            format!(
                "Wait for it. If it stands still, the log of node {node} names the store that it \
                 cannot read."
            ),
        ),
        LagCause::Ddl { statement } => finding(
            Cause::Ddl,
            format!("the sink has yet to finish the DDL `{statement}`"),
            "Let it finish; `changefeed tables` shows which tables wait for it. On MySQL, SHOW PROCESSLIST tells \
             whether it runs or waits for a lock.",
        ),
        LagCause::Sink { is_stalled: true } => finding(
            Cause::Sink,
            "the sink takes none of the changes that wait for it",
            format!(
                "Check that the sink is up and takes writes; the log of node {node} has its \
                 errors.{}",
                rate.map_or("", |_| " A large transaction may also be waiting for the rate limit.")
            ),
        ),
        LagCause::Sink { is_stalled: false } => finding(
            Cause::Sink,
            format!("the sink has yet to confirm {} of changes", words(unconfirmed)),
            format!(
                "If the lag does not fall, look at the sink's load, and at the log of node {node} \
                 for its errors."
            ),
        ),
        LagCause::LateWrites => finding(
            Cause::LateWrites,
            "writes of a node that was lost may still land in the target",
            "Wait for the sink's write-timeout to pass. Changes are being written meanwhile.",
        ),
        LagCause::Redo => finding(
            Cause::Redo,
            "its redo log has yet to be uploaded, and the sink gets only what is stored",
            format!(
                "Check the log's storage and consistent.flush-interval; the log of node {node} \
                 has the storage's errors."
            ),
        ),
        LagCause::RateLimit => finding(
            Cause::RateLimit,
            format!("changes wait for its rate limit of {} a second", rate.unwrap_or_default()),
            format!("Raise or lift it: `cli changefeed update -c {id} --rate-limit none`."),
        ),
        LagCause::Memory => finding(
            Cause::Memory,
            format!("its share of --memory on node {node} is full, so scans wait for room"),
            "Speed up the sink, which frees that memory, or raise --memory or add a node.",
        ),
        LagCause::Disk => finding(
            Cause::Disk,
            format!(
                "its backlog does not fit in --disk on node {node}, and goes a subrange at a time"
            ),
            "Wait for the last subrange, or raise --disk.",
        ),
        LagCause::Unknown => finding(
            Cause::Node,
            format!("node {node} reports neither progress nor a cause that this release knows"),
            "Ask again in a moment. If this lasts, the node is frozen, cut off from etcd or of \
             another release; read its log.",
        ),
    }
}

fn finding(cause: Cause, reason: impl Into<String>, next_step: impl Into<String>) -> Finding {
    Finding { cause, reason: reason.into(), next_step: next_step.into() }
}

fn region(Site { region, key, .. }: &Site) -> String {
    match (region, &**key) {
        (0, "") => "the first region".into(),
        (0, _) => format!("the region at key \"{key}\""),
        (_, "") => format!("region {region}"),
        _ => format!("region {region} (from key \"{key}\")"),
    }
}

fn store(Site { store, address, .. }: &Site) -> String {
    if address.is_empty() {
        format!("store {store}")
    } else {
        format!("store {store} at {address}")
    }
}

fn words(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}
