//! What must be learned of a cluster, or made in it, before a feed starts.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use spanfeed_core::{Error, ErrorKind, Result};

use crate::connection::{Connection, Listener};
use crate::{blocking, ffi};

/// How long brokers that all refuse connections are tried again.
const GRACE: Duration = Duration::from_secs(2);
pub const PAUSE: Duration = Duration::from_millis(100);

/// A cluster that has answered and accepted our credentials.
pub struct Cluster {
    pub connection: Connection,
    /// Unlike an admin client, it tells why a connection failed.
    pub probe: Shared<BaseConsumer<Listener>>,
    broker_id: i32,
}

pub struct Admin<'a> {
    cluster: &'a Cluster,
    client: Shared<AdminClient<Listener>>,
    /// The brokers are only asked whether they would create a topic.
    pub is_rehearsal: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub partitions: u32,
    pub replicas: u16,
}

#[derive(Debug)]
pub struct Topic {
    pub shape: Shape,
    /// Empty if we may not read them.
    pub configs: HashMap<String, String>,
}

/// A client for blocking calls. It closes on a thread of its own, because closing blocks too.
pub struct Shared<T: Send + Sync + 'static>(Option<Arc<T>>);

impl Cluster {
    /// `topic` need not exist.
    pub async fn reach(connection: Connection, topic: &str) -> Result<Self> {
        if let Some(tokens) = &connection.tokens {
            tokens.get().await?;
        }
        let settings = [("isolation.level", "read_uncommitted")];
        let probe: Shared<BaseConsumer<_>> =
            Shared::new(connection.client(&settings, connection.listener(false))?);
        let (start, brokers) = (Instant::now(), &connection.brokers);
        loop {
            let (topic, patience) = (topic.to_owned(), (start.elapsed() / 2).max(3 * PAUSE));
            let answer = probe
                .call(move |probe| {
                    serve_events(probe);
                    let metadata = probe.fetch_metadata(Some(&topic), patience.min(GRACE));
                    serve_events(probe);
                    Some(metadata.ok()?.brokers().first()?.id())
                })
                .await;
            if let Some(broker_id) = answer {
                return Ok(Self { connection, probe, broker_id });
            }
            let trouble = probe.context().trouble();
            if let Some(why) = trouble.refusal {
                return Err(Error::invalid(format!(
                    "cannot connect securely to Kafka at {brokers}: {why}"
                )));
            }
            let limit = connection.dial_timeout;
            if start.elapsed() >= if trouble.all_brokers_down { GRACE.min(limit) } else { limit } {
                let why = trouble.last.unwrap_or_else(|| format!("no answer in {limit:?}"));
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

    /// `None` if there is no such topic.
    pub async fn shape(&self, topic: &str) -> Result<Option<Shape>> {
        let (name, timeout) = (topic.to_owned(), self.connection.request_timeout);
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

    /// `None` if the topic has not appeared within `patience`.
    pub async fn wait_for(&self, topic: &str, patience: Duration) -> Result<Option<Shape>> {
        let start = Instant::now();
        loop {
            let shape = self.shape(topic).await?;
            if shape.is_some() || start.elapsed() >= patience {
                return Ok(shape);
            }
            tokio::time::sleep((start.elapsed() / 10).clamp(PAUSE, GRACE)).await;
        }
    }

    pub fn admin(&self) -> Result<Admin<'_>> {
        let client: AdminClient<_> =
            self.connection.client(&[], self.connection.listener(false))?;
        Ok(Admin { cluster: self, client: Shared::new(client), is_rehearsal: false })
    }

    /// Sorts an error of librdkafka's by whether waiting can mend it.
    pub fn failed(&self, what: &str, error: &KafkaError) -> Error {
        use RDKafkaErrorCode::*;
        let code = match error {
            KafkaError::AdminOp(code) => Some(*code),
            other => other.rdkafka_error_code(),
        };
        let why = code.map_or_else(|| error.to_string(), |code| code.to_string());
        let text = format!("cannot {what} in Kafka at {}: {why}", self.connection.brokers);
        match (code, self.probe.context().trouble().last) {
            (Some(OperationTimedOut | BrokerTransportFailure | AllBrokersDown), Some(last)) => {
                Error::unavailable(format!("{text}; {last}"))
            }
            // These credentials have been accepted, so a token has expired or a connection broken.
            (Some(Authentication), _) => Error::unavailable(text),
            (Some(code), _) if is_passing(code) => Error::unavailable(text),
            _ => Error::invalid(text),
        }
    }
}

impl Admin<'_> {
    /// Finds a topic that can take writes, or creates it as `new` with `configs` if that is given.
    /// librdkafka repeats no admin request, so this does, for as long as one request may take.
    pub async fn topic(
        &self,
        name: &str,
        new: Option<Shape>,
        configs: &[(&str, &str)],
    ) -> Result<Topic> {
        let (start, patience) = (Instant::now(), self.cluster.connection.request_timeout);
        loop {
            match self.try_topic(name, new, configs).await {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && start.elapsed() < patience =>
                {
                    tracing::warn!(%error, "trying again");
                    tokio::time::sleep(start.elapsed().clamp(PAUSE, GRACE)).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_topic(
        &self,
        name: &str,
        new: Option<Shape>,
        configs: &[(&str, &str)],
    ) -> Result<Topic> {
        let (found, cluster) = (self.cluster.shape(name).await?, self.cluster);
        let shape = match (found, new) {
            (Some(shape), _) => shape,
            (None, Some(shape)) if self.is_rehearsal => {
                self.create(name, shape, configs).await?;
                let mut broker = self.configs(ResourceSpecifier::Broker(cluster.broker_id)).await?;
                let limit = broker.remove("message.max.bytes");
                let configs = limit.map(|limit| ("max.message.bytes".to_owned(), limit));
                return Ok(Topic { shape, configs: configs.into_iter().collect() });
            }
            (None, Some(shape)) => self.create(name, shape, configs).await?,
            (None, None) => {
                return Err(Error::invalid(format!(
                    "topic {name} does not exist, and auto-create-topic is false"
                )));
            }
        };
        let mut configs = self.configs(ResourceSpecifier::Topic(name)).await?;
        // The broker that is asked may not have heard of a new topic yet.
        let start = Instant::now();
        while configs.is_empty() && found.is_none() && start.elapsed() < GRACE {
            tokio::time::sleep(PAUSE).await;
            configs = self.configs(ResourceSpecifier::Topic(name)).await?;
        }
        if configs.is_empty() {
            let brokers = &cluster.connection.brokers;
            tracing::warn!(
                "Kafka at {brokers} does not show the settings of topic {name}, so its defaults are assumed"
            );
        }
        check_replicas(name, shape, &configs)?;
        Ok(Topic { shape, configs })
    }

    async fn create(&self, name: &str, shape: Shape, configs: &[(&str, &str)]) -> Result<Shape> {
        let (cluster, Shape { partitions, replicas }) = (self.cluster, shape);
        // Checked first, so that a refusal leaves no useless topic behind.
        check_replicas(
            name,
            shape,
            &self.configs(ResourceSpecifier::Broker(cluster.broker_id)).await?,
        )?;
        let mut topic =
            NewTopic::new(name, partitions as i32, TopicReplication::Fixed(replicas.into()));
        topic.config = configs.to_vec();
        let what = format!(
            "create topic {name} with partition-num={partitions} and replication-factor={replicas}"
        );
        let options = self.prepare_request().await?.validate_only(self.is_rehearsal);
        let results = self.client.create_topics([&topic], &options).await;
        match results.map_err(|error| cluster.failed(&what, &error))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                return Err(cluster.failed(&what, &KafkaError::AdminOp(code)));
            }
            _ if self.is_rehearsal => return Ok(shape),
            Some(Ok(_)) => {
                tracing::info!(topic = name, partitions, replicas, "created a Kafka topic")
            }
            _ => {}
        }
        let shape = cluster.wait_for(name, cluster.connection.request_timeout).await?;
        shape.ok_or_else(|| {
            Error::unavailable(format!("topic {name} was created, but does not appear"))
        })
    }

    async fn configs(&self, of: ResourceSpecifier<'_>) -> Result<HashMap<String, String>> {
        let options = self.prepare_request().await?;
        let resources = self.client.describe_configs([&of], &options).await;
        let resources = resources.map_err(|error| self.cluster.failed("read settings", &error))?;
        let entries = resources.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    /// An admin client never asks for a token, so it gets one before each request.
    async fn prepare_request(&self) -> Result<AdminOptions> {
        let connection = &self.cluster.connection;
        if let Some(tokens) = &connection.tokens {
            ffi::set_token(self.client.inner(), tokens.get().await?)?;
        }
        let timeout = Some(connection.request_timeout);
        Ok(AdminOptions::new().request_timeout(timeout).operation_timeout(timeout))
    }
}

impl Topic {
    /// The most that one batch of records may take.
    pub fn bytes_max(&self) -> usize {
        const KAFKAS_DEFAULT: usize = 1_048_588;
        self.configs
            .get("max.message.bytes")
            .and_then(|text| text.parse().ok())
            .unwrap_or(KAFKAS_DEFAULT)
    }

    pub fn cleanup_policy(&self) -> Option<&str> {
        self.configs.get("cleanup.policy").map(String::as_str)
    }
}

impl<T: Send + Sync + 'static> Shared<T> {
    pub fn new(client: T) -> Self {
        Self(Some(Arc::new(client)))
    }

    pub async fn call<R: Send + 'static>(&self, call: impl FnOnce(&T) -> R + Send + 'static) -> R {
        let client = self.0.clone().expect("it is there until dropped");
        blocking(move || call(&client)).await
    }
}

impl<T: Send + Sync + 'static> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until dropped")
    }
}

impl<T: Send + Sync + 'static> Drop for Shared<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        std::thread::spawn(move || drop(client));
    }
}

/// Lets a consumer that reads nothing hear its errors and get its token.
pub fn serve_events(consumer: &BaseConsumer<Listener>) {
    while consumer.poll(Duration::from_millis(2)).is_some() {}
}

/// A broker is away or busy, or a role is moving from one to another.
fn is_passing(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        AllBrokersDown
            | BrokerNotAvailable
            | BrokerTransportFailure
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | DestroyBroker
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
            | UnstableOffsetCommit
            | WaitingForCoordinator
    )
}

fn check_replicas(topic: &str, shape: Shape, configs: &HashMap<String, String>) -> Result<()> {
    match configs.get("min.insync.replicas").and_then(|text| text.parse::<u16>().ok()) {
        Some(needed) if needed > shape.replicas => Err(Error::invalid(format!(
            "topic {topic} could take no write: its replication-factor of {} is below min.insync.replicas, {needed}",
            shape.replicas
        ))),
        _ => Ok(()),
    }
}
