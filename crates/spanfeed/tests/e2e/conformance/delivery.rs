//! What reaches a target through outages, crashes and lost leases.

use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;
use spanfeed_sink::{Options, TargetKind};
use spanfeed_testkit::{Cluster, Feed, Nodes};

use super::fixture::{Case, Contents, Fixture, Target, key_name};
use super::fixtures;
use super::source::Source;
use crate::common::{BINARY, let_pass};
use crate::kafka::quick;

/// No wait outlasts it, so a loaded machine restarts no span.
const LONG_LEASE: &str = "capture-session-ttl = 600";
/// Long enough for a change to reach its sink in any delivery, and for a write to reach its target.
const SETTLE: Duration = Duration::from_secs(5);

/// Makes two tests of each property: one of the quick sinks, and one of the slow.
macro_rules! test_all_sinks {
    ($($property:ident,)*) => {$(
        mod $property {
            use super::fixtures;

            #[tokio::test(flavor = "multi_thread")]
            async fn quick_sinks() {
                super::$property(fixtures::QUICK).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "slow; run scripts/test-slow"]
            async fn slow_sinks() {
                super::$property(fixtures::SLOW).await;
            }
        }
    )*};
}

test_all_sinks! {
    order_is_kept_kill_9_loses_nothing_and_a_filled_target_takes_no_copy,
    a_dead_target_confirms_no_barrier_and_shows_until_it_is_back,
    hazard_a_frozen_node_wakes_with_an_unsent_value_after_its_successor_wrote_a_newer_one,
}

/// These share their feeds, and the last needs the targets that the others have filled.
async fn order_is_kept_kill_9_loses_nothing_and_a_filled_target_takes_no_copy(
    sinks: &[&dyn Fixture],
) {
    let (cluster, cases) = tokio::join!(Cluster::simulated(quick()), fixtures::start(sinks));
    let source = Source::on(&cluster).await;
    let mut feeds = Vec::from_iter(cases.iter().map(|case| feed(case, &cluster)));
    join_all(feeds.iter_mut().map(Feed::start)).await;

    no_key_goes_back_through_outages_and_a_split(&cluster, &source, &cases, &feeds).await;
    nothing_is_lost_across_kill_9(&cluster, &source, &cases, &mut feeds).await;
    join_all(feeds.iter().map(Feed::stop)).await;
    join_all(cases.iter().map(|case| a_filled_database_takes_no_copy(&cluster, case))).await;
}

async fn no_key_goes_back_through_outages_and_a_split(
    cluster: &Cluster,
    source: &Source,
    cases: &[Case],
    feeds: &[Feed],
) {
    for split_key in [3, 6] {
        source.churn(cluster, 40).await;
        set_down(cases, true);
        source.churn(cluster, 20).await;
        cluster.split(key_name(split_key)).await;
        set_down(cases, false);
    }
    source.churn(cluster, 40).await;
    catch_up(cluster, feeds).await;
    for (name, contents) in read_all(cases).await {
        assert_eq!(contents.current, source.current(), "{name}");
        assert!(contents.history.values().any(|values| values.len() > 1), "{name}: {contents:?}");
        for (key, values) in contents.history {
            assert!(values.is_sorted(), "{name}: key {key} went back: {values:?}");
        }
    }
}

/// A restart may repeat changes, so only the end counts.
async fn nothing_is_lost_across_kill_9(
    cluster: &Cluster,
    source: &Source,
    cases: &[Case],
    feeds: &mut [Feed],
) {
    for is_down in [false, true] {
        set_down(cases, is_down);
        source.churn(cluster, 40).await;
        feeds.iter().for_each(Feed::kill);
        set_down(cases, false);
        join_all(feeds.iter_mut().map(Feed::start)).await;
        catch_up(cluster, feeds).await;
        assert_targets_equal(source, cases).await;
    }
}

async fn a_filled_database_takes_no_copy(cluster: &Cluster, case: &Case) {
    let options = Options::new(case.uri.parse().unwrap(), case.mode);
    let connector = spanfeed_feed::connectors().find(&options.uri).unwrap();
    if connector.properties(&options).kind == TargetKind::Database {
        feed(case, cluster).run(&["--copy"]).await.assert_refused(&["is not empty", "--existing"]);
    }
}

async fn a_dead_target_confirms_no_barrier_and_shows_until_it_is_back(sinks: &[&dyn Fixture]) {
    let (nodes, source, cases) = start_node(sinks, LONG_LEASE).await;
    set_down(&cases, true);
    let unsent = source.put(&nodes.source, 0).await;

    for (name, target) in targets(&cases) {
        let expected = format!("{} for over 30 s", target.stall_message());
        let is_stalled = |detail: &Value| {
            detail["error"]["message"].as_str().is_some_and(|it| it.contains(&expected))
        };
        let detail = nodes.wait_for_detail(name, "show its stall", is_stalled).await;
        assert_eq!(detail["state"], "normal", "{name}");
        assert!(nodes.checkpoint(name).await < unsent, "{name}");
    }
    for case in cases.iter().filter(|case| case.target.is_none()) {
        assert_eq!(nodes.detail(case.name).await["error"], Value::Null, "{}", case.name);
        assert!(nodes.checkpoint(case.name).await > unsent, "{}", case.name);
    }

    set_down(&cases, false);
    catch_up_on(&nodes, &cases).await;
    assert_targets_equal(&source, &cases).await;
    for case in &cases {
        nodes.wait_for_detail(case.name, "recover", |detail| detail["error"].is_null()).await;
    }
}

async fn hazard_a_frozen_node_wakes_with_an_unsent_value_after_its_successor_wrote_a_newer_one(
    sinks: &[&dyn Fixture],
) {
    let (mut nodes, source, cases) = start_node(sinks, "").await;
    set_down(&cases, true);
    let unsent = source.put(&nodes.source, 0).await;
    let_pass(&nodes.source, SETTLE).await;
    let old_id = nodes[0].id().await;
    nodes[0].freeze();
    source.put(&nodes.source, 0).await;
    nodes.start(1).await;
    for (name, _) in targets(&cases) {
        assert!(nodes.checkpoint(name).await < unsent, "{name}");
    }
    set_down(&cases, false);
    // After this, no second pass of the successor's would cover a late write up.
    catch_up_on(&nodes, &cases).await;
    assert_targets_equal(&source, &cases).await;
    let before = read_all(&cases).await;

    nodes[0].thaw();
    nodes.wait_for_members().await;
    assert_ne!(nodes[0].id().await, old_id);
    let_pass(&nodes.source, SETTLE).await;
    assert_eq!(read_all(&cases).await, before);
}

fn feed(case: &Case, cluster: &Cluster) -> Feed {
    Feed::with_source(BINARY, [cluster.flags(), case.all_flags()].concat(), &case.uri)
}

/// One node, on which each case's feed has delivered a first value of key 0.
async fn start_node(sinks: &[&dyn Fixture], config: &str) -> (Nodes, Source, Vec<Case>) {
    let (nodes, cases) = tokio::join!(Nodes::simulated(BINARY, quick()), fixtures::start(sinks));
    let mut nodes = nodes.config(config);
    let source = Source::on(&nodes.source).await;
    nodes.start(1).await;
    for case in &cases {
        let mut flags = case.all_flags();
        // A probe gives up after seconds, which a cold server on a loaded machine can take.
        flags.push("--no-check".into());
        nodes.create(case.name, &case.uri, &Vec::from_iter(flags.iter().map(String::as_str))).await;
    }
    source.put(&nodes.source, 0).await;
    catch_up_on(&nodes, &cases).await;
    (nodes, source, cases)
}

async fn catch_up(cluster: &Cluster, feeds: &[Feed]) {
    let now = cluster.now().await;
    for feed in feeds {
        feed.wait_for_checkpoint(now).await;
    }
}

async fn catch_up_on(nodes: &Nodes, cases: &[Case]) {
    let now = nodes.source.now().await;
    for case in cases {
        nodes.wait_for_checkpoint(case.name, now).await;
    }
}

fn targets(cases: &[Case]) -> impl Iterator<Item = (&'static str, &dyn Target)> {
    cases.iter().filter_map(|case| Some((case.name, case.target.as_deref()?)))
}

fn set_down(cases: &[Case], is_down: bool) {
    for (_, target) in targets(cases) {
        target.set_down(is_down);
    }
}

async fn read_all(cases: &[Case]) -> Vec<(&'static str, Contents)> {
    join_all(targets(cases).map(async |(name, target)| (name, target.read().await))).await
}

async fn assert_targets_equal(source: &Source, cases: &[Case]) {
    for (name, contents) in read_all(cases).await {
        assert_eq!(contents.current, source.current(), "{name}");
    }
}
