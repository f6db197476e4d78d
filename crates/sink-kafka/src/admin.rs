//! Finding topics, and creating those that are missing.

use std::collections::HashMap;
use std::time::Instant;

use futures::future::select_ok;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use spanfeed_core::{Backoff, Error, Result, retry};

use crate::blocking::Shared;
use crate::cluster::{Cluster, GRACE, PAUSE, Shape};
use crate::ffi;
use crate::listener::Listener;

/// librdkafka sends nothing larger.
pub const MESSAGE_BYTES_MAX: usize = 1_000_000_000;
const BACKOFF: Backoff = Backoff::from_millis(100, 2000);
/// With these, a topic takes writes while one broker is away.
const SAFE_REPLICAS: u16 = 3;
/// A dead broker is listed for some seconds yet, so several are asked at once.
const BROKERS_ASKED: usize = 3;

type Configs = HashMap<String, String>;
type Config<'a> = (&'a str, &'a str);

pub struct Admin<'a> {
    cluster: &'a Cluster,
    client: Shared<AdminClient<Listener>>,
    /// The brokers are only asked whether they would create a topic.
    is_dry_run: bool,
}

/// How to create a topic.
#[derive(Clone, Copy)]
pub struct Plan {
    pub partitions: u32,
    pub replicas: Replicas,
    /// Sets of settings, best first. The topic gets the first set that the brokers accept.
    pub configs: &'static [&'static [Config<'static>]],
}

#[derive(Clone, Copy, Debug)]
pub enum Replicas {
    Exactly(u16),
    /// And at least the brokers' default, and three if the cluster has as many brokers.
    AtLeast(u16),
}

#[derive(Debug)]
pub struct Topic {
    pub name: String,
    /// It differs once the topic has been made again. Kafka before 2.8 has none.
    pub id: Option<String>,
    pub shape: Shape,
    /// Empty if we may not read them.
    configs: Configs,
}

impl Plan {
    /// With the brokers' default settings.
    pub fn new(partitions: u32, replicas: Replicas) -> Self {
        Self { partitions, replicas, configs: &[&[]] }
    }
}

impl<'a> Admin<'a> {
    pub fn new(cluster: &'a Cluster, is_dry_run: bool) -> Result<Self> {
        let connection = &cluster.connection;
        let client = connection.client(&[], connection.listener(false))?;
        Ok(Self { cluster, client: Shared::new(client), is_dry_run })
    }

    /// Finds a topic that can take writes, or creates it if there is a plan.
    pub async fn topic(&self, name: &str, plan: Option<Plan>) -> Result<Topic> {
        self.retry(|| self.try_topic(name, plan)).await
    }

    /// Allows for a broker that has not heard of a new topic yet.
    pub async fn exists(&self, name: &str) -> Result<bool> {
        let shape = self.retry(|| self.cluster.wait_for(name, GRACE)).await?;
        Ok(shape.is_some())
    }

    /// librdkafka repeats no admin request. One that went to a dead broker uses up a whole timeout.
    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let timeout = 3 * self.cluster.connection.request_timeout;
        retry(BACKOFF, timeout, attempt, |error| tracing::warn!(%error, "trying again")).await
    }

    async fn try_topic(&self, name: &str, plan: Option<Plan>) -> Result<Topic> {
        let found = self.cluster.shape(name).await?;
        let shape = match (found, plan) {
            (Some(shape), _) => shape,
            (None, Some(plan)) if self.is_dry_run => return self.try_dry_run(name, plan).await,
            (None, Some(plan)) => {
                self.create(name, plan).await?;
                let timeout = self.cluster.connection.request_timeout;
                self.cluster.wait_for(name, timeout).await?.ok_or_else(|| not_shown(name))?
            }
            (None, None) => {
                return Err(Error::invalid(format!(
                    "topic {name} does not exist, and auto-create-topic is false"
                )));
            }
        };
        let id = self.topic_id(name).await?;
        let mut configs = self.configs(ResourceSpecifier::Topic(name)).await?;
        // The broker that is asked may not have heard of a new topic yet.
        let start = Instant::now();
        while configs.is_empty() && found.is_none() && start.elapsed() < GRACE {
            tokio::time::sleep(PAUSE).await;
            configs = self.configs(ResourceSpecifier::Topic(name)).await?;
        }
        if configs.is_empty() {
            let brokers = &self.cluster.connection.brokers;
            tracing::warn!(
                "Kafka at {brokers} does not show the settings of topic {name}, so its defaults are assumed"
            );
        }
        check_replicas(name, shape.replicas, &configs)?;
        Ok(Topic { name: name.into(), id, shape, configs })
    }

    /// The topic that would be created.
    async fn try_dry_run(&self, name: &str, plan: Plan) -> Result<Topic> {
        let shape = self.create(name, plan).await?;
        let mut defaults = self.broker_configs(&self.cluster.broker_ids(name).await?).await?;
        let mut configs = Configs::new();
        if let Some(limit) = defaults.remove("message.max.bytes") {
            configs.insert("max.message.bytes".into(), limit);
        }
        Ok(Topic { name: name.into(), id: None, shape, configs })
    }

    async fn create(&self, name: &str, plan: Plan) -> Result<Shape> {
        use RDKafkaErrorCode::{InvalidConfig, InvalidReplicationFactor, PolicyViolation};
        let brokers = self.cluster.broker_ids(name).await?;
        let defaults = self.broker_configs(&brokers).await?;
        let (fewest, most) = match plan.replicas {
            Replicas::Exactly(count) => (count, count),
            // The list of brokers leaves out those that are down, though they can be given
            // replicas. Only the controller knows how many there are in all.
            Replicas::AtLeast(count) => {
                let count = count.max(number(&defaults, "default.replication.factor").unwrap_or(1));
                let live = brokers.len().min(SAFE_REPLICAS.into()) as u16;
                (count.max(live), count.max(SAFE_REPLICAS))
            }
        };
        let mut shape = Shape { partitions: plan.partitions, replicas: most };
        let mut choice = 0;
        loop {
            // Checked first, so that a refusal leaves no useless topic behind.
            check_replicas(name, shape.replicas, &defaults)?;
            match self.request_topic(name, shape, plan.configs[choice]).await? {
                Ok(()) => return Ok(shape),
                Err(InvalidReplicationFactor) if shape.replicas > fewest => shape.replicas -= 1,
                Err(PolicyViolation | InvalidConfig) if choice + 1 < plan.configs.len() => {
                    choice += 1;
                }
                Err(code) => {
                    let what = format!(
                        "create topic {name} with partition-num={} and replication-factor={}",
                        shape.partitions, shape.replicas
                    );
                    return Err(self.cluster.failed(&what, &KafkaError::AdminOp(code)));
                }
            }
        }
    }

    /// The inner result is the controller's answer.
    async fn request_topic(
        &self,
        name: &str,
        Shape { partitions, replicas }: Shape,
        configs: &[Config<'_>],
    ) -> Result<Result<(), RDKafkaErrorCode>> {
        let replication = TopicReplication::Fixed(replicas.into());
        let mut topic = NewTopic::new(name, partitions as i32, replication);
        topic.config = configs.to_vec();
        let options = self.prepare_request().await?.validate_only(self.is_dry_run);
        let results = self.client.create_topics([&topic], &options).await;
        let failed = |error| self.cluster.failed(&format!("create topic {name}"), &error);
        match results.map_err(failed)?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
            Some(Err((_, code))) => return Ok(Err(code)),
            _ if self.is_dry_run => {}
            _ => tracing::info!(topic = name, partitions, replicas, "created a Kafka topic"),
        }
        Ok(Ok(()))
    }

    async fn topic_id(&self, name: &str) -> Result<Option<String>> {
        let timeout = self.cluster.connection.request_timeout;
        let failed = |error| self.cluster.failed(&format!("look up topic {name}"), &error);
        let attempt = async || {
            self.prepare_request().await?;
            let names = [name.to_owned()];
            let ids = self.client.call(move |admin| ffi::topic_ids(admin.inner(), &names, timeout));
            match ids.await.map_err(failed)?.pop() {
                Some(Ok(id)) => Ok(id),
                Some(Err(RDKafkaErrorCode::UnknownTopicOrPartition)) | None => Err(not_shown(name)),
                Some(Err(code)) => Err(failed(KafkaError::AdminOp(code))),
            }
        };
        // It is no news that one broker hears of a new topic after another.
        retry(BACKOFF, GRACE, attempt, |_| {}).await
    }

    /// The settings of whichever broker answers first.
    async fn broker_configs(&self, brokers: &[i32]) -> Result<Configs> {
        let ask = |&id: &i32| Box::pin(self.configs(ResourceSpecifier::Broker(id)));
        let (configs, _) = select_ok(brokers.iter().take(BROKERS_ASKED).map(ask)).await?;
        Ok(configs)
    }

    async fn configs(&self, of: ResourceSpecifier<'_>) -> Result<Configs> {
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
        number(&self.configs, "max.message.bytes").unwrap_or(KAFKAS_DEFAULT)
    }

    /// The most that one message may take.
    pub fn message_bytes_max(&self) -> usize {
        /// What a batch of records takes beyond its one message, with room to spare.
        const BATCH_FRAMING_BYTES: usize = 128;
        self.bytes_max().min(MESSAGE_BYTES_MAX).saturating_sub(BATCH_FRAMING_BYTES)
    }

    pub fn cleanup_policy(&self) -> Option<&str> {
        self.configs.get("cleanup.policy").map(String::as_str)
    }
}

fn number<T: std::str::FromStr>(configs: &Configs, name: &str) -> Option<T> {
    configs.get(name)?.parse().ok()
}

fn not_shown(topic: &str) -> Error {
    Error::unavailable(format!("topic {topic} exists, but not every broker shows it"))
}

fn check_replicas(topic: &str, replicas: u16, configs: &Configs) -> Result<()> {
    match number::<u16>(configs, "min.insync.replicas") {
        Some(needed) if needed > replicas => Err(Error::invalid(format!(
            "topic {topic} could take no write: its replication-factor of {replicas} is below min.insync.replicas, {needed}"
        ))),
        _ => Ok(()),
    }
}
