//! Reading a topic of keys back into a sink.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::LocalBoxFuture;
use spanfeed_core::{Budget, Error, Result};
use spanfeed_sink::{Capabilities, ConsumerOptions, KeyConsumer, Outbox};
use tokio::sync::{oneshot, watch};

use super::group;
use super::upstream::{Group, READING, Reached, Source, Upstream};
use crate::connection::Connection;

const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a consumer that is asked to stop waits for its sink and for Kafka.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// A topic that has been found, and is ready to be read in a consumer group.
pub struct KafkaKeyConsumer {
    connection: Connection,
    source: Source,
    group: Group,
}

impl KafkaKeyConsumer {
    pub async fn open(upstream: Upstream, options: ConsumerOptions) -> Result<Self> {
        let Reached { cluster, source, group, .. } = upstream.reach(options).await?;
        Ok(Self { connection: cluster.connection, source, group })
    }
}

#[async_trait(?Send)]
impl KeyConsumer for KafkaKeyConsumer {
    fn group(&self) -> &str {
        &self.group.name
    }

    async fn run(
        self: Box<Self>,
        outbox: Outbox,
        capabilities: &Capabilities,
        budget: Budget,
        stop: LocalBoxFuture<'static, ()>,
    ) -> Result<()> {
        // A dead member's partitions move only when its session ends. By then, its last writes
        // must have landed or never will.
        let session = capabilities
            .late_writes
            .map_or(SESSION_TIMEOUT, |late| SESSION_TIMEOUT.max(late + Duration::from_secs(2)));
        let session = session.as_millis().to_string();
        let fetch_bytes = (budget.limit() / 8).clamp(64 << 10, 8 << 20);
        let _queue = budget.lease((3 * fetch_bytes).min(budget.limit() / 2));
        let queue_kib = (fetch_bytes >> 10).to_string();
        let fetch_bytes = fetch_bytes.to_string();
        let settings = [
            ("group.id", &*self.group.name),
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
            self.group.clone(),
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
                tokio::time::timeout(STOP_TIMEOUT, result).await.unwrap_or_else(|_| {
                    tracing::warn!("stopped before the last offsets were committed, so some changes will be applied again");
                    Ok(Ok(()))
                })
            }
        };
        result.expect("the consumer's thread answers unless it panics")
    }
}
