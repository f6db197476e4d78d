//! Topics that are missing, grow or go away, and what `check` says of them.

use std::collections::BTreeSet;

use spanfeed_testkit::pulsar::{Broker, OPEN, PRIVATE};
use spanfeed_testkit::workload;

use super::{drain, feed, small_source};
use crate::common::{command, run};

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn check_tells_what_a_feed_would_meet_and_makes_no_topic() {
    let broker = Broker::shared().await;
    let source = small_source().await;
    let absent = broker.topic(OPEN, "absent");
    for (topic, code, finding) in [
        (&broker.create_topic(OPEN, "checked", 3).await, 0, "exists: 3 partitions"),
        (&absent, 0, "does not exist"),
        (&broker.topic(PRIVATE, "denied"), 1, "AuthorizationError"),
        (&broker.topic("public/nowhere", "t"), 1, "the namespace"),
    ] {
        let uri = broker.uri(topic, "protocol=json");
        let exit = run(&mut command("check", &source, &["--sink-uri", &uri])).await;
        assert!(exit.assert_code(code).stdout.contains(finding), "{exit:?}");
    }
    assert!(!broker.topics(OPEN).await.contains(&absent));

    let uri = broker.uri("public/nowhere/t", "protocol=json");
    drain(&source, &uri, &[]).await.assert_refused(&["public/nowhere"]);
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn keys_keep_their_partitions_when_the_topic_grows() {
    let broker = Broker::shared().await;
    let source = small_source().await;
    let topic = broker.create_topic(OPEN, "growing", 2).await;
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=raw"));
    feed.start().await;
    feed.catch_up(&source).await;
    feed.stop().await;
    broker.add_partitions(&topic, 5).await;
    source.client().put_all(workload::pairs(1, 100, 10)).await;
    feed.start().await;
    feed.catch_up(&source).await;
    let used = BTreeSet::from_iter(broker.read(&topic).await.iter().map(|it| it.partition));
    assert_eq!(used, [0, 1].into());
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn a_deleted_topic_stops_the_feed_until_the_user_accepts_the_loss() {
    let broker = Broker::shared().await;
    let source = small_source().await;
    let topic = broker.topic(OPEN, "deleted");
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=raw"));
    feed.start().await;
    feed.catch_up(&source).await;
    broker.delete_topic(&topic).await;
    let words = [&*topic, "was deleted", "--target-has-data"];
    feed.process().exit().await.assert_refused(&words);
    feed.run(&[]).await.assert_refused(&words);
    assert!(!broker.topics(OPEN).await.contains(&topic));

    source.client().put("later", "v").await;
    feed.start_with(&["--target-has-data"]).await;
    feed.catch_up(&source).await;
    assert_eq!(broker.read(&topic).await.pop().unwrap().key.unwrap(), b"later");
}
