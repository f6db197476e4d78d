//! What a sink's options ask for, checked before anything is reached.

use std::sync::Arc;
use std::time::Duration;

use spanfeed_core::{Error, Mode, Result, Uri};
use spanfeed_messages::{Dialect, within};
use spanfeed_sink::{Delivery, Options};

use crate::admin::Replicas;
use crate::config::{KafkaConfig, compression, given, kafka_name, word};

const DIALECT: Dialect = Dialect {
    name: "Kafka",
    tables: &[
        "sink.kafka-config",
        "sink.kafka-config.codec-config",
        "sink.kafka-config.large-message-handle",
    ],
    size_setting: "max.message.bytes",
    routing_hash: None,
};

pub struct Settings {
    pub uri: Uri,
    pub mode: Mode,
    /// With the URI's parameters in place of the file's.
    pub config: KafkaConfig,
    pub driver: Arc<spanfeed_messages::Settings>,
    pub topic: String,
    pub partitions: Option<u32>,
    pub replicas: Replicas,
    pub create_topic: bool,
    pub compression: String,
    pub transactions: Option<TransactionSettings>,
}

pub struct TransactionSettings {
    /// `transactional-id`.
    pub given_id: Option<String>,
    pub timeout: Duration,
    pub position_topic: String,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self> {
        let uri = &options.uri;
        let config = KafkaConfig::read(options)?;
        let topic = topic(uri)?;
        let driver = spanfeed_messages::Settings::read(DIALECT, options)?;
        // Waiting for fewer replicas could lose changes that the checkpoint has passed, so all are awaited.
        within::<i64>("required-acks", config.required_acks, -1..=1)?;
        let replicas = within("replication-factor", config.replication_factor, 1..=32_767)?;
        Ok(Self {
            uri: uri.clone(),
            mode: options.mode,
            driver: Arc::new(driver),
            partitions: partition_num(&config)?,
            replicas: replicas.map_or(Replicas::AtLeast(1), Replicas::Exactly),
            create_topic: config.auto_create_topic.unwrap_or(true),
            compression: compression(&config.compression).unwrap_or("none").into(),
            transactions: transactions(&config, &topic)?,
            topic,
            config,
        })
    }

    pub fn check_delivery(&self, delivery: Delivery) -> Result<()> {
        self.driver.check_delivery(delivery)?;
        if self.transactions.is_some() && delivery != Delivery::Ordered {
            return Err(Error::invalid(
                "delivery-guarantee=exactly-once needs ordered delivery, not eager",
            ));
        }
        Ok(())
    }
}

impl TransactionSettings {
    /// The feed's transactional id. In a cluster each `writer` adds its own number to it.
    pub fn id(&self, feed_id: &str, writer: Option<u64>) -> String {
        let id = self.given_id.clone().unwrap_or_else(|| format!("spanfeed-{feed_id}"));
        match writer {
            Some(writer) => format!("{id}/{writer}"),
            None => id,
        }
    }
}

pub fn topic(uri: &Uri) -> Result<String> {
    if uri.path().is_empty() {
        return Err(uri.error("it names no topic, as in kafka://broker:9092/topic"));
    }
    kafka_name("the topic's name", uri.path()).map_err(|error| uri.error(error))
}

pub fn partition_num(config: &KafkaConfig) -> Result<Option<u32>> {
    within("partition-num", config.partition_num, 1..=100_000)
}

fn transactions(config: &KafkaConfig, topic: &str) -> Result<Option<TransactionSettings>> {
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
    let timeout = config.transaction_timeout.and_then(|period| period.0);
    let timeout = timeout.unwrap_or(Duration::from_secs(300));
    if !(Duration::from_secs(5)..=Duration::from_secs(3600)).contains(&timeout) {
        return Err(Error::invalid("transaction-timeout must be at least 5s, and at most 1h"));
    }
    let given_id =
        given(&config.transactional_id).map(|id| kafka_name("transactional-id", id)).transpose()?;
    let position_topic = given(&config.position_topic).map(str::to_owned);
    let position_topic = position_topic.unwrap_or_else(|| format!("{topic}-spanfeed-position"));
    if position_topic == topic {
        return Err(Error::invalid("position-topic must differ from the topic of the changes"));
    }
    Ok(Some(TransactionSettings {
        given_id,
        timeout,
        position_topic: kafka_name("position-topic", &position_topic)?,
    }))
}
