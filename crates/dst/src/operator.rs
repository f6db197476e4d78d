//! Whoever gives the commands. They go through the code behind `cli` and `redo apply`, one at a
//! time, and each is repeated until it is answered.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use spanfeed_api::Failure;
use spanfeed_api::model::{FeedRequest, ResyncRequest};
use spanfeed_node::Admin;
use spanfeed_replay::{ApplyOptions, FoundLog, apply, find_log};
use spanfeed_sink::Connectors;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::plan::{FEED, LASTING_TABLE};
use crate::process::{Host, Process};
use crate::{bucket, node};

const HOST: Host = 9;
/// The default of `redo apply`.
const APPLY_MEMORY_BYTES: usize = 128 << 20;

pub struct Operator {
    pub process: Process,
    connectors: Connectors,
    task: Option<JoinHandle<()>>,
}

#[derive(Clone)]
pub enum Command {
    Create(Box<FeedRequest>),
    /// And resume after so long.
    Pause(Duration),
    Move {
        span: u64,
        node: String,
    },
    Rebalance,
    Resign,
    Resync,
    /// It is given up if it is refused, as during the feed's first copy.
    ResyncTable,
    Remove,
    /// `redo apply`.
    Redo {
        sink_uri: String,
        data_dir: PathBuf,
        restores: bool,
    },
}

impl Operator {
    pub fn new(connectors: Connectors) -> Self {
        Self { process: Process::new(HOST, 1000), connectors, task: None }
    }

    pub fn is_idle(&self) -> bool {
        self.task.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Does nothing while it is busy.
    pub fn give(&mut self, command: Command) {
        if self.is_idle() {
            self.task = Some(self.process.runtime.spawn(command.run(self.connectors.clone())));
        }
    }

    /// Ends the command under way, as a crash would.
    pub fn crash(&mut self) {
        *self = Self::new(self.connectors.clone());
    }
}

impl Command {
    pub fn apply(sink_uri: &str, data_dir: &Path, restores: bool) -> Self {
        Self::Redo { sink_uri: sink_uri.into(), data_dir: data_dir.into(), restores }
    }

    async fn run(self, connectors: Connectors) {
        if let Self::Redo { sink_uri, data_dir, restores } = &self {
            return retry_forever(|| apply_log(&connectors, sink_uri, data_dir, *restores)).await;
        }
        let admin =
            &Admin::new(retry_forever(node::metadata).await, Default::default(), connectors);
        match &self {
            Self::Create(request) => retry_forever(|| create(admin, request)).await,
            Self::Pause(length) => {
                retry_forever(|| admin.pause(FEED)).await;
                sleep(*length).await;
                let request = Default::default();
                retry_forever(|| admin.resume(FEED, &request)).await;
            }
            Self::Move { span, node } => retry_forever(|| move_span(admin, *span, node)).await,
            Self::Rebalance => retry_forever(|| admin.rebalance(FEED)).await,
            Self::Resign => _ = retry_forever(|| admin.metadata.resign()).await,
            Self::Resync => {
                let whole = ResyncRequest::default();
                retry_forever(|| admin.resync(FEED, &whole)).await;
            }
            Self::ResyncTable => {
                let tables = vec![format!("d.{LASTING_TABLE}")];
                let request = ResyncRequest { tables, ..ResyncRequest::default() };
                if let Err(error) = admin.resync(FEED, &request).await {
                    tracing::warn!(%error, "a command failed");
                }
            }
            Self::Remove => retry_forever(|| admin.remove(FEED)).await,
            Self::Redo { .. } => {}
        }
    }
}

async fn apply_log(
    connectors: &Connectors,
    sink_uri: &str,
    data_dir: &Path,
    restores: bool,
) -> spanfeed_core::Result<()> {
    let FoundLog::Own(log) = find_log(bucket::URI.parse()?, None).await? else {
        panic!("no TiCDC writes to the bucket");
    };
    let options = ApplyOptions {
        restores,
        data_dir: Some(data_dir.into()),
        ..ApplyOptions::new(sink_uri.parse()?, APPLY_MEMORY_BYTES)
    };
    match apply(connectors, &log, &options).await {
        // It has applied all. The checker knows which tables that leaves short.
        Err(error) if error.to_string().contains("was copying then lack rows") => Ok(()),
        outcome => outcome.map(drop),
    }
}

async fn create(admin: &Admin, request: &FeedRequest) -> Result<(), Failure> {
    let plan = admin.plan_create(request).await?;
    admin.probe(&plan).await?;
    admin.store(&plan).await
}

/// The node may have died since it was chosen.
async fn move_span(admin: &Admin, span: u64, node: &str) -> Result<(), Failure> {
    match admin.move_span(FEED, span, node).await {
        Err(failure) if failure.is("ErrCaptureNotExist") => Ok(()),
        outcome => outcome,
    }
}

async fn retry_forever<T, E: Display, F: Future<Output = Result<T, E>>>(
    attempt: impl Fn() -> F,
) -> T {
    loop {
        match attempt().await {
            Ok(answer) => return answer,
            Err(error) => tracing::warn!(%error, "a command failed"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}
