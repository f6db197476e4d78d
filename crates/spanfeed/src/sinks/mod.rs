//! Any sink, by its URI.

mod direct;
mod identity;
mod own_tidb;
mod parameters;
mod scheme;
mod skip_ddl;

use std::sync::Arc;

use spanfeed_core::metrics::Metrics;
use spanfeed_core::{Budget, Error, Fence, Keyspace, MemoryPins, Mode, Result, Span, Uri};
use spanfeed_engine::Blackhole;
use spanfeed_sink::{Context, Delivery, Sink};
use spanfeed_sink_kafka::KafkaConfig;
use spanfeed_sink_mysql::Server;
use spanfeed_sink_tikv::Target;
use spanfeed_tikv::Client;

pub use self::direct::Direct;
pub use self::identity::{label, target_of};
pub use self::parameters::check_uri;
pub use self::scheme::{Scheme, refuse_mode};
pub use self::skip_ddl::skip_ddl;

/// A sink's URI, understood far enough to say which destination it is.
#[derive(Clone)]
pub struct Destination {
    uri: Uri,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Tikv(Target),
    Kafka(Box<KafkaConfig>),
    Mysql(Box<Server>),
    /// With the settings of a format, if it is to encode rows first.
    Blackhole(Box<KafkaConfig>),
    /// A redo log with nothing after it.
    Archive,
}

impl Destination {
    /// Writes nothing yet.
    pub async fn connect(uri: Uri, mode: Mode, kafka: KafkaConfig) -> Result<Self> {
        Self::connect_fenced(uri, mode, kafka, None).await
    }

    pub async fn connect_fenced(
        uri: Uri,
        mode: Mode,
        kafka: KafkaConfig,
        fence: Option<Fence>,
    ) -> Result<Self> {
        check_uri(&uri, mode, &kafka)?;
        let kind = match Scheme::of(&uri) {
            Scheme::Mysql => {
                let server = Server::new(&uri, kafka.tables.unwrap_or_default().zone)?;
                server.reach().await?;
                Kind::Mysql(server.into())
            }
            Scheme::Tikv => Kind::Tikv(Target::connect(&uri, mode, fence).await?),
            Scheme::Kafka => Kind::Kafka(Box::new(kafka)),
            Scheme::Blackhole => Kind::Blackhole(Box::new(kafka)),
            Scheme::Redo => Kind::Archive,
            Scheme::Unknown => {
                let other = uri.scheme();
                return Err(uri.error(format_args!(
                    "the sink scheme ({other}) is not supported; use tikv, kafka, mysql, redo or blackhole"
                )));
            }
        };
        Ok(Self { uri, kind })
    }

    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    pub fn tikv(&self) -> Option<&Target> {
        if let Kind::Tikv(target) = &self.kind { Some(target) } else { None }
    }

    pub fn mysql(&self) -> Option<&Server> {
        if let Kind::Mysql(server) = &self.kind { Some(server) } else { None }
    }

    pub fn kafka_uri(&self) -> Option<&Uri> {
        matches!(self.kind, Kind::Kafka(_)).then_some(&self.uri)
    }

    pub fn is_archive(&self) -> bool {
        matches!(self.kind, Kind::Archive)
    }

    /// Refuses a destination that is the source itself.
    pub async fn refuse_overlap(&self, source: &Client) -> Result<()> {
        if let Some(server) = self.mysql() {
            return own_tidb::refuse(server, source).await;
        }
        if self.tikv().is_some_and(|target| target.overlaps(source)) {
            return Err(Error::invalid(
                "the target overlaps the source: it is the same keyspace of the same cluster",
            ));
        }
        Ok(())
    }

    pub async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(match &self.kind {
            Kind::Tikv(target) => target.open(context).await?,
            Kind::Kafka(config) => spanfeed_sink_kafka::open(&self.uri, config, context).await?,
            Kind::Mysql(server) => server.open(context).await?,
            Kind::Blackhole(config) => match (&config.tables, context.metrics.sent().clone()) {
                (Some(tables), sent) if self.uri.get("protocol").is_some() => {
                    spanfeed_sink_kafka::open_discarding(&self.uri, config, tables, sent)?
                }
                (_, sent) => Box::new(Blackhole(sent)),
            },
            Kind::Archive => return Err(self.uri.error("only a feed can write to redo://")),
        })
    }
}

/// The context of a sink that no feed runs, and so has no place in a cluster and no source's clock.
pub fn lone_context(
    id: &str,
    span: Span,
    keyspace: Keyspace,
    delivery: Delivery,
    budget_bytes: usize,
) -> Context {
    Context {
        feed_id: id.into(),
        span,
        writer: None,
        keyspace,
        delivery,
        clock: None,
        budget: Budget::new(budget_bytes),
        metrics: Metrics::new(id),
        pins: Arc::new(MemoryPins::default()),
    }
}
