//! What can be said of a sink's URI before any connection.

use spanfeed_core::metrics::Metrics;
use spanfeed_core::{Error, Keyspace, Mode, Result, Span, Uri};
use spanfeed_sink::{Context, Delivery};
use spanfeed_sink_kafka::KafkaConfig;
use spanfeed_sink_mysql::Server;
use spanfeed_sink_tikv::Target;

use super::{Destination, Kind, Scheme, lone_context, refuse_mode};

/// A parameter that no sink reads is refused: a misspelt `keyspace` would write into another one.
pub fn check_uri(uri: &Uri, mode: Mode, kafka: &KafkaConfig) -> Result<()> {
    refuse_mode(uri, mode)?;
    if matches!(Scheme::of(uri), Scheme::Tikv | Scheme::Mysql) && uri.path().contains('=') {
        // The URI is not shown, since what was meant for a parameter may be a secret.
        return Err(Error::invalid(
            "invalid sink URI: its path holds a `=`; parameters follow a `?`",
        ));
    }
    if uri.login().1.starts_with("{secret:") {
        return Err(uri.error("only a cluster's feed can name a secret; keep this URI in an @FILE"));
    }
    match Scheme::of(uri) {
        Scheme::Tikv => Target::check(uri, mode)?,
        Scheme::Mysql => drop(Server::new(uri, Default::default())?),
        Scheme::Kafka => {
            spanfeed_sink_kafka::check(uri, kafka, &context(mode, Delivery::Ordered))?;
        }
        Scheme::Blackhole => {
            if let (Some(_), Some(tables)) = (uri.get("protocol"), &kafka.tables) {
                let sent = Metrics::new("check").sent().clone();
                spanfeed_sink_kafka::open_discarding(uri, kafka, tables, sent)?;
            }
        }
        // A log's parameters are its storage's, which checks them.
        Scheme::Redo | Scheme::Unknown => return Ok(()),
    }
    uri.refuse_unknown()
}

impl Destination {
    /// What is left to refuse once the delivery is known, on the machine that runs the feed.
    pub fn check_here(&self, mode: Mode, delivery: Delivery) -> Result<()> {
        let Kind::Kafka(config) = &self.kind else { return Ok(()) };
        spanfeed_sink_kafka::check_here(&self.uri, config, &context(mode, delivery))
    }
}

fn context(mode: Mode, delivery: Delivery) -> Context {
    lone_context("check", Span::all(), Keyspace::raw(0).in_mode(mode), delivery, 0)
}
