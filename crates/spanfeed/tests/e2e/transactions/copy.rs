//! `--copy`: a snapshot, and then the changes after it.

use spanfeed_testkit::Bank;
use spanfeed_testkit::txn::Orphan;

use super::*;

#[tokio::test]
async fn a_copy_under_writes_ends_in_a_state_of_the_source() {
    let (source, target) = txn_pair().await;
    source.split(workload::key(20)).await;
    let bank = Bank::open(source.txn(), 3).await;
    let_pass(&source, Duration::from_secs(7)).await;
    target.txn().commit(&[put(workload::key(1), "stale"), put("extra", "1")]).await;
    let mut feed = txn_feed(&source, &target.uri()).args(&["--copy"]);
    feed.run(&[]).await.assert_refused(&["not empty", "--existing"]);
    feed.start_with(&["--existing", "replace"]).await;
    feed.wait_for_checkpoint(1).await;

    let mut seen = Vec::new();
    sample(&feed, &source, &target, &mut seen).await;
    let history = bank.stop().await;
    sample(&feed, &source, &target, &mut seen).await;
    assert_source_states(&history, &seen);
    assert!(!seen[0].is_empty() && seen.last() == Some(&source.txn().scan().await));
}

#[tokio::test]
async fn a_copy_to_a_past_target_gives_that_snapshot_with_locks_resolved_and_values_of_any_size() {
    let (source, target) = txn_pair().await;
    let mut changes = many(600, 10);
    changes.extend((0..12).map(|index| put(format!("z/{index}"), [index].repeat(200_000))));
    source.txn().commit(&changes).await;
    source.txn().abandon(Orphan::PrimaryCommitted, &[put("a", "kept"), put("b", "kept")]).await;
    source.txn().abandon(Orphan::PrimaryExpired, &[put("c", "lost"), put("d", "lost")]).await;
    let then = source.now().await;
    source.txn().commit(&[put("later", "1"), delete(workload::key(1))]).await;
    let_pass(&source, Duration::from_secs(7)).await;

    let args = ["--copy", "--target-ts", &then.to_string(), "--memory", "4MiB"];
    txn_feed(&source, &target.uri()).run(&args).await.assert_code(0);
    let copied = target.txn().scan().await;
    assert_eq!(copied.len(), 614);
    assert!(copied == source.txn().snapshot(then).await);
}
