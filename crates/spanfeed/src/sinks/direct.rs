//! Writing to a TiKV target outside any feed.

use std::time::Duration;

use spanfeed_core::{BatchBuilder, Budget, Clock, Error, Result, Span, Ts};
use spanfeed_sink::{self as sink, Context, Delivery, Input, Outbox};
use spanfeed_sink_tikv::Target;
use tokio::task::JoinSet;

use super::lone_context;

/// For the batches, and as much again for the sink.
const BUDGET_BYTES: usize = 16 << 20;

pub struct Direct {
    outbox: Outbox,
    budget: Budget,
    task: JoinSet<Result<()>>,
    /// For how long the writes of a process that died can still land.
    pub late_writes: Duration,
}

impl Direct {
    pub async fn open(target: &Target, clock: Option<Clock>) -> Result<Self> {
        let (budget, keyspace) = (Budget::new(BUDGET_BYTES), target.client.keyspace());
        let context = lone_context("direct", Span::all(), keyspace, Delivery::Eager, BUDGET_BYTES);
        let context = Context { feed_id: String::new(), clock, ..context };
        let (sink, (outbox, inbox), mut task) =
            (target.open(&context).await?, sink::channel(None), JoinSet::new());
        let late_writes = sink.capabilities().late_writes.unwrap_or_default();
        task.spawn(sink.run(inbox));
        Ok(Self { outbox, budget, task, late_writes })
    }

    /// Returns once the batch is durable.
    pub async fn write(&mut self, batch: &mut BatchBuilder) -> Result<()> {
        self.outbox.send(Input::Changes(batch.finish(&self.budget)));
        if self.outbox.barrier(Ts::ZERO, Ts::ZERO).confirmed().await {
            return Ok(());
        }
        match self.task.join_next().await {
            Some(Ok(Err(error))) => Err(error),
            _ => Err(Error::unavailable("the sink stopped")),
        }
    }
}
