//! One member of a consumer group, on a thread of its own.
//!
//! Before it gives up a partition, it waits until the sink has all that it read. Otherwise its old
//! writes could land on top of the next owner's newer ones.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures::FutureExt;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message as _, Offset, TopicPartitionList};
use spanfeed_codec::Message;
use spanfeed_codec::claim::Layout;
use spanfeed_codec::keys::{self, Event};
use spanfeed_core::{Backoff, BatchBuilder, Budget, Error, Mode, Result, Span, Ts, retry};
use spanfeed_messages::{claim_not_alone, fetch_claimed};
use spanfeed_sink::{Input, Outbox, Receipt};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::offsets::{self, Offsets, check_commit_error, check_read_error, refuse_gap};
use super::upstream::{Group, Source};
use crate::ffi;
use crate::listener::{Listener, Listening};

const POLL: Duration = Duration::from_millis(100);
const BARRIER_INTERVAL: Duration = Duration::from_millis(200);
const BACKOFF: Backoff = Backoff::from_millis(500, 500);
const BATCH_COST_MAX: usize = 512 << 10;

pub struct Member {
    source: Source,
    group: Group,
    listener: Listener,
    outbox: Outbox,
    budget: Budget,
    runtime: Handle,
    stopped: watch::Receiver<bool>,
    /// Only the member's own thread locks this, from its loop or from a rebalance.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    batch: BatchBuilder,
    /// The next offset of each partition that was read since the last barrier.
    read: Offsets,
    barriers: VecDeque<(Receipt, Offsets)>,
    /// What the sink has, of the partitions that we own now.
    applied: Offsets,
    /// Whether Kafka has yet to be told of `applied`.
    uncommitted: bool,
    failure: Option<Error>,
}

/// Reads until asked to stop, then leaves the group.
pub fn read(consumer: BaseConsumer<Member>) -> Result<()> {
    let member = consumer.context();
    let topic = &member.source.topic;
    consumer
        .subscribe(&[topic])
        .map_err(|error| Error::invalid(format!("cannot read topic {topic}: {error}")))?;
    member.outbox.send(Input::Begin(Span::all()));
    let result = member.follow(&consumer);
    // What came before a bad record is applied and committed all the same.
    let committed = member.flush_and_commit(&consumer);
    result.and(committed)
}

impl Member {
    pub fn new(
        source: Source,
        group: Group,
        listener: Listener,
        outbox: Outbox,
        budget: Budget,
        stopped: watch::Receiver<bool>,
    ) -> Self {
        let runtime = Handle::current();
        Self { source, group, listener, outbox, budget, runtime, stopped, state: Mutex::default() }
    }

    fn follow(&self, consumer: &BaseConsumer<Self>) -> Result<()> {
        let mut last_barrier = Instant::now();
        while !self.is_stopped() {
            let idle = self.state().batch.is_empty();
            match consumer.poll(if idle { POLL } else { Duration::ZERO }) {
                Some(Ok(record)) => {
                    self.take(&record).map_err(|error| offsets::at_record(error, &record))?
                }
                Some(Err(error)) => check_read_error(&self.source.topic, &error)?,
                None => self.flush(&mut self.state()),
            }
            let mut state = self.state();
            if let Some(error) = state.failure.take() {
                return Err(error);
            }
            if state.batch.cost() >= BATCH_COST_MAX.min(self.budget.limit() / 8) {
                self.flush(&mut state);
            }
            if last_barrier.elapsed() >= BARRIER_INTERVAL {
                last_barrier = Instant::now();
                self.barrier(&mut state);
                state.collect(|receipt| receipt.confirmed().now_or_never())?;
                if let Some(error) = self.listener.take_commit_error() {
                    check_commit_error(&self.group.name, &error)?;
                    tracing::debug!("cannot commit offsets: {error}; trying again");
                    state.uncommitted = true;
                }
                if std::mem::take(&mut state.uncommitted) {
                    self.commit(consumer, &state.applied, CommitMode::Async)?;
                }
            }
            if self.budget.is_full() {
                self.flush(&mut state);
                self.unless_stopped(self.budget.room());
            }
        }
        Ok(())
    }

    fn take(&self, record: &BorrowedMessage<'_>) -> Result<()> {
        let message =
            Message { key: record.key(), value: record.payload(), headers: ffi::headers(record) };
        let protocol = self.source.protocol.unwrap_or_else(|| keys::protocol_of(&message));
        let mut state = self.state();
        let mut claims = Vec::new();
        let mut events = 0;
        // A resolved message drops nothing here: several feeds may share the topic.
        let mut other_mode = false;
        let mut apply = |event: Event<'_>, claims: &mut Vec<String>| match event {
            Event::Change(change) if (change.start_ts == Ts::ZERO) != self.source.mode.is_raw() => {
                other_mode = true
            }
            Event::Change(change) => state.batch.push(change),
            Event::Resolved(_) => {}
            Event::Claim(location) => claims.push(location.to_owned()),
        };
        protocol.decode(&message, |event| {
            events += 1;
            apply(event, &mut claims);
        })?;
        if events == 1
            && let Some(location) = claims.pop()
        {
            let Some(object) =
                self.unless_stopped(fetch_claimed(self.source.store.as_ref(), &location))
            else {
                return Ok(());
            };
            Layout::of(&location)
                .decode(protocol, &message, &object?, |event| apply(event, &mut claims))?;
        }
        if other_mode {
            let wanted = if self.source.mode.is_raw() { Mode::Txn } else { Mode::Raw };
            return Err(Error::invalid(format!(
                "it comes from a {wanted} feed: consume it with --mode {wanted}"
            )));
        }
        if !claims.is_empty() {
            return Err(claim_not_alone());
        }
        state.read.insert(record.partition(), record.offset() + 1);
        Ok(())
    }

    fn flush(&self, state: &mut State) {
        if !state.batch.is_empty() {
            self.outbox.send(Input::Changes(state.batch.finish(&self.budget)));
        }
    }

    fn barrier(&self, state: &mut State) {
        self.flush(state);
        if !state.read.is_empty() {
            // Partitions share no order, so no ts is complete.
            let receipt = self.outbox.barrier(Ts::ZERO, Ts::ZERO);
            state.barriers.push_back((receipt, std::mem::take(&mut state.read)));
        }
    }

    /// Waits until the sink has all that was read, and commits that.
    fn flush_and_commit(&self, consumer: &BaseConsumer<Self>) -> Result<()> {
        let mut state = self.state();
        self.barrier(&mut state);
        let result = state.collect(|receipt| Some(self.runtime.block_on(receipt.confirmed())));
        let applied = std::mem::take(&mut state.applied);
        drop(state);
        let committed = self.commit(consumer, &applied, CommitMode::Sync);
        result.and(committed)
    }

    fn commit(
        &self,
        consumer: &BaseConsumer<Self>,
        next: &Offsets,
        mode: CommitMode,
    ) -> Result<()> {
        let each = next.iter().map(|(&partition, &offset)| (partition, Offset::Offset(offset)));
        let list = offsets::list(&self.source.topic, each);
        let send = |list| match mode {
            CommitMode::Sync => consumer.commit(&list, mode),
            CommitMode::Async => ffi::commit_later(consumer.client(), &list),
        };
        if !next.is_empty()
            && let Err(error) = list.and_then(send)
        {
            check_commit_error(&self.group.name, &error)?;
            tracing::warn!("cannot commit offsets, so some changes may be applied again: {error}");
        }
        Ok(())
    }

    /// Starts each partition where the group got to, or else at its oldest record.
    fn assign(&self, consumer: &BaseConsumer<Self>, partitions: &TopicPartitionList) -> Result<()> {
        let topic = &self.source.topic;
        let numbers = Vec::from_iter(partitions.elements().iter().map(|each| each.partition()));
        let attempt = || {
            let starts = offsets::starts(consumer, topic, &numbers, 50 * POLL);
            std::future::ready(starts.or_else(|error| {
                check_read_error(topic, &error)?;
                Err(Error::unavailable(format!("cannot read the group's offsets: {error}")))
            }))
        };
        let warn = |error: &Error| tracing::warn!(%error, "trying again");
        let starts = self.unless_stopped(retry(BACKOFF, Duration::MAX, attempt, warn));
        let starts = starts.transpose()?.unwrap_or_default();
        if !self.group.allows_gap {
            refuse_gap(topic, &self.group.name, &starts)?;
        }
        // A partition that stays idle needs an offset too, or it would seem to have a gap later.
        let mut state = self.state();
        state.applied.extend(starts.iter().map(|start| (start.partition, start.offset)));
        state.uncommitted = true;
        drop(state);
        tracing::info!(partitions = ?numbers, "partitions assigned");
        offsets::assignment(topic, &starts)
            .and_then(|list| consumer.assign(&list))
            .map_err(rebalance_failed)
    }

    fn is_stopped(&self) -> bool {
        *self.stopped.borrow() || self.stopped.has_changed().is_err()
    }

    fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut stopped = self.stopped.clone();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = stopped.wait_for(|stopped| *stopped) => None,
                done = work => Some(done),
            }
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic under this lock")
    }
}

fn rebalance_failed(error: KafkaError) -> Error {
    Error::invalid(format!("cannot follow the consumer group: {error}"))
}

impl State {
    /// Passes the barriers that `answer` has an answer for.
    fn collect(&mut self, answer: impl Fn(&mut Receipt) -> Option<bool>) -> Result<()> {
        while let Some(confirmed) =
            self.barriers.front_mut().and_then(|(receipt, _)| answer(receipt))
        {
            if !confirmed {
                self.barriers.clear();
                return Err(Error::unavailable("the sink stopped"));
            }
            self.applied
                .extend(self.barriers.pop_front().into_iter().flat_map(|(_, offsets)| offsets));
            self.uncommitted = true;
        }
        Ok(())
    }
}

impl ConsumerContext for Member {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let result = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            // librdkafka waits for an answer, even after a failure.
            self.assign(consumer, partitions).inspect_err(|_| drop(consumer.unassign()))
        } else {
            self.flush_and_commit(consumer).and(consumer.unassign().map_err(rebalance_failed))
        };
        if let Err(error) = result {
            self.state().failure.get_or_insert(error);
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        self.listener.commit_callback(result, offsets);
    }
}

impl Listening for Member {
    fn listener(&self) -> &Listener {
        &self.listener
    }
}

impl ClientContext for Member {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }

    fn generate_oauth_token(
        &self,
        config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.listener.generate_oauth_token(config)
    }
}
