//! A sink that takes nothing shows as an error, while its feed goes on trying.

use serde_json::Value;
use spanfeed_testkit::sim::{Config, DEFAULT, Refusal};
use spanfeed_testkit::{Cluster, Feed, Nodes, eventually};

use crate::common::{BINARY, started, wait_for_value};
use crate::kafka::quick;

const SINK: &str = "the sink has taken nothing for over 30 s";

async fn node(source: Config) -> Nodes {
    let mut nodes = Nodes::simulated(BINARY, source).await.config("capture-session-ttl = 600");
    nodes.start(1).await;
    nodes
}

/// An empty `words` waits for no error at all.
async fn wait_for_error(nodes: &Nodes, feed: &str, words: &str) -> Value {
    let holds = |detail: &Value| match detail["error"]["message"].as_str() {
        Some(message) => !words.is_empty() && message.contains(words),
        None => words.is_empty(),
    };
    nodes.wait_for_detail(feed, &format!("show {words:?}"), holds).await
}

async fn wait_for_health(feed: &Feed, status: &str) -> Value {
    eventually(status, || async {
        let health = feed.health().await;
        if health["status"] == status { Ok(health) } else { Err(health) }
    })
    .await
}

#[tokio::test]
async fn a_target_that_takes_nothing_shows_everywhere_until_it_is_back() {
    let (nodes, target) = tokio::join!(node(quick()), Cluster::simulated(quick()));
    nodes.create("f", &target.uri(), &["--key-prefix=f"]).await;
    nodes.create("idle", &target.uri(), &["--key-prefix=idle"]).await;
    let log = tempfile::TempDir::new().unwrap();
    nodes.create("well", &format!("redo://file://{}", log.path().display()), &[]).await;
    let alone = Feed::new(BINARY, &nodes.source, &target.uri()).args(&["--key-prefix=run"]);
    let alone = started(alone).await;
    nodes.catch_up("f").await;
    target.sim().refuse_writes(Some(Refusal::ServerIsBusy));
    nodes.source.sim().batch_put(DEFAULT, [("f", "1"), ("run", "1")]);

    let detail = wait_for_error(&nodes, "f", SINK).await;
    let error = &detail["error"];
    assert_eq!(detail["state"], "normal");
    assert_eq!(error["code"], "CDC:ErrSinkStalled");
    assert_eq!(error["addr"], nodes[0].addr.to_string());
    assert_eq!(nodes.api("changefeeds").await[0]["error"], *error);
    let v2 = nodes[0].get("/api/v2/changefeeds/f").await.json();
    assert_eq!(v2["state"], "warning");
    assert_eq!(v2["error"]["message"], error["message"]);
    for command in [&["query", "-cf"][..], &["query", "-scf"], &["list"], &["list", "-otable"]] {
        let output = nodes.cli(&[&["changefeed"], command].concat()).await;
        assert!(output.contains(SINK), "{command:?}: {output}");
    }
    assert_eq!(nodes.metric("spanfeed_sink_stalled", &["feed=\"f\""]).await, 1.0);
    assert_eq!(wait_for_health(&alone, "stalled").await["error"], error["message"]);
    assert_eq!(nodes.detail("idle").await["error"], Value::Null);
    assert_eq!(nodes.detail("well").await["error"], Value::Null);

    target.sim().refuse_writes(None);
    wait_for_value(target.client(), "f", "1").await;
    wait_for_error(&nodes, "f", "").await;
    assert_eq!(wait_for_health(&alone, "ok").await["error"], Value::Null);
}
