//! Finds a topic's partitions and their brokers, and keeps one connection to each broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use magnetar_proto::pb::base_command::Type;
use magnetar_proto::pb::command_lookup_topic_response::LookupType;
use magnetar_proto::pb::{
    BaseCommand, CommandLookupTopic, CommandLookupTopicResponse, CommandPartitionedTopicMetadata,
    ServerError,
};
use parking_lot::Mutex;
use spanfeed_core::{Backoff, Error, ErrorKind, Fence, Result, excerpt, retry};
use tokio::time::Instant;

use crate::connection::{Connection, Endpoint};
use crate::frames::command;
use crate::refusal::{Refusal, body_of};
use crate::settings::Settings;
use crate::topic_name::TopicName;

pub const BACKOFF: Backoff = Backoff::from_millis(100, 2000);
/// For how long all partitions of a broker share one failure to connect.
const FAILURE_LIFE: Duration = Duration::from_millis(250);
const REDIRECTS_MAX: usize = 20;
const PARTITIONS_MAX: u32 = 100_000;

pub struct Client {
    pub settings: Arc<Settings>,
    fence: Option<Fence>,
    connections: Mutex<HashMap<Endpoint, Arc<tokio::sync::Mutex<LastAttempt>>>>,
    /// Which of the URI's addresses last answered.
    preferred: AtomicUsize,
}

#[derive(Default)]
enum LastAttempt {
    #[default]
    None,
    Connected(Arc<Connection>),
    Failed(Error, Instant),
}

/// Whether a question may make a topic that does not exist, where the brokers allow that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Creation {
    Allowed,
    /// Brokers before 3.0.6 and 3.3.1 do not know this, and answer as if it were allowed.
    Forbidden,
}

impl Client {
    /// Fails unless one of the URI's addresses takes the login soon.
    pub async fn connect(settings: Arc<Settings>, fence: Option<Fence>) -> Result<Self> {
        let timeout = settings.connection_timeout;
        let client =
            Self { settings, fence, connections: Mutex::default(), preferred: AtomicUsize::new(0) };
        retry(BACKOFF, timeout, || client.service(), |_| {}).await?;
        Ok(client)
    }

    /// A connection to any of the URI's addresses.
    pub async fn service(&self) -> Result<Arc<Connection>> {
        Ok(self.find_service().await?.1)
    }

    /// Zero for a topic that is not partitioned, and `None` if there is no such topic.
    pub async fn partition_count(
        &self,
        topic: &TopicName,
        creation: Creation,
    ) -> Result<Option<u32>> {
        let question = |request_id| BaseCommand {
            partition_metadata: Some(CommandPartitionedTopicMetadata {
                topic: topic.to_string(),
                request_id,
                metadata_auto_creation_enabled: Some(creation == Creation::Allowed),
                ..CommandPartitionedTopicMetadata::default()
            }),
            ..command(Type::PartitionedMetadata)
        };
        let answer = self.service().await?.request(question).await?;
        let is_absent =
            Refusal::of(&answer).is_some_and(|it| it.code == ServerError::TopicNotFound);
        if is_absent && creation == Creation::Forbidden {
            return Ok(None);
        }
        let count = body_of(*answer, |it| it.partition_metadata_response)?.partitions();
        if count > PARTITIONS_MAX {
            return Err(Error::invalid(format!("it has over {PARTITIONS_MAX} partitions")));
        }
        Ok(Some(count))
    }

    /// A connection to the broker that serves a partition now.
    pub async fn owner_of(&self, partition: &str) -> Result<Arc<Connection>> {
        let (service, mut connection) = self.find_service().await?;
        let mut authoritative = None;
        for _ in 0..REDIRECTS_MAX {
            let question = |request_id| BaseCommand {
                lookup_topic: Some(CommandLookupTopic {
                    topic: partition.into(),
                    request_id,
                    authoritative,
                    ..CommandLookupTopic::default()
                }),
                ..command(Type::Lookup)
            };
            let answer = connection.request(question).await?;
            let answer = body_of(*answer, |it| it.lookup_topic_response)?;
            let has_tls = self.settings.tls.is_some();
            connection = self.connection(endpoint_of(&answer, service, has_tls)?).await?;
            if answer.response() == LookupType::Connect {
                return Ok(connection);
            }
            authoritative = answer.authoritative;
        }
        Err(Error::unavailable("the brokers keep sending its lookup on to one another"))
    }

    async fn find_service(&self) -> Result<(&str, Arc<Connection>)> {
        let addresses = &self.settings.addresses;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut failure = None;
        for index in (first..addresses.len()).chain(0..first) {
            let address = &addresses[index];
            let endpoint = Endpoint { address: address.clone(), proxied_broker: None };
            match self.connection(endpoint).await {
                Ok(connection) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok((address, connection));
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        Err(failure.expect("a URI has at least one address"))
    }

    async fn connection(&self, endpoint: Endpoint) -> Result<Arc<Connection>> {
        let slot = self.connections.lock().entry(endpoint.clone()).or_default().clone();
        let mut last = slot.lock().await;
        match &*last {
            LastAttempt::Connected(connection) if connection.is_open() => {
                return Ok(connection.clone());
            }
            LastAttempt::Failed(error, at) if at.elapsed() < FAILURE_LIFE => {
                return Err(error.clone());
            }
            _ => {}
        }
        let opened = Connection::open(&endpoint, &self.settings, self.fence.clone()).await;
        let opened = opened.map(Arc::new);
        *last = match &opened {
            Ok(connection) => LastAttempt::Connected(connection.clone()),
            Err(error) => LastAttempt::Failed(error.clone(), Instant::now()),
        };
        opened
    }
}

/// Where a lookup's answer leads. `service` is the address that was asked first.
fn endpoint_of(
    answer: &CommandLookupTopicResponse,
    service: &str,
    has_tls: bool,
) -> Result<Endpoint> {
    let (url, scheme) = match has_tls {
        true => (answer.broker_service_url_tls(), "pulsar+ssl://"),
        false => (answer.broker_service_url(), "pulsar://"),
    };
    if answer.proxy_through_service_url() {
        // A proxy reaches the broker in its own way, with TLS or without.
        let url = if url.is_empty() { answer.broker_service_url() } else { url };
        let broker = url.split_once("://").map_or(url, |(_, address)| address);
        return Ok(Endpoint { address: service.into(), proxied_broker: Some(broker.into()) });
    }
    let address = url.strip_prefix(scheme).ok_or_else(|| {
        Error::invalid(format!("its broker advertises no {scheme} address, but {}", excerpt(url)))
    })?;
    Ok(Endpoint { address: address.trim_end_matches('/').into(), proxied_broker: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leads_to(answer: &CommandLookupTopicResponse, has_tls: bool) -> String {
        match endpoint_of(answer, "service:1", has_tls) {
            Ok(Endpoint { address, proxied_broker }) => format!("{address} {proxied_broker:?}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_lookup_leads_to_a_broker_or_through_a_proxy_and_never_out_of_tls() {
        let mut answer = CommandLookupTopicResponse {
            broker_service_url: Some("pulsar://b:6650".into()),
            ..CommandLookupTopicResponse::default()
        };
        assert_eq!(leads_to(&answer, false), "b:6650 None");
        assert!(leads_to(&answer, true).contains("advertises no pulsar+ssl://"));
        answer.broker_service_url_tls = Some("pulsar+ssl://b:6651".into());
        assert_eq!(leads_to(&answer, true), "b:6651 None");
        answer.proxy_through_service_url = Some(true);
        assert_eq!(leads_to(&answer, true), "service:1 Some(\"b:6651\")");
    }
}
