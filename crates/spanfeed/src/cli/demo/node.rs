//! The node that runs the demo's feed, and serves the console.

use std::time::Duration;

use spanfeed_api::Failure;
use spanfeed_api::model::FeedRequest;
use spanfeed_cluster::{Etcd, Metadata, View};
use spanfeed_compat::server::ServerFile;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_node::Admin;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::cli::server;

const POLL: Duration = Duration::from_millis(50);
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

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
        let mut file = ServerFile::default();
        file.addr = Some(addr.into());
        file.etcd = etcd.into();
        let mut settings = file.validate(pd)?.node;
        settings.data_dir = Some(data_dir.path().into());
        let leave = CancellationToken::new();
        let direct = async {
            let _leave = leave.drop_guard_ref();
            let pd = settings.pd.connect().await?;
            let metadata =
                Metadata::new(Etcd::new(&pd, &settings.etcd, None)?, &settings.cluster_id);
            let admin = Admin::new(metadata, Default::default(), spanfeed_feed::connectors());
            let owner = |view: &View| Some(view.node(view.owner()?)?.address.clone());
            let address = wait(&admin, "the node did not start", owner).await?;
            script(&Self { address, admin }).await
        };
        tokio::try_join!(server::serve(&settings, leave.clone()), direct).map(drop)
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
    while started.elapsed() < WAIT_TIMEOUT {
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
