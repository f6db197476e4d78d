//! Real `pd-server` and `tikv-server` processes, sized for a small machine.

use std::cell::RefCell;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use crate::{Api, Options, Pd, Process, Signal, free_addr};

pub(crate) struct Servers {
    pub members: Vec<Server>,
    pub stores: Vec<Server>,
    pub dir: TempDir,
    _turn: Arc<SemaphorePermit<'static>>,
}

pub(crate) struct Server {
    pub addr: SocketAddr,
    pub process: Process,
    command: Command,
}

impl Servers {
    /// Starts the processes. The stores may not have joined yet.
    pub async fn start(programs: &Path, mut options: Options) -> Self {
        let turn = turn().await;
        // Only a test's first cluster, its source, has the turn to itself. Tests stop a target by stopping its one store.
        if Arc::strong_count(&turn) == 1 && std::env::var_os("SPANFEED_TEST_REPLICATED").is_some() {
            options.pd_members = 3;
            options.stores = options.stores.max(3);
        }
        let options = &options;
        let dir = TempDir::new().unwrap();
        let launch = |program: &str, name: String, addr, config: String| {
            let data = dir.path().join(&name);
            let file = dir.path().join(name + ".toml");
            fs::write(&file, config).unwrap();
            let mut command = Command::new(programs.join(program));
            command.arg("--config").arg(file).arg("--data-dir").arg(data).current_dir(dir.path());
            Server { addr, process: Process::spawn(&mut command), command }
        };
        let addrs: Vec<_> = (0..options.pd_members).map(|_| (free_addr(), free_addr())).collect();
        let members: Vec<_> = (0..options.pd_members)
            .map(|index| {
                launch(
                    "pd-server",
                    format!("pd{index}"),
                    addrs[index].0,
                    pd_config(options, &addrs, index),
                )
            })
            .collect();
        let endpoints: Vec<_> = members.iter().map(|member| member.addr.to_string()).collect();
        Pd::new(endpoints.clone(), options.tls.clone()).now().await;
        let stores = (0..options.stores)
            .map(|index| {
                let addr = free_addr();
                launch(
                    "tikv-server",
                    format!("tikv{index}"),
                    addr,
                    tikv_config(options, &endpoints, addr),
                )
            })
            .collect();
        Self { members, stores, dir, _turn: turn }
    }
}

impl Server {
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
    }

    /// Starts it if it is dead, and wakes it if it is frozen.
    pub fn revive(&mut self) {
        match self.process.status() {
            Some(_) => self.restart(),
            None => self.process.signal(Signal::CONT),
        }
    }
}

/// What `tikv-ctl compact --bottommost force` asks of a store. A dead or frozen one is passed over.
pub(crate) async fn compact(store: Channel, column_family: &str) {
    #[derive(prost::Message)]
    struct CompactRequest {
        #[prost(int32, tag = 1)]
        db: i32,
        #[prost(string, tag = 2)]
        cf: String,
        #[prost(uint32, tag = 5)]
        threads: u32,
        #[prost(int32, tag = 6)]
        bottommost: i32,
    }
    let request = CompactRequest { db: 1, cf: column_family.into(), threads: 1, bottommost: 1 };
    let mut store = tonic::client::Grpc::new(store);
    let path = "/debugpb.Debug/Compact".parse().unwrap();
    let call = async {
        store.ready().await.ok()?;
        store.unary(tonic::Request::new(request), path, ProstCodec::<_, ()>::default()).await.ok()
    };
    let _ = tokio::time::timeout(Duration::from_secs(5), call).await;
}

/// Limits how many tests have real servers at once. The clusters of one test, which are all started
/// from its thread, share a turn; otherwise tests with one cluster each would wait for a second for ever.
async fn turn() -> Arc<SemaphorePermit<'static>> {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2 + 2))
    });
    thread_local!(static HELD: RefCell<Weak<SemaphorePermit<'static>>> = const { RefCell::new(Weak::new()) });
    if let Some(held) = HELD.with_borrow(Weak::upgrade) {
        return held;
    }
    let turn = Arc::new(TURNS.acquire().await.unwrap());
    // A cluster that is being started beside this one may have got its turn in the meantime.
    HELD.with_borrow(Weak::upgrade).unwrap_or_else(|| {
        HELD.set(Arc::downgrade(&turn));
        turn
    })
}

/// PD neither balances nor merges by itself, so that regions stay where a test puts them.
fn pd_config(options: &Options, addrs: &[(SocketAddr, SocketAddr)], index: usize) -> String {
    let scheme = if options.tls.is_some() { "https" } else { "http" };
    let (client, peer) = addrs[index];
    let cluster: Vec<_> =
        addrs.iter().enumerate().map(|(i, (_, peer))| format!("pd{i}={scheme}://{peer}")).collect();
    format!(
        r#"name = "pd{index}"
client-urls = "{scheme}://{client}"
peer-urls = "{scheme}://{peer}"
initial-cluster = "{cluster}"
lease = 5
tick-interval = "200ms"
election-interval = "2s"
[log]
level = "warn"
[dashboard]
enable-telemetry = false
[keyspace]
pre-alloc = {keyspaces:?}
wait-region-split = false
[replication]
max-replicas = {replicas}
[schedule]
leader-schedule-limit = 0
region-schedule-limit = 0
hot-region-schedule-limit = 0
merge-schedule-limit = 0
patrol-region-interval = "100ms"
{security}"#,
        cluster = cluster.join(","),
        keyspaces = options.keyspaces,
        replicas = options.stores.min(3),
        security = security(options, "cacert-path"),
    )
}

fn tikv_config(options: &Options, pd: &[String], addr: SocketAddr) -> String {
    format!(
        r#"memory-usage-limit = "2GiB"
[log]
level = "warn"
[pd]
endpoints = {pd:?}
[server]
addr = "{addr}"
status-addr = "{status}"
grpc-concurrency = 1
grpc-compression-type = "{compression}"
[storage]
api-version = {api_version}
enable-ttl = {ttl}
reserve-space = "0MiB"
reserve-raft-space = "0MiB"
scheduler-worker-pool-size = 1
[storage.block-cache]
capacity = "64MiB"
[raftstore]
capacity = "20GiB"
apply-pool-size = 1
store-pool-size = 1
raft-base-tick-interval = "500ms"
raft-store-max-leader-lease = "4s"
pd-heartbeat-tick-interval = "2s"
pd-store-heartbeat-tick-interval = "2s"
merge-check-tick-interval = "200ms"
[rocksdb]
max-open-files = 256
[raftdb]
max-open-files = 256
[log-backup]
enable = false
[resource-control]
enabled = false
[resolved-ts]
enable = false
{cdc}{security}"#,
        cdc = options.resolved_interval.map_or(String::new(), |interval| {
            format!("[cdc]\nmin-ts-interval = \"{}ms\"\n", interval.as_millis())
        }),
        status = free_addr(),
        compression = options.compression.name(),
        api_version = if options.api == Api::V2 { 2 } else { 1 },
        ttl = options.api != Api::V1,
        security = security(options, "ca-path"),
    )
}

fn security(options: &Options, ca_key: &str) -> String {
    let table = |certs: &crate::Certs| {
        format!(
            "[security]\n{ca_key} = {:?}\ncert-path = {:?}\nkey-path = {:?}\n",
            certs.ca, certs.cert, certs.key
        )
    };
    options.tls.as_ref().map(table).unwrap_or_default()
}
