//! One node lives through round after round of faults, and must use no more at the end than early on.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::future::join_all;
use spanfeed_testkit::kafka::{Broker, Promise, validate};
use spanfeed_testkit::workload::{KEYS, key, pairs};
use spanfeed_testkit::{Cluster, Contents, Nodes, Placed, Signal, Workload, sim, until};
use tempfile::TempDir;

use crate::common::{BINARY, let_pass};
use crate::kafka::quick;

/// The feeds that last. Those into TiKV each write the keyspace of their name, and `bulk` reads that of its name too.
const EAGER: &str = "eager";
const LOGGED: &str = "logged";
const BULK: &str = "bulk";
const KAFKA: &str = "kafka";
const FEEDS: [&str; 4] = [EAGER, LOGGED, BULK, KAFKA];

/// What is measured, and by how much it may differ in amount and in percent without having grown.
const MEASURES: [(&str, u64, u64); 11] = [
    ("resident KiB", 0, 5),
    ("descriptors", 2, 0),
    ("threads", 2, 0),
    ("tasks", 3, 0),
    ("series", 0, 2),
    ("files", 3, 0),
    ("disk KiB", 64, 0),
    ("etcd keys", 0, 0),
    ("etcd bytes", 256, 0),
    ("etcd db KiB", 32, 0),
    ("safepoints", 0, 0),
];

/// Fewer cannot tell growth from noise.
const ROUNDS_MIN: usize = 12;

type Sample = [u64; MEASURES.len()];

struct Soak {
    /// The first is never restarted. Between rounds it is alone, so that each sample finds it with the same work.
    nodes: Nodes,
    target: Cluster,
    broker: Broker,
    redo: TempDir,
    workload: Workload,
}

impl Soak {
    async fn start() -> Self {
        let split_keys = (1..4).map(|nth| key(nth * KEYS / 4).into_bytes()).collect();
        let keyspaces = vec![BULK.into()];
        let source =
            sim::Config { pd_members: 3, stores: 3, seed: 1, split_keys, keyspaces, ..quick() };
        let keyspaces = [EAGER, LOGGED, BULK].map(String::from).into();
        let (nodes, target, broker) = tokio::join!(
            Nodes::simulated(BINARY, source),
            Cluster::simulated(sim::Config { keyspaces, ..quick() }),
            Broker::start()
        );
        let mut nodes = nodes
            .config("capture-session-ttl = 10\nmemory = '16MiB'\n[scheduler]\nsplit-regions = 4");
        nodes.start(1).await;
        nodes.add();

        let redo = TempDir::new().unwrap();
        let (file, storage) = (redo.path().join("feed.toml"), redo.path().join("log"));
        let settings =
            format!("[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'", storage.display());
        fs::write(&file, settings).unwrap();
        let into = |keyspace| target.uri_with(&format!("keyspace={keyspace}&write-timeout=2s"));
        nodes.create(EAGER, &into(EAGER), &[]).await;
        nodes.create(LOGGED, &into(LOGGED), &["--config", file.to_str().unwrap()]).await;
        nodes.create(BULK, &into(BULK), &["--keyspace", BULK, "--delivery", "ordered"]).await;
        nodes.create(KAFKA, &broker.uri(KAFKA, "protocol=open-protocol"), &[]).await;
        let workload = Workload::paced(nodes.source.client(), 1, Duration::from_millis(300));
        Self { nodes, target, broker, redo, workload }
    }

    async fn round(&mut self, round: usize) {
        let passing = format!("passing-{round}");
        let uri = self.broker.uri("passing", "protocol=json&delivery-guarantee=exactly-once");
        self.nodes.create(&passing, &uri, &[]).await;
        self.nodes[1].start().await;
        self.nodes.source.sim().set_chaos(true);
        self.workload.advance(100).await;
        self.interrupt_a_sink(round).await;
        self.nodes.changefeed("pause", &passing, &[]).await;
        self.workload.advance(50).await;
        self.nodes.changefeed("resume", &passing, &[]).await;
        if round.is_multiple_of(2) {
            self.nodes[1].kill();
        } else {
            self.nodes[1].stop().await;
        }
        self.workload.advance(50).await;
        self.nodes.source.sim().set_chaos(false);
        self.nodes.wait_for_members().await;
        self.nodes.catch_up(&passing).await;
        self.nodes.changefeed("remove", &passing, &[]).await;
        self.spill(round).await;
        self.nodes.source.sim().collect_garbage(Duration::from_secs(30));
    }

    async fn interrupt_a_sink(&self, round: usize) {
        let (target, broker) = (&self.target, self.broker.process());
        let store = target.leader_of("").await;
        match round % 3 {
            0 => target.kill_store(store).await,
            1 => target.freeze_store(store).await,
            _ => broker.signal(Signal::STOP),
        }
        let_pass(target, Duration::from_secs(8)).await;
        match round % 3 {
            0 => target.restart_store(store).await,
            1 => target.thaw_store(store).await,
            _ => broker.signal(Signal::CONT),
        }
    }

    /// Gives the ordered feed a backlog larger than its sorter's memory.
    async fn spill(&self, round: usize) {
        let nodes = &self.nodes;
        let spilled =
            async || nodes.metric("spanfeed_sorter_spill_changes_sum", &["feed=\"bulk\""]).await;
        let before = spilled().await;
        nodes.changefeed("pause", BULK, &[]).await;
        nodes.wait_for_spans(BULK, "stop", <[Placed]>::is_empty).await;
        for put in pairs(round as u64, 1000, 4000) {
            nodes.source.sim().put(BULK, put.key, put.value);
        }
        nodes.changefeed("resume", BULK, &[]).await;
        until("the backlog to spill", || async { spilled().await > before }).await;
    }

    async fn catch_up(nodes: &Nodes) {
        join_all(FEEDS.map(|feed| nodes.catch_up(feed))).await;
    }

    async fn sample(&self) -> Sample {
        let (nodes, node) = (&self.nodes, &self.nodes[0]);
        for feed in FEEDS {
            nodes.wait_for_spans(feed, "be one span", |spans| spans.len() == 1).await;
        }
        Self::catch_up(nodes).await;
        let metric = async |series| node.metric(series, &[]).await.expect(series) as u64;
        let threads = fs::read_dir(format!("/proc/{}/task", node.process().pid())).unwrap().count();
        let files = [node.dir(), nodes[1].dir(), self.redo.path()].map(sizes).concat();
        let keys = nodes.etcd.read("/").await;
        [
            metric("process_resident_memory_bytes").await >> 10,
            metric("process_open_fds").await,
            threads as u64,
            metric("spanfeed_tasks").await,
            node.get("/metrics").await.body.lines().count() as u64,
            files.len() as u64,
            files.iter().sum::<u64>() >> 10,
            keys.len() as u64,
            keys.iter().map(|(key, stored)| (key.len() + stored.value.len()) as u64).sum(),
            nodes.etcd.compact().await >> 10,
            nodes.source.gc_holds().await.len() as u64,
        ]
    }

    async fn assert_nothing_is_lost(self) {
        let (source, acknowledged) = (&self.nodes.source, self.workload.stop().await);
        Self::catch_up(&self.nodes).await;
        acknowledged.assert_same(&Contents::read(source.client()).await);
        for keyspace in [EAGER, LOGGED] {
            acknowledged.assert_same(&Contents::read(&self.target.keyspace(keyspace).await).await);
        }
        spanfeed_testkit::assert_equal(
            &source.keyspace(BULK).await,
            &self.target.keyspace(BULK).await,
        )
        .await;
        validate(
            &self.broker.read(KAFKA).await,
            "open-protocol",
            &acknowledged,
            Promise::AtLeastOnce,
        );
    }
}

/// The size of everything under a folder. What is removed meanwhile is left out.
fn sizes(folder: &Path) -> Vec<u64> {
    let of = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => [vec![0], sizes(&entry.path())].concat(),
        found => Vec::from_iter(found.map(|found| found.len())),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(of).collect()
}

/// The measures whose median over the last quarter of the rounds exceeds that over the second, with both medians. The
/// first quarter fills caches and pools.
fn growth(samples: &[Sample]) -> BTreeMap<&'static str, (u64, u64)> {
    let quarter = samples.len() / 4;
    let grown = |(index, (name, amount, percent)): (usize, (&'static str, u64, u64))| {
        let [early, late] = [quarter, samples.len() - quarter].map(|first| {
            let mut values = Vec::from_iter(samples[first..][..quarter].iter().map(|it| it[index]));
            values.sort();
            values[quarter / 2]
        });
        (late > early + amount + early * percent / 100).then_some((name, (early, late)))
    };
    MEASURES.into_iter().enumerate().filter_map(grown).collect()
}

fn print_row(first: &str, cells: [String; MEASURES.len()]) {
    println!("{first:>7}{}", cells.map(|cell| format!("{cell:>13}")).concat());
}

#[tokio::test]
#[ignore = "takes half an hour, or SPANFEED_SOAK_MINUTES"]
async fn memory_descriptors_tasks_disk_and_etcd_stay_flat_and_nothing_is_lost() {
    let minutes = std::env::var("SPANFEED_SOAK_MINUTES").map_or(Ok(30), |text| text.parse());
    let length =
        Duration::from_secs(60 * minutes.expect("SPANFEED_SOAK_MINUTES is a whole number"));
    let (mut soak, began, mut samples) = (Soak::start().await, Instant::now(), Vec::new());
    print_row("seconds", MEASURES.map(|(name, ..)| name.into()));
    while began.elapsed() < length || samples.len() < ROUNDS_MIN {
        soak.round(samples.len()).await;
        let sample = soak.sample().await;
        print_row(&began.elapsed().as_secs().to_string(), sample.map(|value| value.to_string()));
        samples.push(sample);
    }
    soak.assert_nothing_is_lost().await;
    assert_eq!(growth(&samples), BTreeMap::new(), "these grew");
}

#[test]
fn a_leak_of_one_a_round_is_growth_and_a_warm_up_or_a_spike_is_not() {
    let sample = |round: u64| {
        let mut sample: Sample = [100; MEASURES.len()];
        sample[0] = 100 * round.min(3);
        sample[1] += if round == 10 { 50 } else { 0 };
        sample[3] += round;
        sample
    };
    let samples = Vec::from_iter((0..ROUNDS_MIN as u64).map(sample));
    assert_eq!(growth(&samples), [("tasks", (104, 110))].into());
}
