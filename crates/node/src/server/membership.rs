//! The metadata, as the metrics want it.

use std::sync::Arc;

use spanfeed_api::metrics::{ClusterSnapshot, FeedSnapshot, Membership, SpanSnapshot};
use spanfeed_cluster::{Feed, Member, Slot, View};
use spanfeed_core::{Clock, Mode, Ts, Uri};
use spanfeed_feed::tikv_cdc_sink_type;

pub struct Joined {
    pub member: Arc<Member>,
    pub clock: Clock,
}

impl Membership for Joined {
    fn is_owner(&self) -> bool {
        self.member.is_owner()
    }

    /// It asks nothing of etcd or PD, so that lags go on growing while those are away.
    fn cluster_snapshot(&self) -> ClusterSnapshot {
        let view = self.member.view();
        let mut nodes: Vec<_> = view.nodes().map(|(_, node)| node.address.clone()).collect();
        // A process that was killed and started again is listed twice until its lease ends.
        nodes.sort();
        nodes.dedup();
        let feeds = view.feeds().map(|(id, feed)| FeedSnapshot {
            id: id.into(),
            uid: feed.uid.clone(),
            state: feed.state.name(),
            has_error: feed.error.is_some(),
            is_of_tables: feed.definition.mode == Mode::Table,
            sink_type: sink_type(feed),
            spans: feed.slots.iter().map(|slot| span(&view, feed, slot)).collect(),
        });
        ClusterSnapshot {
            now: self.clock.now(),
            is_owner: self.is_owner(),
            nodes,
            feeds: feeds.collect(),
        }
    }
}

fn sink_type(feed: &Feed) -> &'static str {
    let uri = feed.definition.sink_uri.parse::<Uri>();
    tikv_cdc_sink_type(uri.as_ref().map_or("", Uri::scheme))
}

fn span(view: &View, feed: &Feed, slot: &Slot) -> SpanSnapshot {
    let state = view.state(feed, slot);
    let writer = slot.writer.as_ref();
    let report = view.report(slot);
    let checkpoint = state.progress.min();
    SpanSnapshot {
        node: writer.and_then(|writer| view.node(&writer.node)).map(|node| node.address.clone()),
        is_changing: writer.is_some_and(|writer| writer.stop || report.is_none()),
        checkpoint,
        resolved: report.map_or(Ts::ZERO, |report| report.resolved).max(checkpoint),
        needed_ts: state.needed_ts(),
    }
}
