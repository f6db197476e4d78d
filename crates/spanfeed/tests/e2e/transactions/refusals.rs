//! What a transactional feed must not be started on.

use super::*;

#[tokio::test]
async fn unsafe_ranges_of_api_v1_are_refused_before_any_subscription() {
    let (source, with_ttl) =
        pair_of(on(Api::V1), Options { api: Api::V1Ttl, ..Options::default() }).await;
    let watch =
        async |cluster, args: &[&str]| run(command("watch", cluster, &TXN).args(args)).await;
    for range in [&[][..], &["--prefix", "red"], &["--start-key", "71", "--end-key", "7200"]] {
        watch(&source, range).await.assert_refused(&["start with \"r\"", "--end-key 72"]);
    }
    watch(&with_ttl, &["--prefix", "k"]).await.assert_refused(&["only raw keys"]);

    // A long value shows in raw reads too, and is no reason to refuse.
    source.txn().put("k/txn", "v".repeat(300)).await;
    let now = source.now().await.to_string();
    let exit = watch(&source, &["--end-key", "72", "--copy", "--target-ts", &now]).await;
    assert!(exit.assert_code(0).stdout.contains("k/txn"));
    source.client().put("j/raw", "1").await;
    watch(&source, &["--prefix", "k"]).await.assert_refused(&["raw data", "j/raw", "crash"]);
}

#[tokio::test]
async fn settings_of_the_other_mode_are_refused() {
    let (source, target) = txn_pair().await;
    let eager = txn_feed(&source, "blackhole://").run(&["--delivery", "eager"]).await;
    eager.assert_refused(&["--delivery eager needs --mode raw"]);
    for (mode, query, words) in [
        ("raw", "two-way=true", "two-way needs --mode txn"),
        ("raw", "transaction-atomicity=all", "needs --mode txn"),
        ("txn", "transaction-atomicity=table", "must be all or none"),
    ] {
        let mut feed = Feed::new(BINARY, &source, &target.uri_with(query));
        feed.run(&["--mode", mode]).await.assert_refused(&[words]);
    }
    txn_feed(&source, &source.uri()).run(&[]).await.assert_refused(&["overlaps"]);
    assert!(
        verify(&source, &target.uri(), &["--ttl"]).await.assert_code(2).stderr.contains("no TTL")
    );

    let mut feed = Feed::new(BINARY, &source, "blackhole://");
    feed.start_with(&TXN).await;
    feed.stop().await;
    feed.run(&[]).await.assert_refused(&["its mode is txn, not raw"]);
}
