//! Sources that misbehave, and what the feed asks of them.

use std::time::Duration;

use spanfeed_testkit::sim::{Config, DEFAULT, PdFault, ResolvedFault, StreamEnd, Version};
use spanfeed_testkit::workload::{KEYS, key};
use spanfeed_testkit::{Cluster, Contents, Signal, Workload, ts_of_ms, until};

use super::{assert_same_values, cut, fill, pair, subscribed};
use crate::common::{
    assert_replicated, feed, let_pass, listing, started, wait_for_listing, wait_for_value,
};

const SCANS_PER_STORE: usize = 16;
const STREAMS_PER_STORE: usize = 4;

/// Part of the keys, because the releases differ in which rows they filter, through every change of shape.
async fn replicates_from(version: Version) {
    let source = Cluster::simulated(Config { version, ..Config::default() }).await;
    let target = Cluster::simulated(Config { version, ..Config::default() }).await;
    let end = key(180);
    let feed = started(feed(&source, &target).args(&["--format", "raw", "--end-key", &end])).await;
    let workload = Workload::start(source.client(), 1);
    source.sim().slow_scans(Some(20_000));
    for at in [60, 120] {
        workload.advance(25).await;
        source.split(key(at)).await;
        source.move_leader(key(at)).await;
    }
    source.sim().restart_store(source.leader_of(key(0)).await);
    for into in [60, 120] {
        workload.advance(25).await;
        source.merge(key(0), key(into)).await;
    }
    let mut inside = workload.stop().await;
    inside.0.retain(|key, _| **key < *end.as_bytes());
    feed.catch_up(&source).await;
    inside.assert_same(&Contents::read(target.client()).await);

    feed.stop().await;
    until("the subscriptions to be given back", || async {
        source.sim().stats().subscriptions == 0
    })
    .await;
}

macro_rules! versions {
    ($($name:ident: $version:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            replicates_from(Version::$version).await;
        }
    )*};
}

versions!(tikv_6_5: V6_5, tikv_7_1: V7_1, tikv_7_5: V7_5, tikv_8_1: V8_1, tikv_8_5: V8_5);

#[tokio::test]
async fn a_silent_region_is_subscribed_again_and_its_neighbours_are_left_alone() {
    for_each_way_to_leave(async |version| {
        let (source, target) = pair(Config { version, ..cut(KEYS, 6) }).await;
        let feed = started(feed(&source, &target)).await;
        subscribed(&source, 6).await;
        let silent = source.sim().region_of(DEFAULT, key(0));
        let before = source.sim().registrations().len();
        source.sim().silence_subscriptions(silent.id);
        source.sim().put(DEFAULT, key(0), "1");
        feed.catch_up(&source).await;
        assert_same_values(&source, &target);
        let again = source.sim().registrations().split_off(before);
        assert!(again.iter().any(|registration| registration.region == silent.id));
        assert!(again.iter().all(|registration| registration.store == silent.leader), "{again:?}");
    })
    .await;
}

/// A subscription is given up by closing its stream on 6.5, and by deregistering from 7.5 on.
async fn for_each_way_to_leave(check: impl AsyncFn(Version)) {
    tokio::join!(check(Version::V6_5), check(Version::V8_1));
}

#[tokio::test]
async fn streams_that_end_with_an_error_with_ok_or_in_silence_are_replaced() {
    let (source, target) = pair(cut(KEYS, 6)).await;
    let feed = started(feed(&source, &target)).await;
    subscribed(&source, 6).await;
    let workload = Workload::start(source.client(), 2);
    for (store, end) in source.sim().store_ids().into_iter().zip([
        StreamEnd::Error,
        StreamEnd::Ok,
        StreamEnd::Silent,
    ]) {
        source.sim().end_streams(store, end);
    }
    workload.advance(60).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
async fn hazard_a_broken_stream_is_torn_down_after_its_replacement_is_open() {
    const LINGER_MS: u64 = 30_000;
    let (source, target) = pair(Config { stores: 1, ..cut(KEYS, 4) }).await;
    let feed = started(feed(&source, &target)).await;
    subscribed(&source, 4).await;
    let torn_down = source.now().await + ts_of_ms(LINGER_MS);
    source
        .sim()
        .restart_store_lingering(source.sim().store_ids()[0], Duration::from_millis(LINGER_MS));
    subscribed(&source, 4).await;
    assert!(
        source.now().await < torn_down,
        "the replacement must open while the old connection lingers"
    );

    let replaced = source.sim().stats();
    feed.wait_for_checkpoint(torn_down).await;
    source.sim().put(DEFAULT, "k", "1");
    wait_for_listing(target.client(), "k=1").await;
    let later = source.sim().stats();
    assert_eq!(
        (later.streams_opened, later.registrations),
        (replaced.streams_opened, replaced.registrations)
    );
}

#[tokio::test]
async fn hazard_slow_scans_over_thousands_of_regions_stay_under_a_cap_on_a_few_streams() {
    let (source, target) = pair(cut(10_000, 10_000)).await;
    let mut feed = feed(&source, &target).args(&["--copy"]);
    // First it copies, and then it resumes after every region has changed.
    for seed in [1, 2] {
        if seed > 1 {
            feed.stop().await;
        }
        fill(&source, seed, 10_000, 10).await;
        source.sim().pause_scans(true);
        feed.start().await;
        until("scans on every store", || async {
            source.sim().stats().unfinished_scans >= 3 * SCANS_PER_STORE
        })
        .await;
        let_pass(&source, Duration::from_secs(2)).await;
        source.sim().pause_scans(false);
        feed.catch_up(&source).await;
        assert_same_values(&source, &target);
    }
    let stats = source.sim().stats();
    assert_eq!(stats.unfinished_scans_peak, SCANS_PER_STORE);
    assert!(stats.streams <= 3 * STREAMS_PER_STORE, "{stats:?}");
    assert_eq!(feed.metric("regions").await, 10_000.0);
}

#[tokio::test]
async fn hazard_a_store_that_leads_thousands_of_regions_dies_and_the_others_keep_flowing() {
    let (source, target) =
        pair(Config { election: Duration::from_secs(10), ..cut(9000, 9000) }).await;
    let feed = started(feed(&source, &target)).await;
    subscribed(&source, 9000).await;
    let leader = |index| source.sim().region_of(DEFAULT, key(index)).leader;
    let (dead, spared) = (leader(0), (0..).find(|&index| leader(index) != leader(0)).unwrap());
    source.sim().kill_store(dead);

    // The region must be subscribed anew while thousands of others wait for the dead store.
    source.sim().fail_subscriptions(source.sim().region_of(DEFAULT, key(spared)).id);
    source.sim().put(DEFAULT, key(spared), "flows");
    wait_for_value(target.client(), &key(spared), "flows").await;
    assert_eq!(leader(0), dead, "it must flow before the election ends");

    fill(&source, 1, 9000, 10).await;
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
}

#[tokio::test]
async fn a_busy_store_is_asked_again() {
    let (source, target) = pair(Config { scans_max: 2, scan_slots: 1, ..cut(2000, 40) }).await;
    fill(&source, 1, 2000, 100).await;
    source.sim().slow_scans(Some(100_000));
    let feed = started(feed(&source, &target).args(&["--copy"])).await;
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
    assert!(source.sim().stats().registrations > 40);
}

#[tokio::test]
async fn hazard_a_new_leader_stamps_a_write_below_the_old_leaders_resolved_ts() {
    let (source, target) = pair(Config::default()).await;
    let feed = started(feed(&source, &target)).await;
    feed.catch_up(&source).await;
    source.sim().pause_scans(true);
    let ts = source.sim().move_leader_and_put_below_resolved(
        DEFAULT,
        "k",
        "1",
        Duration::from_millis(2500),
    );
    let_pass(&source, Duration::from_secs(3)).await;
    assert!(
        feed.checkpoint().await < ts,
        "the checkpoint has passed a write that was never received"
    );
    source.sim().pause_scans(false);
    feed.wait_for_checkpoint(ts).await;
    assert_eq!(listing(target.client()).await, "k=1");
}

#[tokio::test]
async fn trap_a_live_row_too_old_to_decide_forces_a_scan_from_below_it() {
    let (source, target) = pair(Config::default()).await;
    let feed = started(feed(&source, &target)).await;
    subscribed(&source, 1).await;
    let ts = source.sim().put(DEFAULT, "superseded", "newer") - 1;
    feed.wait_for_checkpoint(ts + ts_of_ms(3000)).await;

    // The two rows look alike to a feed that has forgotten both keys, and only one of them may be applied.
    let before = source.sim().registrations().len();
    source.sim().put_at(DEFAULT, "superseded", "older", ts);
    source.sim().put_at(DEFAULT, "fresh", "only", ts);
    feed.catch_up(&source).await;
    assert_eq!(listing(target.client()).await, "fresh=only superseded=newer");
    assert!(
        source.sim().registrations()[before..]
            .iter()
            .any(|registration| registration.checkpoint_ts < ts)
    );
}

#[tokio::test]
async fn a_resolved_ts_that_sticks_or_falls_to_zero_holds_the_checkpoint_and_no_change() {
    let (source, target) = pair(cut(KEYS, 6)).await;
    let feed = started(feed(&source, &target)).await;
    feed.catch_up(&source).await;
    let regions = [0, 100].map(|index| source.sim().region_of(DEFAULT, key(index)).id);
    source.sim().set_resolved_fault(regions[0], Some(ResolvedFault::Stuck));
    source.sim().set_resolved_fault(regions[1], Some(ResolvedFault::Zero));
    let (checkpoint, stuck_at) = (feed.checkpoint().await, source.now().await);

    let workload = Workload::start(source.client(), 3);
    let_pass(&source, Duration::from_secs(9)).await;
    workload.stop().await.wait_for(target.client()).await;
    assert!((checkpoint..stuck_at).contains(&feed.checkpoint().await));
    regions.into_iter().for_each(|region| source.sim().set_resolved_fault(region, None));
    feed.catch_up(&source).await;
}

#[tokio::test]
async fn a_pd_that_lags_has_holes_and_refuses_is_outlasted() {
    let (source, target) = pair(cut(KEYS, 4)).await;
    let feed = started(feed(&source, &target)).await;
    let (workload, sim) = (Workload::start(source.client(), 4), source.sim());
    sim.set_pd_lag(Duration::from_secs(2));
    for (at, fault) in
        [(20, PdFault::NotStarted), (70, PdFault::NotBootstrapped), (120, PdFault::RateLimited)]
    {
        workload.advance(10).await;
        sim.set_pd_fault(Some(fault));
        sim.break_tso_streams();
        let left = sim.split(DEFAULT, key(at)).unwrap();
        sim.hide_region(left, Duration::from_secs(3));
        sim.hide_leader(sim.region_of(DEFAULT, key(at)).id, Duration::from_secs(3));
        tokio::time::sleep(Duration::from_secs(1)).await;
        sim.set_pd_fault(None);
    }
    sim.depose_pd_leader();
    workload.advance(20).await;
    assert_replicated(workload, &feed, &source, target.client()).await;
}

#[tokio::test]
async fn a_frozen_feed_overflows_the_stores_quota_and_loses_nothing() {
    let check = async |version| {
        let (source, target) =
            pair(Config { version, live_quota_bytes: 1 << 20, ..cut(3000, 3) }).await;
        let feed = started(feed(&source, &target)).await;
        subscribed(&source, 3).await;
        feed.process().signal(Signal::STOP);
        until("the quota to overflow", || async {
            fill(&source, source.sim().now(), 3000, 1000).await;
            source.sim().stats().quota_overflows > 0
        })
        .await;
        feed.process().signal(Signal::CONT);
        feed.catch_up(&source).await;
        assert_same_values(&source, &target);
    };
    tokio::join!(check(Version::V8_1), check(Version::V8_5));
}

#[tokio::test]
async fn a_message_above_8_mib_is_received() {
    let (source, target) = pair(Config::default()).await;
    let feed = started(feed(&source, &target)).await;
    subscribed(&source, 1).await;
    fill(&source, 1, 250, 40_000).await;
    feed.catch_up(&source).await;
    assert_same_values(&source, &target);
    assert_eq!(source.sim().stats().scan_rows_sent, 0);
}
