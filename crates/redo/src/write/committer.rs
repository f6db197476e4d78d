//! Waits for uploads, and only then lists them in the manifest.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use spanfeed_core::task::joined;
use spanfeed_core::{Result, Span, Ts};
use spanfeed_sink::CopyPeriod;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use super::delivery_queue::DeliveryQueue;
use super::log_file::File;
use super::shared::Shared;
use crate::format::Gaps;
use crate::task::Task;

/// A flush queues behind the uploads that it covers, so it cannot miss the failure of one.
pub(super) enum CommitCommand {
    Upload(Task<Result<File>>),
    Settle(Settle),
}

/// What becomes of the files since the last of these.
pub(super) enum Settle {
    Flush(Flush),
    /// Their changes will come again.
    Discard,
}

pub(super) struct Flush {
    pub proved: Vec<(Span, Ts)>,
    pub scans: Gaps,
    pub copy_periods: Vec<CopyPeriod>,
    pub queue: Arc<DeliveryQueue>,
    pub began: Instant,
}

pub(super) struct Committer<'a> {
    shared: &'a Shared,
    uploaded: Vec<File>,
    /// The sink has something to do once the gate reaches this.
    awaited: Ts,
    /// The last barrier passes once the gate reaches this.
    proved: Ts,
}

impl<'a> Committer<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, uploaded: Vec::new(), awaited: Ts::ZERO, proved: Ts::ZERO }
    }

    pub async fn run(mut self, mut commits: UnboundedReceiver<CommitCommand>) -> Result<()> {
        let manifest_writer = &self.shared.manifest_writer;
        loop {
            let refresh_delay = self.refresh_delay();
            tokio::select! {
                commit = commits.recv() => match commit {
                    None => return Ok(()),
                    Some(CommitCommand::Upload(upload)) => self.uploaded.push(joined(upload).await?),
                    Some(CommitCommand::Settle(settle)) => {
                        match settle {
                            Settle::Flush(flush) => self.commit(flush).await?,
                            Settle::Discard => self.discard().await,
                        }
                        self.shared.settled.send_modify(|settled| *settled += 1);
                    }
                },
                Some(()) = OptionFuture::from(refresh_delay.map(sleep)) => {
                    manifest_writer.refresh().await?;
                }
            }
        }
    }

    /// When to read what the other spans have logged, if no flush does so first.
    fn refresh_delay(&self) -> Option<Duration> {
        let Shared { manifest_writer, settings, .. } = self.shared;
        if !manifest_writer.has_other_spans() {
            return None;
        }
        let gate = manifest_writer.manifest().gate();
        if gate < self.awaited {
            return Some(settings.poll_interval);
        }
        // A pass that has stopped reading flushes no more, and still waits for its barriers.
        (gate < self.proved).then(|| 2 * settings.flush_interval)
    }

    async fn commit(&mut self, flush: Flush) -> Result<()> {
        let Shared { manifest_writer, plan, metrics, context, .. } = self.shared;
        let files = std::mem::take(&mut self.uploaded);
        let checkpoint = plan.host.checkpoint();
        manifest_writer
            .commit(|manifest| {
                manifest.add_scans(&manifest_writer.span, &flush.scans);
                for &period in &flush.copy_periods {
                    manifest.add_copy_period(period);
                }
                manifest.files.extend(files.iter().map(|file| file.draft.entry.clone()));
                for (span, through) in &flush.proved {
                    manifest.logged.forward(span, *through);
                }
                manifest.applied.forward(&manifest_writer.span, checkpoint);
                manifest.finish_at(plan.target_ts);
            })
            .await?;
        metrics.flushes.observe(flush.began.elapsed().as_secs_f64());
        for (_, through) in &flush.proved {
            self.proved = self.proved.max(*through);
        }
        if self.proved >= plan.target_ts {
            self.awaited = self.awaited.max(plan.target_ts);
        }
        for file in files {
            if plan.feed.has_sink {
                self.awaited = self.awaited.max(file.draft.entry.max_ts);
                flush.queue.add(file);
            } else {
                let changes = file.draft.records as usize;
                let bytes = file.draft.bytes;
                context.metrics.sent().add(changes, bytes, flush.began.elapsed());
            }
        }
        Ok(())
    }

    async fn discard(&mut self) {
        let names: Vec<_> = self.uploaded.drain(..).map(|file| file.draft.entry.name()).collect();
        if let Err(error) = self.shared.manifest_writer.log.delete(names).await {
            tracing::warn!(%error, "files of the redo log that nothing needs are left for later");
        }
    }
}
