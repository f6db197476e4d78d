//! Where a row's feed reads and writes, and the check of what it wrote.

use std::time::Duration;

use spanfeed_testkit::kafka::{Broker, Reader};
use spanfeed_testkit::{Cluster, DEADLINE, Etcd, Feed, Options, sim};
use tokio::task::block_in_place;
use tokio::time::Instant;

use crate::changes::Changes;

pub const REGIONS: usize = 64;
const PARTITIONS: i32 = 3;
const PROTOCOL: &str = "open-protocol";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tikv,
    Kafka,
    Blackhole,
}

pub enum Sink {
    Tikv(Box<Cluster>),
    Kafka(Topic),
    Blackhole,
    /// `redo://`, into this folder. Its row checks it.
    Archive(String),
}

/// A cluster of one store, real or simulated, that can hold a server's metadata.
pub struct Source {
    pub cluster: Cluster,
    _etcd: Etcd,
}

pub struct Topic {
    broker: &'static Broker,
    name: String,
}

/// Three simulated stores, with random keys spread evenly over [`REGIONS`] regions.
pub async fn simulated(transactional: bool) -> Cluster {
    Cluster::simulated(sim::Config { regions: REGIONS, transactional, ..Default::default() }).await
}

impl Source {
    pub async fn start() -> Self {
        let etcd = Etcd::start().await;
        let cluster =
            Cluster::start(Options { etcd: Some(etcd.url()), ..Options::default() }).await;
        Self { cluster, _etcd: etcd }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tikv => "tikv",
            Self::Kafka => "kafka",
            Self::Blackhole => "blackhole",
        }
    }
}

impl Sink {
    pub async fn new(kind: Kind, changes: Changes) -> Self {
        match kind {
            Kind::Tikv => {
                let target = simulated(false).await;
                changes.plant_doomed(&target).await;
                Self::Tikv(target.into())
            }
            Kind::Kafka => Self::Kafka(Topic::create().await),
            Kind::Blackhole => Self::Blackhole,
        }
    }

    pub fn uri(&self) -> String {
        match self {
            Self::Tikv(target) => target.uri(),
            Self::Kafka(topic) => topic.uri(),
            Self::Blackhole => "blackhole://".into(),
            Self::Archive(storage) => format!("redo://{storage}"),
        }
    }

    /// Stops a feed whose checkpoint has passed `changes`, and asserts that the sink has them.
    pub async fn check(&self, feed: &Feed, changes: Changes) {
        let sent = feed.metric("changes_sent_total").await as usize;
        feed.stop().await;
        match self {
            Self::Tikv(target) => changes.assert_in(target.sim()),
            Self::Kafka(topic) => drop(block_in_place(|| topic.receive(changes))),
            // A blackhole keeps nothing, so the feed's own count is all there is to check.
            Self::Blackhole | Self::Archive(_) => {
                assert!(sent >= changes.count, "only {sent} changes were sent")
            }
        }
    }
}

impl Topic {
    pub async fn create() -> Self {
        let broker = Broker::shared().await;
        let name = broker.topic("bench");
        broker.create_topic(&name, PARTITIONS, &[]).await;
        Self { broker, name }
    }

    pub fn uri(&self) -> String {
        self.broker.uri(&self.name, &format!("protocol={PROTOCOL}"))
    }

    /// Consumes until every change has come, and returns when each first did. It blocks.
    ///
    /// # Panics
    /// On a change that nobody wrote, and when none comes for too long.
    pub fn receive(&self, changes: Changes) -> Vec<Instant> {
        let mut reader = Reader::new(self.broker.addr, &self.name);
        let mut arrivals = vec![None; changes.count];
        let mut lacking = changes.count;
        let mut now = Instant::now();
        while lacking > 0 {
            assert!(now.elapsed() < DEADLINE, "the topic lacks {lacking} changes");
            let Some(record) = reader.poll(Duration::from_millis(100)) else { continue };
            now = Instant::now();
            for change in record.changes(PROTOCOL) {
                let n = changes.identify(&change.key, change.value.as_deref());
                arrivals[n].get_or_insert_with(|| {
                    lacking -= 1;
                    now
                });
            }
        }
        arrivals.into_iter().flatten().collect()
    }
}
