//! The topic that `consume` reads, and the group that it reads in.

use spanfeed_codec::{Options, keys, rows};
use spanfeed_core::{Error, Mode, Result, Uri};
use spanfeed_messages::ClaimStore;
use spanfeed_sink::ConsumerOptions;

use crate::cluster::Cluster;
use crate::config::KafkaConfig;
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
    pub protocol: Option<&'static keys::Protocol>,
    /// Of rows.
    pub compression: Option<rows::Compression>,
    pub partition_num: Option<u32>,
    pub store: Option<ClaimStore>,
}

/// What both kinds of consumer begin with.
pub(crate) struct Reached {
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
        let config = config.merged(uri)?;
        let version = uri.get("version");
        let group = uri.get("consumer-group-id").map(str::trim).filter(|name| !name.is_empty());
        uri.refuse_unknown()?;
        check_version(version)?;
        let protocol = match Options::of(uri).word("protocol") {
            None => None,
            Some(name) if mode != Mode::Table => Some(keys::protocol(&name)?),
            Some(name) if rows::protocol(&name).is_ok_and(rows::Protocol::is_readable) => None,
            Some(_) => {
                let choices = rows::readable_choices();
                return Err(uri.error(format_args!("only {choices} can be read back as rows")));
            }
        };
        let storage_uri = config.large_message_handle.storage_uri.as_ref();
        let source = Source {
            topic: settings::topic(uri)?,
            mode,
            protocol,
            compression: rows::Compression::read(&Options::of(uri))?,
            partition_num: settings::partition_num(&config)?,
            store: storage_uri.map(|uri| ClaimStore::open(&uri.0)).transpose()?,
        };
        let connection = Connection::read(uri, &config, "spanfeed-consume")?;
        Ok(Self { connection, group: group.map(str::to_owned), source })
    }

    pub fn topic(&self) -> &str {
        &self.source.topic
    }

    pub(crate) async fn reach(self, options: ConsumerOptions) -> Result<Reached> {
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
        Ok(Reached { cluster, source: self.source, group, partitions: shape.partitions })
    }
}
