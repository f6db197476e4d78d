//! What a sink's parameters ask for, checked before anything is reached.

use std::time::Duration;

use spanfeed_codec::Protocol;
use spanfeed_codec::claim::Layout;
use spanfeed_core::{Error, Result, Uri};
use spanfeed_sink::{Context, Delivery};

use crate::KafkaConfig;
use crate::admin::Replicas;
use crate::config::{LargeMessageConfig, Secret, given, kafka_name, within, word};
use crate::rows::RowSettings;

const PROTOCOLS: &str = "open-protocol, json or raw";
const TABLE_PROTOCOLS: [&str; 9] = [
    "canal",
    "canal-json",
    "avro",
    "flat-avro",
    "debezium",
    "debezium-avro",
    "simple",
    "maxwell",
    "craft",
];

#[derive(Debug)]
pub struct Settings {
    pub topic: String,
    pub carries: Carries,
    pub partitions: Option<u32>,
    pub replicas: Replicas,
    pub create_topic: bool,
    pub batch_bytes_max: usize,
    pub batch_changes_max: usize,
    pub compression: String,
    pub encoders: usize,
    pub resolved_messages: bool,
    pub transactions: Option<Transactions>,
    /// Where changes that are too large go, and in what form.
    pub claim_check: Option<(Secret, Layout)>,
}

#[derive(Debug)]
pub enum Carries {
    Changes(Protocol),
    Rows(Box<RowSettings>),
}

#[derive(Debug)]
pub struct Transactions {
    /// The feed's. In a cluster each writer adds its own number to it.
    pub id: String,
    pub timeout: Duration,
    pub position_topic: String,
}

impl Carries {
    pub fn is_open_protocol(&self) -> bool {
        match self {
            Self::Changes(protocol) => *protocol == Protocol::Open,
            Self::Rows(rows) => rows.format.protocol == spanfeed_codec::rows::RowProtocol::Open,
        }
    }
}

impl Transactions {
    pub fn id_of(&self, writer: Option<u64>) -> String {
        writer.map_or_else(|| self.id.clone(), |writer| format!("{}/{writer}", self.id))
    }
}

impl Settings {
    /// Whether tables have topics of their own.
    pub fn routes_to_topics(&self) -> bool {
        matches!(&self.carries, Carries::Rows(rows) if rows.router.topics().next().is_some())
    }

    pub fn read(uri: &Uri, config: &KafkaConfig, context: &Context) -> Result<Self> {
        if config.tables.is_some() && uri.flag("output-row-key")? == Some(true) {
            return Err(Error::invalid(
                "output-row-key is not supported: records would lack the row key. Leave it out",
            ));
        }
        let topic = topic(uri)?;
        let missing =
            || Error::invalid(format!("a Kafka sink needs a protocol: add protocol={PROTOCOLS}"));
        let carries = match &config.tables {
            Some(tables) => Carries::Rows(RowSettings::read(uri, config, tables)?.into()),
            None => Carries::Changes(protocol(config)?.ok_or_else(missing)?),
        };
        match config.required_acks {
            None | Some(-1) => {}
            Some(acks @ (0 | 1)) => {
                return Err(Error::invalid(format!(
                    "required-acks={acks} is refused: Kafka could lose changes that the checkpoint has passed. \
                     Leave it out, or set it to -1"
                )));
            }
            Some(_) => return Err(Error::invalid("required-acks must be -1")),
        }
        let resolved_messages = config.resolved_messages.unwrap_or(false);
        let transactions = transactions(config, &topic, &context.feed_id)?;
        for (name, asked) in [
            ("resolved-messages", resolved_messages),
            ("delivery-guarantee=exactly-once", transactions.is_some()),
        ] {
            if asked && context.delivery != Delivery::Ordered {
                return Err(Error::invalid(format!("{name} needs ordered delivery, not eager")));
            }
        }
        let int32 = 1..=i64::from(i32::MAX);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            topic,
            partitions: within("partition-num", config.partition_num, 1..=100_000)?,
            replicas: within("replication-factor", config.replication_factor, 1..=32_767)?
                .map_or(Replicas::AtLeast(1), Replicas::Exactly),
            create_topic: config.auto_create_topic.unwrap_or(true),
            batch_bytes_max: within("max-message-bytes", config.max_message_bytes, int32.clone())?
                .unwrap_or(10 << 20),
            batch_changes_max: within("max-batch-size", config.codec_config.max_batch_size, int32)?
                .unwrap_or(16),
            compression: compression(config)?,
            encoders: within(
                "encoder-concurrency",
                config
                    .encoder_concurrency
                    .or(config.tables.as_ref().and_then(|it| it.encoder_concurrency)),
                1..=1024,
            )?
            .unwrap_or(cores.min(32)),
            resolved_messages,
            transactions,
            claim_check: claim_check(&config.large_message_handle, &carries)?,
            carries,
        })
    }
}

pub fn topic(uri: &Uri) -> Result<String> {
    if uri.path().is_empty() {
        return Err(uri.error("it names no topic, as in kafka://broker:9092/topic"));
    }
    kafka_name("the topic's name", uri.path()).map_err(|error| uri.error(error))
}

pub fn protocol(config: &KafkaConfig) -> Result<Option<Protocol>> {
    let Some(name) = word(&config.protocol) else { return Ok(None) };
    let why = if TABLE_PROTOCOLS.contains(&&*name) {
        "describes table rows, not keys, and so needs --mode table"
    } else {
        "is unknown"
    };
    let refuse = || Error::invalid(format!("protocol {name:?} {why}: use {PROTOCOLS}"));
    Protocol::named(&name).ok_or_else(refuse).map(Some)
}

fn compression(config: &KafkaConfig) -> Result<String> {
    let name = word(&config.compression).unwrap_or_else(|| "none".into());
    if !["none", "gzip", "snappy", "lz4", "zstd"].contains(&&*name) {
        return Err(Error::invalid("compression must be none, gzip, snappy, lz4 or zstd"));
    }
    Ok(name)
}

fn transactions(config: &KafkaConfig, topic: &str, feed_id: &str) -> Result<Option<Transactions>> {
    let has_settings = given(&config.transactional_id).is_some()
        || given(&config.position_topic).is_some()
        || config.transaction_timeout.is_some();
    match word(&config.delivery_guarantee).as_deref() {
        None if has_settings => {
            return Err(Error::invalid(
                "transactional-id, position-topic and transaction-timeout do not turn transactions on: \
                 add delivery-guarantee=exactly-once, or leave them out",
            ));
        }
        None | Some("at-least-once") => return Ok(None),
        Some("exactly-once") => {}
        Some(_) => {
            return Err(Error::invalid("delivery-guarantee must be at-least-once or exactly-once"));
        }
    }
    let timeout = config.transaction_timeout.map_or(Duration::from_secs(300), |period| period.0);
    if timeout < Duration::from_secs(5) {
        return Err(Error::invalid("transaction-timeout must be at least 5s"));
    }
    let id = match given(&config.transactional_id) {
        Some(id) => kafka_name("transactional-id", id)?,
        None => format!("spanfeed-{feed_id}"),
    };
    let position_topic = given(&config.position_topic).map(str::to_owned);
    let position_topic = position_topic.unwrap_or_else(|| format!("{topic}-spanfeed-position"));
    if position_topic == topic {
        return Err(Error::invalid("position-topic must differ from the topic of the changes"));
    }
    Ok(Some(Transactions {
        id,
        timeout,
        position_topic: kafka_name("position-topic", &position_topic)?,
    }))
}

fn claim_check(config: &LargeMessageConfig, carries: &Carries) -> Result<Option<(Secret, Layout)>> {
    if word(&config.compression).is_some_and(|name| name != "none") {
        return Err(Error::invalid(
            "large-message-handle-compression is refused: it changes every value, and nothing tells \
             a consumer so. Use compression",
        ));
    }
    let storage = config.storage_uri.clone().filter(|uri| !uri.0.is_empty());
    let layout = if config.raw_value == Some(true) { Layout::ValueOnly } else { Layout::Wrapped };
    let why = match (word(&config.option).as_deref(), storage) {
        (None | Some("none"), None) => return Ok(None),
        (None | Some("none"), Some(_)) => {
            "claim-check-storage-uri needs large-message-handle-option=claim-check"
        }
        (Some("claim-check"), None) => "a claim check needs claim-check-storage-uri",
        (Some("claim-check"), Some(_))
            if layout == Layout::ValueOnly && carries.is_open_protocol() =>
        {
            "claim-check-raw-value does not work with open-protocol"
        }
        (Some("claim-check"), Some(storage)) => return Ok(Some((storage, layout))),
        (Some("handle-key-only"), _) if matches!(carries, Carries::Rows(_)) => return Ok(None),
        (Some("handle-key-only"), _) => {
            "large-message-handle-option=handle-key-only concerns only table rows: use claim-check"
        }
        (Some(_), _) => "large-message-handle-option must be none or claim-check",
    };
    Err(Error::invalid(why))
}
