//! Nodes, their owner and a real etcd, with changes flowing to TiKV and to Kafka.
//!
//! `docs/compatibility.md` says which test stands for each of TiKV-CDC's scenarios and weaknesses.

mod errors;
mod etcd;
mod failover;
mod fencing;
mod gc;
mod life_cycle;
mod manual;
mod outages;
mod scheduling;
mod surroundings;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use spanfeed_testkit::kafka::{Broker, Event, Promise, validate};
use spanfeed_testkit::workload::{KEYS, key};
use spanfeed_testkit::{
    Cluster, Contents, Nodes, Options, Placed, Workload, eventually, sim, until,
};

use crate::common::{BINARY, let_pass};

/// No wait outlasts it. So a loaded machine costs no node its id, and only a hand-over frees a span.
const LONG_LEASE: &str = "capture-session-ttl = 600";
/// Any span of two regions is cut, and none is small enough to merge.
const SPREAD: &str = "[scheduler]\nsplit-regions = 2";

/// The feed into a [`Rig`]'s TiKV target.
const TIKV: &str = "tikv";
/// Its at-least-once feed into Kafka.
const KAFKA: &str = "kafka";
/// Its exactly-once feed into Kafka.
const EXACT: &str = "exact";

/// Nodes, and feeds from all of their source into each kind of sink.
struct Rig {
    nodes: Nodes,
    target: Cluster,
    broker: &'static Broker,
    /// A feed's topic is this and its id.
    topic_stem: String,
    feeds: &'static [&'static str],
}

impl Rig {
    /// On real servers, if the tests have them. `nodes` have been started.
    async fn start(nodes: Nodes, feeds: &'static [&'static str]) -> Self {
        Self::around(nodes, Cluster::start(Options::default()).await, feeds).await
    }

    async fn simulated(nodes: Nodes, feeds: &'static [&'static str]) -> Self {
        Self::around(nodes, Cluster::simulated(quick(1)).await, feeds).await
    }

    async fn around(nodes: Nodes, target: Cluster, feeds: &'static [&'static str]) -> Self {
        let broker = Broker::shared().await;
        Self { nodes, target, broker, topic_stem: broker.topic("cluster"), feeds }
    }

    /// Returns once each feed has a checkpoint of its own making.
    async fn create(&self, extra: &[&str]) {
        for feed in self.feeds {
            self.nodes.create(feed, &self.uri(feed), extra).await;
        }
        self.catch_up().await;
    }

    fn topic(&self, feed: &str) -> String {
        format!("{}-{feed}", self.topic_stem)
    }

    fn uri(&self, feed: &str) -> String {
        let kafka = |query| {
            let query = format!("protocol=open-protocol&resolved-messages=true{query}");
            self.broker.uri(&self.topic(feed), &query)
        };
        match feed {
            // A successor waits out this limit before its checkpoint moves.
            TIKV => self.target.uri_with("write-timeout=2s"),
            KAFKA => kafka(""),
            _ => kafka("&delivery-guarantee=exactly-once"),
        }
    }

    /// `cli changefeed VERB` for each feed.
    async fn each(&self, verb: &str, extra: &[&str]) {
        join_all(self.feeds.iter().map(|feed| self.nodes.changefeed(verb, feed, extra))).await;
    }

    async fn catch_up(&self) {
        let now = self.nodes.source.now().await;
        for feed in self.feeds {
            self.nodes.wait_for_checkpoint(feed, now).await;
        }
    }

    /// Waits until all keys of every feed are on awake nodes.
    async fn wait_for_cover(&self) {
        for feed in self.feeds {
            self.nodes.wait_for_spans(feed, "cover its range", tile).await;
        }
    }

    /// Waits until every awake node runs a part of every feed.
    async fn wait_for_spread(&self) {
        let awake = BTreeSet::from_iter(self.nodes.awake());
        for feed in self.feeds {
            let spread = |spans: &[Placed]| tile(spans) && nodes_of(spans) == awake;
            self.nodes.wait_for_spans(feed, "spread over the nodes", spread).await;
        }
    }

    /// Stops the workload. From the instant that the checkpoints cover it, each sink must hold it.
    async fn finish(&self, workload: Workload) {
        let acknowledged = workload.stop().await;
        self.catch_up().await;
        acknowledged.assert_same(&Contents::read(self.nodes.source.client()).await);
        self.assert_sinks_hold(&acknowledged).await;
    }

    async fn assert_sinks_hold(&self, expected: &Contents) {
        for &feed in self.feeds {
            if feed == TIKV {
                expected.assert_same(&Contents::read(self.target.client()).await);
                continue;
            }
            let (topic, now) = (self.topic(feed), self.nodes.checkpoint(feed).await);
            // One span's open transaction hides from a reader what another has committed since.
            let announced = |event: &Event| matches!(event, Event::Resolved(ts) if *ts >= now);
            let finished = self.nodes.detail(feed).await["state"] == "finished";
            let records = eventually(&format!("{topic} to announce {now}"), || async {
                let records = self.broker.read(&topic).await;
                let marked =
                    records.iter().filter(|it| it.events("open-protocol").iter().any(announced));
                let partitions = BTreeSet::from_iter(marked.map(|record| record.partition));
                if finished || partitions.len() == 3 { Ok(records) } else { Err(partitions) }
            })
            .await;
            let promise = if feed == EXACT { Promise::ExactlyOnce } else { Promise::AtLeastOnce };
            validate(&records, "open-protocol", expected, promise);
        }
    }
}

/// `count` running nodes around real servers, if the tests have them.
async fn nodes(count: usize, config: &str) -> Nodes {
    let mut nodes = Nodes::new(BINARY, Options::default()).await.config(config);
    nodes.start(count).await;
    nodes
}

async fn simulated_nodes(count: usize, source: sim::Config, config: &str) -> Nodes {
    let mut nodes = Nodes::simulated(BINARY, source).await.config(config);
    nodes.start(count).await;
    nodes
}

/// A small simulator whose timestamps trail by little, with the workload's keys in `regions` regions.
fn quick(regions: usize) -> sim::Config {
    let split_keys = bounds(regions).into_iter().map(String::into_bytes).collect();
    sim::Config { split_keys, ..crate::kafka::quick() }
}

/// The keys that cut the workload's into `regions` equal parts.
fn bounds(regions: usize) -> Vec<String> {
    (1..regions).map(|index| key(index * KEYS / regions)).collect()
}

async fn cut(source: &Cluster, regions: usize) {
    for bound in bounds(regions) {
        source.split(bound).await;
    }
}

/// Whether the spans cover every key, and none twice.
fn tile(spans: &[Placed]) -> bool {
    spans.first().is_some_and(|first| first.start.is_empty())
        && spans.windows(2).all(|two| !two[0].end.is_empty() && two[0].end == two[1].start)
        && spans.last().is_some_and(|last| last.end.is_empty())
}

fn nodes_of(spans: &[Placed]) -> BTreeSet<usize> {
    spans.iter().map(|span| span.node).collect()
}

/// The span of a feed that has only one.
async fn only_span(nodes: &Nodes, feed: &str) -> Placed {
    nodes.wait_for_spans(feed, "have one span", |spans| spans.len() == 1).await.remove(0)
}

/// Moves a feed's only span to a node, where it then stays.
async fn place(nodes: &Nodes, feed: &str, node: usize) -> Placed {
    let old = only_span(nodes, feed).await;
    nodes.move_span(feed, old.id, &nodes[node].id().await).await;
    let moved = |spans: &[Placed]| matches!(spans, [new] if new.node == node && new.id != old.id);
    nodes.wait_for_spans(feed, "move", moved).await.remove(0)
}

/// Pauses a feed, and returns its checkpoint once no span of it is left.
async fn pause(nodes: &Nodes, feed: &str) -> u64 {
    nodes.changefeed("pause", feed, &[]).await;
    let at_rest = |detail: &serde_json::Value| {
        detail["state"] == "stopped" && detail["task_status"].as_array().is_none_or(Vec::is_empty)
    };
    nodes.wait_for_detail(feed, "stop", at_rest).await["checkpoint_tso"].as_u64().unwrap()
}

/// Long enough for a running feed to deliver a write, and for its checkpoint to move.
async fn linger(source: &Cluster) {
    let_pass(source, Duration::from_secs(3)).await;
}
