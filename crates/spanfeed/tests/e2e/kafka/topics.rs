//! Topics that change under a feed, and the topic of its position.

use futures::future::join_all;
use spanfeed_testkit::kafka::Proxy;

use super::*;

#[tokio::test]
async fn added_partitions_move_no_key_until_partition_num_says_so() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let topic = broker.topic("grown");
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=json"));
    let mut rewrite_all = async |seed: u64, flags: &[&str]| {
        feed.start_with(flags).await;
        source.client().put_all(workload::pairs(seed, 100, 10)).await;
        feed.catch_up(&source).await;
        feed.stop().await;
        let records = broker.read(&topic).await;
        records.iter().filter(|record| record.partition >= 3).count()
    };
    rewrite_all(2, &[]).await;
    broker.add_partitions(&topic, 6).await;
    assert_eq!(rewrite_all(3, &[]).await, 0);
    judge(broker, &topic, "json", &source, Promise::AtLeastOnce).await;

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[sink.kafka-config]\npartition-num = 6").unwrap();
    let moved = rewrite_all(4, &["--config", file.path().to_str().unwrap()]).await;
    assert!(moved > 0);
    // The new count holds without the setting too.
    assert!(rewrite_all(5, &[]).await > moved);
}

#[tokio::test]
async fn a_topic_that_is_deleted_or_made_again_stops_its_feed() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let check = async |(query, ending): (&str, &str)| {
        let topic = broker.topic("replaced");
        let mut feed = feed(&source, &broker.uri(&topic, &format!("protocol=json&{query}")));
        feed.start().await;
        feed.catch_up(&source).await;
        feed.stop().await;
        let topic = topic + ending;
        broker.delete_topic(&topic).await;
        feed.run(&[]).await.assert_refused(&[&format!("topic {topic} was deleted,")]);
        assert_eq!(broker.partitions(&topic).await, None);
        broker.create_topic(&topic, 3, &[("cleanup.policy", "compact")]).await;
        feed.run(&[]).await.assert_refused(&[&topic, "made again", "--target-has-data"]);

        // The user's word holds for this topic, and not for the next.
        feed.start_with(&["--target-has-data"]).await;
        feed.stop().await;
        feed.start().await;
        feed.stop().await;
        broker.delete_topic(&topic).await;
        feed.run(&[]).await.assert_refused(&[&format!("topic {topic} was deleted,")]);
    };
    join_all([("", ""), (EXACTLY_ONCE, "-spanfeed-position")].map(check)).await;
}

#[tokio::test]
async fn a_topic_that_is_made_again_while_its_feed_runs_stops_it() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let topic = broker.topic("replaced");
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=json"));
    feed.start().await;
    feed.catch_up(&source).await;
    broker.delete_topic(&topic).await;
    broker.create_topic(&topic, 3, &[]).await;
    feed.process().exit().await.assert_refused(&[&format!("topic {topic} was deleted")]);
}

#[tokio::test]
async fn a_setting_that_the_brokers_refuse_is_left_out_of_the_position_topic() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let proxy = Proxy::with_policy_against(broker, "segment.bytes").await;
    let topic = broker.topic("policy");
    let uri = format!("kafka://{}/{topic}?protocol=json&{EXACTLY_ONCE}", proxy.addr);
    drain(&source, &uri, &[]).await.assert_code(0);
    judge(broker, &topic, "json", &source, Promise::ExactlyOnce).await;
    let positions = format!("{topic}-spanfeed-position");
    assert_eq!(broker.topic_config(&positions, "cleanup.policy").await, "compact");
    assert_eq!(broker.topic_config(&positions, "segment.ms").await, "3600000");
}
