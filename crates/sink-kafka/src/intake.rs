//! From a feed's inputs to a pipeline's steps, and the transactions of an exactly-once feed.

use std::time::Duration;

use spanfeed_core::{Change, Progress, Result, Span, Ts};
use spanfeed_sink::{Barrier, Inbox, Input};
use tokio::time::Instant;

use crate::pipeline::{Cargo, Pipeline};
use crate::position::Place;

/// A transaction is cut at the first chance after either of these.
const TRANSACTION_BYTES: usize = 16 << 20;
const TRANSACTION_AGE: Duration = Duration::from_millis(500);

/// Knows what a feed's changes are, and what is to be sent for them.
pub trait Loader: Send {
    type Cargo: Cargo;

    /// Whether a change only describes others. It is never a repeat, and moves no position.
    fn is_description(_: &Change) -> bool {
        false
    }

    fn load(
        &mut self,
        change: Change,
        pipeline: &mut Pipeline<Self::Cargo>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Tells consumers how far the feed is, if that is to be done.
    fn announce(
        &mut self,
        barrier: &Barrier,
        pipeline: &mut Pipeline<Self::Cargo>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Feeds a pipeline from an inbox.
pub struct Intake<L: Loader> {
    pipeline: Pipeline<L::Cargo>,
    loader: L,
    transaction: Option<Transaction>,
}

/// The open transaction of an exactly-once feed.
struct Transaction {
    place: Place,
    /// What Kafka will hold once all earlier transactions are committed.
    position: Progress,
    /// The span last begun, and how far this transaction takes it.
    span: Span,
    through: Ts,
    bytes: usize,
    /// When it got its first change or barrier.
    since: Option<Instant>,
    barriers: Vec<Barrier>,
}

impl<L: Loader> Intake<L> {
    /// `stored` is, for exactly-once, where the position is kept and what it was.
    pub fn new(
        pipeline: Pipeline<L::Cargo>,
        loader: L,
        span: Span,
        stored: Option<(Place, Option<Progress>)>,
    ) -> Self {
        let transaction = stored.map(|(place, position)| Transaction {
            place,
            position: position.unwrap_or_else(|| Progress::new(span.clone(), Ts::ZERO)),
            span,
            through: Ts::ZERO,
            bytes: 0,
            since: None,
            barriers: Vec::new(),
        });
        Self { pipeline, loader, transaction }
    }

    /// Takes what is queued and never waits for more: a batch is only as large as the backlog.
    pub async fn run(&mut self, inbox: &mut Inbox) -> Result<()> {
        while let Some(first) = inbox.recv().await {
            let (mut next, mut at_barrier) = (Some(first), false);
            while let Some(input) = next {
                at_barrier = matches!(input, Input::Barrier(_));
                match input {
                    Input::Begin(span) => self.begin(span).await,
                    Input::Changes(changes) => self.take(changes).await?,
                    Input::Barrier(barrier) => self.pass(barrier).await?,
                }
                next = inbox.try_recv();
            }
            if at_barrier {
                self.cut().await;
            }
            self.pipeline.submit().await;
        }
        Ok(())
    }

    async fn begin(&mut self, span: Span) {
        // No timestamp is parted by a `Begin`, so what came before it is whole.
        self.cut().await;
        if let Some(transaction) = &mut self.transaction {
            (transaction.span, transaction.through) = (span, Ts::ZERO);
        }
    }

    async fn take(&mut self, changes: Vec<Change>) -> Result<()> {
        let mut due = self.transaction.as_ref().is_some_and(Transaction::is_due);
        for change in changes {
            if L::is_description(&change) {
                self.loader.load(change, &mut self.pipeline).await?;
                continue;
            }
            if let Some(transaction) = &self.transaction {
                if transaction.position.at(change.key()).is_some_and(|stored| change.ts() <= stored)
                {
                    continue;
                }
                if (due || transaction.bytes >= TRANSACTION_BYTES)
                    && change.ts() > transaction.through
                {
                    self.cut().await;
                    due = false;
                }
            }
            if let Some(transaction) = &mut self.transaction {
                transaction.extend(change.ts(), change.size());
            }
            self.loader.load(change, &mut self.pipeline).await?;
        }
        Ok(())
    }

    async fn pass(&mut self, barrier: Barrier) -> Result<()> {
        self.loader.announce(&barrier, &mut self.pipeline).await?;
        let Some(transaction) = &mut self.transaction else {
            self.pipeline.confirm(barrier).await;
            return Ok(());
        };
        // Barriers that queue up share a commit.
        transaction.extend(barrier.through, 0);
        transaction.barriers.push(barrier);
        if transaction.is_due() {
            self.cut().await;
        }
        Ok(())
    }

    /// Commits the open transaction, if any. Every change up to its `through` must be in it.
    async fn cut(&mut self) {
        let Some(transaction) = &mut self.transaction else { return };
        if transaction.since.take().is_none() {
            return;
        }
        transaction.bytes = 0;
        transaction.position.forward(&transaction.span, transaction.through);
        self.pipeline.commit(transaction.place.seal(&transaction.position)).await;
        for barrier in std::mem::take(&mut transaction.barriers) {
            self.pipeline.confirm(barrier).await;
        }
    }
}

impl Transaction {
    #[inline]
    fn extend(&mut self, through: Ts, bytes: usize) {
        self.since.get_or_insert_with(Instant::now);
        self.through = self.through.max(through);
        self.bytes += bytes;
    }

    fn is_due(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= TRANSACTION_AGE)
    }
}
