//! The two ends of a raw feed, where a store's timestamps do not follow PD's clock.

use crate::common::*;

#[tokio::test]
async fn a_start_ts_fresh_from_pd_misses_no_write_that_is_acknowledged_after_it() {
    let (source, target) = pair().await;
    let start_ts = source.now().await.to_string();
    put_each(source.client(), "a=1 b=1").await;
    let mut feed = started(feed(&source, &target).args(&["--start-ts", &start_ts])).await;
    feed.catch_up(&source).await;
    assert_eq!(listing(target.client()).await, "a=1 b=1");

    // The same command resumes it.
    feed.stop().await;
    feed.start().await;
}

#[tokio::test]
async fn watch_has_an_exit_code_of_its_own_for_changes_from_after_the_target_ts() {
    let source = cluster().await;
    put_each(source.client(), "k=before").await;
    let end = boundary(&source).await.to_string();
    let watch = || command("watch", &source, &["--start-ts=-1m", "--target-ts", &end]);
    assert!(run(&mut watch()).await.assert_code(0).stdout.contains("before"));

    put_each(source.client(), "k=after").await;
    assert!(run(&mut watch()).await.assert_code(3).stdout.contains("after"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clusters_feed_misses_no_write_after_a_start_ts_fresh_from_pd_either() {
    let nodes = spanfeed_testkit::Nodes::new(BINARY, Default::default());
    let (mut nodes, target) = tokio::join!(nodes, cluster());
    nodes.start(1).await;
    let start_ts = nodes.source.now().await.to_string();
    put_each(nodes.source.client(), "a=1 b=1").await;
    nodes.create("f", &target.uri(), &["--start-ts", &start_ts]).await;
    nodes.catch_up("f").await;
    assert_eq!(listing(target.client()).await, "a=1 b=1");
}
