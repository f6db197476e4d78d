//! A transaction several times larger than `--memory`.

use spanfeed_testkit::txn::Txn;

use super::*;

const MEMORY: f64 = (4 << 20) as f64;
const KEYS: usize = 3000;

/// Prewrites 12 MB, a part at a time so that each arrives live.
async fn prewritten(source: &Cluster, feed: &Feed) -> (Txn, Vec<Change>) {
    feed.catch_up(source).await;
    let changes = many(KEYS, 4096);
    let mut txn = source.txn().begin(&changes[0].key, HOUR).await;
    for part in changes.chunks(100) {
        txn.prewrite(part).await;
    }
    feed.wait_for_metric("rows_total", KEYS as f64).await;
    assert!(feed.metric("memory_bytes").await < MEMORY);
    (txn, changes)
}

fn small_feed(source: &Cluster, target: &Cluster) -> Feed {
    txn_feed(source, &target.uri()).args(&["--memory", "4MiB"])
}

async fn assert_arrives_whole(feed: &Feed, source: &Cluster, target: &Cluster) {
    let end = source.now().await;
    let ends = [0, KEYS - 1].map(workload::key);
    eventually("the transaction", || async {
        assert!(feed.metric("memory_bytes").await < 2.0 * MEMORY);
        let (done, now) = (feed.checkpoint().await >= end, target.now().await);
        let first = target.txn().get_at(ends[0].as_bytes(), now).await;
        assert_eq!(first.is_some(), target.txn().get_at(ends[1].as_bytes(), now).await.is_some());
        if done { Ok(()) } else { Err(feed.process().stderr()) }
    })
    .await;
    assert_eq!(target.txn().locks().await, []);
    assert!(target.txn().scan().await == source.txn().scan().await);
}

#[tokio::test]
async fn its_prewrites_spill_and_it_reaches_the_target_whole() {
    let (source, target) = txn_pair().await;
    tokio::join!(source.split(workload::key(1000)), target.split(workload::key(2000)));
    let feed = started(small_feed(&source, &target)).await;
    let (mut txn, changes) = prewritten(&source, &feed).await;
    let spill_files = || std::fs::read_dir(feed.data_dir().join("spill")).unwrap().count();
    assert!(spill_files() > 0);
    txn.commit(&changes).await.unwrap();
    assert_arrives_whole(&feed, &source, &target).await;
    assert!(feed.metric("prewrites_spilled_total").await > 0.0);
    until("the spill files to go", || async { spill_files() == 0 }).await;
}

#[tokio::test]
async fn it_is_read_again_after_a_conflict_and_after_kill_9_in_its_middle() {
    let (source, target) = txn_pair().await;
    let mut feed = started(small_feed(&source, &target)).await;
    let (mut txn, changes) = prewritten(&source, &feed).await;
    // A live lock near the end keeps the sink in the middle of the transaction.
    let ours = [put(workload::key(KEYS - 2), "ours")];
    let mut blocker = target.txn().begin(&ours[0].key, HOUR).await;
    blocker.prewrite(&ours).await;
    txn.commit(&changes).await.unwrap();
    let begun_after = async |ts| {
        until("the sink's locks", || async {
            target.txn().locks().await.iter().filter(|lock| lock.lock_version > ts).count()
                > KEYS / 2
        })
        .await
    };
    begun_after(blocker.start_ts).await;
    feed.kill();
    let killed_at = target.now().await;
    feed.start().await;
    begun_after(killed_at).await;
    blocker.commit(&ours).await.unwrap();
    feed.process().wait_for_output("a large transaction failed").await;
    assert_arrives_whole(&feed, &source, &target).await;
}
