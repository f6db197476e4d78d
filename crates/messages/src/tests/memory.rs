//! Brokers in memory, and a sink that runs on them. The tests' clock is paused.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use spanfeed_codec::Message;
use spanfeed_core::{Budget, Error, Keyspace, Mode, Progress, Result, Span, Ts};
use spanfeed_sink::{
    self as sink, Capabilities, Context, Delivery, Options, Outbox, Receipt, Sink,
};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::options::Dialect;
use crate::settings::Settings;
use crate::sink::MessageSink;
use crate::transport::{CheckpointRecord, InFlightBatch, Topic, Transactions, Transport};

pub const DIALECT: Dialect =
    Dialect { name: "memory", tables: &["sink.own"], size_setting: "size", routing_hash: None };
pub const MESSAGE_BYTES_MAX: usize = 1 << 20;
pub const BUDGET_BYTES: usize = 8 << 20;
pub const CHECKPOINTS: &str = "checkpoints";

/// Every topic has two partitions. One whose name begins with `narrow` takes 1000 bytes at a time.
#[derive(Default)]
pub struct Brokers {
    state: Mutex<State>,
    failed: Notify,
    is_transactional: bool,
    position: Option<Progress>,
}

#[derive(Default)]
struct State {
    records: Vec<Record>,
    /// `None` while messages are acknowledged as they come.
    unacknowledged: Option<Vec<Arc<InFlightBatch>>>,
    /// Each call about transactions, with the count of records at that time.
    calls: Vec<String>,
}

#[derive(Clone)]
pub struct Record {
    pub topic: String,
    pub partition: u32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

pub struct Running {
    pub brokers: Arc<Brokers>,
    pub outbox: Outbox,
    pub capabilities: Capabilities,
    pub budget: Budget,
    pub task: JoinHandle<Result<()>>,
}

/// `file` is JSON.
pub fn options(mode: Mode, query: &str, file: &str) -> Options {
    let uri = format!("memory://?{query}").parse().unwrap();
    Options { file: Arc::new(serde_json::from_str(file).unwrap()), ..Options::new(uri, mode) }
}

/// Returns once the sink can do no more, since only then does the clock move.
pub async fn idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

pub async fn is_confirmed(receipt: &mut Receipt) -> bool {
    idle().await;
    receipt.confirmed().now_or_never() == Some(true)
}

impl Running {
    pub fn start(options: &Options, brokers: Brokers) -> Self {
        let settings = Arc::new(Settings::read(DIALECT, options).unwrap());
        let claim_check = settings.claim_check().unwrap();
        let context = Context::standalone(
            "test",
            Span::all(),
            Keyspace::raw(0),
            Delivery::Ordered,
            BUDGET_BYTES,
        );
        let brokers = Arc::new(brokers);
        let sink = Box::new(MessageSink::new(
            settings,
            claim_check,
            brokers.clone(),
            topic("own"),
            &context,
        ));
        let (outbox, inbox) = sink::channel(None);
        Self {
            brokers,
            outbox,
            capabilities: sink.capabilities(),
            budget: context.budget,
            task: tokio::spawn(sink.run(inbox)),
        }
    }

    pub fn barrier(&self, ts: u64) -> Receipt {
        self.outbox.barrier(Ts(ts), Ts(ts))
    }

    /// Waits until all up to `ts` is acknowledged.
    pub async fn flush(&self, ts: u64) {
        assert!(self.barrier(ts).confirmed().await);
    }

    pub async fn error(&mut self) -> String {
        (&mut self.task).await.unwrap().unwrap_err().to_string()
    }
}

impl Brokers {
    pub fn transactional(position: Option<Progress>) -> Self {
        Self { is_transactional: true, position, ..Self::default() }
    }

    /// In the order in which they were sent.
    pub fn records(&self) -> Vec<Record> {
        self.state().records.clone()
    }

    pub fn calls(&self) -> String {
        self.state().calls.join(" ")
    }

    /// Acknowledges nothing from now on, unless it is told to.
    pub fn stall(&self) {
        self.state().unacknowledged = Some(Vec::new());
    }

    pub fn acknowledge_newest(&self) {
        self.state().unacknowledged.as_mut().unwrap().pop().unwrap().acknowledge();
    }

    pub fn resume(&self) {
        for batch in self.state().unacknowledged.take().unwrap() {
            batch.acknowledge();
        }
    }

    pub fn fail(&self) {
        self.failed.notify_one();
    }

    fn note(&self, call: &str) {
        let mut state = self.state();
        let call = format!("{call}@{}", state.records.len());
        state.calls.push(call);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Record {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(self.value.as_ref().unwrap()).unwrap()
    }
}

fn topic(name: &str) -> Topic {
    let in_flight_bytes_max = name.starts_with("narrow").then_some(1000);
    let message_bytes_max = in_flight_bytes_max.unwrap_or(MESSAGE_BYTES_MAX);
    Topic { name: name.into(), partitions: 2, message_bytes_max, in_flight_bytes_max }
}

#[async_trait]
impl Transport for Arc<Brokers> {
    async fn open_topic(&self, name: &str) -> Result<Topic> {
        Ok(topic(name))
    }

    fn send(
        &self,
        topic: &str,
        partition: u32,
        message: &Message<'_>,
        batch: &Arc<InFlightBatch>,
    ) -> Result<()> {
        let mut state = self.state();
        state.records.push(Record {
            topic: topic.into(),
            partition,
            key: message.key.map(<[u8]>::to_vec),
            value: message.value.map(<[u8]>::to_vec),
        });
        match &mut state.unacknowledged {
            Some(unacknowledged) => unacknowledged.push(batch.clone()),
            None => _ = batch.acknowledge(),
        }
        Ok(())
    }

    async fn failed(&self) -> Error {
        self.failed.notified().await;
        Error::invalid("the brokers refuse")
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        if self.is_transactional { Some(&**self) } else { None }
    }
}

#[async_trait]
impl Transactions for Brokers {
    fn position(&self) -> Option<&Progress> {
        self.position.as_ref()
    }

    fn checkpoint_record(&self, position: &Progress) -> CheckpointRecord {
        let value = position.to_string().into();
        CheckpointRecord { topic: CHECKPOINTS.into(), key: "feed".into(), value }
    }

    fn begin(&self) -> Result<()> {
        self.note("begin");
        Ok(())
    }

    async fn commit(&self) -> Result<()> {
        self.note("commit");
        Ok(())
    }

    async fn abort(&self) {
        self.note("abort");
    }
}
