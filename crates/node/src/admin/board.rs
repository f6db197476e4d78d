//! The cluster as the console shows it.

use spanfeed_api::console::model::{Board, BoardFeed, BoardNode, BoardSpan};
use spanfeed_cluster::{Feed, FeedState, Node, Slot, View};
use spanfeed_core::Ts;
use spanfeed_core::key::Readable;

use super::explain::{copied, explain, lag};
use super::handle::{Admin, Result};
use super::history::History;
use super::overview::{describe, error_of};

impl Admin {
    pub(crate) async fn board(&self, history: &History, after_ms: u64) -> Result<Board> {
        let view = self.metadata.view().await?;
        let now = self.pd().now().await?;
        let node = |(id, node): (&str, &Node)| BoardNode {
            id: id.into(),
            address: node.address.clone(),
            release: node.release.clone(),
            is_owner: view.owner() == Some(id),
        };
        let mut nodes = Vec::from_iter(view.nodes().map(node));
        nodes.sort_by(|a, b| a.address.cmp(&b.address));
        let feeds =
            view.feeds().map(|(id, it)| feed(&view, id, it, now, history.after(it, after_ms)));
        Ok(Board { now_ms: now.unix_ms(), nodes, feeds: feeds.collect() })
    }
}

fn feed(view: &View, id: &str, feed: &Feed, now: Ts, history: Vec<[f64; 3]>) -> BoardFeed {
    let info = describe(view, feed, None);
    // The owner keeps the hold. Until there is one, any node may become it.
    let owner = view.owner().and_then(|id| view.node(id));
    let gc_ttl = owner.or_else(|| Some(view.nodes().next()?.1)).and_then(|node| node.gc_ttl);
    let left = gc_ttl.map(|ttl| ttl.saturating_sub(lag(view, feed, now).as_secs()));
    BoardFeed {
        id: id.into(),
        uid: feed.uid.clone(),
        state: info.state.into(),
        sink_uri: info.sink_uri,
        checkpoint_ms: Ts(info.checkpoint).unix_ms(),
        target_ts: feed.definition.target_ts.map(|ts| ts.to_string()),
        error: feed.error.clone().map(error_of).or(info.error),
        explanation: explain(view, id, feed, now),
        copied: copied(view, feed),
        gc_seconds_left: if feed.state.holds_gc() { left } else { None },
        tables: serde_json::from_value(info.config["filter"]["rules"].clone()).unwrap_or_default(),
        options: info.options,
        spans: feed.slots.iter().map(|slot| span(view, feed, slot, now)).collect(),
        history,
    }
}

fn span(view: &View, feed: &Feed, slot: &Slot, now: Ts) -> BoardSpan {
    let keys = slot.span();
    let report = view.report(slot);
    let node = slot.writer.as_ref().map(|writer| writer.node.clone());
    let lag = now.since(view.state(feed, slot).needed_ts());
    BoardSpan {
        start: Readable(&keys.start).to_string(),
        end: keys.end.map(|end| Readable(&end).to_string()),
        node: node.filter(|id| view.node(id).is_some()),
        lag_seconds: if feed.state == FeedState::Finished { 0.0 } else { lag.as_secs_f64() },
        regions: report.map_or(0, |report| report.regions),
        load: report.and_then(|report| report.load),
        copied: report.and_then(|report| report.copied),
    }
}
