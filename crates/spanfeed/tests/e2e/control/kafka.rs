//! Commands whose sink is a real Kafka.

use serde_json::json;
use spanfeed_testkit::Contents;
use spanfeed_testkit::kafka::{Broker, PASSWORD, Promise, USER, validate};

use super::*;

#[tokio::test]
async fn w18_a_password_reaches_the_broker_and_no_output_or_log() {
    let (nodes, broker) = tokio::join!(nodes(1), Broker::shared());
    nodes[0].request("POST", "/admin/log", "\"debug\"").await.assert_status(200);
    let topic = broker.topic("secret");
    let plain = format!(
        "kafka://{}/{topic}?protocol=json&sasl-mechanism=plain&sasl-user={USER}",
        broker.sasl
    );
    let file = nodes[0].dir().join("feed.toml");
    std::fs::write(&file, format!("[sink.kafka-config]\r\nSASL-Password = '{PASSWORD}'\r\n"))
        .unwrap();

    let wrong = format!("create -c a --sink-uri '{plain}&sasl-password=not-{PASSWORD}'");
    let mut said = vec![
        refused(&nodes, &wrong, "ErrKafkaInvalidConfig").await,
        accepted(&nodes, &format!("create -c a --sink-uri '{plain}&sasl-password={PASSWORD}'"))
            .await,
        accepted(&nodes, "pause -c a").await,
        accepted(
            &nodes,
            &format!("update -c a --no-confirm --sink-uri '{plain}' --config {file:?}"),
        )
        .await,
        accepted(&nodes, &format!("create -c b --sink-uri '{plain}&sasl-password={PASSWORD}'"))
            .await,
        accepted(&nodes, "resume -c a").await,
    ];
    assert!(
        said[3].stdout.contains("Path:[Config Sink KafkaConfig SaslPassword] From:<nil> To:xxxxx}")
    );
    nodes.source.client().put("k", "v").await;
    tokio::join!(nodes.catch_up("a"), nodes.catch_up("b"));
    assert!(broker.read(&topic).await.len() >= 2);

    for line in ["changefeed query -c a", "changefeed query -c b", "unsafe show-metadata"] {
        said.push(typed(&nodes, line, "").await);
    }
    let mut shown: Vec<_> = said.into_iter().map(|exit| exit.stdout + &exit.stderr).collect();
    shown.extend([nodes.detail("b").await.to_string(), nodes[0].get("/debug/info").await.body]);
    assert!(shown[6..].iter().all(|text| text.contains("xxxxx")), "{shown:#?}");
    shown.push(nodes[0].log());
    assert_eq!(shown.iter().find(|text| text.contains(PASSWORD)), None);
}

#[tokio::test]
async fn a_probe_fences_no_writer_and_what_would_break_a_promise_is_refused() {
    let (nodes, broker) = tokio::join!(nodes(1), Broker::shared());
    let (topic, source) = (broker.topic("probed"), nodes.source.client());
    let once =
        broker.uri(&topic, "protocol=json&delivery-guarantee=exactly-once&transactional-id=probed");
    let marked = broker.uri(&broker.topic("marked"), "protocol=json&resolved-messages=true");
    nodes.create("once", &once, &[]).await;
    nodes.create("marked", &marked, &["--no-check"]).await;
    source.put("before", "1").await;
    nodes.catch_up("once").await;
    let running = nodes.detail("once").await["task_status"].clone();

    refused(
        &nodes,
        &format!("create -c heir --sink-uri '{once}' --start-ts +2s --no-check"),
        "no gap",
    )
    .await;
    let twin = json!({"changefeed_id": "twin", "sink_uri": once, "start_ts": nodes.checkpoint("once").await});
    nodes[0].request("POST", "/api/v1/probe", &twin.to_string()).await.assert_status(200);
    refused(&nodes, "resync -c once", "exactly-once").await;
    assert_mistake(
        &send(&nodes, "POST", "/marked/resync", json!({})).await,
        "",
        "resolved message",
    );
    source.put("after", "1").await;
    nodes.catch_up("once").await;
    assert_eq!(nodes.detail("once").await["task_status"], running, "the writer was replaced");
    validate(
        &broker.read(&topic).await,
        "json",
        &Contents::read(source).await,
        Promise::ExactlyOnce,
    );

    // A scan brings a version from past the target, and the position goes with it.
    let target_ts = boundary(&nodes.source).await.to_string();
    source.put("past", "1").await;
    let late = broker.uri(&broker.topic("late"), "protocol=json&delivery-guarantee=exactly-once");
    nodes.create("late", &late, &["--start-ts=-1m", "--target-ts", &target_ts]).await;
    nodes.wait_for_state("late", "finished").await;
    refused(&nodes, "update -c late --target-ts 0 --no-confirm --no-check", "overshot").await;
}
