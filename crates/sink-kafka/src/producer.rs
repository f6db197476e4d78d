//! librdkafka's producer: sending, acknowledgements and transactions.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, ProducerContext};
use rdkafka::producer::{Producer as _, PurgeConfig};
use rdkafka::{ClientContext, Message as _, Statistics};
use spanfeed_codec::Message;
use spanfeed_core::{Error, Result};
use spanfeed_messages::InFlightBatch;
use spanfeed_sink::Context;
use tokio::sync::watch;

use crate::admin::{MESSAGE_BYTES_MAX, Topic};
use crate::blocking::blocking;
use crate::connection::Connection;
use crate::ffi;
use crate::listener::{Listener, Listening};
use crate::metrics::ProducerMetrics;
use crate::relay::Relay;
use crate::settings::Settings;

/// The longest that one call blocks.
const SLICE: Duration = Duration::from_secs(1);
const REPORTS_AFTER_TRAFFIC: usize = 2;
/// The most that records add up to in one batch, whatever the topic takes.
const BATCH_BYTES_MAX: usize = 1 << 20;

/// Dropping it abandons whatever Kafka has not acknowledged.
pub struct Producer(Arc<BaseProducer<Callbacks>>);

struct Callbacks {
    listener: Listener,
    metrics: OnceLock<ProducerMetrics>,
    /// The first error that no retry can fix.
    failure: watch::Sender<Option<Error>>,
    /// Reports are costly to read, so an idle producer reads only enough to show that it is idle.
    reports_due: AtomicUsize,
    closed: AtomicBool,
}

impl Producer {
    /// `topic` is that of the URI. `writer` may be a predecessor's, to fence it. Nothing is sent once the
    /// node's own fence closes.
    pub fn new(
        connection: &Connection,
        settings: &Settings,
        context: &Context,
        writer: Option<u64>,
        topic: &Topic,
    ) -> Result<Self> {
        // librdkafka has one limit for all topics, and those of tables are not known yet.
        let limit =
            if settings.driver.routes_to_topics() { MESSAGE_BYTES_MAX } else { topic.bytes_max() };
        let message_bytes = limit.clamp(1000, MESSAGE_BYTES_MAX).to_string();
        let batch_bytes = batch_bytes(topic).to_string();
        let report_ms = ProducerMetrics::INTERVAL.as_millis().to_string();
        let mut config = vec![
            ("acks", "all"),
            ("enable.idempotence", "true"),
            ("compression.type", &settings.compression),
            ("message.max.bytes", &message_bytes),
            ("batch.size", &batch_bytes),
            // librdkafka spins through the last millisecond of a linger. Requests still fill up
            // while earlier ones are in flight.
            ("linger.ms", "0"),
            // The budget bounds the queue, so librdkafka need not.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
            ("statistics.interval.ms", &report_ms),
        ];
        let (id, timeout, socket_timeout);
        if let Some(transactions) = &settings.transactions {
            timeout = transactions.timeout.as_millis().to_string();
            socket_timeout =
                connection.request_timeout.min(transactions.timeout).as_millis().to_string();
            id = transactions.id(&context.feed_id, writer);
            config.push(("transactional.id", &id));
            config.extend([
                ("transaction.timeout.ms", &*timeout),
                ("socket.timeout.ms", &socket_timeout),
            ]);
        } else {
            // Retry for ever, and let no record pass one that Kafka has refused.
            config.extend([("message.timeout.ms", "0"), ("enable.gapless.guarantee", "true")]);
        }
        let mut listener = connection.listener(true);
        // With transactions, Kafka itself shuts out a producer that has been replaced.
        if settings.transactions.is_none() {
            listener.relay = context.writer.as_ref().map(|own| Relay::new(own.fence.clone()));
        }
        let callbacks = Callbacks {
            listener,
            metrics: OnceLock::new(),
            failure: watch::Sender::new(None),
            reports_due: REPORTS_AFTER_TRAFFIC.into(),
            closed: false.into(),
        };
        let producer = Arc::new(connection.client::<_, BaseProducer<_>>(&config, callbacks)?);
        let polled = producer.clone();
        let serve = move || {
            // Callbacks run as their events come: the time only bounds how late the thread ends.
            while !polled.context().closed.load(Ordering::SeqCst) {
                polled.poll(ProducerMetrics::INTERVAL);
            }
        };
        let thread = std::thread::Builder::new().name("kafka-acks".into()).spawn(serve);
        thread.map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self(producer))
    }

    /// Learns the topic's leaders now, so that the first change does not wait for that.
    pub async fn prepare(&self, topic: &str) {
        let producer = self.0.clone();
        let topic = topic.to_owned();
        blocking(move || drop(producer.client().fetch_metadata(Some(&topic), SLICE))).await;
    }

    pub async fn topic_ids(&self, names: Vec<String>) -> KafkaResult<Vec<ffi::TopicId>> {
        let producer = self.0.clone();
        blocking(move || ffi::topic_ids(producer.client(), &names, SLICE)).await
    }

    pub fn report_to(&self, metrics: ProducerMetrics) {
        let _ = self.0.context().metrics.set(metrics);
    }

    /// Copies the message into librdkafka's queue.
    pub fn send(
        &self,
        topic: &str,
        partition: u32,
        message: &Message<'_>,
        batch: &Arc<InFlightBatch>,
    ) -> Result<()> {
        let add = |headers: OwnedHeaders, &(key, value): &(&str, &[u8])| {
            headers.insert(Header { key, value: Some(value) })
        };
        self.0.context().reports_due.store(REPORTS_AFTER_TRAFFIC, Ordering::Relaxed);
        let count = message.headers.len();
        let record = BaseRecord {
            topic,
            partition: Some(partition as i32),
            key: message.key,
            payload: message.value,
            headers: (count > 0)
                .then(|| message.headers.iter().fold(OwnedHeaders::new_with_capacity(count), add)),
            timestamp: None,
            delivery_opaque: batch.clone(),
        };
        self.0.send(record).map_err(|(error, _)| {
            let known = self.0.context().failure.borrow().clone();
            known.unwrap_or_else(|| match self.0.client().fatal_error() {
                Some((code, reason)) => failure(Some(code), &reason),
                None => refused(topic, partition as i32, &error),
            })
        })
    }

    /// Waits for an error that no retry can fix.
    pub async fn failed(&self) -> Error {
        let mut failure = self.0.context().failure.subscribe();
        let failure = failure.wait_for(Option::is_some).await.expect("we hold the sender");
        failure.clone().expect("just checked")
    }

    /// Ends the transaction that an earlier producer with our id left open, and shuts that one out.
    pub async fn fence(&self, timeout: Duration) -> Result<()> {
        self.transact("start transactions", Some(timeout), |producer| {
            producer.init_transactions(SLICE)
        })
        .await
    }

    pub fn begin(&self) -> Result<()> {
        self.0
            .begin_transaction()
            .map_err(|error| transaction_failed("begin a transaction", &error))
    }

    /// Every message of the transaction must have been acknowledged.
    pub async fn commit(&self) -> Result<()> {
        self.transact("commit a transaction", None, |producer| {
            // The last acknowledgement is still being put away, and finding it there would make
            // the commit sleep for 100 ms.
            let start = Instant::now();
            while producer.in_flight_count() > 0 && start.elapsed() < SLICE {
                std::thread::sleep(Duration::from_micros(100));
            }
            producer.commit_transaction(SLICE)
        })
        .await
    }

    /// Ends the open transaction if there is one and Kafka answers soon, so that consumers need
    /// not wait for it to time out.
    pub async fn abort(&self) {
        let _ =
            self.transact("abort", Some(SLICE), |producer| producer.abort_transaction(SLICE)).await;
    }

    /// Calls again for as long as librdkafka says that it may, which resumes the same operation.
    async fn transact(
        &self,
        what: &str,
        timeout: Option<Duration>,
        call: fn(&BaseProducer<Callbacks>) -> KafkaResult<()>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            let producer = self.0.clone();
            let Err(error) = blocking(move || call(&producer)).await else { return Ok(()) };
            let retriable = match &error {
                KafkaError::Transaction(error) => error.is_retriable(),
                other => matches!(other, KafkaError::Flush(_)),
            };
            if !retriable || timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
                return Err(transaction_failed(what, &error));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.0.context().closed.store(true, Ordering::SeqCst);
        // A record sent from now on could land after a successor's.
        if let Some(relay) = &self.0.context().listener.relay {
            relay.cut();
        }
        self.0.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}

impl Callbacks {
    fn fail(&self, error: Error) {
        self.failure.send_if_modified(|first| first.is_none() && first.replace(error).is_none());
    }
}

impl Listening for Callbacks {
    fn listener(&self) -> &Listener {
        &self.listener
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = Arc<InFlightBatch>;

    fn delivery(&self, result: &DeliveryResult<'_>, batch: Arc<InFlightBatch>) {
        use RDKafkaErrorCode::{PurgeInflight, PurgeQueue};
        match result {
            Ok(_) if batch.acknowledge() => {
                self.reports_due.store(REPORTS_AFTER_TRAFFIC, Ordering::Relaxed);
            }
            Ok(_) => {}
            // The error behind a purge comes on its own, and says more.
            Err((KafkaError::MessageProduction(PurgeQueue | PurgeInflight), _)) => {}
            Err((error, message)) => {
                self.fail(refused(message.topic(), message.partition(), error))
            }
        }
    }
}

impl ClientContext for Callbacks {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // This is the only word of a transaction that can no longer be committed.
        if facility == "TXNERR" {
            self.fail(failure(None, message));
        }
        self.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        match error.rdkafka_error_code() {
            code @ Some(Fatal | Fenced | GaplessGuarantee) => self.fail(failure(code, reason)),
            _ => self.listener.error(error, reason),
        }
    }

    fn stats_raw(&self, report: &[u8]) {
        let fewer = |due: usize| due.checked_sub(1);
        if let Some(metrics) = self.metrics.get()
            && self.reports_due.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fewer).is_ok()
            && let Ok(statistics) = serde_json::from_slice::<Statistics>(report)
        {
            metrics.observe(&statistics);
        }
    }

    fn generate_oauth_token(
        &self,
        config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.listener.generate_oauth_token(config)
    }
}

/// The most that the producer puts in one batch, given the topic of its URI.
pub fn batch_bytes(topic: &Topic) -> usize {
    topic.bytes_max().clamp(1, BATCH_BYTES_MAX)
}

fn refused(topic: &str, partition: i32, error: &KafkaError) -> Error {
    let code = error.rdkafka_error_code();
    let why = code.map_or_else(|| error.to_string(), |code| code.to_string());
    failure(code, &format!("partition {partition} of topic {topic} did not take a record: {why}"))
}

fn transaction_failed(what: &str, error: &KafkaError) -> Error {
    match error {
        KafkaError::Transaction(error) => {
            failure(Some(error.code()), &format!("cannot {what}: {error}"))
        }
        other => failure(other.rdkafka_error_code(), &format!("cannot {what}: {other}")),
    }
}

fn failure(code: Option<RDKafkaErrorCode>, reason: &str) -> Error {
    use RDKafkaErrorCode::*;
    let fenced = matches!(code, Some(Fenced | ProducerFenced | InvalidProducerEpoch))
        || reason.contains("fenced");
    match code {
        _ if fenced => Error::invalid(format!(
            "Kafka fenced this feed: another process runs it, or a transaction outlived transaction-timeout ({reason})"
        )),
        // librdkafka drops the requests that wait behind a login that fails, even for a token that
        // has only just expired. If the credentials are wrong, the next start says so.
        _ if code == Some(Authentication) || reason.contains("Local: Authentication failure") => {
            Error::restart(format!("Kafka: {reason}"))
        }
        Some(MessageTimedOut | OperationTimedOut | RequestTimedOut) | None => {
            Error::unavailable(format!("Kafka: {reason}"))
        }
        Some(_) => Error::invalid(format!("Kafka: {reason}")),
    }
}
