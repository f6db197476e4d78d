//! TiCDC's `cdc cli` drives our server.

use serde_json::Value;
use spanfeed_testkit::sql::{live_source, mysql_target};
use spanfeed_testkit::{Exit, Pd, ticdc};
use tempfile::NamedTempFile;

use super::node::Node;
use super::wiretap::Wiretap;
use crate::locks::Lock;

const FIRST_FILE: &str = "memory-quota = 1024
force-replicate = true
sync-point-interval = '1m'
[filter]
rules = ['d.*']
[[filter.event-filters]]
matcher = ['d.t']
ignore-event = ['delete']
[sink.mysql-config]
worker-count = 2
max-multi-update-row = 8
[sink.kafka-config]
sasl-password = 'hunter2'";
const SECOND_FILE: &str = "[[filter.event-filters]]
matcher = ['d.t']
ignore-event = ['delete']
ignore-insert-value-expr = 'id > 100'";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB and TiCDC"]
async fn its_cli_takes_a_feed_through_its_life() {
    let _lock = Lock::database("d").await;
    let (source, target) = tokio::join!(live_source(), mysql_target());
    let mut upstream = source.tidb.session().await;
    let mut downstream = target.session().await;
    for session in [&mut upstream, &mut downstream] {
        session.query("DROP DATABASE IF EXISTS d; CREATE DATABASE d").await;
        session
            .query("CREATE TABLE d.t (id INT PRIMARY KEY); CREATE TABLE d.keyless (n INT)")
            .await;
    }
    let node = Node::start(source.pd, "").await;
    let wiretap = Wiretap::to(node.addr).await;
    let try_cli =
        async |line: &str| ticdc::cli(wiretap.addr, &Vec::from_iter(line.split(' '))).await;
    let cli = async |line: &str| output(try_cli(line).await.assert_code(0));
    let json = async |line: &str| cli(line).await.parse::<Value>().unwrap();
    let feed = async |verb: &str| cli(&format!("changefeed {verb} -n shop -c f")).await;
    let query = async || feed("query").await.parse::<Value>().unwrap();
    let mut ids = async || {
        node.catch_up("shop.f").await;
        downstream.query("SELECT GROUP_CONCAT(id ORDER BY id) FROM d.t").await.concat().concat()
    };

    let captures = json("capture list").await;
    assert_eq!(captures[0]["address"], node.addr.to_string());
    assert_eq!(captures[0]["cluster-id"], node.cluster_id);

    let [first, second] = [FIRST_FILE, SECOND_FILE].map(file);
    let create =
        format!("create --no-confirm --sink-uri={} --config={}", target.uri(), path(&first));
    let created = feed(&create).await;
    assert!(created.contains("Create changefeed successfully!"), "{created}");
    assert!(created.contains("Force to replicate some ineligible tables"), "{created}");
    let again = try_cli(&format!("changefeed {create} -n shop -c f")).await;
    assert!(output(again.assert_code(1)).contains("CDC:ErrChangeFeedAlreadyExists"));
    upstream.query("INSERT INTO d.t VALUES (1), (101); DELETE FROM d.t WHERE id = 1").await;
    assert_eq!(ids().await, "1,101");

    assert_eq!(json("changefeed list -n shop").await[0]["summary"]["state"], "normal");
    assert_eq!(json("changefeed list").await, serde_json::json!([]));
    assert_eq!(feed("query --simple").await.parse::<Value>().unwrap()["namespace"], "shop");
    assert_eq!(query().await["task_status"][0]["table_ids"].as_array().unwrap().len(), 2);
    assert_eq!(json("processor list").await[0]["changefeed_id"], "f");
    let capture = captures[0]["id"].as_str().unwrap();
    let processor = json(&format!("processor query -n shop -c f -p {capture}")).await;
    assert_eq!(processor["status"]["tables"].as_object().unwrap().len(), 2, "{processor}");

    let update = format!("update --no-confirm --config={}", path(&second));
    let running = try_cli(&format!("changefeed {update} -n shop -c f")).await;
    assert!(output(running.assert_code(1)).contains("CDC:ErrChangefeedUpdateRefused"));
    feed("pause").await;
    assert!(feed(&update).await.contains("Update changefeed config successfully!"));
    let config = &query().await["config"];
    assert_eq!(config["sink"]["mysql_config"]["max_multi_update_row_count"], 8);
    assert_eq!(config["sync_point_interval"], 60_000_000_000_u64);
    upstream.query("INSERT INTO d.t VALUES (2), (102)").await;
    feed("resume").await;
    assert_eq!(ids().await, "1,2,101");

    feed("pause").await;
    upstream.query("INSERT INTO d.t VALUES (3)").await;
    feed("resume --no-confirm --overwrite-checkpoint-ts=now").await;
    upstream.query("INSERT INTO d.t VALUES (4)").await;
    assert_eq!(ids().await, "1,2,4,101");

    let metadata = cli("unsafe show-metadata").await;
    assert!(metadata.contains("/feed/shop.f") && !metadata.contains("hunter2"), "{metadata}");
    let (region, _) = Pd::new(vec![source.pd.to_string()], None).region(b"t").await;
    cli(&format!("unsafe resolve-lock --region={}", region.id)).await;
    assert!(feed("remove").await.contains("Changefeed remove successfully."));
    assert!(feed("remove").await.contains("Changefeed not found."));
    cli("unsafe delete-service-gc-safepoint --no-confirm").await;

    // It asks for the status before each command.
    let mut exchanges = wiretap.exchanges();
    let mut has_status = false;
    exchanges
        .retain(|it| it["path"] != "/api/v2/status" || !std::mem::replace(&mut has_status, true));
    super::record("client.json", &exchanges.into());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB and TiCDC"]
async fn a_command_needs_the_password_of_an_allowed_user_of_the_source() {
    let source = live_source().await;
    let mut session = source.tidb.session().await;
    session.query("CREATE USER IF NOT EXISTS operator IDENTIFIED BY 'p@ss/?word'").await;
    let settings = "[security]\nclient-user-required = true\nclient-allowed-user = ['operator']";
    let node = Node::start(source.pd, settings).await;
    let rules = file("filter.rules = ['none.*']");
    let create = async |login: &[&str]| {
        let create = ["changefeed", "create", "--sink-uri=blackhole://", "--config", path(&rules)];
        ticdc::cli(node.addr, &[&create, login].concat()).await
    };

    for login in [&[][..], &["--user=operator", "--password=x"], &["--user=root", "--password=x"]] {
        assert!(output(create(login).await.assert_code(1)).contains("ErrUnauthorized"));
    }
    create(&["--user=operator", "--password=p@ss/?word"]).await.assert_code(0);
    ticdc::cli(node.addr, &["changefeed", "list"]).await.assert_code(0);
    node.cli(&["unsafe", "reset", "--no-confirm"]).await.assert_code(0);
}

/// It prints some answers to each stream.
fn output(exit: &Exit) -> String {
    format!("{}{}", exit.stdout, exit.stderr)
}

fn file(text: &str) -> NamedTempFile {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}
