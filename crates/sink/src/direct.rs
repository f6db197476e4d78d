//! Writing to a sink outside any feed.

use std::time::Duration;

use spanfeed_core::{BatchBuilder, Budget, Error, Result, Ts};
use tokio::task::JoinSet;

use crate::writer::{Input, Outbox, Sink, channel};

/// Runs a sink for as long as it is kept, and writes one batch at a time.
pub struct DirectWriter {
    outbox: Outbox,
    budget: Budget,
    task: JoinSet<Result<()>>,
    /// For how long the writes of a process that died can still land.
    pub late_writes: Duration,
}

impl DirectWriter {
    /// For the batches. The sink should get as much again.
    pub const BUDGET_BYTES: usize = 16 << 20;

    pub fn start(sink: Box<dyn Sink>) -> Self {
        let late_writes = sink.capabilities().late_writes.unwrap_or_default();
        let (outbox, inbox) = channel(None);
        let mut task = JoinSet::new();
        task.spawn(sink.run(inbox));
        Self { outbox, budget: Budget::new(Self::BUDGET_BYTES), task, late_writes }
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
