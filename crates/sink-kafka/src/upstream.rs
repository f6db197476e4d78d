//! The topic that `consume` reads, and the group that it reads in.

use std::time::Duration;

use spanfeed_codec::Protocol;
use spanfeed_core::{Error, Mode, Result, Uri};

use crate::claim::Store;
use crate::cluster::Cluster;
use crate::config::{KafkaConfig, within, word};
use crate::connection::{Connection, check_version};
use crate::settings;

/// Settings for reading only what is committed, and all of that.
pub(crate) const READING: [(&str, &str); 8] = [
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    ("receive.message.max.bytes", "1100000000"),
    ("fetch.queue.backoff.ms", "5"),
    // This is how a group learns of added partitions.
    ("topic.metadata.refresh.interval.ms", "10000"),
];

/// An upstream URI that has been checked.
pub struct Upstream {
    connection: Connection,
    group: Option<String>,
    source: Source,
}

/// What is read, and how.
pub(crate) struct Source {
    pub topic: String,
    pub mode: Mode,
    /// Of keys. `None` takes each message for what it looks like.
    pub protocol: Option<Protocol>,
    pub partition_num: Option<u32>,
    pub store: Option<Store>,
}

pub struct ConsumerOptions {
    /// How long the topic may take to appear.
    pub wait_topic: Duration,
    /// For a URI that names no group.
    pub default_group: String,
    /// A partition without a committed offset may start after records that Kafka has deleted.
    pub target_has_data: bool,
}

/// What both kinds of consumer begin with.
pub(crate) struct Found {
    pub cluster: Cluster,
    pub source: Source,
    pub group: Group,
    pub partitions: u32,
}

#[derive(Clone)]
pub(crate) struct Group {
    pub name: String,
    pub allows_gap: bool,
}

impl Upstream {
    /// Reaches nothing.
    pub fn read(uri: &Uri, config: &KafkaConfig, mode: Mode) -> Result<Self> {
        if !matches!(uri.scheme(), "kafka" | "kafka+ssl") {
            return Err(uri.error("it must start with kafka://"));
        }
        let config = config.merged(uri)?;
        let version = uri.get("version");
        let group = uri.get("consumer-group-id").map(str::trim).filter(|name| !name.is_empty());
        uri.refuse_unknown()?;
        check_version(version)?;
        let protocol = if mode == Mode::Table {
            let is_readable =
                |name: String| matches!(&*name, "canal-json" | "open-protocol" | "default");
            if !word(&config.protocol).is_none_or(is_readable) {
                return Err(uri.error("only canal-json and open-protocol can be read back as rows"));
            }
            None
        } else {
            settings::protocol(&config)?
        };
        let source = Source {
            topic: settings::topic(uri)?,
            mode,
            protocol,
            partition_num: within("partition-num", config.partition_num, 1..=100_000)?,
            store: config.large_message_handle.storage_uri.as_ref().map(Store::open).transpose()?,
        };
        let connection = Connection::read(uri, &config, "spanfeed-consume")?;
        Ok(Self { connection, group: group.map(str::to_owned), source })
    }

    pub fn topic(&self) -> &str {
        &self.source.topic
    }

    pub(crate) async fn reach(self, options: ConsumerOptions) -> Result<Found> {
        let topic = &self.source.topic;
        let cluster = Cluster::reach(self.connection, topic).await?;
        let Some(shape) = cluster.wait_for(topic, options.wait_topic).await? else {
            let waited = humantime::format_duration(options.wait_topic);
            return Err(Error::invalid(format!(
                "topic {topic} does not exist, after a wait of {waited}"
            )));
        };
        let group = Group {
            name: self.group.unwrap_or(options.default_group),
            allows_gap: options.target_has_data,
        };
        Ok(Found { cluster, source: self.source, group, partitions: shape.partitions })
    }
}
