//! Reading a topic back into a sink.

use std::time::Duration;

use spanfeed_core::sink::{Needs, Outbox};
use spanfeed_core::{Budget, Error, Mode, Result, Uri};
use tokio::sync::{oneshot, watch};

use crate::claim::Store;
use crate::cluster::Cluster;
use crate::config::given;
use crate::connection::{Connection, check_version};
use crate::group::{self, Source};
use crate::{KafkaConfig, settings};

const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a consumer that is asked to stop waits for its sink and for Kafka.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// A topic that has been found, and is ready to be read in a consumer group.
pub struct Consumer {
    connection: Connection,
    source: Source,
    group: String,
}

/// What both kinds of consumer begin with.
pub(crate) struct Found {
    pub cluster: Cluster,
    pub topic: String,
    pub partitions: u32,
    pub group: String,
    pub store: Option<Store>,
}

/// Settings for reading only what is committed, and all of that.
pub(crate) const READING: [(&str, &str); 7] = [
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    ("receive.message.max.bytes", "1100000000"),
    ("fetch.queue.backoff.ms", "5"),
];

impl Found {
    /// Waits up to `wait_topic` for the topic to exist.
    pub async fn reach(uri: &Uri, config: &KafkaConfig, wait_topic: Duration) -> Result<Self> {
        if !matches!(uri.scheme(), "kafka" | "kafka+ssl") {
            return Err(uri.error("it must start with kafka://"));
        }
        check_version(uri.get("version"))?;
        let topic = settings::topic(uri)?;
        let store =
            config.large_message_handle.storage_uri.as_ref().map(Store::open).transpose()?;
        let named = uri.get("consumer-group-id").map(str::to_owned);
        // A group of its own, as TiKV-CDC's consumer has: two that shared a default would each
        // give their sink half of the keys.
        let group = given(&named)
            .map_or_else(|| format!("spanfeed-consume-{:032x}", fastrand::u128(..)), str::to_owned);
        let cluster =
            Cluster::reach(Connection::read(uri, config, "spanfeed-consume")?, &topic).await?;
        let Some(shape) = cluster.wait_for(&topic, wait_topic).await? else {
            let waited = humantime::format_duration(wait_topic);
            return Err(Error::invalid(format!(
                "topic {topic} does not exist, after a wait of {waited}"
            )));
        };
        Ok(Self { cluster, topic, partitions: shape.partitions, group, store })
    }
}

impl Consumer {
    pub async fn open(
        uri: &Uri,
        config: &KafkaConfig,
        mode: Mode,
        wait_topic: Duration,
    ) -> Result<Self> {
        let config = config.merged(uri)?;
        let protocol = settings::protocol(&config)?;
        let Found { cluster, topic, group, store, .. } =
            Found::reach(uri, &config, wait_topic).await?;
        Ok(Self {
            connection: cluster.connection,
            source: Source { topic, mode, protocol, store },
            group,
        })
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    /// Gives each change to `outbox` until `stop` completes, and commits an offset only once a
    /// barrier behind it is confirmed. The changes and librdkafka's queue count against `budget`.
    pub async fn run(
        self,
        outbox: Outbox,
        needs: &Needs,
        budget: Budget,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        // A dead member's partitions move only when its session ends. By then, its last writes
        // must have landed or never will.
        let session = needs
            .late_writes
            .map_or(SESSION_TIMEOUT, |late| SESSION_TIMEOUT.max(late + Duration::from_secs(2)));
        let session = session.as_millis().to_string();
        let fetch_bytes = (budget.limit() / 8).clamp(64 << 10, 8 << 20);
        let _queue = budget.lease((3 * fetch_bytes).min(budget.limit() / 2));
        let (fetch_bytes, queue_kib) = (fetch_bytes.to_string(), (fetch_bytes >> 10).to_string());
        let settings = [
            ("group.id", &*self.group),
            ("session.timeout.ms", &session),
            ("heartbeat.interval.ms", "1000"),
            // A slow sink must not cost us our partitions while it still holds their changes.
            ("max.poll.interval.ms", "86400000"),
            ("queued.max.messages.kbytes", &queue_kib),
            ("queued.min.messages", "20000"),
            ("message.max.bytes", &fetch_bytes),
            ("fetch.max.bytes", &fetch_bytes),
        ];
        let (stopping, stopped) = watch::channel(false);
        let member = group::Member::new(
            self.source,
            self.connection.listener(true),
            outbox,
            budget,
            stopped,
        );
        let consumer = self.connection.client(&[&READING[..], &settings].concat(), member)?;
        // Not a task of the runtime's, which would wait for it at exit however long it blocks.
        let (done, mut result) = oneshot::channel();
        let thread = std::thread::Builder::new().name("kafka-consumer".into());
        thread
            .spawn(move || drop(done.send(group::read(consumer))))
            .map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
        let result = tokio::select! {
            result = &mut result => result,
            () = stop => {
                stopping.send_replace(true);
                tokio::time::timeout(STOP_PATIENCE, result).await.unwrap_or_else(|_| {
                    tracing::warn!("stopped before the last offsets were committed, so some changes will be applied again");
                    Ok(Ok(()))
                })
            }
        };
        result.expect("the consumer's thread answers unless it panics")
    }
}
