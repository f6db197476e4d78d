//! Any sink, by its URI.

use spanfeed_core::metrics::Metrics;
use spanfeed_core::sink::{self, Context, Delivery, Input, Outbox, Sink};
use spanfeed_core::{BatchBuilder, Budget, Clock, Error, Fence, Mode, Result, Span, Ts, Uri};
use spanfeed_engine::Blackhole;
use spanfeed_sink_kafka::KafkaConfig;
use spanfeed_sink_mysql::Server;
use spanfeed_sink_tikv::Target;
use spanfeed_tikv::Client;
use tokio::task::JoinSet;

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
        refuse_mode(&uri, mode)?;
        let kind = match uri.scheme() {
            _ if Server::is_named_by(&uri) => {
                let server = Server::new(&uri, kafka.tables.unwrap_or_default().zone)?;
                server.reach().await?;
                Kind::Mysql(server.into())
            }
            "tikv" => Kind::Tikv(Target::connect(&uri, mode, fence).await?),
            "kafka" | "kafka+ssl" => Kind::Kafka(Box::new(kafka)),
            "blackhole" => Kind::Blackhole(Box::new(kafka)),
            "redo" => Kind::Archive,
            other => {
                return Err(uri.error(format_args!(
                    "the sink scheme ({other}) is not supported; use tikv, kafka, mysql, redo or blackhole"
                )));
            }
        };
        Ok(Self { uri, kind })
    }

    pub fn tikv(&self) -> Option<&Target> {
        if let Kind::Tikv(target) = &self.kind { Some(target) } else { None }
    }

    pub fn mysql(&self) -> Option<&Server> {
        if let Kind::Mysql(server) = &self.kind { Some(server) } else { None }
    }

    pub fn is_archive(&self) -> bool {
        matches!(self.kind, Kind::Archive)
    }

    pub fn refuse_overlap(&self, source: &Client) -> Result<()> {
        if self.tikv().is_some_and(|target| target.overlaps(source)) {
            return Err(Error::invalid(
                "the target overlaps the source: it is the same keyspace of the same cluster",
            ));
        }
        Ok(())
    }

    /// What stays the same when addresses, credentials or tuning change.
    pub fn identity(&self) -> String {
        match &self.kind {
            Kind::Tikv(Target { client, .. }) => format!(
                "tikv cluster {} keyspace {}",
                client.pd().cluster_id(),
                client.keyspace().id()
            ),
            Kind::Kafka(_) => format!("kafka topic {}", self.uri.path()),
            Kind::Mysql(_) => "mysql".into(),
            Kind::Blackhole(_) => "blackhole".into(),
            Kind::Archive => "redo".into(),
        }
    }

    pub fn default_delivery(&self) -> Delivery {
        if matches!(self.kind, Kind::Kafka(_)) { Delivery::Ordered } else { Delivery::Eager }
    }

    pub async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        let sink = match &self.kind {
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
        };
        for name in self.uri.unknown() {
            let question = spanfeed_core::suggest::question(self.uri.nearest(name));
            tracing::warn!("the sink URI's parameter {name:?} is unknown, and ignored{question}");
        }
        Ok(sink)
    }
}

/// Rows go to MySQL and keys to TiKV, and not the other way round.
pub fn refuse_mode(uri: &Uri, mode: Mode) -> Result<()> {
    match mode {
        Mode::Table if uri.scheme() == "tikv" => {
            Err(uri
                .error("tables cannot be written to TiKV's keys; write to its TiDB with mysql://"))
        }
        Mode::Raw | Mode::Txn if Server::is_named_by(uri) => Err(uri.error(format_args!(
            "the sink scheme ({}) is not supported for keys; it needs --mode table",
            uri.scheme()
        ))),
        _ => Ok(()),
    }
}

/// Writes to a TiKV target outside any feed.
pub struct Direct {
    outbox: Outbox,
    budget: Budget,
    task: JoinSet<Result<()>>,
    /// For how long the writes of a process that died can still land.
    pub late_writes: std::time::Duration,
}

impl Direct {
    pub async fn open(target: &Target, clock: Option<Clock>) -> Result<Self> {
        let budget = Budget::new(16 << 20);
        let context = Context {
            writer: None,
            feed_id: String::new(),
            span: Span::all(),
            keyspace: target.client.keyspace(),
            delivery: Delivery::Eager,
            clock,
            budget: Budget::new(16 << 20),
            metrics: Metrics::new("direct"),
        };
        let (sink, (outbox, inbox), mut task) =
            (target.open(&context).await?, sink::channel(None), JoinSet::new());
        let late_writes = sink.needs().late_writes.unwrap_or_default();
        task.spawn(sink.run(inbox));
        Ok(Self { outbox, budget, task, late_writes })
    }

    /// Returns once the batch is durable.
    pub async fn write(&mut self, batch: &mut BatchBuilder) -> Result<()> {
        self.outbox.send(Input::Changes(batch.finish(&self.budget)));
        if self.outbox.barrier(Ts::ZERO, Ts::ZERO).confirmed().await {
            return Ok(());
        }
        match self.task.join_next().await {
            Some(Ok(Err(error))) => Err(error),
            _ => Err(Error::unavailable("the sink stopped")),
        }
    }
}
