//! `--copy`.

use spanfeed_testkit::workload::{key, pairs};
use spanfeed_testkit::{Contents, Feed, Put, Workload, assert_equal, until};

use crate::common::*;

#[tokio::test]
async fn existing_data_comes_first_and_changes_follow_with_no_gap_whatever_gc_has_done() {
    let (source, target) = pair().await;
    let old = pairs(1, 300, 100).enumerate();
    let old = old.map(|(i, put)| Put {
        key: format!("old{i}").into(),
        ttl: 5000 * (i as u64 % 2),
        ..put
    });
    source.client().put_all(old).await;
    source.client().delete("old7").await;
    source.split(key(100)).await;
    source.pd().collect_garbage(source.now().await).await;
    let_pass(&source, std::time::Duration::from_secs(8)).await;

    let workload = Workload::start(source.client(), 1);
    workload.advance(30).await;
    let feed = started(feed(&source, &target).args(&["--copy"])).await;
    workload.advance(60).await;
    workload.stop().await;
    feed.catch_up(&source).await;
    assert_equal(source.client(), target.client()).await;
}

#[tokio::test]
async fn trap_a_copy_holds_gc_at_its_start_and_survives_kill_9() {
    let (source, target) = pair().await;
    source.client().put_all(pairs(1, 2000, 50)).await;
    source.split(key(1000)).await;
    let before = source.now().await;
    let mut feed = feed(&source, &target).args(&["--copy"]);
    feed.start_with(&["--rate-limit", "20"]).await;
    let after = source.now().await;
    until("the copy to begin", || async { !target.client().scan().await.is_empty() }).await;
    feed.kill();

    let copied = target.client().scan().await;
    assert!(copied.len() < 2000);
    source.client().delete(copied.keys().next().unwrap()).await;
    let collected = source.pd().collect_garbage(source.now().await).await;
    let margin = spanfeed_testkit::ts_of_ms(3000);
    assert!(
        (before - 5 * margin..after - margin).contains(&collected),
        "held at {collected}, started at {before}"
    );
    feed.start().await;
    feed.catch_up(&source).await;
    Contents::read_values(source.client())
        .await
        .assert_same(&Contents::read_values(target.client()).await);
}

#[tokio::test]
async fn trap_a_target_that_is_not_empty_is_refused_unless_existing_says_what_to_do() {
    let (source, target) =
        pair_of(Default::default(), keyspaces(&["keep", "replace", "elsewhere"])).await;
    put_each(source.client(), "b-both=new b-source=new").await;
    let copy = async |name: &str, existing: &str, args: &[&str]| {
        let client = target.keyspace(name).await;
        put_each(&client, existing).await;
        let feed = Feed::new(BINARY, &source, &target.uri_with(&format!("keyspace={name}")));
        let end = source.now().await + spanfeed_testkit::ts_of_ms(3000);
        let exit = feed
            .args(&["--copy", "--prefix", "b", "--target-ts", &end.to_string()])
            .run(args)
            .await;
        (exit, listing(&client).await)
    };
    let existing = "a=old b-both=old b-target=old c=old";
    let (refused, kept, replaced, elsewhere) = tokio::join!(
        copy("DEFAULT", existing, &[]),
        copy("keep", existing, &["--existing", "keep"]),
        copy("replace", existing, &["--existing", "replace"]),
        copy("elsewhere", "a=old c=old", &[]),
    );
    refused.0.assert_refused(&["--existing"]);
    assert_eq!(refused.1, existing);
    for ((exit, actual), expected) in [
        (kept, "a=old b-both=new b-source=new b-target=old c=old"),
        (replaced, "a=old b-both=new b-source=new c=old"),
        (elsewhere, "a=old b-both=new b-source=new c=old"),
    ] {
        exit.assert_code(0);
        assert_eq!(actual, expected);
    }
    assert!(source.gc_holds().await.is_empty(), "neither a refused nor a finished copy holds GC");
}
