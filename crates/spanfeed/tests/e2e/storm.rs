//! Every fault of the source at once, over mutual TLS, with the nodes' metadata in its PD.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use spanfeed_testkit::txn::state_at;
use spanfeed_testkit::workload::{KEYS, key};
use spanfeed_testkit::{
    Api, Bank, Certs, Cluster, Contents, Nodes, Options, TxnClient, Workload, until,
};
use tokio::time::{sleep, timeout};

use crate::common::BINARY;
use crate::transactions::assert_source_states;

/// The feed into the target's `DEFAULT`, which runs throughout.
const LIVE: &str = "live";
/// The feed into the keyspace of this name, which stands still while the collector tries to pass it.
const RESTING: &str = "resting";
/// Its first version is garbage from the start.
const WITNESS: &str = "witness";
const PACE: Duration = Duration::from_millis(500);

/// Two nodes on a source of three PD members and three stores, and two feeds into one target.
struct Storm {
    nodes: Nodes,
    target: Cluster,
    /// The load is on the keys up to `key(keys)`.
    keys: usize,
    /// Splits, merges and leader moves so far.
    churned: Cell<u32>,
    safepoint: Cell<u64>,
}

impl Storm {
    async fn start(mode: &str, keys: usize) -> Self {
        let secured =
            || Options { txn: mode == "txn", tls: Some(Certs::generate()), ..Options::default() };
        let (nodes, target) = tokio::join!(
            Nodes::new(BINARY, Options { pd_members: 3, stores: 3, ..secured() }),
            Cluster::start(Options { keyspaces: vec![RESTING], ..secured() })
        );
        let mut nodes = nodes.config("capture-session-ttl = 10\n[scheduler]\nsplit-regions = 2");
        nodes.source.split(key(keys / 2)).await;
        nodes.start(2).await;
        for (feed, keyspace) in [(LIVE, "DEFAULT"), (RESTING, RESTING)] {
            let uri = target.uri_with(&format!("keyspace={keyspace}"));
            nodes.create(feed, &uri, &["--mode", mode]).await;
        }
        Self { nodes, target, keys, churned: Cell::new(0), safepoint: Cell::new(0) }
    }

    /// Returns once the source is whole again, and `collected` says that it has really removed something.
    /// `work` waits for more of the load, and `garbage_below` is where the collector aims.
    async fn rage(
        &self,
        work: impl AsyncFn(),
        garbage_below: impl AsyncFn() -> u64,
        collected: impl AsyncFn() -> bool,
    ) {
        let faults = async {
            self.break_servers(work).await;
            until("the stores to remove garbage", || collected()).await;
        };
        tokio::select! {
            () = faults => {}
            never = self.churn() => match never {},
            never = self.collect(garbage_below) => match never {},
        }
    }

    /// The live feed must catch up while a store and the PD leader are both away.
    async fn break_servers(&self, work: impl AsyncFn()) {
        let (nodes, source) = (&self.nodes, &self.nodes.source);
        self.wait_for_churn().await;
        let store = source.leader_of(key(0)).await;
        source.kill_store(store).await;
        source.freeze_pd_leader().await;
        work().await;
        nodes.catch_up(LIVE).await;
        source.restart_store(store).await;
        source.restore_pd();

        self.wait_for_churn().await;
        nodes.wait_for_members().await;
        nodes.changefeed("pause", RESTING, &[]).await;
        let store = source.leader_of(key(self.keys - 1)).await;
        source.freeze_store(store).await;
        source.kill_pd_leader().await;
        work().await;
        nodes.catch_up(LIVE).await;
        source.thaw_store(store).await;
        source.restore_pd();

        self.wait_for_churn().await;
        let rested_at = nodes.checkpoint(RESTING).await;
        assert!((1..=rested_at).contains(&self.safepoint.get()), "the hold is not at {rested_at}");
        nodes.changefeed("resume", RESTING, &[]).await;
        until("the collector to go on", || async { self.safepoint.get() > rested_at }).await;
    }

    async fn wait_for_churn(&self) {
        let goal = self.churned.get() + 6;
        until("regions to change", || async { self.churned.get() >= goal }).await;
    }

    /// A step that needs a store that is away is given up.
    async fn churn(&self) -> Infallible {
        let (source, mut rng) = (&self.nodes.source, fastrand::Rng::with_seed(1));
        loop {
            let at = rng.usize(1..self.keys);
            for step in 0..3 {
                let change = async {
                    match step {
                        0 => source.split(key(at)).await,
                        1 => source.move_leader(key(at)).await,
                        _ => source.merge(key(at), key(at - 1)).await,
                    }
                };
                let done = timeout(Duration::from_secs(10), change).await.is_ok();
                self.churned.update(|count| count + u32::from(done));
                sleep(PACE).await;
            }
        }
    }

    async fn collect(&self, garbage_below: impl AsyncFn() -> u64) -> Infallible {
        loop {
            self.safepoint.set(self.nodes.source.collect_garbage(garbage_below().await).await);
            sleep(4 * PACE).await;
        }
    }

    async fn catch_up(&self) {
        tokio::join!(self.nodes.catch_up(LIVE), self.nodes.catch_up(RESTING));
    }
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn raw_feeds_lose_nothing() {
    let storm = Storm::start("raw", KEYS).await;
    let (source, client) = (&storm.nodes.source, storm.nodes.source.client());
    client.put(WITNESS, "1").await;
    client.delete(WITNESS).await;
    // A tombstone reads as a key without a TTL.
    let collected = async || client.ttl(WITNESS).await.is_none();
    assert!(!collected().await);
    let workload = Workload::start(client, 1);
    storm.rage(async || workload.advance(40).await, async || source.now().await, collected).await;

    let acknowledged = workload.stop().await;
    storm.catch_up().await;
    let held = Contents::read(client).await;
    acknowledged.assert_same(&held);
    for keyspace in ["DEFAULT", RESTING] {
        held.assert_same(&Contents::read(&storm.target.keyspace(keyspace).await).await);
    }
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn transactional_feeds_lose_nothing_and_the_replicated_bank_always_balances() {
    let storm = Storm::start("txn", 40).await;
    let (client, target) = (storm.nodes.source.txn(), &storm.target);
    let resting = target.pd().keyspace_id(RESTING).await;
    let resting = TxnClient::new(target.pd().clone(), Api::V2, resting);
    let (first, second) = (client.put(WITNESS, "1").await, client.put(WITNESS, "2").await);
    let written_at = first.commit_ts;
    let collected = async || client.get_at(WITNESS.as_bytes(), written_at).await.is_none();
    assert!(!collected().await);
    let bank = Bank::open(client, 1).await;

    let seen = RefCell::new(Vec::new());
    let audit = async {
        loop {
            Bank::audit(&resting).await;
            let snapshot = target.txn().scan().await;
            seen.borrow_mut().push(snapshot);
            sleep(PACE).await;
        }
    };
    let (work, garbage_below) = (async || bank.advance(10).await, async || bank.oldest_start_ts());
    tokio::select! {
        () = storm.rage(work, garbage_below, collected) => {}
        () = audit => {}
    }

    let history = [vec![first, second], bank.stop().await].concat();
    storm.catch_up().await;
    assert_source_states(&history, &seen.take());
    for holder in [client, target.txn(), &resting] {
        assert!(Bank::audit(holder).await);
        assert_eq!(holder.scan().await, state_at(&history, u64::MAX));
    }
}
