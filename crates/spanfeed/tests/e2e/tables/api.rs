//! What TiCDC's operators use: `/api/v2`, and `cli --server`.

use std::process::Command;

use serde_json::{Value, json};
use spanfeed_testkit::Nodes;
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{self, Datum};

use super::{Tidb, api_v1, config, path};
use crate::common::{BINARY, run};

#[tokio::test(flavor = "multi_thread")]
async fn a_feed_lives_its_life_through_the_second_api() {
    let (mut nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    nodes.start(2).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let (table, mut keyless) = (db.create("t", "id int").await, tidb::table("keyless", "n int"));
    keyless["pk_is_handle"] = false.into();
    db.ddl(3, &keyless, "").await;
    db.put(&table, 1, &[]).await;
    let node = &nodes[1 - nodes.owner().await];
    let call = async |method, path: &str, body: Value, status| {
        node.request(method, &format!("/api/v2/{path}"), &body.to_string())
            .await
            .assert_status(status)
            .json()
    };
    let get =
        async |path: &str| node.get(&format!("/api/v2/{path}")).await.assert_status(200).json();

    assert_eq!(
        (get("health").await, &get("status").await["is_owner"], &get("captures").await["total"]),
        (json!({}), &json!(false), &json!(2))
    );
    let create = |config: Value| json!({"changefeed_id": "f", "namespace": "default", "sink_uri": server.uri(), "copy": true, "replica_config": config});
    for (config, word) in [
        (
            json!({"sink": {"dispatchers": [{"matcher": ["d.keyless"], "partition": "columns", "columns": ["gone"]}]}}),
            "`d`.`keyless`",
        ),
        (json!({"enable_sync_point": true}), "enable-sync-point"),
    ] {
        assert!(
            call("POST", "changefeeds", create(config), 400).await["error_msg"]
                .as_str()
                .unwrap()
                .contains(word)
        );
    }
    let filter = json!({"rules": ["d.*"], "event_filters": [{"matcher": ["*.*"], "ignore_event": ["delete"], "ignore_sql": null}]});
    let settings = json!({"ignore_ineligible_table": true, "memory_quota": 1 << 30, "mounter": {"worker_num": 16}, "filter": filter});
    let created = call("POST", "changefeeds", create(settings), 200).await;
    assert_eq!(
        [&created["id"], &created["namespace"], &created["state"]],
        ["f", "default", "normal"]
    );
    assert_eq!(created["config"]["filter"]["event_filters"][0]["ignore_event"], json!(["delete"]));
    assert!(created["sink_uri"].as_str().unwrap().starts_with("mysql://xxxxx@"));
    nodes.catch_up("f").await;
    assert_eq!(
        (server.sql("SELECT * FROM d.t"), &nodes.detail("f").await["mode"]),
        ("1\n".into(), &json!("table"))
    );
    assert_eq!(get("processors").await["items"][0]["changefeed_id"], "f");
    let now = call("POST", "tso", json!({}), 200).await["timestamp"].as_u64().unwrap() << 18;
    assert!(
        (1..now + (1 << 18))
            .contains(&get("changefeeds/f/status").await["checkpoint_ts"].as_u64().unwrap())
    );

    let update = json!({"replica_config": {"filter": {"rules": ["d.t"]}}});
    assert_eq!(
        call("PUT", "changefeeds/f", update.clone(), 400).await["error_code"],
        "CDC:ErrChangefeedUpdateRefused"
    );
    call("POST", "changefeeds/f/pause", json!({}), 200).await;
    assert_eq!(get("changefeeds?state=stopped").await["items"][0]["id"], "f");
    assert_eq!(
        call("PUT", "changefeeds/f", update, 200).await["config"]["filter"]["rules"],
        json!(["d.t"])
    );
    call("POST", "changefeeds/f/resume", json!({"overwrite_checkpoint_ts": 1}), 400).await;
    call("POST", "changefeeds/f/resume?namespace=other", json!({}), 400).await;
    call("POST", "changefeeds/f/resume?namespace=default", json!({}), 200).await;

    server.sql("DROP TABLE d.t");
    db.put(&table, 2, &[]).await;
    nodes.wait_for_state("f", "error").await;
    let status = get("changefeeds/f/status").await;
    assert!(
        status["state"] == "warning"
            && status["last_warning"]["message"].as_str().unwrap().contains("`d`.`t`"),
        "{status}"
    );
    call("POST", "log", json!({"log_level": "warn"}), 200).await;
    for _ in 0..2 {
        call("DELETE", "changefeeds/f", json!({}), 200).await;
    }
    assert_eq!(get("changefeeds").await, json!({"total": 0, "items": []}));
    call("POST", "owner/resign", json!({}), 200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cli_works_through_a_node_whose_zone_its_feeds_take() {
    let (nodes, broker) = tokio::join!(Nodes::new(BINARY, api_v1()), Broker::shared());
    let mut nodes = nodes.args(&["--tz=Asia/Tokyo"]);
    nodes.start(1).await;
    let (db, topic) = (Tidb::on(nodes.source.txn()).await, broker.topic("cli"));
    let table = db.create("t", "id int, at timestamp").await;
    let try_cli = async |words: &str| {
        run(Command::new(BINARY)
            .args(["cli", "--server", &nodes[0].url("")])
            .args(words.split(' ')))
        .await
    };
    let cli = async |words: &str| try_cli(words).await.assert_code(0).stdout.clone();
    let parsed = async |words: &str| serde_json::from_str::<Value>(&cli(words).await).unwrap();

    let (file, start) = (
        config("[filter]\nrules = ['d.*']\n[sink]\nprotocol = 'canal-json'"),
        cli("tso query").await,
    );
    db.put(&table, 1, &[Datum::Int(0x19b3_4c72_0900_0000)]).await;
    let create = format!(
        "changefeed create -n default -c f --start-ts {} --config {} --sink-uri {}",
        start.trim(),
        path(&file),
        broker.uri(&topic, "")
    );
    assert!(cli(&create).await.starts_with("Create changefeed successfully!\nID: f\nInfo: {"));
    nodes.catch_up("f").await;
    let event: Value =
        serde_json::from_slice(broker.read(&topic).await[0].value.as_ref().unwrap()).unwrap();
    assert_eq!(event["data"][0]["at"], "2024-05-06 16:08:09");

    assert_eq!(parsed("capture list").await[0]["is-owner"], true);
    assert_eq!(parsed("processor list").await[0]["changefeed_id"], "f");
    assert!(
        parsed(&format!("processor query -c f -p {}", nodes[0].id().await)).await["checkpoint_ts"]
            .as_u64()
            > Some(0)
    );
    cli("changefeed pause -c f").await;
    assert_eq!(parsed("changefeed list").await[0]["summary"]["state"], "stopped");
    let file = config("force-replicate = true");
    cli(&format!("changefeed update -c f --no-confirm --target-has-data --config {}", path(&file)))
        .await;
    assert_eq!(parsed("changefeed query -c f").await["config"]["force_replicate"], true);
    cli("changefeed resume -c f").await;
    assert_eq!(parsed("changefeed query -s -c f").await["state"], "normal");
    assert!(
        nodes
            .try_cli(&["changefeed", "resync", "-c", "f"])
            .await
            .assert_code(1)
            .stderr
            .contains("--table")
    );
    assert!(try_cli("changefeed wait -c f").await.assert_code(1).stderr.contains("--pd"));
    assert!(cli("changefeed remove -c f").await.starts_with("Changefeed remove successfully."));
    assert!(
        try_cli("changefeed query -c f")
            .await
            .assert_code(1)
            .stderr
            .contains("ErrChangeFeedNotExists")
    );
}
