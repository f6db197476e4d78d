//! The cluster's nodes and feeds as a node hands them to the routes, and the replies made from them.

use std::collections::BTreeMap;

use crate::Failure;
use crate::model::{
    FeedDetail, FeedError, FeedOptions, Keyspan, Lock, Processor, ProcessorListing, Summary, Task,
    local_time, ts_time,
};
use crate::table_model::Verification;

/// The cluster at one moment.
#[derive(Default)]
pub struct Overview {
    /// The source's.
    pub cluster_id: u64,
    /// In order of id.
    pub nodes: Vec<NodeInfo>,
    pub feeds: BTreeMap<String, FeedInfo>,
}

pub struct NodeInfo {
    pub id: String,
    pub address: String,
    pub is_owner: bool,
}

pub struct FeedInfo {
    /// With its secrets masked.
    pub sink_uri: String,
    pub created: jiff::Timestamp,
    pub start_ts: u64,
    /// Zero for none.
    pub target_ts: u64,
    pub checkpoint: u64,
    pub resolved: u64,
    /// The commit ts of the last row that its present spans have sent. Zero if they have sent none.
    pub last_row_ts: u64,
    pub sort_engine: String,
    pub state: &'static str,
    pub error: Option<FeedError>,
    /// When the latest errors came, in Unix milliseconds.
    pub error_history: Vec<u64>,
    pub lock: Option<Lock>,
    pub verification: Option<Verification>,
    /// Its TOML file, with its secrets masked.
    pub config: serde_json::Value,
    pub creator_version: String,
    pub options: FeedOptions,
    /// Those that are on a node.
    pub spans: Vec<SpanInfo>,
}

pub struct SpanInfo {
    pub id: u64,
    pub node: String,
    /// In raw mode with the keyspace's prefix, as is `end`.
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    pub start_ts: u64,
    pub checkpoint: u64,
    pub resolved: u64,
    /// Changes that the sink has taken from it.
    pub count: u64,
}

impl Overview {
    pub fn feed(&self, id: &str) -> Result<&FeedInfo, Failure> {
        self.feeds.get(id).ok_or_else(|| Failure::no_feed(id))
    }

    /// TiKV-CDC lists a task on every node for a feed that runs, and none for any other.
    pub fn task_nodes(&self, feed: &FeedInfo) -> impl Iterator<Item = &str> {
        let runs = feed.state == "normal" || !feed.spans.is_empty();
        let nodes = if runs { &self.nodes[..] } else { &[] };
        nodes.iter().map(|node| &*node.id)
    }

    pub fn processors(&self) -> Vec<ProcessorListing> {
        let mut listings = Vec::new();
        for (id, feed) in &self.feeds {
            for node in &self.nodes {
                if feed.spans_on(&node.id).next().is_some() {
                    listings.push(ProcessorListing {
                        changefeed_id: id.clone(),
                        capture_id: node.id.clone(),
                    });
                }
            }
        }
        listings
    }

    pub fn processor(&self, feed: &str, node: &str) -> Result<Processor, Failure> {
        let feed = self.feed(feed)?;
        if !self.task_nodes(feed).any(|id| id == node) {
            return Err(Failure::no_node(node));
        }
        Ok(feed.processor(node))
    }

    pub(crate) fn detail(&self, id: &str) -> Result<FeedDetail, Failure> {
        let feed = self.feed(id)?;
        let task = |node: &str| Task {
            capture_id: node.into(),
            keyspan_ids: feed.spans_on(node).map(|span| span.id).collect(),
            keyspan_operations: BTreeMap::new(),
        };
        Ok(FeedDetail {
            id: id.into(),
            sink_uri: feed.sink_uri.clone(),
            create_time: local_time(feed.created),
            start_ts: feed.start_ts,
            resolved_ts: feed.resolved,
            target_ts: feed.target_ts,
            checkpoint_tso: feed.checkpoint,
            checkpoint_time: ts_time(feed.checkpoint),
            sort_engine: feed.sort_engine.clone(),
            state: feed.state.into(),
            error: feed.error.clone(),
            error_history: (!feed.error_history.is_empty()).then(|| feed.error_history.clone()),
            creator_version: String::new(),
            task_status: self.task_nodes(feed).map(task).collect(),
            lock: feed.lock.clone(),
            verification: feed.verification.clone(),
            options: feed.options.clone(),
        })
    }
}

impl FeedInfo {
    /// Changes that the sink has taken from the present spans.
    pub fn count(&self) -> u64 {
        self.spans.iter().map(|span| span.count).sum()
    }

    pub fn spans_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a SpanInfo> + Clone {
        self.spans.iter().filter(move |span| span.node == node)
    }

    pub fn summary(&self) -> Summary {
        Summary {
            state: self.state.into(),
            tso: self.checkpoint,
            checkpoint: ts_time(self.checkpoint),
            error: self.error.clone(),
        }
    }

    pub fn processor(&self, node: &str) -> Processor {
        let base64 = |key: &[u8]| base64_simd::STANDARD.encode_to_string(key);
        let keyspan = |span: &SpanInfo| {
            let start = base64(&span.start);
            let end = base64(&span.end);
            (span.id, Keyspan { start_ts: span.start_ts, start, end })
        };
        let spans = self.spans_on(node);
        let keyspans: BTreeMap<_, _> = spans.clone().map(keyspan).collect();
        Processor {
            checkpoint_ts: spans.clone().map(|span| span.checkpoint).min().unwrap_or(0),
            resolved_ts: spans.clone().map(|span| span.resolved).min().unwrap_or(0),
            keyspans: (!keyspans.is_empty()).then_some(keyspans),
            count: spans.map(|span| span.count).sum(),
            error: None,
        }
    }
}
