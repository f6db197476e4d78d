//! A machine that runs a node: all of `spanfeed server` but its HTTP API.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use spanfeed_api::metrics::NodeMetrics;
use spanfeed_cluster::{Config, Etcd, Member, Metadata, Policy};
use spanfeed_core::{Budget, Lease, Result};
use spanfeed_engine::Spill;
use spanfeed_node::{Shares, Worker};
use spanfeed_sink::Connectors;
use spanfeed_tikv::{Network, Pd};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::ambient::now_ms;
use crate::net::Service;
use crate::plan::{Plan, pick};
use crate::process::{Host, Process};

const DISK_BYTES: usize = 1 << 30;

pub struct Node {
    host: Host,
    spill: Spill,
    connectors: Connectors,
    running: Option<Running>,
    /// When it is started again, if it is dead or dies.
    pub down_until_ms: u64,
    /// When it thaws, if it is frozen.
    pub frozen_until_ms: Option<u64>,
    /// What something else takes of the disk, and until when.
    pub disk_filler: Option<(Lease, u64)>,
}

struct Running {
    process: Process,
    main: JoinHandle<()>,
    stop: CancellationToken,
}

pub async fn metadata() -> Result<Metadata> {
    let pd = Pd::connect(&[Service::Source.addr().to_string()], Network::shared(None)).await?;
    // Three members, which share one store.
    let members = [1, 2, 3].map(|port| format!("{}:{port}", Service::Etcd.addr().ip()));
    Ok(Metadata::new(Etcd::new(&pd, &members, None)?, spanfeed_cluster::DEFAULT_CLUSTER))
}

impl Node {
    pub fn new(host: Host, directory: PathBuf, connectors: Connectors) -> Self {
        std::fs::create_dir(&directory).expect("the scratch folder can be written");
        let spill = Spill { directory, disk: Budget::new(DISK_BYTES) };
        Self {
            host,
            spill,
            connectors,
            running: None,
            down_until_ms: 0,
            frozen_until_ms: None,
            disk_filler: None,
        }
    }

    pub fn step(&mut self, plan: &Plan, rng: &mut Rng) {
        let now = now_ms();
        self.disk_filler.take_if(|(_, until_ms)| *until_ms <= now);
        self.running.take_if(|running| running.main.is_finished());
        match (&mut self.running, self.frozen_until_ms) {
            (None, _) if self.down_until_ms <= now => self.start(plan, rng),
            (Some(running), None) => running.process.step(),
            (Some(running), Some(until_ms)) if until_ms <= now => {
                self.frozen_until_ms = None;
                running.process.thaw();
            }
            _ => {}
        }
    }

    pub fn crash(&mut self) {
        self.running = None;
    }

    pub fn signal(&self) {
        if let Some(running) = &self.running {
            running.stop.cancel();
        }
    }

    pub fn fill_disk(&mut self, free_bytes: usize, until_ms: u64) {
        self.disk_filler = None;
        self.disk_filler = Some((self.spill.disk.lease(DISK_BYTES - free_bytes), until_ms));
    }

    /// With their lengths, oldest first.
    pub fn spill_files(&self) -> Vec<(PathBuf, u64)> {
        let entries = std::fs::read_dir(&self.spill.directory).into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.filter_map(|it| Some((it.path(), it.metadata().ok()?.len()))).collect();
        files.sort();
        files
    }

    /// What the node has counted against `--disk`.
    pub fn counted_bytes(&self) -> usize {
        self.spill.disk.used() - self.disk_filler.as_ref().map_or(0, |(lease, _)| lease.bytes())
    }

    fn start(&mut self, plan: &Plan, rng: &mut Rng) {
        // Far worse than any quartz, and within what the fence's margin is meant for.
        let process = Process::new(self.host, pick(rng, [970, 1000, 1000, 1030]));
        let stop = CancellationToken::new();
        let lease = Duration::from_secs(plan.lease_secs);
        let policy = Policy { split_regions: pick(rng, [2, 4, 8]), hot_load: pick(rng, [5, 1000]) };
        let shares = Shares::new(plan.memory_bytes, self.spill.clone());
        let serve = serve(
            format!("node-{}", self.host),
            lease,
            policy,
            shares,
            self.connectors.clone(),
            stop.clone(),
        );
        let main = process.runtime.spawn(async {
            if let Err(error) = serve.await {
                tracing::warn!(%error, "cannot join; the supervisor will start the node again");
            }
        });
        self.running = Some(Running { process, main, stop });
        self.frozen_until_ms = None;
        self.down_until_ms = now_ms() + 1000;
    }
}

async fn serve(
    address: String,
    lease: Duration,
    policy: Policy,
    shares: Arc<Shares>,
    connectors: Connectors,
    stop: CancellationToken,
) -> Result<()> {
    let metrics = Arc::new(NodeMetrics::new(address.clone(), String::new()));
    let config = Config {
        address,
        release: String::new(),
        lease,
        gc_ttl: Duration::from_secs(86_400),
        zone: None,
        policy,
        schedule_seconds: metrics.schedule_seconds.clone(),
    };
    let metadata = metadata().await?;
    let worker =
        Worker::new(metadata.etcd().pd().clone(), shares, metrics, String::new(), connectors);
    Member::join(metadata, config).await?.run(Arc::new(worker), &stop).await;
    Ok(())
}
