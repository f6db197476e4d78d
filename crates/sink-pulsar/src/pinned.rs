//! What a feed remembers of each topic that it writes: that it exists, and over how many partitions
//! its keys are spread.
//!
//! A key that moved to another partition could be read before its older values. A topic that was
//! made again lacks all that the feed has sent.

use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Pins, Result};

use crate::client::{Client, Creation};
use crate::session::Session;
use crate::topic_name::TopicName;

const VERSION: u32 = 1;
/// Changes each time that the user accepts the topics as they are. No topic can have its name.
const ACCEPTANCE_PIN: &str = "pulsar-acceptance";

/// This is a stored format.
#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
struct Pin {
    version: u32,
    /// Zero for a topic that is not partitioned.
    partitions: u32,
    /// The user's acceptance, as it last was. A newer one lets another topic take this one's place.
    acceptance: Option<String>,
}

/// Lets the feed go on, once, into topics that have been deleted or made again. The others keep their
/// counts of partitions.
pub async fn accept_new_topics(pins: &dyn Pins) -> Result<()> {
    pins.set(ACCEPTANCE_PIN, &format!("{:016x}", fastrand::u64(..))).await
}

/// Finds a topic that takes this login's messages, and lets the brokers create it only if the feed has
/// never used it. Returns the count of partitions to use.
pub async fn open(client: &Client, pins: &dyn Pins, topic: &TopicName) -> Result<u32> {
    let name = format!("pulsar/{topic}");
    let acceptance = pins.get(ACCEPTANCE_PIN).await?;
    let stored = pins.get(&name).await?.as_deref().map(Pin::decode).transpose()?;
    let kept = match &stored {
        None => None,
        Some(pin) => {
            let found = client.partition_count(topic, Creation::Forbidden).await?;
            match compare(pin.partitions, found) {
                Ok(()) => Some(pin.partitions),
                Err(_) if pin.acceptance != acceptance => None,
                Err(error) => return Err(error),
            }
        }
    };
    let partitions = match kept {
        Some(count) => count,
        None => client.partition_count(topic, Creation::Allowed).await?.unwrap_or(0),
    };
    try_producer(client, topic, partitions).await?;

    let pin = Pin { version: VERSION, partitions, acceptance };
    match stored {
        // Another span may be first.
        None => {
            return Ok(Pin::decode(&pins.get_or_insert(&name, &pin.encode()).await?)?.partitions);
        }
        Some(stored) if stored != pin => pins.set(&name, &pin.encode()).await?,
        Some(_) => {}
    }
    Ok(partitions)
}

/// Opens a producer, and closes it without a message. That creates a topic that is not partitioned.
pub async fn try_producer(client: &Client, topic: &TopicName, partitions: u32) -> Result<()> {
    let first = &topic.partitions(partitions)[0];
    Session::open(client.owner_of(first).await?, first, None).await?;
    Ok(())
}

pub async fn check_unchanged(client: &Client, topic: &TopicName, pinned_count: u32) -> Result<()> {
    compare(pinned_count, client.partition_count(topic, Creation::Forbidden).await?)
}

/// Pulsar can add partitions to a topic that has some, and never takes one away.
fn compare(pinned: u32, found: Option<u32>) -> Result<()> {
    let what_happened = match found {
        Some(count) if count == pinned || (pinned > 0 && count > pinned) => return Ok(()),
        Some(_) => "was deleted and made again",
        None => "was deleted, as brokers do with an idle topic that has no subscription",
    };
    Err(Error::invalid(format!(
        "it {what_happened}, so it lacks what this feed has sent. Start a new feed with --copy, or \
         pass --target-has-data if its consumers need none of that"
    )))
}

impl Pin {
    fn encode(&self) -> String {
        serde_json::to_string(self).expect("these are only strings and numbers")
    }

    fn decode(text: &str) -> Result<Self> {
        let pin = serde_json::from_str::<Self>(text).ok().filter(|pin| pin.version == VERSION);
        pin.ok_or_else(|| {
            Error::invalid("what the feed has stored of it is damaged, or is from a later spanfeed")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN: &str = r#"{"version":1,"partitions":4,"acceptance":"00000000000000ff"}"#;

    #[test]
    fn version_1_is_frozen_and_no_other_is_read() {
        let pin = Pin { version: 1, partitions: 4, acceptance: Some("00000000000000ff".into()) };
        assert_eq!(pin.encode(), FROZEN);
        assert_eq!(Pin::decode(FROZEN), Ok(pin));
        assert!(Pin::decode(&FROZEN.replacen('1', "2", 1)).is_err());
    }

    #[test]
    fn only_a_partitioned_topic_may_change_and_only_by_growing() {
        for (pinned, found) in [(0, 0), (4, 4), (4, 8)] {
            assert_eq!(compare(pinned, Some(found)), Ok(()));
        }
        for (pinned, found) in [(0, None), (4, None), (0, Some(1)), (1, Some(0)), (4, Some(2))] {
            assert!(compare(pinned, found).is_err(), "{pinned} {found:?}");
        }
    }
}
