//! The promises, through crashes of the feed, the broker, the network and the source.

use futures::future::join_all;
use spanfeed_testkit::kafka::{Loss, Proxy};
use spanfeed_testkit::{Options, Workload, ms_of_ts, until};

use super::*;

/// One feed into a topic of its own.
struct Run {
    feed: Feed,
    topic: String,
    protocol: &'static str,
    promise: Promise,
}

/// Starts a feed of each kind: eager, ordered with resolved messages, and exactly-once.
async fn start_each_kind(broker: &Broker, source: &Cluster) -> Vec<Run> {
    let kinds = [
        ("raw", "eager", "", Promise::AtLeastOnce),
        ("json", "ordered", "resolved-messages=true", Promise::AtLeastOnce),
        (
            "open-protocol",
            "ordered",
            "resolved-messages=true&delivery-guarantee=exactly-once",
            Promise::ExactlyOnce,
        ),
    ];
    let start = async |(protocol, delivery, query, promise)| {
        let topic = broker.topic("faults");
        let uri = broker.uri(&topic, &format!("protocol={protocol}&{query}"));
        let mut feed = Feed::new(BINARY, source, &uri).args(&["--delivery", delivery]);
        feed.start().await;
        Run { feed, topic, protocol, promise }
    };
    join_all(kinds.map(start)).await
}

/// Waits until each feed has sent something more.
async fn send_more(runs: &[Run]) {
    let wait = async |Run { feed, .. }: &Run| {
        feed.wait_for_metric("changes_sent_total", feed.metric("changes_sent_total").await + 1.0)
            .await;
    };
    join_all(runs.iter().map(wait)).await;
}

/// Waits until the checkpoint would have passed `ts` long ago, and asserts that it has not.
async fn assert_holds_below(feed: &Feed, ts: u64) {
    let resolved = async || feed.health().await["resolved"].as_str().unwrap().parse().unwrap();
    until("the resolved ts to move on", || async {
        ms_of_ts(resolved().await) > ms_of_ts(ts) + 2000
    })
    .await;
    assert!(feed.checkpoint().await < ts);
}

async fn finish(broker: &Broker, source: &Cluster, writes: Workload, runs: &[Run]) {
    let acknowledged = writes.stop().await;
    for Run { feed, topic, protocol, promise } in runs {
        feed.catch_up(source).await;
        feed.stop().await;
        validate(&broker.read(topic).await, protocol, &acknowledged, *promise);
    }
}

#[tokio::test]
async fn the_promises_hold_through_kill_9() {
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::start(Options::default()));
    let mut runs = start_each_kind(broker, &source).await;
    let writes = Workload::start(source.client(), 1);
    for _ in 0..4 {
        send_more(&runs).await;
        runs.iter().for_each(|run| run.feed.kill());
        join_all(runs.iter_mut().map(|run| run.feed.start())).await;
    }
    finish(broker, &source, writes, &runs).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn feeds_and_a_consumer_ride_out_a_broker_restart() {
    let (mut broker, source) = tokio::join!(Broker::start(), Cluster::simulated(quick()));
    let runs = start_each_kind(&broker, &source).await;
    let target = Cluster::simulated(quick()).await;
    let consumer = consume(&broker.uri(&runs[2].topic, ""), &target.uri(), &[]);
    let writes = Workload::start(source.client(), 2);
    until("the consumer to write", || async { !target.client().scan().await.is_empty() }).await;
    send_more(&runs).await;
    broker.kill();
    let unacknowledged = source.sim().put(sim::DEFAULT, "marker", "1");
    source.sim().delete(sim::DEFAULT, "marker");
    for run in &runs {
        assert_holds_below(&run.feed, unacknowledged).await;
    }
    broker.restart().await;
    writes.advance(50).await;
    finish(&broker, &source, writes, &runs).await;
    Contents::read(source.client()).await.wait_for(target.client()).await;
    stop(&consumer).await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn the_promises_hold_with_a_chaotic_source() {
    let split_keys = (1..8).map(|part| workload::key(part * workload::KEYS / 8).into()).collect();
    let config = sim::Config { split_keys, seed: 4, ..Default::default() };
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::simulated(config));
    let runs = start_each_kind(broker, &source).await;
    let writes = Workload::start(source.client(), 3);
    source.sim().set_chaos(true);
    writes.advance(500).await;
    source.sim().set_chaos(false);
    finish(broker, &source, writes, &runs).await;
}

#[tokio::test]
async fn a_topic_is_created_although_the_controller_is_moving() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let (proxy, topic) = (Proxy::without_controller(broker, 2).await, broker.topic("moving"));
    let exit = drain(&source, &format!("kafka://{}/{topic}?protocol=json", proxy.addr), &[]).await;
    assert_eq!(exit.assert_code(0).stderr.matches("NotController").count(), 2, "{exit:?}");
    judge(broker, &topic, "json", &source, Promise::AtLeastOnce).await;
}

#[tokio::test]
async fn hazard_lost_requests_and_lost_acknowledgements_hold_the_checkpoint_and_keep_order() {
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    let (proxy, topic) = (Proxy::start(broker).await, broker.topic("lossy"));
    let mut feed =
        feed(&source, &format!("kafka://{}/{topic}?protocol=json&partition-num=1", proxy.addr));
    feed.start_with(&["--delivery", "eager"]).await;
    let writes = Workload::start(source.client(), 4);
    for loss in [Loss::Answers, Loss::Requests] {
        let before = broker.read(&topic).await.len();
        until("records to flow", || async { broker.read(&topic).await.len() > before + 10 }).await;
        proxy.lose(loss);
        let unacknowledged = source.sim().put(sim::DEFAULT, "marker", format!("{loss:?}"));
        assert_holds_below(&feed, unacknowledged).await;
        proxy.lose(Loss::Nothing);
        feed.wait_for_checkpoint(unacknowledged).await;
    }
    writes.stop().await;
    feed.catch_up(&source).await;
    feed.stop().await;
    // The producer is idempotent, so its own retries repeat nothing.
    judge(broker, &topic, "json", &source, Promise::ExactlyOnce).await;
}

#[tokio::test]
async fn a_producer_that_waits_for_acknowledgements_sleeps() {
    let (broker, source) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    let (proxy, topic) = (Proxy::start(broker).await, broker.topic("asleep"));
    let mut feed =
        feed(&source, &format!("kafka://{}/{topic}?protocol=json&partition-num=1", proxy.addr));
    feed.start_with(&["--delivery", "eager"]).await;
    source.sim().put(sim::DEFAULT, "first", "");
    feed.catch_up(&source).await;
    proxy.lose(Loss::Answers);
    for n in 0..5 {
        source.sim().put(sim::DEFAULT, format!("in flight {n}"), "");
    }
    until("five to be in flight", || async { broker.read(&topic).await.len() > 5 }).await;
    source.sim().put(sim::DEFAULT, "queued", "");
    // librdkafka by itself would now never sleep.
    let sleeps = || feed.process().sleeps("rdk:broker");
    let before = sleeps();
    until("its thread to keep sleeping", || async { sleeps() > before + 1000 }).await;
    proxy.lose(Loss::Nothing);
    feed.catch_up(&source).await;
    feed.stop().await;
    judge(broker, &topic, "json", &source, Promise::ExactlyOnce).await;
}

#[tokio::test]
async fn exactly_once_continues_from_kafka_and_fences_its_predecessor() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let topic = broker.topic("fenced");
    let uri = broker.uri(&topic, &format!("protocol=json&{EXACTLY_ONCE}&transactional-id={topic}"));
    let (mut first, mut second) = (feed(&source, &uri), feed(&source, &uri));
    let writes = Workload::start(source.client(), 5);
    first.start().await;
    first.catch_up(&source).await;
    // It has a data directory of its own, so all that it knows of the first comes from Kafka.
    second.start().await;
    first.process().exit().await.assert_refused(&["fenced"]);
    writes.stop().await;
    second.catch_up(&source).await;
    second.stop().await;
    judge(broker, &topic, "json", &source, Promise::ExactlyOnce).await;

    let late = Feed::new(BINARY, &source, &uri)
        .run(&["--start-ts", &source.now().await.to_string()])
        .await;
    late.assert_refused(&["no gap", "--start-ts"]);

    let positions = broker.read(&format!("{topic}-spanfeed-position")).await;
    let last: serde_json::Value =
        serde_json::from_slice(positions.last().unwrap().value.as_ref().unwrap()).unwrap();
    assert_eq!((&last["ranges"][0]["start"], &last["ranges"][0]["end"]), (&"".into(), &"".into()));
}
