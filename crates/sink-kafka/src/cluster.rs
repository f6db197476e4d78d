//! Reaching a cluster, and what its metadata tells.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use spanfeed_core::{Error, Result};

use crate::blocking::Shared;
use crate::connection::Connection;
use crate::listener::Listener;

/// How long brokers may all refuse connections, or one may lag behind the others.
pub const GRACE: Duration = Duration::from_secs(2);
pub const PAUSE: Duration = Duration::from_millis(100);

/// A cluster that has answered and accepted our credentials.
pub struct Cluster {
    pub connection: Connection,
    /// Unlike an admin client, it tells why a connection failed.
    pub probe: Shared<BaseConsumer<Listener>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub partitions: u32,
    pub replicas: u16,
}

impl Cluster {
    /// `topic` need not exist.
    pub async fn reach(connection: Connection, topic: &str) -> Result<Self> {
        connection.prepare_login().await?;
        let settings = [("isolation.level", "read_uncommitted")];
        let probe: Shared<BaseConsumer<_>> =
            Shared::new(connection.client(&settings, connection.listener(false))?);
        let brokers = &connection.brokers;
        let start = Instant::now();
        loop {
            let topic = topic.to_owned();
            let timeout = (start.elapsed() / 2).clamp(3 * PAUSE, GRACE);
            let answer = probe
                .call(move |probe| {
                    serve_events(probe);
                    let metadata = probe.fetch_metadata(Some(&topic), timeout);
                    serve_events(probe);
                    let metadata = metadata.ok()?;
                    let hosts = metadata.brokers().iter().map(|broker| broker.host().to_owned());
                    Some(Vec::from_iter(hosts)).filter(|hosts| !hosts.is_empty())
                })
                .await;
            if let Some(hosts) = answer {
                hosts.iter().try_for_each(|host| connection.allowed.admit(host))?;
                return Ok(Self { connection, probe });
            }
            let errors = probe.context().errors();
            if let Some(why) = errors.refusal {
                return Err(Error::invalid(format!(
                    "cannot connect securely to Kafka at {brokers}: {why}"
                )));
            }
            let limit = connection.dial_timeout;
            if start.elapsed() >= if errors.all_brokers_down { GRACE.min(limit) } else { limit } {
                let why = errors.last.unwrap_or_else(|| format!("no answer in {limit:?}"));
                // A broker says nothing to a client that speaks the wrong way.
                let hint = if why.contains("Disconnected") {
                    "; does that port need TLS or SASL?"
                } else {
                    ""
                };
                return Err(Error::unavailable(format!(
                    "cannot reach Kafka at {brokers}: {why}{hint}"
                )));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Empty if the brokers name none, which the protocol allows.
    pub async fn id(&self) -> String {
        let timeout = self.connection.request_timeout;
        let id = self.probe.call(move |probe| probe.client().fetch_cluster_id(timeout)).await;
        id.unwrap_or_default()
    }

    /// `None` if there is no such topic.
    pub async fn shape(&self, topic: &str) -> Result<Option<Shape>> {
        let name = topic.to_owned();
        let timeout = self.connection.request_timeout;
        let fetch = move |probe: &BaseConsumer<Listener>| {
            serve_events(probe);
            let metadata = probe.fetch_metadata(Some(&name), timeout)?;
            let Some(topic) = metadata.topics().first() else { return Ok(None) };
            match topic.error().map(RDKafkaErrorCode::from) {
                None => {}
                Some(
                    RDKafkaErrorCode::UnknownTopicOrPartition
                    | RDKafkaErrorCode::LeaderNotAvailable,
                ) => {
                    return Ok(None);
                }
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
            }
            let replicas =
                topic.partitions().iter().map(|partition| partition.replicas().len()).min();
            let partitions = topic.partitions().len() as u32;
            Ok(replicas.map(|replicas| Shape { partitions, replicas: replicas as u16 }))
        };
        self.probe
            .call(fetch)
            .await
            .map_err(|error| self.failed(&format!("look up topic {topic}"), &error))
    }

    /// `None` if the topic has not appeared within `timeout`.
    pub async fn wait_for(&self, topic: &str, timeout: Duration) -> Result<Option<Shape>> {
        let start = Instant::now();
        loop {
            let shape = self.shape(topic).await?;
            if shape.is_some() || start.elapsed() >= timeout {
                return Ok(shape);
            }
            tokio::time::sleep((start.elapsed() / 10).clamp(PAUSE, GRACE)).await;
        }
    }

    /// The brokers that are up, of which there is at least one. `topic` need not exist.
    pub async fn broker_ids(&self, topic: &str) -> Result<Vec<i32>> {
        let topic = topic.to_owned();
        let timeout = self.connection.request_timeout;
        let fetch = move |probe: &BaseConsumer<Listener>| {
            serve_events(probe);
            let metadata = probe.fetch_metadata(Some(&topic), timeout)?;
            match metadata.brokers() {
                [] => Err(KafkaError::MetadataFetch(RDKafkaErrorCode::BrokerNotAvailable)),
                brokers => Ok(brokers.iter().map(|broker| broker.id()).collect()),
            }
        };
        self.probe.call(fetch).await.map_err(|error| self.failed("list the brokers", &error))
    }

    /// Sorts an error of librdkafka's by whether it is retryable.
    pub fn failed(&self, what: &str, error: &KafkaError) -> Error {
        use RDKafkaErrorCode::*;
        let code = match error {
            KafkaError::AdminOp(code) => Some(*code),
            other => other.rdkafka_error_code(),
        };
        let why = code.map_or_else(|| error.to_string(), |code| code.to_string());
        let text = format!("cannot {what} in Kafka at {}: {why}", self.connection.brokers);
        match (code, self.probe.context().errors().last) {
            (Some(OperationTimedOut | BrokerTransportFailure | AllBrokersDown), Some(last)) => {
                Error::unavailable(format!("{text}; {last}"))
            }
            // These credentials have been accepted, so a token has expired or a connection broken.
            (Some(Authentication), _) => Error::unavailable(text),
            (Some(code), _) if is_retryable(code) => Error::unavailable(text),
            _ => Error::invalid(text),
        }
    }
}

/// Lets a consumer that reads nothing hear its errors and get its token.
pub fn serve_events(consumer: &BaseConsumer<Listener>) {
    while consumer.poll(Duration::from_millis(2)).is_some() {}
}

/// A broker is away, busy or behind the others, or a role is moving from one to another.
fn is_retryable(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        AllBrokersDown
            | BrokerNotAvailable
            | BrokerTransportFailure
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | DestroyBroker
            | FencedLeaderEpoch
            | KafkaStorageError
            | LeaderNotAvailable
            | NetworkException
            | NotController
            | NotCoordinator
            | NotLeaderForPartition
            | OffsetNotAvailable
            | OperationTimedOut
            | ReplicaNotAvailable
            | RequestTimedOut
            | Resolve
            | ThrottlingQuotaExceeded
            | TimedOutQueue
            | UnknownLeaderEpoch
            | UnknownPartition
            | UnknownTopicOrPartition
            | UnstableOffsetCommit
            | WaitingForCoordinator
    )
}
