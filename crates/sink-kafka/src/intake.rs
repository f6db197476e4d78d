//! From a feed's inputs to a pipeline's steps, and the transactions of an exactly-once feed.

use std::time::Duration;

use spanfeed_core::{Change, Progress, Result, Span, Ts};
use spanfeed_schema::TableEvent;
use spanfeed_sink::{Barrier, Inbox, Input};
use tokio::time::Instant;

use crate::pipeline::{Cargo, Pipeline};
use crate::position::Place;

/// A transaction is cut at the first chance after either of these.
const TRANSACTION_BYTES: usize = 16 << 20;
const TRANSACTION_AGE: Duration = Duration::from_millis(500);

/// Knows what a feed's changes are, and what is to be sent for them.
pub trait Loader: Send + Sized {
    type Cargo: Cargo;

    /// Loads what `input` has, but for what [`Intake::admit`] turns away.
    fn load(intake: &mut Intake<Self>, input: Data) -> impl Future<Output = Result<()>> + Send;

    /// Tells consumers how far the feed is, if that is to be done.
    fn announce(
        &mut self,
        barrier: &Barrier,
        pipeline: &mut Pipeline<Self::Cargo>,
    ) -> impl Future<Output = Result<()>> + Send;
}

pub enum Data {
    Changes(Vec<Change>),
    Table(TableEvent),
}

/// Feeds a pipeline from an inbox.
pub struct Intake<L: Loader> {
    pub pipeline: Pipeline<L::Cargo>,
    pub loader: L,
    transaction: Option<Transaction>,
    /// The open transaction was old enough to be cut when the present batch came.
    is_cut_due: bool,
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
        Self { pipeline, loader, transaction, is_cut_due: false }
    }

    /// Takes what is queued and never waits for more: a batch is only as large as the backlog.
    pub async fn run(&mut self, inbox: &mut Inbox) -> Result<()> {
        while let Some(first) = inbox.recv().await {
            let (mut next, mut at_barrier) = (Some(first), false);
            while let Some(input) = next {
                at_barrier = matches!(input, Input::Barrier(_));
                match input {
                    Input::Begin(span) => self.begin(span).await,
                    Input::Changes(changes) => self.take(Data::Changes(changes)).await?,
                    Input::Table(event) => self.take(Data::Table(event)).await?,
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

    async fn take(&mut self, data: Data) -> Result<()> {
        self.is_cut_due = self.transaction.as_ref().is_some_and(Transaction::is_due);
        L::load(self, data).await
    }

    /// Makes room in a transaction for a change, a row or a DDL. False if Kafka has it already.
    #[inline]
    pub async fn admit(&mut self, key: &[u8], ts: Ts, bytes: usize) -> bool {
        let Some(transaction) = &self.transaction else { return true };
        if transaction.position.at(key).is_some_and(|stored| ts <= stored) {
            return false;
        }
        if (self.is_cut_due || transaction.bytes >= TRANSACTION_BYTES) && ts > transaction.through {
            self.cut().await;
            self.is_cut_due = false;
        }
        if let Some(transaction) = &mut self.transaction {
            transaction.extend(ts, bytes);
        }
        true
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
