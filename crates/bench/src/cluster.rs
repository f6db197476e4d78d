//! What a cluster's faults cost its feeds, and what idle feeds cost it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use spanfeed_testkit::workload::key;
use spanfeed_testkit::{Client, Cluster, DEADLINE, LEASE, Nodes, Options, Placed, eventually};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::report::Figure;
use crate::sink::{Kind, Topic};
use crate::usage::{cpu_seconds, peak_mib};

const FEED: &str = "measured";
const NODES: usize = 3;
const REGIONS: usize = 6;
const PROBE_PAUSE: Duration = Duration::from_millis(10);
const IDLE_FEEDS: usize = 200;
const IDLE_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Fault {
    KillWorker,
    KillOwner,
    RollingRestart,
}

/// One node, and feeds over a key range each, to which nobody writes.
pub struct ManyFeeds {
    pub nodes: Nodes,
    _target: Cluster,
    count: usize,
    /// From the first one's creation until every checkpoint had passed the last one's.
    pub seconds: f64,
}

/// The longest that a write to any region took to reach a TiKV target, around the fault.
pub async fn interruption(binary: PathBuf, fault: Fault) -> Vec<Figure> {
    let (nodes, target) =
        tokio::join!(Nodes::new(binary, Options::default()), Cluster::start(Options::default()));
    let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
    for region in 1..REGIONS {
        nodes.source.split(key(region)).await;
    }
    nodes.start(NODES).await;
    nodes.create(FEED, &target.uri(), &[]).await;
    let done = watch::Sender::new(false);
    let mut probes = JoinSet::new();
    wait_for_spread(&nodes).await;
    for region in 0..REGIONS {
        let source = nodes.source.client().clone();
        let target = target.client().clone();
        probes.spawn(probe(source, target, key(region), done.subscribe()));
    }
    wait_for_spread(&nodes).await;

    let owner = nodes.owner().await;
    let after_kill = LEASE.as_secs_f64() + 2.0;
    let bound = match fault {
        Fault::KillWorker | Fault::KillOwner => {
            let is_owner = matches!(fault, Fault::KillOwner);
            nodes[if is_owner { owner } else { (owner + 1) % NODES }].kill();
            after_kill
        }
        Fault::RollingRestart => {
            for node in 0..NODES {
                nodes[node].stop().await;
                nodes[node].start().await;
                wait_for_spread(&nodes).await;
            }
            1.0
        }
    };
    nodes.wait_for_members().await;
    nodes.catch_up(FEED).await;
    done.send_replace(true);
    let longest = probes.join_all().await.into_iter().max().expect("there are regions");
    vec![Figure::new("longest wait for a write, s", longest.as_secs_f64(), 2).at_most(bound)]
}

pub async fn idle(binary: PathBuf, kind: Kind) -> Vec<Figure> {
    let feeds = ManyFeeds::start(binary, kind, IDLE_FEEDS).await;
    let nodes = &feeds.nodes;
    let process = nodes[0].process();
    let cpu = cpu_seconds(process);
    let writes = nodes.etcd.writes("/spanfeed/").await;
    sleep(IDLE_TIME).await;
    let cpu = cpu_seconds(process) - cpu;
    let writes = nodes.etcd.writes("/spanfeed/").await - writes;
    let seconds = IDLE_TIME.as_secs_f64();
    let peak = peak_mib(process);
    // Feeds that had stopped would cost even less.
    feeds.catch_up().await;
    vec![
        Figure::new("% of a core", 100.0 * cpu / seconds, 1).at_most(5.0),
        Figure::new("peak MiB", peak, 0).at_most(150.0),
        Figure::new("etcd writes a second", writes as f64 / seconds, 2).at_most(10.0),
    ]
}

impl ManyFeeds {
    pub async fn start(binary: PathBuf, kind: Kind, count: usize) -> Self {
        let (mut nodes, _target) = tokio::join!(
            Nodes::new(binary, Options::default()),
            Cluster::start(Options::default())
        );
        let uri = if kind == Kind::Kafka { Topic::create().await.uri() } else { _target.uri() };
        nodes.start(1).await;
        let began = Instant::now();
        for index in 0..count {
            let range =
                ["--format", "raw", "--start-key", &key(index), "--end-key", &key(index + 1)];
            nodes.create(&format!("idle-{index}"), &uri, &range).await;
        }
        let feeds = Self { nodes, _target, count, seconds: 0.0 };
        feeds.catch_up().await;
        Self { seconds: began.elapsed().as_secs_f64(), ..feeds }
    }

    async fn catch_up(&self) {
        let ts = self.nodes.source.now().await;
        eventually("every checkpoint", || async {
            let listed = self.nodes.api("changefeeds").await;
            let passed = listed.as_array().unwrap().iter();
            let count = passed.filter(|feed| feed["checkpoint_tso"].as_u64() >= Some(ts)).count();
            if count == self.count { Ok(()) } else { Err(count) }
        })
        .await;
    }
}

async fn wait_for_spread(nodes: &Nodes) {
    let on_all =
        |spans: &[Placed]| BTreeSet::from_iter(spans.iter().map(|it| it.node)).len() == NODES;
    nodes.wait_for_spans(FEED, "run on every node", on_all).await;
    nodes.catch_up(FEED).await;
}

/// Writes one key again as soon as the target shows it, and returns the longest wait.
async fn probe(
    source: Client,
    target: Client,
    key: String,
    done: watch::Receiver<bool>,
) -> Duration {
    let mut longest = Duration::ZERO;
    for serial in (0u64..).take_while(|_| !*done.borrow()) {
        source.put(&key, serial.to_string()).await;
        let acknowledged = Instant::now();
        while target.get(&key).await != Some(serial.to_string().into_bytes()) {
            assert!(acknowledged.elapsed() < DEADLINE, "{key} never became {serial}");
            sleep(PROBE_PAUSE).await;
        }
        longest = longest.max(acknowledged.elapsed());
        sleep(PROBE_PAUSE).await;
    }
    longest
}
