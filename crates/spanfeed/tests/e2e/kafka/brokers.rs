//! A cluster of three brokers, of which one dies.

use futures::future::join_all;
use spanfeed_testkit::kafka::BrokerCluster;
use spanfeed_testkit::{Workload, until};

use super::rows::{CANAL, COLUMNS, insert, routed_to, table_feed};
use super::*;
use crate::tables::{path, tidb};

/// It is the first that Kafka lists.
const DEAD: i32 = 1;

async fn assert_three_replicas(trio: &BrokerCluster, topic: &str) {
    let placements = trio.placements(topic).await;
    let has_three = placements.iter().all(|partition| partition.replicas.len() == 3);
    assert!(!placements.is_empty() && has_three, "{topic}: {placements:?}");
}

/// One test, because three brokers are costly to start.
#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn topics_get_three_replicas_and_a_dead_broker_loses_doubles_and_blocks_nothing() {
    let (mut trio, source, (table_source, tidb)) =
        tokio::join!(BrokerCluster::start(), Cluster::simulated(quick()), tidb());
    // These ids hash to three different partitions of the transaction log, so one feed loses its
    // coordinator too.
    let topics = ["once-0", "once-1", "once-2"];
    let mut feeds = topics.map(|topic| {
        let query = format!("protocol=json&{EXACTLY_ONCE}&transactional-id={topic}");
        feed(&source, &trio.uri(topic, &query))
    });
    let routing = routed_to("rows-{schema}-{table}");
    let mut rows_feed = table_feed(&table_source, &trio.uri("rows", CANAL)).await;
    join_all(feeds.iter_mut().map(Feed::start)).await;
    rows_feed.start_with(&["--config", path(&routing)]).await;
    for topic in topics {
        assert_three_replicas(&trio, topic).await;
        assert_three_replicas(&trio, &format!("{topic}-spanfeed-position")).await;
        assert!(trio.placements(topic).await.iter().any(|partition| partition.leader == DEAD));
    }

    let writes = Workload::start(source.client(), 7);
    join_all(feeds.iter().map(|feed| feed.wait_for_metric("changes_sent_total", 50.0))).await;
    trio.kill(DEAD);
    // The first table comes while Kafka still lists the dead broker, and the second afterwards.
    insert(&tidb, &tidb.create("early", COLUMNS).await, 0..1).await;
    until("the broker's session to end", || async { !trio.live_brokers().await.contains(&DEAD) })
        .await;
    insert(&tidb, &tidb.create("late", COLUMNS).await, 0..1).await;
    rows_feed.catch_up(&table_source).await;
    for topic in ["rows-d-early", "rows-d-late"] {
        assert_three_replicas(&trio, topic).await;
        assert_eq!(super::rows::count_inserts(&trio.read(topic).await), 1);
    }

    join_all(feeds.iter().map(|feed| feed.catch_up(&source))).await;
    // A new start finds its position with the new leaders.
    feeds[0].kill();
    feeds[0].start().await;
    writes.advance(50).await;
    let acknowledged = writes.stop().await;
    for (feed, topic) in feeds.iter().zip(topics) {
        feed.catch_up(&source).await;
        feed.stop().await;
        assert!(trio.placements(topic).await.iter().all(|partition| partition.leader != DEAD));
        validate(&trio.read(topic).await, "json", &acknowledged, Promise::ExactlyOnce);
    }
}
