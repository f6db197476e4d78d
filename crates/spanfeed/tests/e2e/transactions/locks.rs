//! Locks that hold the resolved ts. No test reads the source before the feed has passed them, since
//! a reader would resolve them itself.

use spanfeed_testkit::txn::{Orphan, state_at};

use super::*;

#[tokio::test]
async fn abandoned_locks_of_each_kind_end_as_their_primaries_say() {
    let (source, target) = txn_pair().await;
    source.split("m").await;
    let (feed, mut history) = (started(txn_feed(&source, &target.uri())).await, Vec::new());
    for orphan in Orphan::ALL {
        let changes =
            ["a", "b", "z"].map(|side| put(format!("{side}/{orphan:?}"), "v".repeat(300)));
        history.extend(source.txn().abandon(orphan, &changes).await);
    }
    assert!(!source.txn().locks().await.is_empty());
    feed.catch_up(&source).await;
    assert_eq!(source.txn().locks().await, []);
    assert_eq!(history.len(), 2);
    assert_eq!(target.txn().scan().await, state_at(&history, u64::MAX));
}

#[tokio::test]
async fn a_live_transaction_is_named_and_waited_for_although_its_other_locks_have_expired() {
    let (source, target) = txn_pair().await;
    source.split("m").await;
    let feed = started(txn_feed(&source, &target.uri()).args(&["--prefix", "n"])).await;
    let (mut live, changes) = (
        source.txn().begin("a", Duration::from_millis(1)).await,
        [put("a", "1"), put("n/slow", "1")],
    );
    live.prewrite(&changes[..1]).await;
    assert!(live.heartbeat(HOUR).await);
    live.prewrite(&changes[1..]).await;
    source.txn().put("n/later", "1").await;

    let lock = eventually("the lock to be named", || async {
        let health = feed.health().await;
        if health["lock"].is_null() { Err(health) } else { Ok(health["lock"].clone()) }
    })
    .await;
    assert_eq!((lock["key"].as_str(), ts_in(&lock["start_ts"])), (Some("n/slow"), live.start_ts));
    assert!(
        lock["age_seconds"].as_f64().unwrap() > 0.0 && feed.metric("lock_age_seconds").await > 0.0
    );
    feed.process().wait_for_output(&format!("\"n/slow\" with start ts {}", live.start_ts)).await;
    assert_eq!(listed(target.txn()).await, "");

    assert!(live.commit(&changes).await.is_some());
    feed.catch_up(&source).await;
    assert_eq!(listed(target.txn()).await, "n/later=1 n/slow=1");
    until("the lock to leave the status", || async { feed.health().await["lock"].is_null() }).await;
}

#[tokio::test]
async fn hazard_a_merge_brings_in_a_stale_lock_from_outside_the_range() {
    let (source, target) = txn_pair().await;
    source.split("m").await;
    let feed = started(txn_feed(&source, &target.uri()).args(&["--prefix", "n"])).await;
    source.txn().abandon(Orphan::PrimaryExpired, &[put("a", "1"), put("b", "1")]).await;
    feed.catch_up(&source).await;
    assert_eq!(source.txn().locks().await.len(), 2);
    source.merge("a", "n").await;
    source.txn().put("n", "1").await;
    feed.catch_up(&source).await;
    assert_eq!(source.txn().locks().await, []);
    assert_eq!(listed(target.txn()).await, "n=1");
}

#[tokio::test]
async fn the_sink_resolves_dead_writers_locks_in_the_target_and_waits_for_live_ones() {
    let (source, target) = txn_pair().await;
    let feed = started(txn_feed(&source, &target.uri())).await;
    target.txn().abandon(Orphan::PrimaryExpired, &[put("a", "dead"), put("b", "dead")]).await;
    let (mut live, changes) = (target.txn().begin("c", HOUR).await, [put("c", "live")]);
    live.prewrite(&changes).await;
    target.split("c").await;
    source.txn().commit(&[put("a", "1"), put("c", "1")]).await;
    until("the sink's own lock", || async {
        target.txn().locks().await.iter().any(|lock| lock.lock_version > live.start_ts)
    })
    .await;
    assert!(live.commit(&changes).await.is_some());
    feed.catch_up(&source).await;
    assert_eq!(listed(target.txn()).await, "a=1 c=1");
}
