//! A pipeline's life: its passes, its sink, and its checkpoint from start to stop.

use std::time::Duration;

use spanfeed_core::task::next_joined;
use spanfeed_core::{Clock, Error, ErrorKind, Mode, Progress, Result, Ts};
use spanfeed_source::Sharing;
use spanfeed_tikv::Client;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::checkpointer::Checkpointer;
use crate::config::PipelineConfig;
use crate::context::PipelineContext;
use crate::hold::Hold;
use crate::memory::Memory;
use crate::output::{Output, OutputBuilder};
use crate::pass_loop::{Ending, PassLoop};
use crate::pending_barriers::PendingBarriers;
use crate::progress::PassProgress;
use crate::state::{Checkpoints, State};
use crate::status::Status;

/// How long a feed that is told to stop waits for PD.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// One span of one feed, with all that it runs on connected and checked.
pub struct Pipeline {
    pub config: PipelineConfig,
    pub state: State,
    pub client: Client,
    pub clock: Clock,
    pub memory: Memory,
    pub status: Status,
    pub output: Output,
    pub checkpoints: Box<dyn Checkpoints>,
    /// `None` if someone else holds garbage collection for this feed.
    pub hold: Option<Hold>,
}

impl Pipeline {
    /// Runs until the target ts, `stop`, or an error. The last checkpoint is stored in any case.
    pub async fn run(self, stop: CancellationToken) -> Result<Ending> {
        let Self { config, mut state, client, clock, memory, status, output, checkpoints, hold } =
            self;
        let copy_ts = if client.keyspace().mode() == Mode::Txn { state.copy_ts } else { Ts::ZERO };
        if config.target_ts < copy_ts {
            return Err(Error::invalid(format!(
                "target-ts {} lies before the copy's snapshot at ts {copy_ts}",
                config.target_ts
            )));
        }
        state.refuse_unfinished_copy(config.target_ts)?;
        if let Some(position) = output.position() {
            resume_at(&mut state.progress, &position, copy_ts, config.target_ts);
        }

        let pd = client.pd().clone();
        let mut checkpointer =
            Checkpointer::new(pd, checkpoints, hold, status.clone(), state.clone());
        let peers = match &config.cluster {
            Some(cluster) => cluster.peers.clone(),
            None => checkpointer.subscribe(),
        };
        let passes = watch::Sender::new(PassProgress { ended: 0, start_ts: state.progress.min() });
        let span = state.progress.span();
        let flush_interval = output.flush_interval();
        let sink = OutputBuilder {
            copy_requests: &state.copy_requests,
            config: &config,
            span,
            status: &status,
            peers: &peers,
            passes: &passes,
        }
        .build(output);
        let capabilities = sink.capabilities();

        // A predecessor's write can land on top of ours. So the checkpoint stays put until that is
        // no longer possible, and then a second pass writes every key since then again.
        let may_have_late_writes = !state.clean;
        let late_until = match capabilities.late_writes {
            Some(wait) if may_have_late_writes => Some(Instant::now() + wait),
            _ => None,
        };
        let ceiling =
            if late_until.is_some() { state.progress.min().max(state.copy_ts) } else { Ts::MAX };
        status.diagnose(|diagnostics| {
            diagnostics.rate = config.rate.clone();
            diagnostics.late_until = late_until;
            diagnostics.flush_interval = capabilities.flush_interval;
        });
        checkpointer.renew().await?;
        checkpointer.save(false).await?;
        tracing::info!(checkpoint = %state.progress.min(), "feed started");

        let (outbox, inbox) = spanfeed_sink::channel(config.rate.clone());
        let mut sink_task = JoinSet::new();
        sink_task.spawn(sink.run(inbox));
        let sent = status.sent.clone();
        let context = PipelineContext {
            sharing: match &config.cluster {
                Some(cluster) => cluster.sharing.clone(),
                None => Sharing::of_one_feed(),
            },
            start_ts: state.start_ts.min(state.progress.min()),
            barriers: PendingBarriers::new(
                state.progress,
                ceiling,
                checkpointer.handle(),
                status.flushes.clone(),
            ),
            checkpointer: checkpointer.handle(),
            sink: outbox,
            overshoot: None,
            copy_requests: state.copy_requests,
            copy_plan: state.copy_plan,
            stored_plan_ts: Ts::ZERO,
            flush_interval,
            config,
            copy_ts,
            client,
            clock,
            memory,
            status,
            capabilities,
            peers,
            passes,
        };
        let mut pass_loop = PassLoop::new(context, late_until);

        // A failure beside the passes ends them as a signal does, so that streams close properly.
        let halt = stop.child_token();
        let mut failure = None;
        let ending = {
            let beside = async {
                failure = Some(tokio::select! {
                    Err(error) = checkpointer.run() => error,
                    error = sink_failure(&mut sink_task) => {
                        sent.count_error();
                        error
                    }
                });
                halt.cancel();
                std::future::pending().await
            };
            tokio::select! {
                ending = pass_loop.run(&halt) => ending,
                ending = beside => ending,
            }
        };
        let ending = failure.map_or(ending, Err);
        let clean = pass_loop.close();
        let _ = timeout(STOP_TIMEOUT, sink_task.join_next()).await;
        store_last(&mut checkpointer, ending, clean, &stop).await
    }
}

/// Moves the checkpoint up to the position that the destination itself has stored.
fn resume_at(checkpoint: &mut Progress, position: &Progress, copy_ts: Ts, target_ts: Ts) {
    // Past the target lie only a scan's newer rows, and a position among them does not show
    // that the rest are out. The last pass is made again, and the sink drops what it has.
    let position = position.map(|ts| ts.min(target_ts.previous()));
    // A position from before a snapshot belongs to a life that the copy replaces.
    let position = position.map(|ts| if ts < copy_ts { Ts::ZERO } else { ts });
    checkpoint.merge(&position, Ts::max);
}

/// A finished feed waits for its checkpoint to be stored. A stopping one does not wait long for
/// PD, since an older checkpoint costs only repeated work.
async fn store_last(
    checkpointer: &mut Checkpointer,
    ending: Result<Ending>,
    clean: bool,
    stop: &CancellationToken,
) -> Result<Ending> {
    match ending {
        Err(error) if error.kind() == ErrorKind::Lost => Err(error),
        Ok(Ending::Finished { .. }) => stop
            .run_until_cancelled(checkpointer.save(clean))
            .await
            .map_or(Ok(Ending::Stopped), |saved| saved.and(ending)),
        _ => {
            let store = async {
                checkpointer.save(clean).await?;
                checkpointer.renew().await
            };
            match timeout(STOP_TIMEOUT, store).await {
                Ok(Err(error)) if error.kind() != ErrorKind::Unavailable => ending.and(Err(error)),
                Ok(Ok(())) => ending,
                _ => {
                    tracing::warn!(
                        "PD did not answer, so the last seconds of changes will be sent again"
                    );
                    ending
                }
            }
        }
    }
}

async fn sink_failure(task: &mut JoinSet<Result<()>>) -> Error {
    match next_joined(task).await {
        Some(Err(error)) => error,
        _ => Error::unavailable("the sink stopped"),
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Span;

    use super::*;

    #[test]
    fn a_position_counts_only_above_the_checkpoint_from_the_copy_on_and_below_the_target() {
        let at = |ts| Progress::new(Span::all(), Ts(ts));
        for (checkpoint, position, copy_ts, target_ts, resumed) in [
            (10, 20, 0, 99, 20),
            (30, 20, 0, 99, 30),
            (0, 20, 25, 99, 0),
            (0, 25, 25, 99, 25),
            (10, 50, 0, 40, 39),
        ] {
            let mut checkpoint = at(checkpoint);
            resume_at(&mut checkpoint, &at(position), Ts(copy_ts), Ts(target_ts));
            assert_eq!(checkpoint, at(resumed));
        }
    }
}
