//! The node that runs the demo's feed, and serves the console.

use std::ffi::OsStr;
use std::time::Duration;

use clap::{Args, FromArgMatches};
use spanfeed_api::Failure;
use spanfeed_api::shapes::FeedRequest;
use spanfeed_cluster::{Etcd, Metadata, View};
use spanfeed_core::{Error, Result, Ts};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::args::PdArgs;
use crate::server;

const POLL: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Node {
    pub address: String,
    admin: Admin,
}

impl Node {
    /// Runs a node for as long as `script` takes. It reaches etcd past PD, and so past PD's faults.
    pub async fn run(
        pd: &str,
        etcd: &str,
        addr: &str,
        script: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let data_dir = tempfile::tempdir()
            .map_err(|error| Error::invalid(format!("cannot make a data directory: {error}")))?;
        let addr = format!("--addr={addr}");
        let flags = ["server", "--pd", pd, "--etcd", etcd, &addr, "--data-dir"].map(OsStr::new);
        let matches = server::Args::augment_args(clap::Command::new("server"))
            .get_matches_from(flags.into_iter().chain([data_dir.path().as_os_str()]));
        let args = server::Args::from_arg_matches(&matches).expect("they were parsed as these");
        let leave = CancellationToken::new();
        let direct = async {
            let _leave = leave.drop_guard_ref();
            let pd = pd.split(',').map(Into::into).collect();
            let pd = PdArgs { pd, ca: None, cert: None, key: None }.connect().await?;
            let admin = Admin {
                metadata: Metadata::new(Etcd::new(&pd, &[etcd.into()], None)?),
                secrets: Default::default(),
            };
            let owner = |view: &View| Some(view.node(view.owner()?)?.address.clone());
            let address = wait(&admin, "the node did not start", owner).await?;
            script(&Self { address, admin }).await
        };
        tokio::try_join!(server::embed(args, leave.clone()), direct).map(drop)
    }

    /// Creates a feed that copies, and returns once it runs.
    pub async fn create(&self, id: &str, sink_uri: String) -> Result<()> {
        let request =
            FeedRequest { changefeed_id: id.into(), sink_uri, copy: true, ..Default::default() };
        let plan = self.admin.plan_create(&request).await.map_err(as_error)?;
        self.admin.store(&plan).await.map_err(as_error)?;
        let runs = |view: &View| (view.report(&view.feed(id)?.slots[0])?.regions > 0).then_some(());
        wait(&self.admin, "the feed did not start", runs).await
    }

    /// Someone may have paused the feed in the console, so this resumes it first.
    pub async fn catch_up(&self, id: &str, ts: Ts) -> Result<()> {
        self.admin.resume(id, &Default::default()).await.map_err(as_error)?;
        let passed = |view: &View| (view.checkpoint(view.feed(id)?) >= ts).then_some(());
        wait(&self.admin, "the feed did not catch up", passed).await
    }
}

async fn wait<T>(admin: &Admin, failure: &str, find: impl Fn(&View) -> Option<T>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(found) = find(&admin.metadata.view().await?) {
            return Ok(found);
        }
        sleep(POLL).await;
    }
    Err(Error::unavailable(format!("{failure} in two minutes")))
}

fn as_error(failure: Failure) -> Error {
    Error::invalid(failure.to_string())
}
