//! What a feed remembers of each topic that it writes: which topic it is, and over how many
//! partitions its keys are spread.
//!
//! A key that moved to another partition could be read before its older values. A topic that was
//! made again lacks all that the feed has sent.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode;
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Pins, Result};

use crate::admin::{Admin, Plan, Topic};
use crate::cluster::GRACE;
use crate::producer::Producer;

const VERSION: u32 = 1;
/// Changes each time that the user accepts the topics as they are. No topic can have its name.
const ACCEPTANCE_PIN: &str = "kafka-acceptance";
const WATCH_INTERVAL: Duration = Duration::from_secs(10);

/// The topics of one sink.
#[derive(Clone)]
pub struct PinnedTopics {
    pins: Arc<dyn Pins>,
    in_use: Arc<Mutex<Vec<InUse>>>,
}

/// What `partition-num` means for a topic.
#[derive(Clone, Copy)]
pub enum PartitionNum {
    Unset,
    /// For the topic of the URI, it is the count.
    Exactly(u32),
    /// Tables' topics may each have another count. A change of it lets them grow, up to it.
    UpTo(u32),
}

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
struct Pin {
    version: u32,
    id: Option<String>,
    partitions: u32,
    /// The setting as it last was.
    partition_num: Option<u32>,
    /// The user's acceptance, as it last was. A newer one lets another topic take this one's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    acceptance: Option<String>,
}

#[derive(Clone)]
struct InUse {
    name: String,
    id: Option<String>,
}

/// Lets the feed go on, once, into topics that have been deleted or made again. The others keep their
/// counts of partitions.
pub async fn accept_new_topics(pins: &dyn Pins) -> Result<()> {
    pins.set(ACCEPTANCE_PIN, &format!("{:016x}", fastrand::u64(..))).await
}

impl PinnedTopics {
    pub fn new(pins: Arc<dyn Pins>) -> Self {
        Self { pins, in_use: Arc::default() }
    }

    /// Finds a topic, and creates it only if the feed has never used it. This stores nothing.
    pub async fn find(&self, admin: &Admin<'_>, name: &str, plan: Option<Plan>) -> Result<Topic> {
        let stored = self.pins.get(&pin_name(name)).await?;
        let stored = stored.map(|text| Pin::decode(name, &text)).transpose()?;
        let acceptance = self.pins.get(ACCEPTANCE_PIN).await?;
        let Some(stored) = stored.filter(|pin| pin.acceptance == acceptance) else {
            return admin.topic(name, plan).await;
        };
        if !admin.exists(name).await? {
            return Err(deleted(name));
        }
        let topic = admin.topic(name, None).await?;
        stored.check(&topic)?;
        Ok(topic)
    }

    /// Call it before the first write. Returns the number of partitions to use.
    pub async fn pin(&self, topic: &Topic, setting: PartitionNum) -> Result<u32> {
        let name = pin_name(&topic.name);
        let found = Pin {
            version: VERSION,
            id: topic.id.clone(),
            partitions: topic.shape.partitions,
            partition_num: setting.value(),
            acceptance: self.pins.get(ACCEPTANCE_PIN).await?,
        };
        let first = found.with(setting, topic.shape.partitions).encode();
        let stored = Pin::decode(&topic.name, &self.pins.get_or_insert(&name, &first).await?)?;
        let kept = match stored.check(topic) {
            Ok(()) => &stored,
            Err(_) if stored.acceptance != found.acceptance => &found,
            Err(error) => return Err(error),
        };
        let mut pin = kept.with(setting, topic.shape.partitions);
        pin.id = pin.id.or_else(|| found.id.clone());
        pin.acceptance.clone_from(&found.acceptance);
        if pin != stored {
            self.pins.set(&name, &pin.encode()).await?;
        }
        if pin.partitions != kept.partitions {
            tracing::warn!(
                "partition-num has changed, so the keys of topic {} move from {} partitions to {}",
                topic.name,
                kept.partitions,
                pin.partitions
            );
        } else if setting.value().is_none() && pin.partitions < topic.shape.partitions {
            tracing::info!(
                "topic {} has {} partitions, and the feed keeps to {} until partition-num changes",
                topic.name,
                topic.shape.partitions,
                pin.partitions
            );
        }
        let in_use = InUse { name: topic.name.clone(), id: pin.id };
        self.in_use.lock().expect("no panic under this lock").push(in_use);
        Ok(pin.partitions)
    }

    /// Waits until a topic in use is deleted or made again. librdkafka would go on into a new one.
    pub async fn replaced(&self, producer: &Producer) -> Error {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if self.first_replaced(producer).await.is_some() {
                // A broker may be behind the others for a moment.
                tokio::time::sleep(GRACE).await;
                if let Some(error) = self.first_replaced(producer).await {
                    return error;
                }
            }
        }
    }

    /// An outage shows nothing.
    async fn first_replaced(&self, producer: &Producer) -> Option<Error> {
        let topics = self.in_use.lock().expect("no panic under this lock").clone();
        let names = topics.iter().map(|topic| topic.name.clone()).collect();
        let ids = producer.topic_ids(names).await.ok()?;
        topics.iter().zip(ids).find_map(|(topic, id)| match id {
            Ok(id) if differ(&topic.id, &id) => Some(made_again(&topic.name)),
            Err(RDKafkaErrorCode::UnknownTopicOrPartition) => Some(deleted(&topic.name)),
            _ => None,
        })
    }
}

impl PartitionNum {
    fn value(self) -> Option<u32> {
        match self {
            Self::Unset => None,
            Self::Exactly(count) | Self::UpTo(count) => Some(count),
        }
    }
}

impl Pin {
    /// The pin under `setting`, for a topic that now has `available` partitions.
    fn with(&self, setting: PartitionNum, available: u32) -> Self {
        let partitions = match setting {
            PartitionNum::Exactly(count) => count,
            PartitionNum::UpTo(count) if self.partition_num != Some(count) => {
                self.partitions.max(count.min(available))
            }
            PartitionNum::UpTo(_) | PartitionNum::Unset => self.partitions,
        };
        Self { partitions, partition_num: setting.value(), ..self.clone() }
    }

    fn check(&self, topic: &Topic) -> Result<()> {
        // Kafka never takes a partition away.
        if differ(&self.id, &topic.id) || topic.shape.partitions < self.partitions {
            return Err(made_again(&topic.name));
        }
        Ok(())
    }

    fn encode(&self) -> String {
        serde_json::to_string(self).expect("these are only strings and numbers")
    }

    fn decode(topic: &str, text: &str) -> Result<Self> {
        let pin = serde_json::from_str::<Self>(text).ok();
        pin.filter(|pin| pin.version == VERSION && pin.partitions > 0).ok_or_else(|| {
            Error::invalid(format!(
                "what the feed has stored of topic {topic} is damaged, or is from a later spanfeed"
            ))
        })
    }
}

fn pin_name(topic: &str) -> String {
    format!("kafka/{topic}")
}

fn differ(pinned: &Option<String>, found: &Option<String>) -> bool {
    pinned.is_some() && found.is_some() && pinned != found
}

fn deleted(topic: &str) -> Error {
    lacks_records(topic, "was deleted")
}

fn made_again(topic: &str) -> Error {
    lacks_records(topic, "was deleted and made again")
}

fn lacks_records(topic: &str, what_happened: &str) -> Error {
    Error::invalid(format!(
        "topic {topic} {what_happened}, so it lacks what this feed has sent. Start a new feed with \
         --copy, or pass --target-has-data if its consumers need none of that"
    ))
}

#[cfg(test)]
mod tests {
    use super::PartitionNum::*;
    use super::*;

    const FROZEN: &str =
        r#"{"version":1,"id":"000000000000000100000000000000ff","partitions":4,"partition_num":2}"#;

    #[test]
    fn version_1_is_frozen_and_no_other_is_read() {
        let id = Some("000000000000000100000000000000ff".into());
        let pin = Pin { version: 1, id, partitions: 4, partition_num: Some(2), acceptance: None };
        assert_eq!(pin.encode(), FROZEN);
        assert_eq!(Pin::decode("t", FROZEN), Ok(pin));
        assert!(Pin::decode("t", &FROZEN.replacen('1', "2", 1)).is_err());
        assert!(Pin::decode("t", &FROZEN.replace(":4", ":0")).is_err());
    }

    #[test]
    fn only_a_change_of_the_setting_moves_keys() {
        let pin =
            Pin { version: 1, id: None, partitions: 4, partition_num: Some(6), acceptance: None };
        for (setting, partitions) in [
            (Unset, 4),
            (UpTo(6), 4),
            (UpTo(2), 4),
            (UpTo(7), 7),
            (UpTo(20), 8),
            (Exactly(2), 2),
            (Exactly(8), 8),
        ] {
            assert_eq!(pin.with(setting, 8).partitions, partitions);
        }
    }
}
