//! How feeds are cut into spans, and where those run.

use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::workload::pairs;

use super::*;
use crate::common::boundary;

#[tokio::test]
async fn a_feed_spreads_over_the_nodes_at_region_bounds_and_merges_once_it_is_small() {
    let nodes = nodes(2, &format!("{LONG_LEASE}\n[scheduler]\nsplit-regions = 6")).await;
    let rig = Rig::start(nodes, &[TIKV, KAFKA, EXACT]).await;
    let (nodes, source) = (&rig.nodes, &rig.nodes.source);
    rig.create(&[]).await;
    let workload = Workload::start(source.client(), 6);
    let first = only_span(nodes, EXACT).await;

    cut(source, 6).await;
    rig.wait_for_spread().await;
    let halves = nodes.wait_for_spans(EXACT, "be cut", |it| it.len() == 2 && tile(it)).await;
    assert!(bounds(6).iter().any(|bound| bound.as_bytes() == halves[1].start), "{halves:?}");
    assert!(halves.iter().all(|half| half.id > first.id) && halves[0].id != halves[1].id);
    rig.catch_up().await;

    for bound in bounds(6) {
        source.merge(bound, "").await;
    }
    for feed in rig.feeds {
        nodes.wait_for_spans(feed, "merge", |spans| spans.len() == 1 && tile(spans)).await;
    }
    let merged = only_span(nodes, EXACT).await;
    assert!(halves.iter().all(|half| half.id < merged.id), "the same keys got an old id again");
    workload.advance(40).await;
    rig.finish(workload).await;
}

#[tokio::test]
async fn a_hot_span_is_cut_where_its_load_halves_and_merges_when_it_is_cold() {
    let config = format!("{LONG_LEASE}\n[scheduler]\nsplit-regions = 1000\nhot-load = 300");
    let rig = Rig::simulated(simulated_nodes(2, quick(8), &config).await, &[TIKV]).await;
    let (nodes, source) = (&rig.nodes, &rig.nodes.source);
    rig.create(&[]).await;
    // Only the first two regions are written to.
    let heat = async {
        for seed in 0.. {
            source.sim().batch_put(DEFAULT, pairs(seed, KEYS / 4, 8).map(|it| (it.key, it.value)));
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    };
    let is_cut = |spans: &[Placed]| tile(spans) && nodes_of(spans).len() == 2;
    let halves = tokio::select! {
        halves = nodes.wait_for_spans(TIKV, "be cut", is_cut) => halves,
        () = heat => unreachable!(),
    };
    assert_eq!(halves[1].start, bounds(8)[0].as_bytes());
    nodes.wait_for_spans(TIKV, "merge", |spans| spans.len() == 1 && tile(spans)).await;
    rig.catch_up().await;
    rig.assert_sinks_hold(&Contents::read(source.client()).await).await;
}

#[tokio::test]
async fn feeds_are_balanced_over_new_nodes_and_then_left_alone() {
    let mut nodes = simulated_nodes(1, quick(1), LONG_LEASE).await;
    let feeds = ["a", "b", "c", "d", "e", "f"];
    join_all(feeds.map(|feed| nodes.create(feed, "blackhole://", &[]))).await;
    nodes.start(2).await;
    let placed = async || join_all(feeds.map(|feed| nodes.spans(feed))).await.concat();
    let even = eventually("two feeds on each node", || async {
        let spans = placed().await;
        let on = |node| spans.iter().filter(|span| span.node == node).count();
        if [0, 1, 2].map(on) == [2, 2, 2] { Ok(spans) } else { Err(spans) }
    })
    .await;
    let_pass(&nodes.source, Duration::from_secs(8)).await;
    assert_eq!(placed().await, even);
}

#[tokio::test]
async fn resolved_messages_wait_for_the_slowest_span_of_the_feed() {
    let nodes = simulated_nodes(2, quick(2), &format!("{LONG_LEASE}\n{SPREAD}")).await;
    let rig = Rig::simulated(nodes, &[KAFKA, EXACT]).await;
    let source = rig.nodes.source.sim();
    rig.create(&[]).await;
    rig.wait_for_spread().await;
    rig.catch_up().await;
    let slow = source.region_of(DEFAULT, key(KEYS - 1)).id;
    source.set_resolved_fault(slow, Some(sim::ResolvedFault::Silent));
    let held = source.put(DEFAULT, key(KEYS - 1), "slow");
    linger(&rig.nodes.source).await;
    let quick = source.put(DEFAULT, key(0), "quick");
    for feed in rig.feeds {
        let events = eventually("the quick span's change", || async {
            let records = rig.broker.read(&rig.topic(feed)).await;
            let events = Vec::from_iter(records.iter().flat_map(|it| it.events("open-protocol")));
            let is_quick = |event: &Event| matches!(event, Event::Change(it) if it.ts == quick);
            if events.iter().any(is_quick) { Ok(events) } else { Err(events.len()) }
        })
        .await;
        let mark = |event: &Event| if let Event::Resolved(ts) = event { Some(*ts) } else { None };
        assert!(events.iter().filter_map(mark).max().unwrap() < held);
    }
    source.set_resolved_fault(slow, None);
    rig.catch_up().await;
    rig.assert_sinks_hold(&Contents::read(rig.nodes.source.client()).await).await;
}

#[tokio::test]
async fn an_unfinished_copy_survives_a_move_and_repeats_no_finished_region() {
    const REGIONS: usize = 8;
    let source = sim::Config { scan_slots: 1, ..quick(REGIONS) };
    let config = format!("{LONG_LEASE}\n[scheduler]\nsplit-regions = 1000");
    let rig = Rig::simulated(simulated_nodes(2, source, &config).await, &[TIKV]).await;
    let (nodes, source) = (&rig.nodes, rig.nodes.source.sim());
    source.batch_put(DEFAULT, pairs(1, KEYS, 4000).map(|put| (put.key, put.value)));
    boundary(&nodes.source).await;
    source.slow_scans(Some(100_000));
    nodes.create(TIKV, &rig.uri(TIKV), &["--copy"]).await;
    let written = || rig.target.sim().stats().write_keys as usize;
    until("a third of the copy", || async { written() > KEYS / 3 }).await;
    source.pause_scans(true);
    // The finished regions need a resolved ts to have checkpoints.
    let_pass(&nodes.source, Duration::from_secs(6)).await;
    let (unfinished, before) = (source.stats().unfinished_scans, source.registrations().len());
    assert!((1..REGIONS).contains(&unfinished));

    place(nodes, TIKV, 1 - only_span(nodes, TIKV).await.node).await;
    assert_eq!(nodes.detail(TIKV).await["copying"], true);
    source.delete(DEFAULT, key(0));
    source.collect_garbage(Duration::ZERO);
    source.slow_scans(None);
    source.pause_scans(false);
    rig.catch_up().await;
    rig.assert_sinks_hold(&Contents::read(nodes.source.client()).await).await;
    let from_0 =
        source.registrations().split_off(before).into_iter().filter(|it| it.checkpoint_ts == 0);
    assert_eq!(BTreeSet::from_iter(from_0.map(|it| it.region)).len(), unfinished);
}

#[tokio::test]
async fn feeds_on_adjacent_ranges_share_a_target_and_a_topic() {
    let rig = Rig::start(nodes(3, LONG_LEASE).await, &[]).await;
    let (nodes, topic) = (&rig.nodes, rig.topic("shared"));
    let kafka = rig.broker.uri(&topic, "protocol=open-protocol");
    let edges = [vec![String::new()], bounds(3), vec![String::new()]].concat();
    let mut feeds = Vec::new();
    for (sink, uri) in [(TIKV, rig.uri(TIKV)), (KAFKA, kafka.clone())] {
        for (part, range) in edges.windows(2).enumerate() {
            let feed = format!("{sink}-{part}");
            let keys = ["--format", "raw", "--start-key", &range[0], "--end-key", &range[1]];
            nodes.create(&feed, &uri, &keys).await;
            feeds.push(feed);
        }
    }
    let workload = Workload::start(nodes.source.client(), 7);
    workload.advance(200).await;
    let acknowledged = workload.stop().await;
    join_all(feeds.iter().map(|feed| nodes.catch_up(feed))).await;
    let spans = join_all(feeds.iter().map(|feed| nodes.spans(feed))).await.concat();
    assert_eq!(nodes_of(&spans).len(), 3);
    acknowledged.assert_same(&Contents::read(rig.target.client()).await);
    validate(&rig.broker.read(&topic).await, "open-protocol", &acknowledged, Promise::AtLeastOnce);
    crate::kafka::assert_consumes_to(&nodes.source, &kafka, &[]).await;
}
