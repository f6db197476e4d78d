//! What opening a sink would find, learned without making anything.

use std::path::PathBuf;

use spanfeed_core::{Result, Uri};
use spanfeed_sink::Context;
use spanfeed_storage::Storage;

use crate::KafkaConfig;
use crate::opening::{Reached, reach_as};

pub struct Survey {
    pub brokers: String,
    pub has_tls: bool,
    /// The brokers' certificates are checked.
    pub verifies: bool,
    /// `None` for a folder of authorities too.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub sasl_mechanism: Option<String>,
    pub topic: String,
    /// Otherwise the brokers have agreed that they would create it.
    pub topic_exists: bool,
    pub partitions: u32,
    pub replicas: u16,
    pub message_bytes_max: usize,
    /// A change that is larger goes by a claim check, or as its key alone.
    pub takes_any_size: bool,
    /// Not tried yet.
    pub claim_check: Option<Storage>,
}

pub async fn survey(uri: &Uri, config: &KafkaConfig, context: &Context) -> Result<Survey> {
    let Reached { settings, cluster, topic, claim_check, .. } =
        reach_as(uri, config, context, true).await?;
    let setting = |name| cluster.connection.config.get(name);
    let sends_keys_only =
        matches!(&settings.carries, crate::settings::Carries::Rows(rows) if rows.sends_keys_only);
    Ok(Survey {
        brokers: cluster.connection.brokers.clone(),
        has_tls: setting("security.protocol").is_some_and(|it| it.ends_with("ssl")),
        verifies: setting("enable.ssl.certificate.verification") != Some("false"),
        ca: cluster.connection.ca.clone().filter(|path| !path.is_dir()),
        cert: cluster.connection.cert.clone(),
        sasl_mechanism: setting("sasl.mechanism").map(str::to_owned),
        topic_exists: cluster.shape(&settings.topic).await?.is_some(),
        topic: settings.topic,
        partitions: topic.shape.partitions,
        replicas: topic.shape.replicas,
        message_bytes_max: topic.message_bytes_max(),
        takes_any_size: claim_check.is_some() || sends_keys_only,
        claim_check: claim_check.map(|(store, _)| store.0),
    })
}
