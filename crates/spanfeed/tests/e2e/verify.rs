//! `spanfeed verify`, and a feed's own check, of keys.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::Value;
use spanfeed_testkit::workload::{key, pairs};
use spanfeed_testkit::{Api, Cluster, Exit, Feed, Options, Process, Put, Workload};
use spanfeed_testkit::{assert_equal, eventually, free_addr, txn, until};

use crate::common::*;
use crate::tables::{config, path};
use crate::transactions::{on, txn_feed};

/// The end of a feed's file that has it check itself without a pause.
pub const AT_ONCE: &str = "[verify]\ndelay = '0s'\ninterval = '300ms'\ncpu-percent = 100";

/// Waits until so many more rounds of the feed's check have ended.
pub async fn wait_for_rounds(feed: &Feed, count: usize) {
    for _ in 0..count {
        let last = feed.metric("verify_round_time_seconds").await;
        feed.wait_for_metric("verify_round_time_seconds", last + 0.0005).await;
    }
}

pub async fn wait_for_verdict(feed: &Feed, verdict: &str, differences: u64) -> Value {
    eventually(verdict, || async {
        let found = feed.health().await["verification"].take();
        let is_expected = found["verdict"] == verdict && found["differences"] == differences;
        if is_expected { Ok(found) } else { Err(found) }
    })
    .await
}

/// For clusters at rest, where no difference needs time to settle.
async fn verify(source: &Cluster, uri: &str, args: &[&str]) -> Exit {
    run(command("verify", source, args).args(["--sink-uri", uri, "--settle", "1s"])).await
}

#[track_caller]
fn assert_finds(exit: &Exit, expected: &[&str]) {
    let mut found: Vec<_> =
        exit.assert_code(i32::from(!expected.is_empty())).stdout.lines().collect();
    found.retain(|line| {
        ["missing ", "extra ", "differs ", "ttl "].iter().any(|kind| line.starts_with(kind))
    });
    found.sort_unstable();
    assert_eq!(found, expected);
}

#[tokio::test]
async fn each_kind_of_difference_is_named_whatever_the_regions_are() {
    let (source, target) = pair().await;
    for (cluster, cut) in [(&source, 700), (&target, 1900)] {
        cluster.client().put_all(pairs(1, 2500, 20)).await;
        cluster.split(key(cut)).await;
    }
    assert_finds(&verify(&source, &target.uri(), &[]).await, &[]);

    target.client().delete(key(3)).await;
    target.client().put(key(2400), "other").await;
    target.client().put(b"zz\xff", "1").await;
    let expected = ["differs key00002400", r"extra zz\xff", "missing key00000003"];
    assert_finds(&verify(&source, &target.uri(), &[]).await, &expected);

    let began = Instant::now();
    let limited = verify(&source, &target.uri(), &["--rate-limit=2000"]).await;
    assert_finds(&limited, &expected);
    assert!(began.elapsed() > Duration::from_secs(2), "5000 keys were read too soon");
}

#[tokio::test]
async fn large_values_that_follow_small_ones_are_read_a_few_at_a_time() {
    let (source, target) = pair().await;
    for cluster in [&source, &target] {
        let size = |index| if index < 16 { 1 } else { 2 << 20 };
        let puts = (0..80).map(|index| Put::new(key(index), vec![b'v'; size(index)]));
        cluster.client().put_all(puts).await;
    }
    target.client().delete(key(70)).await;

    // With a pattern no checksum is asked for.
    let args = ["--sink-uri", &target.uri(), "--settle=1s", "--key-pattern=key", "--repair"];
    let (process, peak) = (Process::spawn(&mut command("verify", &source, &args)), Cell::new(0));
    until("the end", || async { process.try_peak_memory().map(|it| peak.set(it)).is_none() }).await;
    assert_eq!(process.exit().await.assert_code(0).stdout, "missing key00000070\n");
    assert!(peak.get() < 200 << 20, "{} bytes at once, of the 256 MiB read", peak.get());
    assert_eq!(target.client().get(key(70)).await.unwrap().len(), 2 << 20);
}

#[tokio::test]
async fn ttls_count_only_when_asked_for() {
    let (source, target) = pair().await;
    for (key, ours, theirs) in [
        ("same", 5000, 5000),
        ("none", 0, 0),
        ("lost", 5000, 0),
        ("gained", 0, 5000),
        ("far", 5000, 9000),
    ] {
        source.client().put_with_ttl(key, "1", ours).await;
        target.client().put_with_ttl(key, "1", theirs).await;
    }
    assert_finds(&verify(&source, &target.uri(), &[]).await, &[]);
    assert_finds(
        &verify(&source, &target.uri(), &["--ttl"]).await,
        &["ttl far", "ttl gained", "ttl lost"],
    );
    verify(&source, &target.uri(), &["--ttl", "--repair"]).await.assert_code(0);
    assert_equal(source.client(), target.client()).await;
}

#[tokio::test]
async fn the_range_the_keyspaces_and_the_filters_are_honoured() {
    let (source, target) = pair_of(keyspaces(&["from"]), keyspaces(&["other", "to"])).await;
    put_each(&source.keyspace("from").await, "a=yes b1=yes b2=no b3=yes c=yes").await;
    put_each(&target.keyspace("to").await, "b1=yes b3=yes").await;
    put_each(source.client(), "elsewhere=1").await;
    let uri = target.uri_with("keyspace=to");
    let check = async |args: &[&str], expected: &[&str]| {
        assert_finds(
            &verify(&source, &uri, &[&["--keyspace", "from"], args].concat()).await,
            expected,
        );
    };
    tokio::join!(
        check(&[], &["missing a", "missing b2", "missing c"]),
        check(&["--start-key", "62", "--end-key", "63"], &["missing b2"]),
        check(&["--prefix", "b1"], &[]),
        check(&["--prefix", "c", "--copy", "--delivery", "ordered"], &["missing c"]),
        check(&["--key-pattern", "[1c]"], &["missing c"]),
        check(&["--prefix", "b", "--value-pattern", "yes"], &[]),
    );

    // A feed that drops a put leaves an older value behind, and one that deletes instead does not.
    put_each(&target.keyspace("to").await, "b2=yes-once").await;
    check(&["--prefix", "b", "--value-pattern", "yes", "--on-mismatch", "drop"], &[]).await;
    check(&["--prefix", "b", "--value-pattern", "yes"], &["extra b2"]).await;
}

#[tokio::test]
async fn an_api_v1_target_is_compared_key_by_key() {
    let (source, target) =
        pair_of(Options::default(), Options { api: Api::V1, ..Options::default() }).await;
    for cluster in [&source, &target] {
        cluster.client().put_all(pairs(1, 1500, 10)).await;
    }
    assert_finds(&verify(&source, &target.uri(), &[]).await, &[]);
    target.client().put(key(1200), "other").await;
    assert_finds(&verify(&source, &target.uri(), &[]).await, &["differs key00001200"]);
}

/// Asking a V1 store without TTLs for one crashes it, which fails this test on either kind of cluster.
#[tokio::test]
async fn trap_ttls_are_compared_on_api_v1_without_asking_a_store_that_has_none() {
    let v1 = |api| Options { api, ..Options::default() };
    let (source, (plain, with_ttl)) = tokio::join!(cluster(), pair_of(v1(Api::V1), v1(Api::V1Ttl)));
    for (cluster, ttl) in [(&source, 5000), (&plain, 0), (&with_ttl, 5000)] {
        cluster.client().put("lasting", "1").await;
        cluster.client().put_with_ttl("mortal", "1", ttl).await;
    }
    assert_finds(&verify(&source, &plain.uri(), &["--ttl"]).await, &["ttl mortal"]);
    let repair = verify(&source, &plain.uri(), &["--ttl", "--repair"]).await;
    repair.assert_code(2).assert_refused(&["mortal", "enable-ttl"]);
    assert_eq!(listing(plain.client()).await, "lasting=1 mortal=1");

    assert_finds(&verify(&source, &with_ttl.uri(), &["--ttl"]).await, &[]);
    with_ttl.client().put_with_ttl("lasting", "1", 5000).await;
    assert_finds(&verify(&source, &with_ttl.uri(), &["--ttl"]).await, &["ttl lasting"]);
}

#[tokio::test]
async fn under_load_a_healthy_feed_passes_and_one_planted_difference_does_not() {
    let (source, target) = pair().await;
    source.split(key(100)).await;
    let _feed = started(feed(&source, &target)).await;
    let planted = key(100) + "-quiet";
    source.client().put(&planted, "1").await;
    let workload = Workload::start(source.client(), 1);
    workload.advance(100).await;
    let mut verify = command("verify", &source, &["--sink-uri", &target.uri(), "--ttl"]);
    assert_finds(&run(&mut verify).await, &[]);
    target.client().put(&planted, "2").await;
    assert_finds(&run(&mut verify).await, &[&format!("differs {planted}")]);
    workload.stop().await;
}

#[tokio::test]
async fn repair_repairs_the_target_and_deletes_only_when_told_to() {
    let (source, target) = pair().await;
    put_each(source.client(), "differs=new same=1").await;
    source.client().put_with_ttl("missing", "1", 5000).await;
    put_each(target.client(), "differs=old extra=1 same=1").await;

    verify(&source, &target.uri(), &["--repair"]).await.assert_code(1);
    assert_eq!(listing(target.client()).await, "differs=new extra=1 missing=1 same=1");
    verify(&source, &target.uri(), &["--delete-extra"]).await.assert_code(2);
    verify(&source, &target.uri(), &["--repair", "--delete-extra"]).await.assert_code(0);
    assert_equal(source.client(), target.client()).await;
    assert_eq!(listing(source.client()).await, "differs=new missing=1 same=1");
}

#[tokio::test]
async fn trap_repair_does_not_race_a_running_feed() {
    let (source, target) = pair_of(Options::default(), keyspaces(&["other"])).await;
    let feed = started(feed(&source, &target)).await;
    put_each(source.client(), "k=right").await;
    wait_for_listing(target.client(), "k=right").await;
    put_each(target.client(), "k=wrong").await;

    verify(&source, &target.uri(), &["--repair"]).await.assert_code(2).assert_refused(&["feed"]);
    assert_eq!(listing(target.client()).await, "k=wrong");
    verify(&source, &target.uri_with("keyspace=other"), &["--repair"]).await.assert_code(0);

    feed.stop().await;
    verify(&source, &target.uri(), &["--repair"]).await.assert_code(0);
    assert_eq!(listing(target.client()).await, "k=right");
}

#[tokio::test]
async fn what_cannot_be_told_exits_with_2() {
    let source = cluster().await;
    let nobody = free_addr().to_string();
    verify(&source, &format!("tikv://{nobody}"), &[])
        .await
        .assert_code(2)
        .assert_refused(&[&nobody]);
    verify(&source, "blackhole://", &[]).await.assert_code(2).assert_refused(&["tikv://"]);
    verify(&source, &source.uri_with("keyspace=unknown"), &[])
        .await
        .assert_code(2)
        .assert_refused(&["unknown"]);
}

#[tokio::test]
async fn a_feed_finds_each_wrong_key_under_load_and_no_other_and_repairs_only_when_told_to() {
    let (source, target) = pair().await;
    source.split(key(100)).await;
    put_each(source.client(), "a=1 filtered=1 z1=1 z2=1").await;
    let filter = "[filter]\nkey-pattern = '^[^f]'";
    let file = config(&format!("{filter}\n{AT_ONCE}"));
    // Ordered delivery keeps the target seconds behind.
    let mut feed = feed(&source, &target).args(&["--copy", "--delivery=ordered"]);
    feed.start_with(&["--config", path(&file)]).await;
    let workload = Workload::paced(source.client(), 1, Duration::from_millis(100));
    wait_for_rounds(&feed, 1).await;
    workload.stop().await;
    assert!(!feed.process().stderr().contains("differs"), "{}", feed.process().stderr());
    feed.stop().await;

    put_each(target.client(), "a=2 z3=1").await;
    target.client().delete("z1").await;
    feed.start_with(&["--config", path(&file)]).await;
    assert_eq!(wait_for_verdict(&feed, "different", 3).await["detail"], "differs a");
    assert_eq!(feed.metric("verify_differences").await, 3.0);
    assert_eq!(target.client().get("a").await.unwrap(), b"2");
    feed.stop().await;

    let repair = config(&format!("{filter}\n{AT_ONCE}\nrepair = true"));
    feed.start_with(&["--config", path(&repair)]).await;
    assert_eq!(wait_for_verdict(&feed, "different", 1).await["detail"], "extra z3");
    for key in ["a", "z1", "z3"] {
        assert_eq!(target.client().get(key).await.unwrap(), b"1");
    }
}

#[tokio::test]
async fn a_feed_repairs_transactional_keys_but_never_judges_a_two_way_target() {
    let (source, target) = pair_of(on(Api::V2), on(Api::V2)).await;
    let keys = Vec::from_iter((0..15_000).map(|index| txn::put(key(index), "1")));
    source.txn().commit(&keys).await;
    let file = config(&format!("{AT_ONCE}\nrepair = true\ndelete-extra = true"));
    let mut feed = txn_feed(&source, &target.uri()).args(&["--copy"]);
    feed.start().await;
    feed.catch_up(&source).await;
    feed.stop().await;
    target
        .txn()
        .commit(&[txn::put("extra", "1"), txn::delete(key(3)), txn::put(key(14_999), "2")])
        .await;

    let mut two_way = txn_feed(&source, &target.uri_with("two-way=true"));
    two_way.start_with(&["--config", path(&file)]).await;
    assert!(!two_way.get("/metrics").await.1.contains("spanfeed_verify"));
    two_way.stop().await;

    let file =
        config("[verify]\ndelay = '0s'\ncpu-percent = 100\nrepair = true\ndelete-extra = true");
    feed.start_with(&["--config", path(&file)]).await;
    let found = wait_for_verdict(&feed, "equal", 0).await;
    assert_eq!([&found["compared"], &found["repaired"]], [15_001, 3]);
    assert_eq!(target.txn().scan().await, source.txn().scan().await);
    feed.stop().await;

    // The outcome outlasts a restart, but not the word that the target is another.
    feed.start().await;
    assert_eq!(feed.health().await["verification"], found);
    feed.stop().await;
    feed.start_with(&["--target-has-data"]).await;
    feed.kill();
    feed.start().await;
    assert_eq!(feed.health().await["verification"], Value::Null);
}
