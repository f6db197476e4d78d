//! The sink for transactional keys: one target transaction at a time, each made of whole source
//! transactions.
//!
//! Every attempt reads the feed's record at its own start ts, leaves out what that covers, and
//! writes the record again. A second writer of the record makes the attempt conflict. So a retry,
//! a restart and a process that was thought dead all apply each change once.

pub(crate) mod applied_ts;
mod group;

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use spanfeed_core::key::Readable;
use spanfeed_core::{Backoff, Budget, Change, Error, ErrorKind, Progress, Result, Span, Ts};
use spanfeed_sink::{Barrier, Capabilities, Context, Delivery, Inbox, Input, Sink};
use spanfeed_tikv::{Mutation, Transaction, is_reserved};
use tokio::time::{Instant, sleep};

use self::applied_ts::AppliedTs;
use self::group::{Group, Writes};
use crate::metrics::WriteMetrics;
use crate::target::Target;

const GROUP_BYTES_MAX: usize = 8 << 20;
/// How often a feed without changes moves its record, so that `verify` finds a recent snapshot.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::from_millis(10, 3000);
/// A conflict or two is ordinary after a restart.
const FAILURES_PER_WARNING: u32 = 4;

pub(crate) struct TxnWriter {
    target: Target,
    /// `None` if only each key's order is kept.
    applied_ts: Option<AppliedTs>,
    /// The record, as last read or written.
    position: Progress,
    /// What the record may say once the sealed writes are committed, apart from `through`.
    reached: Progress,
    /// The span last begun, and the ts up to which its changes are sealed.
    span: Span,
    through: Ts,
    /// The ts of the last change.
    open_ts: Ts,
    group: Group,
    barriers: Vec<Barrier>,
    /// A source transaction too large to hold, which is prewritten as it comes.
    large: Option<LargeTransaction>,
    /// A large transaction has failed, so all is ignored until the feed begins again.
    abandoned: bool,
    /// A refused barrier has told the feed so.
    has_refused: bool,
    committed_at: Instant,
    budget: Budget,
    metrics: WriteMetrics,
}

struct LargeTransaction {
    transaction: Transaction,
    changes: usize,
    bytes: usize,
    started: Instant,
}

impl Sink for TxnWriter {
    fn capabilities(&self) -> Capabilities {
        // A late write needs no waiting out: its start ts is older, so it conflicts.
        Capabilities {
            whole_span: self.applied_ts.is_some(),
            position: self.applied_ts.as_ref().map(|_| self.position.clone()),
            ignores_old_values: true,
            two_way: self.target.two_way,
            ..Capabilities::default()
        }
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        self.write_all(inbox).map(|ended| ended.map_err(|error| error.context("target"))).boxed()
    }
}

impl TxnWriter {
    pub async fn open(target: Target, context: &Context) -> Result<Self> {
        let span = context.span.clone();
        let atomic = target.atomic && context.delivery == Delivery::Ordered;
        let applied_ts =
            atomic.then(|| AppliedTs::new(&target.client, &context.feed_id, span.clone()));
        let position = match &applied_ts {
            Some(applied_ts) => applied_ts.read(target.client.pd().now().await?).await?,
            None => Progress::new(span.clone(), Ts::ZERO),
        };
        Ok(Self {
            target,
            applied_ts,
            reached: position.clone(),
            position,
            span,
            through: Ts::ZERO,
            open_ts: Ts::ZERO,
            group: Group::new(&context.budget),
            barriers: Vec::new(),
            large: None,
            abandoned: false,
            has_refused: false,
            committed_at: Instant::now(),
            budget: context.budget.clone(),
            metrics: WriteMetrics::new(&context.metrics),
        })
    }

    /// Takes what is queued and never waits for more: a group is only as large as the backlog.
    async fn write_all(mut self, mut inbox: Inbox) -> Result<()> {
        while let Some(first) = inbox.recv().await {
            let mut next = Some(first);
            while let Some(input) = next {
                self.take(input).await?;
                next = inbox.try_recv();
            }
            self.commit_sealed().await?;
        }
        if let Some(large) = self.large.take() {
            large.transaction.roll_back().await;
        }
        Ok(())
    }

    async fn take(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Begin(span) => {
                self.seal().await?;
                if std::mem::take(&mut self.abandoned) && !std::mem::take(&mut self.has_refused) {
                    return Err(Error::unavailable("a large transaction was not committed"));
                }
                self.reached.forward(&self.span, self.through);
                self.span = span;
                self.through = Ts::ZERO;
                self.open_ts = Ts::ZERO;
            }
            Input::Barrier(barrier) => {
                self.seal().await?;
                if self.abandoned {
                    barrier.refuse();
                    self.has_refused = true;
                } else {
                    self.through = self.through.max(barrier.through);
                    self.barriers.push(barrier);
                }
            }
            Input::Table(_) => unreachable!("only a feed of keys is given this sink"),
            Input::Changes(changes) => {
                for change in &changes {
                    self.take_change(change).await?;
                }
                self.group.account();
            }
        }
        Ok(())
    }

    async fn take_change(&mut self, change: &Change) -> Result<()> {
        if change.ts() != self.open_ts {
            self.seal().await?;
            self.open_ts = change.ts();
        }
        if self.abandoned || self.has_applied(change.key(), change.ts()) {
            return Ok(());
        }
        if is_reserved(self.target.client.keyspace(), change.key()) {
            return Err(Error::invalid(format!(
                "key \"{}\" lies where an API V1 target keeps spanfeed's own records; filter it out",
                Readable(change.key())
            )));
        }
        self.group.push(&self.target.client, change);
        if self.applied_ts.is_none() {
            self.group.seal();
        }
        let bytes_max = (self.budget.limit() / 2).min(GROUP_BYTES_MAX);
        if self.group.cost() > bytes_max {
            self.commit_sealed().await?;
        }
        if self.group.cost() > bytes_max {
            let prewritten = self.prewrite_large().await;
            self.unless_failed(prewritten).await?;
        }
        Ok(())
    }

    #[inline]
    fn has_applied(&self, key: &[u8], ts: Ts) -> bool {
        self.applied_ts.is_some() && self.position.at(key).is_some_and(|applied| ts <= applied)
    }

    /// Ends the changes of `open_ts`.
    async fn seal(&mut self) -> Result<()> {
        if self.abandoned {
            return Ok(());
        }
        if self.large.is_some() {
            let committed = self.commit_large().await;
            return self.unless_failed(committed).await;
        }
        self.group.seal();
        self.through = self.through.max(self.open_ts);
        Ok(())
    }

    /// Retries until it succeeds, and then confirms the barriers.
    async fn commit_sealed(&mut self) -> Result<()> {
        let record_due = self.applied_ts.is_some()
            && !self.barriers.is_empty()
            && self.committed_at.elapsed() >= IDLE_INTERVAL;
        if self.group.has_sealed() || record_due {
            let writes = self.group.take_sealed();
            let started = Instant::now();
            let mut failures = 0;
            while let Err(error) = self.attempt(&writes).await {
                failures += 1;
                self.count_failure(&error)?;
                if failures % FAILURES_PER_WARNING == 0 {
                    tracing::warn!(failures, cause = %error, "the target is not taking writes; retrying");
                }
                sleep(BACKOFF.delay(failures, self.open_ts.0)).await;
            }
            self.count_commit(writes.changes, writes.bytes, started);
        }
        self.barriers.drain(..).for_each(Barrier::confirm);
        Ok(())
    }

    async fn attempt(&mut self, writes: &Writes) -> Result<()> {
        let mut transaction = self.begin().await?;
        let committed = self.commit(&mut transaction, writes, self.through).await;
        if committed.is_err() {
            transaction.roll_back().await;
        }
        committed
    }

    async fn begin(&mut self) -> Result<Transaction> {
        let transaction = self.target.client.begin(self.target.concurrency * 4).await?;
        if let Some(applied_ts) = &self.applied_ts {
            let stored = applied_ts.read(transaction.start_ts()).await?;
            let mut furthest = stored.clone();
            furthest.merge(&self.position, Ts::max);
            if furthest != stored {
                return Err(Error::invalid(format!(
                    "the feed's applied-ts record has gone back from {} to {stored}, so the target may \
                     have lost changes; check it with verify",
                    self.position
                )));
            }
            self.position = stored;
        }
        Ok(transaction)
    }

    /// Commits `writes`, with a record that takes the span last begun to `through`.
    async fn commit(
        &mut self,
        transaction: &mut Transaction,
        writes: &Writes,
        through: Ts,
    ) -> Result<()> {
        let mut position = self.position.clone();
        position.merge(&self.reached, Ts::max);
        position.forward(&self.span, through);
        let mut mutations = self.unapplied(writes);
        if let Some(applied_ts) = &self.applied_ts {
            mutations.push(applied_ts.mutation(&position, transaction.start_ts()));
        }
        transaction.prewrite(mutations).await?;
        transaction.commit().await?;
        self.position = position;
        Ok(())
    }

    fn unapplied(&self, writes: &Writes) -> Vec<Mutation> {
        let wanted = writes.last.iter().filter(|(ts, write)| !self.has_applied(write.key(), *ts));
        wanted.map(|(_, write)| write.clone()).collect()
    }

    /// Sends on what the group holds, all of which has one ts.
    async fn prewrite_large(&mut self) -> Result<()> {
        self.group.seal();
        let writes = self.group.take_sealed();
        let large = match self.large.take() {
            Some(large) => large,
            None => LargeTransaction {
                transaction: self.begin().await?,
                changes: 0,
                bytes: 0,
                started: Instant::now(),
            },
        };
        let mutations = self.unapplied(&writes);
        let large = self.large.insert(large);
        large.changes += writes.changes;
        large.bytes += writes.bytes;
        large.transaction.prewrite(mutations).await
    }

    async fn commit_large(&mut self) -> Result<()> {
        self.group.seal();
        let writes = self.group.take_sealed();
        let Some(mut large) = self.large.take() else { return Ok(()) };
        if let Err(error) = self.commit(&mut large.transaction, &writes, self.open_ts).await {
            self.large = Some(large);
            return Err(error);
        }
        self.count_commit(
            large.changes + writes.changes,
            large.bytes + writes.bytes,
            large.started,
        );
        Ok(())
    }

    /// A large transaction's changes are gone once they are sent, so only the feed can try again.
    async fn unless_failed(&mut self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        if let Some(large) = self.large.take() {
            large.transaction.roll_back().await;
        }
        self.count_failure(&error)?;
        tracing::warn!(cause = %error, ts = %self.open_ts, "a large transaction failed in the target; reading it again");
        self.abandoned = true;
        Ok(())
    }

    fn count_failure(&self, error: &Error) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error.clone());
        }
        self.metrics.retries.inc();
        Ok(())
    }

    fn count_commit(&mut self, changes: usize, bytes: usize, started: Instant) {
        self.committed_at = Instant::now();
        self.metrics.duration.observe(started.elapsed().as_secs_f64());
        self.metrics.sent.add(changes, bytes, started.elapsed());
    }
}
