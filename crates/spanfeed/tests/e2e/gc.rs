//! The hold on garbage collection.

use spanfeed_testkit::{Cluster, Feed, eventually, until};

use crate::common::*;

async fn holds(source: &Cluster) -> Vec<u64> {
    source.gc_holds().await.into_iter().filter(|(id, _)| is_hold(id)).map(|(_, ts)| ts).collect()
}

#[tokio::test]
async fn the_hold_follows_the_checkpoint_outlasts_a_signal_and_ends_at_the_target() {
    let source = cluster().await;
    let mut feed = started(Feed::new(BINARY, &source, "blackhole://")).await;
    let then = source.now().await;
    eventually("the hold to follow", || async {
        let (holds, checkpoint) = (holds(&source).await, feed.checkpoint().await);
        assert!(
            holds.len() == 1 && holds[0] <= checkpoint,
            "holds {holds:?} with a checkpoint of {checkpoint}"
        );
        if holds[0] >= then { Ok(()) } else { Err(holds) }
    })
    .await;

    feed.stop().await;
    let collected = source.pd().collect_garbage(source.now().await).await;
    assert!((then..=feed.saved_checkpoint()).contains(&collected));

    feed.run(&["--target-ts", &source.now().await.to_string()]).await.assert_code(0);
    assert_eq!(source.gc_holds().await.into_keys().collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn trap_each_feed_has_a_hold_of_its_own() {
    let source = cluster().await;
    let mut stopped = started(Feed::new(BINARY, &source, "blackhole://")).await;
    stopped.catch_up(&source).await;
    stopped.stop().await;
    let mut finishing = started(Feed::new(BINARY, &source, "blackhole://")).await;
    assert_eq!(holds(&source).await.len(), 2);
    finishing.stop().await;
    finishing.run(&["--target-ts", &source.now().await.to_string()]).await.assert_code(0);
    let left = holds(&source).await;
    assert!(left.len() == 1 && left[0] <= stopped.saved_checkpoint(), "{left:?}");

    // A stopped feed ends its hold at its checkpoint, and at no earlier target ts.
    let checkpoint = stopped.saved_checkpoint();
    let passed = stopped.run(&["--target-ts", &(checkpoint - 1).to_string()]).await;
    assert!(passed.assert_code(0).stderr.contains("its GC hold stays"), "{passed:?}");
    assert_eq!(holds(&source).await.len(), 1);
    stopped.run(&["--target-ts", &checkpoint.to_string()]).await.assert_code(0);
    assert_eq!(holds(&source).await.len(), 0);
    assert!(stopped.saved().to_string().contains(&format!(r#""target_ts":"{checkpoint}""#)));
}

#[tokio::test]
async fn hazard_a_feed_that_is_down_for_longer_than_the_gc_ttl_fails_with_both_timestamps() {
    let source = cluster().await;
    let mut feed =
        started(Feed::new(BINARY, &source, "blackhole://").args(&["--gc-ttl", "15"])).await;
    feed.stop().await;
    let (checkpoint, goal) = (feed.saved_checkpoint(), source.now().await);
    until("the hold to end", || async { source.pd().collect_garbage(goal).await == goal }).await;
    for _ in 0..2 {
        feed.run(&[]).await.assert_refused(&[&checkpoint.to_string(), &goal.to_string(), "--copy"]);
        assert_eq!(feed.saved_checkpoint(), checkpoint);
    }
}

#[tokio::test]
async fn trap_a_collector_that_ignores_the_hold_is_noticed() {
    let source = cluster().await;
    let mut feed = started(Feed::new(BINARY, &source, "blackhole://")).await;
    feed.stop().await;
    let checkpoint = feed.saved_checkpoint();
    let collected = source.pd().force_gc_safepoint(source.now().await).await;
    feed.run(&[]).await.assert_refused(&[&checkpoint.to_string(), &collected.to_string()]);
}
