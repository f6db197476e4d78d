//! Sends what the lanes give out, and takes the answers back.

use std::time::Duration;

use futures::future::{BoxFuture, join};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use spanfeed_core::key::Readable;
use spanfeed_core::{Budget, Change, Clock, Error, ErrorKind, Lease, Op, Result, Throttle};
use spanfeed_sink::{Capabilities, Context, Inbox, Input, Sink};
use spanfeed_tikv::{Deletes, Puts, Region, StoreError, Write};
use tokio::time::{Instant, sleep_until};

use crate::lanes::{LaneId, Lanes, Work, weight};
use crate::metrics::WriteMetrics;
use crate::pending::{KeyId, Pending};
use crate::target::Target;

/// A store checks the execution limit only before a write starts. This allows for the rest of the
/// write, and for its time on the network.
const LATE_WRITE_MARGIN: Duration = spanfeed_tikv::DELIVERY_TIMEOUT;
const REGIONS_PER_LOOKUP: u16 = 256;
/// What a pair takes in a request beyond its key and value, and in the list of its keys.
const REQUEST_BYTES_PER_KEY: usize = 56;
/// A lane's failures are logged once they outlast an ordinary election, and then now and again.
const FAILURES_PER_WARNING: u32 = 16;
/// A busy or full store is asked far less often.
const BUSY_FAILURES_PER_WARNING: u32 = 6;

pub(crate) struct RawWriter {
    target: Target,
    clock: Clock,
    budget: Budget,
    pending: Pending,
    lanes: Lanes,
    calls: FuturesUnordered<BoxFuture<'static, Answer>>,
    metrics: WriteMetrics,
}

#[expect(clippy::large_enum_variant, reason = "nearly every answer is the large one")]
enum Answer {
    Located(LaneId, Result<Vec<Region>>),
    Written { lane: LaneId, region: Region, parts: [Part; 2], started: Instant, _lease: Lease },
}

/// The puts, or the deletes, of one batch. They share no key, so they can travel side by side.
#[derive(Default)]
struct Part {
    keys: Vec<KeyId>,
    bytes: usize,
    weight: usize,
    refusal: Option<StoreError>,
}

impl Sink for RawWriter {
    fn capabilities(&self) -> Capabilities {
        Capabilities { late_writes: Some(self.late_writes()), ..Capabilities::default() }
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        self.write_all(inbox).boxed()
    }
}

impl RawWriter {
    pub fn new(target: Target, clock: Clock, context: &Context) -> Self {
        Self {
            lanes: Lanes::new(target.concurrency, Instant::now()),
            target,
            clock,
            budget: context.budget.clone(),
            pending: Pending::default(),
            calls: FuturesUnordered::new(),
            metrics: WriteMetrics::new(&context.metrics),
        }
    }

    fn late_writes(&self) -> Duration {
        self.target.options.execution_limit + LATE_WRITE_MARGIN
    }

    async fn write_all(mut self, mut inbox: Inbox) -> Result<()> {
        let mut throttle = inbox.take_throttle();
        loop {
            let deadline = self.dispatch(&mut throttle, Instant::now());
            self.pending.confirm_barriers();
            tokio::select! {
                biased;
                Some(answer) = self.calls.next() => self.handle_answer(answer)?,
                input = inbox.recv() => match input {
                    Some(input) => self.handle_input(input),
                    None => return Ok(()),
                },
                () = async { sleep_until(deadline.expect("guarded")).await }, if deadline.is_some() => {}
            }
            // All that is queued goes into the same round of batches.
            while let Some(input) = inbox.try_recv() {
                self.handle_input(input);
            }
        }
    }

    fn handle_input(&mut self, input: Input) {
        match input {
            Input::Begin(_) => {}
            Input::Barrier(barrier) => self.pending.push_barrier(barrier),
            Input::Table(_) => unreachable!("only a feed of keys is given this sink"),
            Input::Changes(changes) => {
                for change in changes {
                    if let Some(key) = self.pending.push(change) {
                        self.lanes.push(key, self.pending.change(key));
                    }
                }
            }
        }
    }

    /// Starts all that can start, and returns when time alone will allow more.
    fn dispatch(&mut self, throttle: &mut Throttle, now: Instant) -> Option<Instant> {
        for key in self.pending.wake(now) {
            self.lanes.push(key, self.pending.change(key));
        }
        let next = loop {
            if let Some(until) = throttle.blocked_until(now) {
                break Some(until);
            }
            if self.budget.is_full() && !self.calls.is_empty() {
                break None;
            }
            match self.lanes.next(&self.pending, throttle, now) {
                None => break self.lanes.deadline(),
                Some(Work::Write(lane, region, keys)) => self.start_write(lane, region, keys, now),
                Some(Work::Locate(lane, span)) => {
                    let client = self.target.client.clone();
                    self.calls.push(
                        async move {
                            Answer::Located(lane, client.locate(&span, REGIONS_PER_LOOKUP).await)
                        }
                        .boxed(),
                    );
                }
            }
        };
        next.into_iter().chain(self.pending.deadline()).min()
    }

    fn start_write(&mut self, lane: LaneId, region: Region, keys: Vec<KeyId>, started: Instant) {
        let client = self.target.client.clone();
        let options = self.target.options;
        // TTLs are relative, so they are worked out anew for each attempt.
        let now_secs = self.clock.now().unix_secs();
        let mut puts = Part { keys: Vec::with_capacity(keys.len()), ..Part::default() };
        let mut deletes = Part::default();
        for &key in &keys {
            self.pending.sent(key, started);
            let change = self.pending.change(key);
            let part = if ttl(change, now_secs).is_some() { &mut puts } else { &mut deletes };
            part.keys.push(key);
            part.bytes += change.size();
            part.weight += weight(change);
        }
        let mut put = Puts::new(client.keyspace(), puts.keys.len(), puts.bytes);
        let mut delete = Deletes::new(client.keyspace(), deletes.keys.len(), deletes.bytes);
        for change in keys.iter().map(|&key| self.pending.change(key)) {
            match ttl(change, now_secs) {
                Some(ttl) => put.push(change.key(), change.value(), ttl),
                None => delete.push(change.key()),
            }
        }
        let _lease =
            self.budget.lease(puts.bytes + deletes.bytes + keys.len() * REQUEST_BYTES_PER_KEY);
        self.calls.push(Box::pin(async move {
            let send = |mut part: Part, write: Write| async {
                if !part.keys.is_empty() {
                    part.refusal = client.write(&region, write, options).await.err();
                }
                part
            };
            let parts = join(send(puts, Write::Puts(put)), send(deletes, Write::Deletes(delete)))
                .await
                .into();
            Answer::Written { lane, region, parts, started, _lease }
        }));
    }

    fn handle_answer(&mut self, answer: Answer) -> Result<()> {
        let now = Instant::now();
        match answer {
            Answer::Located(_, Err(error)) if error.kind() != ErrorKind::Unavailable => {
                return Err(error.context("target"));
            }
            Answer::Located(lane, found) => {
                let found = found.inspect_err(
                    |error| tracing::warn!(%error, "cannot look up the target's regions"),
                );
                self.lanes.located(lane, found.unwrap_or_default(), &self.pending, now);
            }
            Answer::Written { lane, region, parts, started, .. } => {
                self.metrics.duration.observe((now - started).as_secs_f64());
                let refused =
                    parts.iter().find_map(|part| Some((part.weight, part.refusal.as_ref()?)));
                let (weight, refusal) = refused.unzip();
                let failures =
                    self.lanes.answered(lane, &region, weight.unwrap_or(0), refusal, now);
                let period = match refusal {
                    Some(StoreError::ServerIsBusy(_)) => BUSY_FAILURES_PER_WARNING,
                    _ => FAILURES_PER_WARNING,
                };
                if let Some(refusal) = refusal
                    && failures > 0
                    && failures.is_multiple_of(period)
                {
                    tracing::warn!(region = region.id, failures, cause = %refusal, "the target is not taking writes; retrying");
                }
                for part in parts {
                    self.finish_part(part, started, now)?;
                }
            }
        }
        Ok(())
    }

    fn finish_part(&mut self, part: Part, started: Instant, now: Instant) -> Result<()> {
        match &part.refusal {
            None => self.metrics.sent.add(part.keys.len(), part.bytes, now - started),
            Some(refusal @ StoreError::Permanent(_)) => return Err(self.refused(&part, refusal)),
            Some(refusal @ StoreError::TooLarge) if part.keys.len() == 1 => {
                return Err(self.refused(&part, refusal));
            }
            Some(refusal) => {
                self.metrics.retries.inc();
                if matches!(refusal, StoreError::Undetermined(_)) {
                    self.metrics.sent.count_error();
                    self.pending.doubt(&part.keys, now + self.late_writes());
                }
            }
        }
        for key in part.keys {
            if self.pending.answered(key, part.refusal.is_none(), now) {
                self.lanes.push(key, self.pending.change(key));
            }
        }
        Ok(())
    }

    /// Names the likeliest culprit, since a store refuses a request as a whole.
    fn refused(&self, part: &Part, refusal: &StoreError) -> Error {
        let about_ttl = refusal.to_string().to_ascii_lowercase().contains("ttl");
        let changes = part.keys.iter().map(|&key| self.pending.change(key));
        let culprit = changes
            .max_by_key(|change| (about_ttl && change.expires_at() != 0, change.key().len()));
        let key = culprit.map(Change::key).unwrap_or_default();
        let advice = if about_ttl {
            "set storage.enable-ttl on the target"
        } else {
            "change the target, or filter the key out"
        };
        Error::invalid(format!(
            "the target refuses a write of key \"{}\": {refusal}; {advice}",
            Readable(&key[..key.len().min(256)])
        ))
    }
}

/// The TTL to put a change with, 0 for none. `None` if the key is to be deleted: that goes for an
/// expired put too, since skipping it would leave an older value in the target.
#[inline]
fn ttl(change: &Change, now_secs: u64) -> Option<u64> {
    match (change.op(), change.expires_at()) {
        (Op::Delete, _) => None,
        (Op::Put, 0) => Some(0),
        (Op::Put, expires_at) => expires_at.checked_sub(now_secs).filter(|&left| left > 0),
    }
}
