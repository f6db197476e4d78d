//! The topics that tables go to, found or created at their first use.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use spanfeed_core::{ErrorKind, Result};

use crate::cluster::{Cluster, Shape};
use crate::pipeline::Destination;
use crate::producer::BATCH_BYTES_MAX;
use crate::settings::Settings;
use crate::sink::BATCH_FRAMING_BYTES;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Each topic's name, and its limit if that is below the producer's, by its number. The sink's own
/// is the first.
pub type Names = Arc<Mutex<Vec<(Arc<str>, Option<usize>)>>>;

pub struct Topics {
    /// `None` if there is no topic but the sink's own.
    cluster: Option<Cluster>,
    new: Option<Shape>,
    own: Topic,
    /// By name, the sink's own among them.
    known: HashMap<String, Topic>,
    names: Names,
}

/// Its partitions are counted once, so that no key moves while the sink runs.
#[derive(Clone, Copy)]
pub struct Topic {
    pub number: u32,
    pub partitions: u32,
    pub message_bytes_max: usize,
}

impl Topics {
    pub fn new(
        cluster: Option<Cluster>,
        settings: &Settings,
        partitions: u32,
        message_bytes_max: usize,
    ) -> Self {
        let own = Topic { number: 0, partitions, message_bytes_max };
        Self {
            cluster,
            new: settings.create_topic.then_some(Shape { partitions, replicas: settings.replicas }),
            own,
            known: HashMap::from_iter([(settings.topic.clone(), own)]),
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
        while !self.known.contains_key(&name) {
            match async { cluster.admin()?.topic(&name, self.new, &[]).await }.await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    tracing::warn!(%error, "trying again");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                found => {
                    let (found, mut names) =
                        (found?, self.names.lock().expect("no panic under this lock"));
                    // The producer has one limit for all, which is that of the sink's own topic.
                    let message_bytes_max = found
                        .bytes_max()
                        .saturating_sub(BATCH_FRAMING_BYTES)
                        .min(self.own.message_bytes_max);
                    self.known.insert(
                        name.clone(),
                        Topic {
                            number: names.len() as u32,
                            partitions: found.shape.partitions,
                            message_bytes_max,
                        },
                    );
                    let is_narrow = message_bytes_max < self.own.message_bytes_max
                        && found.bytes_max() < BATCH_BYTES_MAX;
                    names.push((name.as_str().into(), is_narrow.then_some(message_bytes_max)));
                }
            }
        }
        Ok(self.known[&name])
    }
}

impl Topic {
    pub fn destinations(self) -> impl Iterator<Item = Destination> {
        (0..self.partitions).map(move |partition| Destination { topic: self.number, partition })
    }
}
