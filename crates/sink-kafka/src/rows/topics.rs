//! The topics that tables go to, found or created at their first use.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use spanfeed_core::{Backoff, Error, Result, retry};

use crate::admin::{self, Admin, Plan};
use crate::cluster::Cluster;
use crate::pinned::{PartitionNum, PinnedTopics};
use crate::pipeline::Destination;
use crate::producer::batch_bytes;
use crate::settings::Settings;

const BACKOFF: Backoff = Backoff::from_millis(1000, 1000);

/// Each topic's name, and its limit if that is below the producer's, by its number. The sink's own
/// is the first.
pub type Names = Arc<Mutex<Vec<(Arc<str>, Option<usize>)>>>;

pub struct Topics {
    /// `None` if there is no topic but the sink's own.
    cluster: Option<Cluster>,
    pinned: PinnedTopics,
    plan: Option<Plan>,
    partition_num: PartitionNum,
    /// The most that the producer puts in one batch, for any topic.
    batch_bytes: usize,
    own: Topic,
    /// By name, the sink's own among them.
    known: HashMap<String, Topic>,
    names: Names,
}

#[derive(Clone, Copy)]
pub struct Topic {
    pub number: u32,
    pub partitions: u32,
    pub message_bytes_max: usize,
}

impl Topics {
    /// `partitions` is the number that is in use of `own`.
    pub fn new(
        cluster: Option<Cluster>,
        pinned: PinnedTopics,
        settings: &Settings,
        own: &admin::Topic,
        partitions: u32,
    ) -> Self {
        let first = Topic { number: 0, partitions, message_bytes_max: own.message_bytes_max() };
        Self {
            cluster,
            pinned,
            plan: settings.create_topic.then(|| Plan::new(partitions, settings.replicas)),
            partition_num: settings.partitions.map_or(PartitionNum::Unset, PartitionNum::UpTo),
            batch_bytes: batch_bytes(own),
            own: first,
            known: HashMap::from_iter([(settings.topic.clone(), first)]),
            names: Arc::new(Mutex::new(vec![(settings.topic.as_str().into(), None)])),
        }
    }

    pub fn names(&self) -> Names {
        self.names.clone()
    }

    pub fn all(&self) -> impl Iterator<Item = Topic> {
        self.known.values().copied()
    }

    /// `None` is the sink's own.
    pub async fn get(&mut self, name: Option<String>) -> Result<Topic> {
        let Some((name, cluster)) = name.zip(self.cluster.as_ref()) else { return Ok(self.own) };
        if let Some(topic) = self.known.get(&name) {
            return Ok(*topic);
        }
        let warn = |error: &Error| tracing::warn!(%error, "trying again");
        let opened = retry(BACKOFF, Duration::MAX, || self.open(cluster, &name), warn);
        let (found, partitions) = opened.await?;
        let message_bytes_max = found.message_bytes_max();
        let is_narrow = found.bytes_max() < self.batch_bytes;
        let mut names = self.names.lock().expect("no panic under this lock");
        let topic = Topic { number: names.len() as u32, partitions, message_bytes_max };
        names.push((name.as_str().into(), is_narrow.then_some(message_bytes_max)));
        self.known.insert(name, topic);
        Ok(topic)
    }

    /// The topic, and how many of its partitions to use.
    async fn open(&self, cluster: &Cluster, name: &str) -> Result<(admin::Topic, u32)> {
        let topic = self.pinned.find(&Admin::new(cluster)?, name, self.plan).await?;
        let partitions = self.pinned.pin(&topic, self.partition_num).await?;
        Ok((topic, partitions))
    }
}

impl Topic {
    pub fn destinations(self) -> impl Iterator<Item = Destination> {
        (0..self.partitions).map(move |partition| Destination { topic: self.number, partition })
    }
}
