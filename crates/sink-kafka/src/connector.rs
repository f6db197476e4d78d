//! `kafka://`.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::identity::Target;
use spanfeed_core::{Fence, Keyspace, Pins, Result, Span};
use spanfeed_sink::check::{CONNECT_ADVICE, CONNECTION, FeedInfo, Report};
use spanfeed_sink::{
    Connector, Context, Credential, Delivery, Destination, Guarantees, Options, Properties,
    TargetKind, sorted_hosts,
};

use crate::config::KafkaConfig;
use crate::destination::KafkaDestination;
use crate::{check, opening, pinned};

pub struct KafkaConnector;

#[async_trait]
impl Connector for KafkaConnector {
    fn schemes(&self) -> &'static [&'static str] {
        &["kafka", "kafka+ssl"]
    }

    fn credentials(&self) -> &'static [Credential] {
        &[
            Credential::Text("sasl-password"),
            Credential::Text("sasl-oauth-client-secret"),
            Credential::File("ca"),
            Credential::File("cert"),
            Credential::File("key"),
            Credential::File("sasl-gssapi-keytab-path"),
            Credential::StorageUri("claim-check-storage-uri"),
            Credential::Url("schema-registry"),
            Credential::TokenUrl("sasl-oauth-token-url"),
        ]
    }

    fn properties(&self, options: &Options) -> Properties {
        let uri = &options.uri;
        let name = format!("kafka topic {}", uri.path());
        Properties {
            kind: TargetKind::Messages { protocol: protocol_name(options) },
            target: Target { name, address: sorted_hosts(uri), id: None },
            directory_hosts: uri.hosts().to_vec(),
            supports_mode: true,
            raw_delivery: Delivery::Ordered,
            needs_single_span: false,
            keeps_updates: keeps_updates(options),
            shares_destination: false,
            opts: &["max-batch-size"],
            error_code: "ErrKafkaInvalidConfig",
        }
    }

    fn validate(&self, options: &Options, delivery: Delivery) -> Result<Guarantees> {
        let config = KafkaConfig::of(options)?;
        let promises = opening::check(&options.uri, &config, &context(options, delivery))?;
        Ok(Guarantees {
            resolved_messages: promises.resolved_messages,
            exactly_once: promises.exactly_once,
            inherits_position: promises.inherits_position,
        })
    }

    /// Each span makes clients of its own, so the brokers are not reached yet.
    async fn connect(&self, options: &Options, _: Option<Fence>) -> Result<Arc<dyn Destination>> {
        let config = KafkaConfig::of(options)?;
        opening::check_here(&options.uri, &config, &context(options, Delivery::Ordered))?;
        Ok(Arc::new(KafkaDestination { uri: options.uri.clone(), config }))
    }

    async fn check(
        &self,
        options: &Options,
        feed: &FeedInfo<'_>,
        report: &Report,
    ) -> Option<Arc<dyn Destination>> {
        let read = async { KafkaConfig::of(options) };
        let config = report.attempt(CONNECTION, CONNECT_ADVICE, read).await?;
        let context = context(options, feed.delivery);
        check::check(&options.uri, &config, &context, feed, report).await;
        Some(Arc::new(KafkaDestination { uri: options.uri.clone(), config }))
    }

    async fn accept_new_target(&self, pins: &dyn Pins) -> Result<()> {
        pinned::accept_new_topics(pins).await
    }
}

fn context(options: &Options, delivery: Delivery) -> Context {
    Context::standalone("check", Span::all(), Keyspace::raw(0).in_mode(options.mode), delivery, 0)
}

fn keeps_updates(options: &Options) -> bool {
    let in_uri = options.uri.flag("output-raw-change-event").unwrap_or_default();
    let in_file = || options.value("sink.kafka-config.output-raw-change-event")?.as_bool();
    in_uri.or_else(in_file) == Some(true)
}

/// The peers have several names for one protocol.
fn protocol_name(options: &Options) -> String {
    let written = options.uri.get("protocol").or_else(|| options.value("sink.protocol")?.as_str());
    match written.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "" | "default" => "open-protocol".into(),
        "flat-avro" => "avro".into(),
        name => name.into(),
    }
}
