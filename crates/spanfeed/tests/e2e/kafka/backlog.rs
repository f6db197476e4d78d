//! Backlogs and copies that are larger than the feed's memory, and than its disk.

use futures::future::join_all;
use spanfeed_testkit::until;

use super::*;

const OPEN: &str = "open-protocol";
const KEYS: usize = 24_000;

/// About 24 MiB in 24 regions, with timestamps that interleave across them.
async fn large_source() -> Cluster {
    let split_keys = (1..24).map(|part| workload::key(part * KEYS / 24).into()).collect();
    let source = Cluster::simulated(sim::Config { split_keys, ..quick() }).await;
    let pairs: Vec<_> = workload::pairs(7, KEYS, 1000).collect();
    for round in 0..100 {
        source.sim().batch_put(
            sim::DEFAULT,
            pairs.iter().skip(round).step_by(100).map(|put| (&put.key, &put.value)),
        );
    }
    source
}

async fn judge_large(
    broker: &Broker,
    topic: &str,
    protocol: &str,
    source: &Cluster,
) -> Vec<Record> {
    let records = broker.read(topic).await;
    validate(
        &records,
        protocol,
        &Contents::read_values(source.client()).await,
        Promise::ExactlyOnce,
    );
    records
}

/// Whether timestamps never fall within a partition.
fn is_in_order(records: &[Record], protocol: &str) -> bool {
    let stamps = |record: &Record| {
        Vec::from_iter(record.changes(protocol).iter().map(|each| (record.partition, each.ts)))
    };
    records.iter().flat_map(stamps).is_sorted()
}

#[tokio::test]
async fn a_backlog_beyond_memory_spills_and_leaves_in_order() {
    let (broker, source) = tokio::join!(Broker::shared(), large_source());
    let topic = broker.topic("spill");
    let uri = broker.uri(&topic, "protocol=raw&resolved-messages=true");
    drain(&source, &uri, &["--memory", "4MiB"]).await.assert_code(0);
    assert!(is_in_order(&judge_large(broker, &topic, "raw", &source).await, "raw"));
}

#[tokio::test]
async fn a_backlog_beyond_the_disk_goes_by_subranges_unless_resolved_messages_forbid_it() {
    let (broker, source) = tokio::join!(Broker::shared(), large_source());
    let (topic, flags) = (broker.topic("subranges"), ["--memory", "4MiB", "--disk", "8MiB"]);
    let free = broker.uri(&topic, "protocol=raw");
    let bound = broker.uri(&broker.topic("whole"), "protocol=raw&resolved-messages=true");
    let (free, bound) = tokio::join!(drain(&source, &free, &flags), drain(&source, &bound, &flags));
    bound.assert_refused(&["--disk"]);
    free.assert_code(0);
    assert!(!is_in_order(&judge_large(broker, &topic, "raw", &source).await, "raw"));
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn exactly_once_resumes_inside_a_copy_and_inside_a_backlog_of_subranges() {
    let (broker, source) = tokio::join!(Broker::shared(), large_source());
    let end = source.now().await.to_string();
    let check = async |flags: &[&str]| {
        let topic = broker.topic("resumed");
        let uri = broker.uri(&topic, &format!("protocol={OPEN}&{EXACTLY_ONCE}"));
        let mut feed = Feed::new(BINARY, &source, &uri).args(flags).args(&["--memory", "4MiB"]);
        let visible = async || changes(&broker.read(&topic).await, OPEN).len();
        let mut committed = 0;
        for _ in 0..2 {
            feed.start_with(&["--rate-limit", "1000"]).await;
            until("a commit inside the backlog", || async { visible().await > committed }).await;
            feed.wait_for_metric(
                "changes_sent_total",
                feed.metric("changes_sent_total").await + 100.0,
            )
            .await;
            feed.kill();
            committed = visible().await;
        }
        assert!(committed < KEYS);
        feed.start().await;
        // With so little memory, each commit takes few keys. On a busy broker that adds up.
        for quarters in 1..4 {
            let sent = (KEYS - committed) * quarters / 4;
            feed.wait_for_metric("changes_sent_total", sent as f64).await;
        }
        feed.wait_for_checkpoint(end.parse().unwrap()).await;
        feed.stop().await;
        judge_large(broker, &topic, OPEN, &source).await;
    };
    let kinds: [&[&str]; 3] =
        [&["--copy"], &["--copy", "--disk", "8MiB"], &["--start-ts=-1h", "--disk", "8MiB"]];
    join_all(kinds.map(check)).await;
}

#[tokio::test]
async fn exactly_once_resumes_among_the_scan_rows_past_its_target() {
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    let write = || {
        workload::pairs(1, 500, 10)
            .map(|put| source.sim().put(sim::DEFAULT, put.key, put.value))
            .max()
    };
    let (target, topic) = (write().unwrap().to_string(), broker.topic("overshoot"));
    // Each key's version at the target is now hidden behind a newer one.
    write();
    let uri = broker.uri(&topic, &format!("protocol=raw&{EXACTLY_ONCE}"));
    let mut feed = feed(&source, &uri).args(&["--target-ts", &target]);
    feed.start_with(&["--rate-limit", "20"]).await;
    until("a commit past the target", || async { !broker.read(&topic).await.is_empty() }).await;
    feed.kill();
    feed.run(&[]).await.assert_code(3);
    judge_large(broker, &topic, "raw", &source).await;
}
