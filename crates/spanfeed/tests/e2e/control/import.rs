//! `cli import`, from the keys that a real TiKV-CDC left in etcd.

use std::collections::BTreeMap;

use serde_json::json;
use spanfeed_testkit::Put;

use super::*;

const INFO: &str = "/tikv/cdc/changefeed/info/";

fn dump() -> BTreeMap<String, String> {
    let text = |field: &Value| {
        String::from_utf8(base64_simd::STANDARD.decode_to_vec(field.as_str().unwrap()).unwrap())
            .unwrap()
    };
    let dump: Value = recorded("etcd.json.gz").parse().unwrap();
    dump["kvs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|pair| (text(&pair["key"]), text(&pair["value"])))
        .collect()
}

/// Stores the recorded feed `whole` under another id, with some fields replaced.
async fn put_feed(nodes: &Nodes, id: &str, fields: Value) {
    let mut info: Value = dump()[&format!("{INFO}whole")].parse().unwrap();
    info.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    nodes.etcd.put(&format!("{INFO}{id}"), &info.to_string()).await;
}

#[tokio::test]
async fn the_recorded_feeds_are_imported_at_their_checkpoints_once_the_peer_has_stopped() {
    let (nodes, dump) = (nodes(0).await, dump());
    for (key, value) in &dump {
        nodes.etcd.put(key, value).await;
    }
    assert_failed(&nodes.try_cli(&["import"]).await, "whole: TiKV-CDC still runs it");
    assert!(
        nodes
            .cli(&["import", "-c", "hexed,finite", "--dry-run"])
            .await
            .ends_with("Would import 2 changefeeds\n")
    );
    assert!(
        nodes.etcd.read("/spanfeed/").await.is_empty() && nodes.source.gc_holds().await.is_empty()
    );
    assert!(nodes.cli(&["import", "-c", "hexed"]).await.ends_with("Imported 1 changefeeds\n"));

    for key in dump.keys().filter(|key| key.starts_with("/tikv/cdc/capture/")) {
        nodes.etcd.delete(key).await;
    }
    let theirs = nodes.etcd.read("/tikv/cdc").await;
    let said = nodes.cli(&["import"]).await;
    assert!(
        said.starts_with("hexed: skipped") && said.ends_with("Imported 5 changefeeds\n"),
        "{said}"
    );
    assert_eq!(nodes.etcd.read("/tikv/cdc").await, theirs);

    let mut needed = Vec::new();
    for (id, info) in dump.iter().filter_map(|(key, info)| Some((key.strip_prefix(INFO)?, info))) {
        let (ours, job) = (
            query(&nodes, id).await,
            dump[&format!("/tikv/cdc/job/{id}")].parse::<Value>().unwrap(),
        );
        for (name, value) in info.parse::<Value>().unwrap().as_object().unwrap() {
            let mut value = value.clone();
            if name == "config"
                && value["filter"]["value-pattern"].as_str().is_some_and(|it| !it.is_empty())
            {
                value["filter"]["on-mismatch"] = "drop".into();
            }
            assert_eq!(ours["info"][name], value, "{name} of {id}");
        }
        assert_eq!(ours["status"]["checkpoint-ts"], job["checkpoint-ts"], "{id}");
        needed.extend(job["checkpoint-ts"].as_u64().filter(|_| id != "finite"));
    }
    let mut held: Vec<_> = nodes.source.gc_holds().await.into_values().collect();
    held.sort();
    needed.sort();
    assert_eq!((held.len(), held), (5, needed));
}

#[tokio::test]
async fn an_imported_feed_goes_on_from_its_checkpoint_and_its_patterns_keep_their_meaning() {
    let (mut nodes, target) = tokio::join!(nodes(0), cluster());
    let source = nodes.source.client().clone();
    let start_ts = nodes.source.now().await - (30_000 << 18);
    source.put(b"delivered\x80", "1").await;
    let checkpoint = boundary(&nodes.source).await;
    // As Windows-1252 the first two end in € and é, and the others in neither.
    let keys: [&[u8]; 4] = [b"a\x80", b"b\xe9", "c€".as_bytes(), "dé".as_bytes()];
    source.put_all(keys.map(|key| Put::new(key, "1"))).await;
    let config =
        json!({"filter": {"key-prefix": "", "key-pattern": "(€|é)$", "value-pattern": ""}});
    let uri = target.uri_with("keyspace=ignored");
    let fields = json!({"sink-uri": uri, "start-ts": start_ts, "config": config, "state": "error", "sync-point-enabled": false});
    put_feed(&nodes, "live", fields).await;
    let job = json!({"resolved-ts": nodes.source.now().await, "checkpoint-ts": checkpoint, "admin-job-type": 1});
    nodes.etcd.put("/tikv/cdc/job/live", &job.to_string()).await;
    let kafka = "kafka+ssl://127.0.0.1:1/t?protocol=canal-json&sasl-user=u&sasl-password=hunter2&sasl-mechanism=SCRAM-SHA-256";
    put_feed(
        &nodes,
        "old",
        json!({"sink-uri": kafka, "start-ts": start_ts, "admin-job-type": 1, "sort-engine": ""}),
    )
    .await;
    put_feed(&nodes, "removed", json!({"admin-job-type": 3})).await;

    nodes.source.pd().collect_garbage(start_ts).await;
    nodes.create("taken", BLACKHOLE, &[]).await;
    put_feed(&nodes, "taken", json!({})).await;
    put_feed(&nodes, "overtaken", json!({})).await;
    put_feed(&nodes, "pattern", json!({"config": {"filter": {"value-pattern": "("}}})).await;
    nodes.etcd.put(&format!("{INFO}damaged"), r#"{"start-ts": "hunter2"}"#).await;
    let refusal = nodes.try_cli(&["import"]).await;
    for words in [
        "taken: spanfeed has another",
        "overtaken: [CDC:ErrStartTsBeforeGC]",
        "pattern: invalid value-pattern",
        "damaged at",
    ] {
        assert_failed(&refusal, words);
    }
    assert_eq!(nodes.etcd.read("/spanfeed/").await.len(), 1);

    let said = nodes.cli(&["import", "-c", "live,old,removed"]).await;
    assert!(
        said.contains(r"key-pattern (€|é)$ becomes (\x80|\xe9)$")
            && said.contains("removed: skipped"),
        "{said}"
    );
    assert!(!(said + &refusal.stderr).contains("hunter2"));
    let old = query(&nodes, "old").await;
    let uri = "kafka://127.0.0.1:1/t?sasl-user=u&sasl-password=xxxxx&sasl-mechanism=SCRAM-SHA-256&protocol=open-protocol";
    assert_eq!(
        json!([
            old["info"]["sink-uri"],
            old["info"]["state"],
            old["info"]["sort-engine"],
            old["status"]["checkpoint-ts"]
        ]),
        json!([uri, "stopped", "unified", start_ts])
    );
    nodes.start(1).await;
    nodes.catch_up("live").await;
    assert_eq!(listing(target.client()).await, r"a\x80=1 b\xe9=1");
}

#[tokio::test]
async fn an_imported_value_filter_goes_on_dropping_and_the_import_says_so() {
    let nodes = nodes(0).await;
    let start_ts = nodes.source.now().await;
    let config = json!({"filter": {"value-pattern": "yes"}});
    put_feed(&nodes, "filtered", json!({"start-ts": start_ts, "config": config})).await;
    assert!(nodes.cli(&["import"]).await.contains("on-mismatch is drop"));
    let shown = nodes.changefeed("query", "filtered", &[]).await;
    assert!(shown.contains(r#""on-mismatch": "drop""#), "{shown}");
}
