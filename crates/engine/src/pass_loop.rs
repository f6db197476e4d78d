//! Makes the copy, if one is due, and then runs one pass after another.

use spanfeed_core::{Result, Ts};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::context::PipelineContext;
use crate::copy::copy;
use crate::pass::Pass;
use crate::pass_planner::{PassEnd, PassPlanner};
use crate::state::State;
use crate::tables::Schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// The checkpoint is at the target ts. `overshoot` is the newest change delivered above it.
    Finished {
        overshoot: Option<Ts>,
    },
}

pub(crate) struct PassLoop {
    context: PipelineContext,
    planner: PassPlanner,
    /// Until when writes of an earlier process can land.
    late_until: Option<Instant>,
    /// No write of ours, or of an earlier process, can still be on its way.
    is_clean: bool,
}

impl PassLoop {
    pub fn new(context: PipelineContext, late_until: Option<Instant>) -> Self {
        let whole = context.barriers.durable.span();
        let planner = PassPlanner::new(whole, &context.config, &context.capabilities);
        Self { context, planner, late_until, is_clean: false }
    }

    pub async fn run(&mut self, stop: &CancellationToken) -> Result<Ending> {
        let Some(mut copied) = stop.run_until_cancelled(self.prepare()).await.transpose()? else {
            return Ok(Ending::Stopped);
        };
        loop {
            let goal = self.goal();
            let is_partial = self.planner.is_partial();
            self.context.status.diagnose(|diagnostics| diagnostics.is_subrange = is_partial);
            let span = self.planner.span().clone();
            let starting = Pass::start(&mut self.context, span, goal, copied.take());
            let Some(pass) = stop.run_until_cancelled(starting).await.transpose()? else {
                return Ok(Ending::Stopped);
            };
            self.is_clean = false;
            let outcome = pass.run(interrupt(stop, self.late_until)).await?;
            self.is_clean = outcome.is_flushed && self.late_until.is_none();

            if self.context.durable_ts() >= self.context.config.target_ts {
                return Ok(Ending::Finished { overshoot: self.context.overshoot });
            }
            if stop.is_cancelled() {
                return Ok(Ending::Stopped);
            }
            if matches!(outcome.end, PassEnd::Interrupted) {
                tracing::info!(
                    "no write from before the restart can land now; writing recent keys again"
                );
                self.end_late_writes();
            }
            let durable = &self.context.barriers.durable;
            self.planner.plan_next(outcome.end, outcome.is_mid_transaction, durable)?;
        }
    }

    /// Closes the sink's inbox. Returns whether no write can still be on its way.
    pub fn close(self) -> bool {
        self.is_clean
    }

    async fn prepare(&mut self) -> Result<Option<Schema>> {
        // A pass of transactions cannot be broken off at any moment, and a late row must not land
        // after a DDL. So these feeds wait beforehand, where a raw one writes its keys twice.
        if let Some(until) = self.late_until
            && !self.context.client.keyspace().mode().is_raw()
        {
            sleep_until(until).await;
            self.end_late_writes();
        }
        copy(&mut self.context).await
    }

    fn end_late_writes(&mut self) {
        self.late_until = None;
        self.context.barriers.lift_ceiling();
    }

    /// Where the next pass ends.
    fn goal(&self) -> Ts {
        let PipelineContext { client, clock, config, .. } = &self.context;
        let now = State::start_at(client.keyspace().mode(), clock.now());
        self.planner.goal(now, config.target_ts)
    }
}

async fn interrupt(stop: &CancellationToken, late_until: Option<Instant>) {
    match late_until {
        Some(until) => _ = stop.run_until_cancelled(sleep_until(until)).await,
        None => stop.cancelled().await,
    }
}
