//! Drives a [`CopySchedule`]: looks for the next ranges beside the stream, and paces the steps.

use spanfeed_core::task::next_joined;
use spanfeed_core::{Result, Span, Ts};
use spanfeed_tikv::Client;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::copy_pacer::CopyPacer;
use super::copy_ranges::{RANGES_MAX, choose_ranges};
use super::copy_schedule::CopySchedule;
use crate::context::PipelineContext;
use crate::copy_plan::CopyStep;

pub(super) struct CopyDriver {
    pub schedule: CopySchedule,
    pacer: CopyPacer,
    client: Client,
    search: JoinSet<Result<Vec<Span>>>,
    found: Option<Vec<Span>>,
}

impl CopyDriver {
    pub fn new(context: &PipelineContext, from: Ts) -> Self {
        let plan = context.copy_plan.clone();
        let requests = context.copy_requests.clone();
        Self {
            schedule: CopySchedule::new(plan, requests, from, context.config.target_ts),
            pacer: CopyPacer::new(context.flush_interval),
            client: context.client.clone(),
            search: JoinSet::new(),
            found: None,
        }
    }

    /// As [`CopySchedule::advance`], with a step if the sink is ready for one. It has written all up
    /// to `written_ts`, but for any table that it holds.
    pub fn advance(&mut self, resolved: Ts, is_final: bool, written_ts: Ts) -> Option<CopyStep> {
        self.pacer.note_confirmed(written_ts, Instant::now());
        if !self.schedule.wants_steps() {
            // What has been found may be of tables that are gone.
            self.search = JoinSet::new();
            self.found = None;
            return None;
        }
        let has_room = self.pacer.has_room() && self.schedule.has_room();
        let step = self.schedule.advance(resolved, is_final, || self.found.take_if(|_| has_room));
        if let Some(step) = &step {
            self.pacer.note_step(step.ts, Instant::now());
        }
        if self.search.is_empty() && self.found.is_none() && self.schedule.wants_steps() {
            let snapshot = self.client.at(self.schedule.planned_ts());
            let uncopied = self.schedule.uncopied().ranges().take(RANGES_MAX).collect();
            self.search.spawn(choose_ranges(snapshot, uncopied, self.pacer.keys));
        }
        step
    }

    /// Waits for the next ranges, or for ever if none are looked for. Safe to cancel.
    pub async fn find_ranges(&mut self) -> Result<()> {
        match next_joined(&mut self.search).await {
            Some(ranges) => self.found = Some(ranges?),
            None => std::future::pending().await,
        }
        Ok(())
    }
}
