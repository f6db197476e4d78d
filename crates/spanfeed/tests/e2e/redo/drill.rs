//! The disaster drill: under load and region churn everything dies, and the log alone must bring
//! the target to a state that the source had. `SPANFEED_SEEDS` sets how many times each kind runs.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use spanfeed_testkit::sim::{self, DEFAULT};
use spanfeed_testkit::txn::{Change, Committed, state_at};
use spanfeed_testkit::{Api, Bank, Nodes, Options, ms_of_ts};
use tokio::time::sleep;

use super::*;

const KEYS: usize = 40;

#[derive(Clone, Copy, Debug)]
struct Drill {
    txn: bool,
    nodes: usize,
    seed: u64,
}

/// A feed of `run`, or of the nodes.
struct Site {
    nodes: Nodes,
    feed: Option<Feed>,
}

impl Site {
    async fn announced(&self) -> u64 {
        match &self.feed {
            Some(feed) => ts_in(&feed.health().await["resolved"]),
            None => self.nodes.detail("drill").await["resolved_ts"].as_u64().unwrap(),
        }
    }

    /// Changes regions, and in a cluster spans and the owner too, with calm spells between.
    async fn churn(&self, rng: &mut Rng) {
        let source = &self.nodes.source;
        for _ in 0..rng.usize(2..5) {
            let (nth, announced) = (rng.usize(1..KEYS), self.announced().await);
            let key = workload::key(nth);
            match rng.u8(..if self.feed.is_some() { 3 } else { 5 }) {
                0 => source.split(&key).await,
                1 => source.move_leader(&key).await,
                2 => {
                    source.split(&key).await;
                    source.merge(&key, workload::key(nth - 1)).await;
                }
                3 => self.nodes.post("owner/resign", "").await,
                _ => {
                    let detail = self.nodes.detail("drill").await;
                    let tasks = detail["task_status"].as_array().unwrap();
                    if let Some(span) = tasks[0]["keyspan_ids"][0].as_u64() {
                        self.nodes
                            .move_span("drill", span, tasks[1]["capture_id"].as_str().unwrap())
                            .await;
                    }
                }
            }
            until("the log to move on", || async { self.announced().await > announced }).await;
            sleep(Duration::from_millis(rng.u64(..4000))).await;
        }
    }
}

/// Only the simulator tells a raw write's ts.
async fn write_raw(source: &sim::Cluster, mut rng: Rng, history: &mut Vec<Committed>) {
    loop {
        let key = workload::key(rng.usize(..KEYS)).into_bytes();
        let value = (rng.u8(..5) > 0).then(|| workload::value(&mut rng, 20));
        let commit_ts = match &value {
            Some(value) => source.put(DEFAULT, &key, value),
            None => source.delete(DEFAULT, &key),
        };
        history.push(Committed { commit_ts, start_ts: 0, changes: vec![Change { key, value }] });
        sleep(Duration::from_millis(10)).await;
    }
}

impl Drill {
    async fn set_up(self, log: &Log) -> (Site, Cluster) {
        let (nodes, target) = if self.txn {
            let target = crate::transactions::on(Api::V2);
            tokio::join!(
                Nodes::new(BINARY, Options { stores: 3, ..target.clone() }),
                Cluster::start(target)
            )
        } else {
            let source = sim::Config { stores: 3, seed: self.seed, ..quick() };
            tokio::join!(Nodes::simulated(BINARY, source), Cluster::simulated(quick()))
        };
        let mut nodes = nodes.config("capture-session-ttl = 600\n[scheduler]\nsplit-regions = 2");
        nodes.source.split(workload::key(KEYS / 2)).await;
        // The sink is slower than the writers, so that the disaster finds it in the middle of things.
        let flags = ["--mode", if self.txn { "txn" } else { "raw" }, "--rate-limit", "30"];
        let mut feed = None;
        if self.nodes == 0 {
            feed = Some(started(log.feed(&nodes.source, &uri(&target)).args(&flags)).await);
        } else {
            nodes.start(self.nodes).await;
            let loose = format!("{}&transaction-atomicity=none", uri(&target));
            nodes.create("drill", &loose, &[&flags[..], &[&log.flag()]].concat()).await;
        }
        (Site { nodes, feed }, target)
    }

    async fn run(self) {
        let (log, mut rng, mut history) = (Log::local(""), Rng::with_seed(self.seed), Vec::new());
        let (mut site, target) = self.set_up(&log).await;
        let source = &site.nodes.source;
        let bank = if self.txn { Some(Bank::open(source.txn(), self.seed).await) } else { None };
        let (began, writer) = (source.now().await, rng.fork());
        let live = async {
            let spreads = |detail: &Value| {
                let mut tasks = detail["task_status"].as_array().unwrap().iter();
                tasks.all(|task| task["keyspan_ids"][0].is_u64())
            };
            if self.nodes > 0 {
                site.nodes.wait_for_detail("drill", "spread", spreads).await;
            }
            until("a cut among the writes", || async {
                site.announced().await > began + (500 << 18)
            })
            .await;
            site.churn(&mut rng).await;
            site.announced().await
        };
        let announced = tokio::select! {
            announced = live => announced,
            () = async { write_raw(source.sim(), writer, &mut history).await }, if !self.txn => unreachable!(),
        };

        site.feed.iter().for_each(Feed::kill);
        site.nodes.awake().into_iter().for_each(|node| site.nodes[node].kill());
        let died_at = site.nodes.source.now().await;
        if let Some(bank) = bank {
            history = bank.stop().await;
        }
        drop(site);

        let (applied, ts) = log.apply(&target, &[]).await;
        history.sort_by_key(|write| write.commit_ts);
        let held: BTreeMap<_, _> =
            if self.txn { target.txn().scan().await } else { target.client().scan().await };
        assert!(ts >= announced, "{self:?} announced {announced}, and recovered only to {ts}");
        assert!(!held.is_empty() && held == state_at(&history, ts), "{self:?} at {ts}");
        assert_eq!(log.apply(&target, &[]).await, (0, ts));
        let lost =
            history.iter().filter(|write| (ts + 1..died_at).contains(&write.commit_ts)).count();
        let lost_ms = ms_of_ts(died_at) - ms_of_ts(ts);
        println!(
            "{self:?}: applied {applied} changes, and lost the last {lost} writes, of {lost_ms} ms"
        );
    }
}

async fn drills(txn: bool, nodes: usize) {
    let seeds = std::env::var("SPANFEED_SEEDS").map_or(3_u64, |seeds| seeds.parse().unwrap());
    let at_once = if std::env::var_os("SPANFEED_TEST_BIN").is_some() { 1 } else { 3 };
    let drill = |seed| Drill { txn, nodes, seed: 2 * seed + u64::from(nodes > 0) }.run();
    futures::stream::iter(0..seeds).for_each_concurrent(at_once, drill).await;
}

#[tokio::test]
async fn raw_on_one_node() {
    drills(false, 0).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn raw_in_a_cluster() {
    drills(false, 2).await;
}

#[tokio::test]
async fn txn_on_one_node() {
    drills(true, 0).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn txn_in_a_cluster() {
    drills(true, 2).await;
}
