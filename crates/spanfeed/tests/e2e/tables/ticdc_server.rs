//! What TiCDC's operators ask of a server: its file, draining, `synced`, another checkpoint, its series.

use std::process::Command;

use serde_json::{Value, json};
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::{Certs, Nodes, Options, Process, eventually, until};

use super::{Tidb, api_v1, config, path};
use crate::common::BINARY;

/// With a value for each of TiCDC's keys that ours lacked, and its zeros for the ones that it has retired.
const SERVER_FILE: &str = "cluster-id = 'blue'
gc-tuner-memory-threshold = 0
per-table-memory-quota = 10485760
max-memory-percentage = 70
[sorter]
cache-size-in-mb = 128
num-concurrent-worker = 0
chunk-size-limit = 0
[kv-client]
enable-multiplexing = false
grpc-stream-concurrent = 4
advance-interval-in-ms = 100
frontier-concurrent = 8
region-retry-duration = '1m'
[debug.db]
compression = 'zstd'
";

#[tokio::test(flavor = "multi_thread")]
async fn nodes_with_ticdcs_file_form_their_own_cluster_and_can_be_drained() {
    let mut nodes = Nodes::new(BINARY, api_v1()).await.config(SERVER_FILE);
    nodes.start(2).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let table = db.create("t", "id int").await;
    let owner = &nodes[nodes.owner().await];
    let other = &nodes[1 - nodes.owner().await];
    assert_eq!(owner.get("/api/v2/status").await.json()["cluster_id"], "blue");
    for id in ["a", "b"] {
        let args = ["--mode=table", "-n", "shop", "--cluster-id=blue"];
        nodes.create(id, "blackhole://", &args).await;
    }
    assert_eq!(nodes.cli(&["changefeed", "list"]).await.trim(), "[]");
    let processors = async || owner.get("/api/v2/processors").await.json()["items"].to_string();
    let other_id = other.id().await;
    until("a span on the other node", || async { processors().await.contains(&other_id) }).await;

    let refusal =
        other.request("POST", &format!("/api/v2/captures/{}/drain", owner.id().await), "").await;
    assert_eq!(refusal.assert_status(400).json()["error_code"], "CDC:ErrSchedulerRequestFailed");
    let drain = json!({"capture_id": other_id}).to_string();
    until("the node to be drained", || async {
        let answer = owner.request("PUT", "/api/v1/captures/drain", &drain).await;
        answer.assert_status(202).json()["current_table_count"] == 0
    })
    .await;
    assert_eq!(other.get("/api/v2/status").await.json()["liveness"], 1);
    for feed in ["shop.a", "shop.b"] {
        nodes.catch_up(feed).await;
    }
    db.put(&table, 1, &[]).await;
    db.create("u", "id int").await;
    nodes.catch_up("shop.a").await;
    assert!(!processors().await.contains(&other_id));

    let labels = [r#"namespace="shop""#, r#"changefeed="a""#];
    for (series, value) in [
        ("ticdc_owner_status", 0.0),
        ("ticdc_processor_num_of_tables", 2.0),
        ("ticdc_sink_ddl_exec_count", 1.0),
        ("ticdc_sink_batch_row_count_sum", 2.0),
    ] {
        assert_eq!(owner.metric(series, &labels).await, Some(value), "{series}");
    }
    for series in ["ticdc_owner_checkpoint_ts", "ticdc_processor_processor_tick_duration_count"] {
        assert!(owner.metric(series, &labels).await.unwrap() > 0.0, "{series}");
    }
    let index = 1 - nodes.owner().await;
    nodes[index].stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_feed_is_synced_once_it_is_quiet_and_can_be_given_another_checkpoint() {
    let (mut nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    nodes.start(1).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let file = config("synced-status.synced-check-interval = 4");
    nodes.create("f", &server.uri(), &["--mode=table", "--copy", "--config", path(&file)]).await;
    nodes.catch_up("f").await;
    let before_ddl = nodes.source.pd().now().await;
    let table = db.create("t", "id int").await;
    db.put(&table, 1, &[]).await;
    let synced =
        async || nodes[0].get("/api/v2/changefeeds/f/synced").await.assert_status(200).json();
    let first: Value = eventually("the row to be counted", || async {
        let synced = synced().await;
        if synced["last_synced_ts"].as_str().unwrap() > "2000" { Ok(synced) } else { Err(synced) }
    })
    .await;
    let seconds =
        |name: &str| first[name].as_str().unwrap().parse::<jiff::civil::DateTime>().unwrap();
    let quiet = seconds("now_ts").duration_since(seconds("last_synced_ts")).as_secs_f64();
    assert!(first["synced"] == false || quiet >= 4.0, "{first}");
    until("the feed to be synced", || async { synced().await["synced"] == true }).await;

    let overwrite = async |ts: u64| {
        let ts = format!("--overwrite-checkpoint-ts={ts}");
        nodes.try_cli(&["changefeed", "resume", "-c", "f", "--no-confirm", &ts]).await
    };
    assert!(overwrite(before_ddl).await.assert_code(1).stderr.contains("pause it first"));
    nodes.changefeed("pause", "f", &[]).await;
    assert_eq!(synced().await["synced"], false);
    assert!(overwrite(before_ddl).await.assert_code(1).stderr.contains("would skip them"));
    let next_hour = before_ddl + (3_600_000 << 18);
    assert!(overwrite(next_hour).await.assert_code(1).stderr.contains("in the future"));

    let skipped = db.put(&table, 2, &[]).await;
    db.put(&table, 3, &[]).await;
    overwrite(skipped).await.assert_code(0);
    nodes.catch_up("f").await;
    assert_eq!(server.sql("SELECT GROUP_CONCAT(id ORDER BY id) FROM d.t").trim(), "1,3");

    nodes.changefeed("pause", "f", &[]).await;
    overwrite(skipped - 1).await.assert_code(0);
    nodes.catch_up("f").await;
    assert_eq!(server.sql("SELECT GROUP_CONCAT(id ORDER BY id) FROM d.t").trim(), "1,2,3");
}

#[tokio::test(flavor = "multi_thread")]
async fn mtls_admits_any_certificate_of_the_ca_and_no_client_without_one() {
    let certs = Certs::generate();
    let ca = format!("--ca={}", certs.ca);
    let options = Options { tls: Some(certs), ..api_v1() };
    let mut nodes = Nodes::new(BINARY, options).await.config("[security]\nmtls = true");
    nodes.start(1).await;
    nodes[0].get("/api/v2/status").await.assert_status(200);
    let mut command = Command::new(BINARY);
    command.args(["cli", "capture", "list", &ca, "--server", &nodes[0].url("")]);
    let refusal = Process::spawn(&mut command).exit().await;
    assert!(refusal.assert_code(1).stderr.contains("no answer from node"), "{refusal:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_required_user_guards_commands_and_data_but_no_listing() {
    let settings = "[security]\nclient-user-required = true\nclient-allowed-user = ['operator']";
    let mut nodes = Nodes::new(BINARY, api_v1()).await.config(settings);
    nodes.start(1).await;
    let node = &nodes[0];
    node.get("/api/v2/changefeeds").await.assert_status(200);
    for (method, path) in [
        ("POST", "/api/v2/changefeeds"),
        ("DELETE", "/api/v1/changefeeds/f"),
        ("POST", "/capture/owner/resign"),
        ("GET", "/api/v1/watch"),
        ("GET", "/api/v2/unsafe/metadata"),
    ] {
        let code =
            async |request| node.send(request).await.assert_status(401).json()["error_code"].take();
        assert_eq!(code(node.build(method, path)).await, "CDC:ErrCredentialNotFound");
        // The source has no TiDB that could vouch for anyone.
        let as_user = node.build(method, path).basic_auth("operator", Some("secret"));
        assert_eq!(code(as_user).await, "CDC:ErrUnauthorized");
    }
}
