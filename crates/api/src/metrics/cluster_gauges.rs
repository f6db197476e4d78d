//! Gauges that come from the metadata, and so are there whether or not a feed runs.

use spanfeed_core::Ts;

use super::series::{Sample, Series};
use crate::split_id;

/// In the order of TiKV-CDC's numbers for them.
const STATES: [&str; 5] = ["normal", "error", "failed", "stopped", "finished"];

/// The cluster, as this node has last heard of it.
#[derive(Default)]
pub struct ClusterSnapshot {
    /// By PD's clock.
    pub now: Ts,
    pub is_owner: bool,
    /// Their addresses.
    pub nodes: Vec<String>,
    pub feeds: Vec<FeedSnapshot>,
}

pub struct FeedSnapshot {
    pub id: String,
    pub uid: String,
    pub state: &'static str,
    pub has_error: bool,
    pub is_of_tables: bool,
    /// What TiKV-CDC's series call its sink.
    pub sink_type: &'static str,
    pub spans: Vec<SpanSnapshot>,
}

pub struct SpanSnapshot {
    /// The address of the node that has it.
    pub node: Option<String>,
    /// It is starting or stopping.
    pub is_changing: bool,
    /// Zero while a copy lasts, as is `resolved`.
    pub checkpoint: Ts,
    pub resolved: Ts,
    /// The checkpoint, or the start of a copy.
    pub needed_ts: Ts,
}

/// How far the slowest of some spans has got.
struct Position {
    checkpoint_ms: f64,
    checkpoint_lag: f64,
    resolved_ms: f64,
    resolved_lag: f64,
}

const STATE_NUMBERS: &str = "0 normal, 1 error, 2 failed, 3 stopped, 4 finished.";
const CHECKPOINT: &str = "The stored checkpoint, in Unix milliseconds.";
const CHECKPOINT_LAG: &str = "Seconds from the stored checkpoint to PD's clock.";
const RESOLVED: &str = "The resolved ts, in Unix milliseconds.";
const RESOLVED_LAG: &str = "Seconds from the resolved ts to PD's clock.";

impl ClusterSnapshot {
    /// `address` is this node's.
    pub(super) fn add_to(&self, series: &mut Series, address: &str) {
        let is_owner = f64::from(self.is_owner);
        let nodes = self.nodes.len() as f64;
        series.add("spanfeed_is_owner", "1 on the owner.", &[], Sample::Gauge(is_owner));
        series.add("spanfeed_nodes", "Nodes in the cluster.", &[], Sample::Gauge(nodes));
        for feed in &self.feeds {
            self.add_processor_gauges(feed, series, address);
            if self.is_owner {
                self.add_owner_gauges(feed, series);
            }
            if self.is_owner && feed.is_of_tables {
                self.add_ticdc_gauges(feed, series);
            }
        }
    }

    /// TiKV-CDC's critical alerts read these. A span that keeps failing is now on one node and now
    /// on none, so the owner answers for it, in a series that lasts long enough to raise them.
    fn add_processor_gauges(&self, feed: &FeedSnapshot, series: &mut Series, address: &str) {
        let is_ours = |span: &&SpanSnapshot| {
            span.node.as_deref() == Some(address)
                || self.is_owner && (span.node.is_none() || feed.has_error)
        };
        let Some(position) = self.position(feed, feed.spans.iter().filter(is_ours)) else { return };
        let labels = [("capture", address), ("changefeed", &feed.id)];
        let mut gauge = |name, help, value| series.add(name, help, &labels, Sample::Gauge(value));
        // The dashboard lists the feeds that have this one.
        gauge("tikv_cdc_processor_resolved_ts", RESOLVED, position.resolved_ms);
        // Nobody is to be woken for a feed that stands still on purpose.
        if !matches!(feed.state, "stopped" | "finished") {
            gauge("tikv_cdc_processor_resolved_ts_lag", RESOLVED_LAG, position.resolved_lag);
            gauge("tikv_cdc_processor_checkpoint_ts", CHECKPOINT, position.checkpoint_ms);
            gauge("tikv_cdc_processor_checkpoint_ts_lag", CHECKPOINT_LAG, position.checkpoint_lag);
        }
    }

    fn add_owner_gauges(&self, feed: &FeedSnapshot, series: &mut Series) {
        let Some(position) = self.position(feed, feed.spans.iter()) else { return };
        let mut gauge = |name, help, labels: &[(&str, &str)], value| {
            series.add(name, help, labels, Sample::Gauge(value));
        };
        let ours = ("feed", &*feed.id);
        let theirs = ("changefeed", &*feed.id);
        gauge(
            "spanfeed_feed_checkpoint_lag_seconds",
            CHECKPOINT_LAG,
            &[ours],
            position.checkpoint_lag,
        );
        gauge("spanfeed_feed_resolved_lag_seconds", RESOLVED_LAG, &[ours], position.resolved_lag);
        gauge("tikv_cdc_owner_checkpoint_ts", CHECKPOINT, &[theirs], position.checkpoint_ms);
        gauge(
            "tikv_cdc_owner_checkpoint_ts_lag",
            CHECKPOINT_LAG,
            &[theirs],
            position.checkpoint_lag,
        );
        gauge("tikv_cdc_owner_resolved_ts", RESOLVED, &[theirs], position.resolved_ms);
        gauge("tikv_cdc_owner_resolved_ts_lag", RESOLVED_LAG, &[theirs], position.resolved_lag);
        for (number, state) in STATES.into_iter().enumerate() {
            let is_in = f64::from(state == feed.state);
            gauge(
                "spanfeed_feed_state",
                "1 for the feed's state.",
                &[ours, ("state", state)],
                is_in,
            );
            if state == feed.state {
                gauge("tikv_cdc_owner_status", STATE_NUMBERS, &[theirs], number as f64);
            }
        }
        for node in &self.nodes {
            let spans = feed.spans.iter().filter(|span| span.node.as_ref() == Some(node));
            let changing = spans.clone().filter(|span| span.is_changing).count();
            for (kind, count) in [("total", spans.count()), ("wip", changing)] {
                let help = "Spans on a node, and those of them that are starting or stopping.";
                let labels = [theirs, ("capture", node), ("type", kind)];
                gauge("tikv_cdc_owner_maintain_keyspan_num", help, &labels, count as f64);
            }
        }
    }

    fn add_ticdc_gauges(&self, feed: &FeedSnapshot, series: &mut Series) {
        let Some(position) = self.position(feed, feed.spans.iter()) else { return };
        let (namespace, name) = split_id(&feed.id);
        let labels = [("changefeed", name), ("namespace", namespace)];
        let mut gauge = |name, help, value| series.add(name, help, &labels, Sample::Gauge(value));
        gauge("ticdc_owner_checkpoint_ts", CHECKPOINT, position.checkpoint_ms);
        gauge("ticdc_owner_checkpoint_ts_lag", CHECKPOINT_LAG, position.checkpoint_lag);
        gauge("ticdc_owner_resolved_ts", RESOLVED, position.resolved_ms);
        gauge("ticdc_owner_resolved_ts_lag", RESOLVED_LAG, position.resolved_lag);
        // Its states 1 to 4 are ours: it calls a feed that is being retried `pending`.
        let number = STATES.iter().position(|state| *state == feed.state).unwrap_or_default();
        gauge("ticdc_owner_status", STATE_NUMBERS, number as f64);
    }

    fn position<'a>(
        &self,
        feed: &FeedSnapshot,
        spans: impl Iterator<Item = &'a SpanSnapshot> + Clone,
    ) -> Option<Position> {
        let lowest = |of: fn(&SpanSnapshot) -> Ts| spans.clone().map(of).min();
        let lag =
            |ts| if feed.state == "finished" { 0.0 } else { self.now.since(ts).as_secs_f64() };
        Some(Position {
            checkpoint_ms: lowest(|span| span.checkpoint)?.unix_ms() as f64,
            checkpoint_lag: lag(lowest(|span| span.needed_ts)?),
            resolved_ms: lowest(|span| span.resolved)?.unix_ms() as f64,
            resolved_lag: lag(lowest(|span| span.resolved.max(span.needed_ts))?),
        })
    }
}
