//! Transactions into a TiKV target.

use spanfeed_testkit::Bank;

use super::*;

#[tokio::test]
async fn every_snapshot_of_the_target_is_a_state_of_the_source_through_kills_and_splits() {
    let (source, target) = txn_pair().await;
    tokio::join!(source.split(workload::key(20)), target.split(workload::key(13)));
    let (mut feed, mut seen) = (started(txn_feed(&source, &target.uri())).await, Vec::new());
    let bank = Bank::open(source.txn(), 1).await;
    for cut in [7, 31] {
        bank.advance(20).await;
        sample(&feed, &source, &target, &mut seen).await;
        tokio::join!(source.split(workload::key(cut)), target.split(workload::key(cut + 2)));
        feed.kill();
        feed.start().await;
    }
    let exit = verify(&source, &target.uri(), &["--settle", "1m"]).await;
    assert!(exit.assert_code(0).stderr.contains("at the source's ts"), "{}", exit.stderr);

    let history = bank.stop().await;
    sample(&feed, &source, &target, &mut seen).await;
    assert_source_states(&history, &seen);
    assert!(seen.len() > 3 && seen.last() == Some(&source.txn().scan().await));
}

#[tokio::test]
async fn a_replay_skips_what_the_record_covers_and_verify_compares_at_it() {
    let (source, target) = txn_pair().await;
    let mut feed = started(txn_feed(&source, &target.uri())).await;
    let first_checkpoint = std::fs::read(feed.checkpoint_file()).unwrap();
    source.txn().commit(&[put("a", "1"), put("b", "1"), put("c", "1")]).await;
    feed.catch_up(&source).await;
    feed.stop().await;

    source.txn().put("b", "2").await;
    let exit = verify(&source, &target.uri(), &["--settle", "0s"]).await;
    assert!(exit.assert_code(0).stderr.contains("behind"), "{}", exit.stderr);

    target.txn().commit(&[put("a", "ours"), delete("c"), put("d", "ours")]).await;
    std::fs::write(feed.checkpoint_file(), first_checkpoint).unwrap();
    feed.start().await;
    feed.catch_up(&source).await;
    assert_eq!(listed(target.txn()).await, "a=ours b=2 d=ours");
    let exit = verify(&source, &target.uri(), &[]).await;
    assert_eq!(exit.assert_code(1).stdout, "differs a\nmissing c\nextra d\n");

    feed.stop().await;
    source.txn().put("a", "later").await;
    verify(&source, &target.uri(), &["--repair", "--delete-extra"]).await.assert_code(0);
    assert_eq!(listed(target.txn()).await, "a=1 b=2 c=1");
    assert!(source.gc_holds().await.keys().all(|id| !id.contains("verify")));
}

#[tokio::test]
async fn two_processes_of_one_feed_apply_each_transaction_once() {
    let (source, target) = txn_pair().await;
    let (one, mut twin) =
        (started(txn_feed(&source, &target.uri())).await, txn_feed(&source, &target.uri()));
    std::fs::copy(one.checkpoint_file(), twin.checkpoint_file()).unwrap();
    twin.start_with(&["--rate-limit", "100"]).await;
    let (bank, mut seen) = (Bank::open(source.txn(), 2).await, Vec::new());
    bank.advance(100).await;
    sample(&one, &source, &target, &mut seen).await;
    let history = bank.stop().await;
    sample(&twin, &source, &target, &mut seen).await;
    assert_source_states(&history, &seen);
    assert_eq!(seen.last(), Some(&source.txn().scan().await));
}

#[tokio::test]
async fn two_way_feeds_between_both_apis_carry_disjoint_keys_without_echo() {
    let (east, west) = pair_of(on(Api::V1), on(Api::V2)).await;
    let feed = |from, to: &Cluster| {
        started(txn_feed(from, &to.uri_with("two-way=true")).args(&["--prefix", "k"]))
    };
    let (there, back) = tokio::join!(feed(&east, &west), feed(&west, &east));
    east.txn().commit(&[put("k/east", "1"), put("k/gone", "1")]).await;
    east.txn().delete("k/gone").await;
    west.txn().put("k/west", "x".repeat(300)).await;
    for _ in 0..2 {
        tokio::join!(there.catch_up(&east), back.catch_up(&west));
    }
    assert_eq!(listed(east.txn()).await, format!("k/east=1 k/west={}", "x".repeat(300)));
    assert_eq!(east.txn().scan().await, west.txn().scan().await);
    assert_eq!(there.metric("changes_released_total").await, 3.0);
    assert_eq!(back.metric("changes_released_total").await, 1.0);
    verify(&east, &west.uri_with("two-way=true"), &["--prefix", "k"]).await.assert_code(0);
}

#[tokio::test]
async fn a_whole_keyspace_goes_to_api_v1_filtered_with_or_without_atomicity() {
    let (source, target) = pair_of(on(Api::V2), on(Api::V1)).await;
    let (whole, loose) = (target.uri(), target.uri_with("transaction-atomicity=none"));
    let values = ["--value-pattern", "^yes", "--on-mismatch", "delete"];
    let [a, b] = ["^a", "^b"].map(|pattern| [&values[..], &["--key-pattern", pattern]].concat());
    let feeds = tokio::join!(
        started(txn_feed(&source, &whole).args(&a)),
        started(txn_feed(&source, &loose).args(&b))
    );
    source.txn().commit(&["a1", "a2", "b1", "b2", "c1"].map(|key| put(key, "yes"))).await;
    source.txn().commit(&[put("a2", "no"), put("b2", "no".repeat(200))]).await;
    tokio::join!(feeds.0.catch_up(&source), feeds.1.catch_up(&source));
    assert_eq!(listed(target.txn()).await, "a1=yes b1=yes");
    assert!(verify(&source, &whole, &a).await.assert_code(0).stderr.contains("at the source's ts"));
    assert!(
        !verify(&source, &loose, &b).await.assert_code(0).stderr.contains("at the source's ts")
    );
    // The record is not among the extra keys.
    let exit = verify(&source, &loose, &["--settle", "0s"]).await;
    assert_eq!(exit.assert_code(1).stdout, "missing a2\nmissing b2\nmissing c1\n");
}
