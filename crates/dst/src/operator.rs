//! Whoever gives the commands. They go through the code behind `cli` and `redo apply`, one at a
//! time, and each is repeated until it is answered.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use clap::{Args, FromArgMatches};
use spanfeed::internal::{Admin, RedoArgs, redo};
use spanfeed_api::Failure;
use spanfeed_api::shapes::{FeedRequest, ResyncRequest};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::plan::FEED;
use crate::process::{Host, Process};
use crate::{bucket, node};

const HOST: Host = 9;

pub struct Operator {
    pub process: Process,
    errand: Option<JoinHandle<()>>,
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
    Remove,
    /// With the arguments of `redo`.
    Redo(Vec<String>),
}

impl Operator {
    pub fn new() -> Self {
        Self { process: Process::new(HOST, 1000), errand: None }
    }

    pub fn is_idle(&self) -> bool {
        self.errand.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Does nothing while it is busy.
    pub fn give(&mut self, command: Command) {
        if self.is_idle() {
            self.errand = Some(self.process.runtime.spawn(command.run()));
        }
    }

    /// Ends the command under way, as a crash would.
    pub fn crash(&mut self) {
        *self = Self::new();
    }
}

impl Command {
    pub fn apply(sink_uri: &str, data_dir: &Path, restores: bool) -> Self {
        let data_dir = data_dir.to_string_lossy();
        let args = [
            "redo",
            "apply",
            "--storage",
            bucket::URI,
            "--sink-uri",
            sink_uri,
            "--data-dir",
            &data_dir,
        ];
        let until = ["--until", "latest"].into_iter().filter(|_| restores);
        Self::Redo(args.into_iter().chain(until).map(str::to_owned).collect())
    }

    async fn run(self) {
        if let Self::Redo(args) = &self {
            let matches = RedoArgs::augment_args(clap::Command::new("redo")).get_matches_from(args);
            return insist(|| redo(RedoArgs::from_arg_matches(&matches).expect("they matched")))
                .await;
        }
        let admin = &Admin { metadata: insist(node::metadata).await, secrets: Default::default() };
        match &self {
            Self::Create(request) => insist(|| create(admin, request)).await,
            Self::Pause(length) => {
                insist(|| admin.pause(FEED)).await;
                sleep(*length).await;
                let request = Default::default();
                insist(|| admin.resume(FEED, &request)).await;
            }
            Self::Move { span, node } => insist(|| move_span(admin, *span, node)).await,
            Self::Rebalance => insist(|| admin.rebalance(FEED)).await,
            Self::Resign => _ = insist(|| admin.metadata.resign()).await,
            Self::Resync => {
                let whole = ResyncRequest::default();
                insist(|| admin.resync(FEED, &whole)).await;
            }
            Self::Remove => insist(|| admin.remove(FEED)).await,
            Self::Redo(_) => {}
        }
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

async fn insist<T, E: Display, F: Future<Output = Result<T, E>>>(attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(answer) => return answer,
            Err(error) => tracing::warn!(%error, "a command failed"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}
