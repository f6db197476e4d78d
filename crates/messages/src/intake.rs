//! From a feed's inputs to a dispatcher, within transactions if the transport has them.

use spanfeed_core::{Change, Result, Span};
use spanfeed_schema::{DdlEvent, Row, TableAdded, TableEvent};
use spanfeed_sink::{Barrier, Inbox, Input};

use crate::pipeline::{Encoder, Pipeline};
use crate::transaction::{Event, Transaction};
use crate::transport::Transactions;

/// Decides what is sent for a feed's events, and where.
pub trait Dispatcher: Send {
    type Encoder: Encoder;

    fn dispatch(
        &mut self,
        batch: Batch,
        pipeline: &mut Pipeline<Self::Encoder>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Tells consumers how far the feed is, if that is to be done.
    fn announce(
        &mut self,
        barrier: &Barrier,
        pipeline: &mut Pipeline<Self::Encoder>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Events of one kind, in order. There may be none.
pub enum Batch {
    Changes(Vec<Change>),
    Rows(Vec<Row>),
    Ddl(Vec<DdlEvent>),
    Added(Vec<TableAdded>),
    /// The ids of physical tables.
    Dropped(Vec<i64>),
}

pub struct Intake<'a, D: Dispatcher> {
    dispatcher: D,
    pipeline: Pipeline<D::Encoder>,
    exactly_once: Option<(&'a dyn Transactions, Transaction)>,
}

impl<'a, D: Dispatcher> Intake<'a, D> {
    pub fn new(
        dispatcher: D,
        pipeline: Pipeline<D::Encoder>,
        span: Span,
        transactions: Option<&'a dyn Transactions>,
    ) -> Self {
        let exactly_once = transactions.map(|it| (it, Transaction::new(span, it.position())));
        Self { dispatcher, pipeline, exactly_once }
    }

    /// Takes what is queued and never waits for more: a batch is only as large as the backlog.
    pub async fn run(&mut self, inbox: &mut Inbox) -> Result<()> {
        while let Some(first) = inbox.recv().await {
            let mut next = Some(first);
            let mut is_at_barrier = false;
            while let Some(input) = next {
                is_at_barrier = matches!(input, Input::Barrier(_));
                self.handle(input).await?;
                next = inbox.try_recv();
            }
            if is_at_barrier {
                self.commit().await;
            }
            self.pipeline.submit().await;
        }
        Ok(())
    }

    async fn handle(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Begin(span) => {
                // No timestamp is parted by a `Begin`, so what came before it is whole.
                self.commit().await;
                if let Some((_, transaction)) = &mut self.exactly_once {
                    transaction.begin(span);
                }
                Ok(())
            }
            Input::Changes(changes) => self.take(changes, Batch::Changes).await,
            Input::Table(TableEvent::Rows(rows)) => self.take(rows, Batch::Rows).await,
            Input::Table(TableEvent::Ddl(event)) => self.take(vec![*event], Batch::Ddl).await,
            Input::Table(TableEvent::Added(tables)) => {
                self.dispatcher.dispatch(Batch::Added(tables), &mut self.pipeline).await
            }
            Input::Table(TableEvent::Dropped(ids)) => {
                self.dispatcher.dispatch(Batch::Dropped(ids), &mut self.pipeline).await
            }
            Input::Barrier(barrier) => self.take_barrier(barrier).await,
        }
    }

    async fn take<E: Event>(
        &mut self,
        mut events: Vec<E>,
        batch: fn(Vec<E>) -> Batch,
    ) -> Result<()> {
        loop {
            let after_commit = match &mut self.exactly_once {
                Some((_, transaction)) => transaction.admit(&mut events),
                None => Vec::new(),
            };
            self.dispatcher.dispatch(batch(events), &mut self.pipeline).await?;
            if after_commit.is_empty() {
                return Ok(());
            }
            self.commit().await;
            events = after_commit;
        }
    }

    async fn take_barrier(&mut self, barrier: Barrier) -> Result<()> {
        self.dispatcher.announce(&barrier, &mut self.pipeline).await?;
        let Some((_, transaction)) = &mut self.exactly_once else {
            self.pipeline.confirm(barrier).await;
            return Ok(());
        };
        transaction.hold(barrier);
        if transaction.is_old() {
            self.commit().await;
        }
        Ok(())
    }

    /// Commits the open transaction, if any.
    async fn commit(&mut self) {
        let Some((transactions, transaction)) = &mut self.exactly_once else { return };
        let Some((position, barriers)) = transaction.end() else { return };
        self.pipeline.commit(transactions.checkpoint_record(position)).await;
        for barrier in barriers {
            self.pipeline.confirm(barrier).await;
        }
    }
}
