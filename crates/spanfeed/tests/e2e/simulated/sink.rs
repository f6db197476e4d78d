//! Targets that are slow, refuse, lose replies and apply writes late.

use std::time::{Duration, Instant};

use spanfeed_testkit::sim::{Config, DEFAULT, Refusal, WriteFault};
use spanfeed_testkit::workload::key;
use spanfeed_testkit::{Cluster, Feed, assert_equal, until};

use super::{assert_same_values, fill, pair, subscribed};
use crate::common::{BINARY, feed, let_pass, listing, started, wait_for_listing, wait_for_value};

async fn pair_with_history() -> (Cluster, Cluster) {
    let target = Cluster::simulated(Config { history: true, ..Config::default() }).await;
    (Cluster::simulated(Config::default()).await, target)
}

/// The values that a key has had in a cluster, without repeats.
fn history(cluster: &Cluster, key: &str) -> Vec<u64> {
    let values = cluster.sim().history(DEFAULT, key).into_iter().flatten();
    let mut values: Vec<_> =
        values.map(|value| str::from_utf8(&value).unwrap().parse().unwrap()).collect();
    values.dedup();
    values
}

#[tokio::test]
async fn trap_a_write_that_timed_out_lands_after_its_successor() {
    let (source, target) = pair_with_history().await;
    let feed = started(Feed::new(BINARY, &source, &target.uri_with("write-timeout=10s"))).await;
    target.sim().fail_next_writes(1, WriteFault::ApplyLate);
    source.sim().put(DEFAULT, "k", "1");
    wait_for_listing(target.client(), "k=1").await;
    let ts = source.sim().put(DEFAULT, "k", "2");
    feed.wait_for_checkpoint(ts).await;
    assert_eq!(history(&target, "k"), [1, 2, 1, 2]);
}

#[tokio::test]
async fn trap_a_write_that_left_just_before_kill_9_lands_after_its_successor() {
    let (source, target) = pair_with_history().await;
    let mut feed = started(Feed::new(BINARY, &source, &target.uri_with("write-timeout=10s"))).await;
    target.sim().fail_next_writes(1, WriteFault::ApplyLate);
    source.sim().put(DEFAULT, "k", "1");
    wait_for_listing(target.client(), "k=1").await;
    feed.kill();
    let ts = source.sim().put(DEFAULT, "k", "2");
    feed.start().await;
    feed.wait_for_checkpoint(ts).await;
    assert_eq!(history(&target, "k"), [1, 2, 1, 2]);
}

#[tokio::test]
async fn trap_a_write_that_timed_out_just_before_a_clean_stop_lands_after_its_successor() {
    let (source, target) = pair_with_history().await;
    let mut feed = started(Feed::new(BINARY, &source, &target.uri_with("write-timeout=10s"))).await;
    target.sim().fail_next_writes(1, WriteFault::ApplyLate);
    source.sim().put(DEFAULT, "k", "1");
    wait_for_listing(target.client(), "k=1").await;
    feed.stop().await;
    let ts = source.sim().put(DEFAULT, "k", "2");
    feed.start().await;
    feed.wait_for_checkpoint(ts).await;
    assert_eq!(target.sim().stats().late_writes_applied, 1);
    assert_eq!(listing(target.client()).await, "k=2");
}

#[tokio::test]
async fn no_key_moves_backwards_through_rescans_reordered_rows_and_slow_writes() {
    let (source, target) = pair_with_history().await;
    let feed = started(feed(&source, &target)).await;
    let (sim, mut rng) = (source.sim(), fastrand::Rng::with_seed(1));
    sim.slow_scans(Some(500));
    for serial in (0..1000).step_by(2) {
        sim.put_out_of_order(
            DEFAULT,
            key(rng.usize(..8)),
            serial.to_string(),
            (serial + 1).to_string(),
        );
        let region = sim.region_of(DEFAULT, key(rng.usize(..8))).id;
        match rng.u8(..60) {
            0 => drop(sim.split(DEFAULT, key(rng.usize(1..8)))),
            1 => drop(sim.move_leader(region)),
            2 => sim.fail_subscriptions(region),
            3 => {
                target.sim().fail_next_writes(1, WriteFault::Overtaken(Duration::from_millis(200)))
            }
            4 => target.sim().fail_next_writes(1, WriteFault::Refuse(Refusal::NotLeader)),
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
    for values in (0..8).map(|index| history(&target, &key(index))) {
        assert!(values.len() > 1 && values.is_sorted(), "{values:?}");
    }
}

#[tokio::test]
async fn every_region_error_and_every_lost_reply_is_retried() {
    let (source, target) = pair(Config::default()).await;
    let feed = started(feed(&source, &target)).await;
    let refusals =
        Refusal::ALL.into_iter().filter(|&refusal| refusal != Refusal::RaftEntryTooLarge);
    let faults =
        refusals.map(WriteFault::Refuse).chain([WriteFault::LoseReply, WriteFault::NeverReply]);
    for (index, fault) in faults.enumerate() {
        target.sim().fail_next_writes(1, fault);
        source.sim().put(DEFAULT, key(index), "1");
        wait_for_value(target.client(), &key(index), "1").await;
    }
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
}

#[tokio::test]
async fn requests_are_cut_to_the_targets_limit_and_a_pair_that_fits_nowhere_is_named() {
    let source = Cluster::simulated(Config::default()).await;
    let target =
        Cluster::simulated(Config { raft_entry_bytes: 16 << 10, ..Config::default() }).await;
    let feed = started(feed(&source, &target)).await;
    fill(&source, 1, 500, 1000).await;
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);

    let ts = source.sim().put(DEFAULT, "giant", vec![0; 20 << 10]);
    feed.process().exit().await.assert_refused(&["giant"]);
    assert!(feed.saved_checkpoint() < ts);
}

#[tokio::test]
async fn hazard_a_target_that_refuses_holds_the_checkpoint_and_is_asked_ever_less_often() {
    let (source, target) = pair(Config::default()).await;
    let feed = started(feed(&source, &target)).await;
    target.sim().refuse_writes(Some(Refusal::DiskFull));
    let (start, ts) = (Instant::now(), source.sim().put(DEFAULT, "k", "1"));
    let_pass(&source, Duration::from_secs(10)).await;
    assert!(feed.checkpoint().await < ts);
    let requests = target.sim().stats().write_requests;
    assert!((1..=10 + 2 * start.elapsed().as_secs()).contains(&requests), "{requests} requests");
    feed.process().wait_for_output("disk").await;
    assert!(
        feed.process().stderr().contains("failures=6 "),
        "the operator hears of it within seconds"
    );

    target.sim().refuse_writes(None);
    feed.wait_for_checkpoint(ts).await;
    assert_eq!(listing(target.client()).await, "k=1");
}

#[tokio::test]
async fn a_hot_key_behind_a_slow_sink_costs_one_write_at_a_time() {
    const LATENCY: Duration = Duration::from_millis(500);
    let (source, target) = pair(Config::default()).await;
    let _feed = started(feed(&source, &target)).await;
    subscribed(&source, 1).await;
    target.sim().slow_writes(LATENCY, None);
    let start = Instant::now();
    for serial in 1..=5000 {
        source.sim().put(DEFAULT, "hot", serial.to_string());
        if serial % 25 == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    wait_for_listing(target.client(), "hot=5000").await;
    let (writes, most) =
        (target.sim().stats().write_keys, start.elapsed().div_duration_f64(LATENCY) as u64 + 1);
    assert!(writes <= most, "{writes} writes in {:?}", start.elapsed());
    assert_eq!(source.sim().stats().live_rows_sent, 5000);
}

#[tokio::test]
async fn for_cas_marks_every_write_and_is_off_by_default() {
    for (query, marked) in [("for-cas=true", true), ("", false)] {
        let (source, target) = pair(Config::default()).await;
        let _feed = started(Feed::new(BINARY, &source, &target.uri_with(query))).await;
        source.sim().put(DEFAULT, "k", "1");
        wait_for_listing(target.client(), "k=1").await;
        source.sim().delete(DEFAULT, "k");
        wait_for_listing(target.client(), "").await;
        let stats = target.sim().stats();
        assert_eq!(stats.write_requests_for_cas, if marked { stats.write_requests } else { 0 });
    }
}

#[tokio::test]
async fn hazard_ttls_hold_when_this_machines_clock_is_hours_off() {
    let check = async |clock_skew_ms| {
        let config = Config { clock_skew_ms, ..Config::default() };
        let (source, target) =
            (Cluster::simulated(config.clone()).await, Cluster::simulated(config).await);
        let feed = started(feed(&source, &target)).await;
        source.sim().put(DEFAULT, "for ever", "1");
        source.sim().put_with_ttl(DEFAULT, "hour", "1", 3600);
        source.sim().put_with_ttl(DEFAULT, "brief", "1", 3);
        feed.catch_up(&source).await;
        until("the brief key to expire", || async { target.client().get("brief").await.is_none() })
            .await;
        assert_equal(source.client(), target.client()).await;
    };
    tokio::join!(check(7_200_000), check(-7_200_000));
}
