//! The settings of TiCDC's changefeed file that choose, name and mark rows.

use serde_json::json;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::Datum;
use spanfeed_testkit::{Feed, Nodes};

use super::{Tidb, api_v1, config, path, simulated_tidb, tidb, try_watch, watch};
use crate::common::BINARY;

/// Every key that changes nothing here, far from TiCDC's default.
const WITHOUT_EFFECT: &str = r#"memory-quota = 1
enable-table-monitor = true
changefeed-error-stuck-duration = "2h"
sql-mode = "ANSI_QUOTES"
enable-sync-point = true
[mounter]
worker-num = 3
[scheduler]
type = "table-number"
region-threshold = 7
write-key-threshold = 30000
[cyclic-replication]
enable = false
replica-id = 1
[filter]
do-dbs = ["other"]
ddl-allow-list = [1]
[consistent]
level = "none"
use-file-backend = true
memory-usage = { memory-quota-percentage = 10, event-cache-percentage = 5 }
[sink]
protocol = "csv"
terminator = "\n"
date-separator = "month"
enable-kafka-sink-v2 = true
advance-timeout-in-sec = 9
csv = { delimiter = "|", include-commit-ts = true }
cloud-storage-config = { file-size = 1024, file-cleanup-cron-spec = "* * * * * *" }
pulsar-config = { compression-type = "lz4", oauth2 = { oauth2-scope = "all" } }
"#;

#[tokio::test(flavor = "multi_thread")]
async fn tuning_changes_nothing_and_a_command_reads_files_of_rules() {
    let (source, db) = tidb().await;
    let [kept, other] = [db.create("kept", "id int").await, db.create("other", "id int").await];
    let start = source.pd().now().await;
    db.put(&kept, 1, &[]).await;
    db.put(&other, 2, &[]).await;
    let all = watch(&source, start, "").await;
    assert_eq!(watch(&source, start, WITHOUT_EFFECT).await, all);

    let rules = config("\u{feff}# ours\r\nd.*\r\n!d.other\r\n");
    let settings = format!("filter.rules = ['@{}']", path(&rules));
    assert_eq!(watch(&source, start, &settings).await, all[..1]);
    try_watch(&source, start, "filter.rules = ['@absent']")
        .await
        .assert_refused(&["the file absent"]);
    let misspelt = "[sink.csv]\ndelimeter = '|'";
    try_watch(&source, start, misspelt).await.assert_refused(&["sink.csv.delimiter"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_reads_no_file_and_refuses_what_it_cannot_evaluate_under_ticdcs_codes() {
    let mut nodes = Nodes::new(BINARY, api_v1()).await;
    nodes.start(1).await;
    let db = Tidb::on(nodes.source.txn()).await;
    db.create("t", "id int").await;
    db.create("u", "id int").await;
    let rules = config("d.t");
    let filter = |name: &str, value| json!({"filter": {"event_filters": [{"matcher": ["d.*"], name: value}]}});
    for (config, code, words) in [
        (
            json!({"filter": {"rules": [format!("@{}", path(&rules))]}}),
            "ErrFilterRuleInvalid",
            "reads no file",
        ),
        (filter("ignore_event", json!(["drop all"])), "ErrInvalidIgnoreEventType", "drop all"),
        (
            filter("ignore_insert_value_expr", json!("rand() < 0.5")),
            "ErrExpressionParseFailed",
            "function rand",
        ),
        (
            filter("ignore_delete_value_expr", json!("n = 1")),
            "ErrExpressionColumnNotFound",
            "no column `n`",
        ),
        (json!({"memory_quotas": 1}), "ErrInvalidReplicaConfig", "memory-quota"),
        (
            json!({"sink": {"dispatchers": [{"matcher": ["d.*"], "target_table": "all"}]}}),
            "",
            "both `d`.`t` and `d`.`u`",
        ),
    ] {
        let request =
            json!({"changefeed_id": "f", "sink_uri": "blackhole://", "replica_config": config});
        let answer = nodes[0].request("POST", "/api/v2/changefeeds", &request.to_string()).await;
        let message = answer.assert_status(400).json()["error_msg"].to_string();
        assert!(message.contains(code) && message.contains(words), "{message}");
    }

    let file = config(&format!("filter.rules = ['@{}']", path(&rules)));
    nodes.create("f", "blackhole://", &["--mode=table", "--config", path(&file)]).await;
    let stored = nodes[0].get("/api/v2/changefeeds/f").await.json();
    assert_eq!(stored["config"]["filter"]["rules"], json!(["d.t"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_goes_to_a_new_database_and_a_second_of_that_name_stops_the_feed() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let table = db.create("t1", "id int, n int").await;
    db.put(&table, 1, &[Datum::Int(5)]).await;
    let settings =
        "[[sink.dispatchers]]\nmatcher = ['d.t?']\ntarget-schema = 'a`b'\ntarget-table = 'all'";
    let file = config(&format!("{settings}\n[sink.mysql-config]\nworker-count = 1"));
    let mut feed = Feed::new(BINARY, &source, &server.uri()).args(&["--mode=table", "--copy"]);
    feed.start_with(&["--config", path(&file)]).await;
    db.put(&table, 2, &[Datum::Int(6)]).await;
    feed.catch_up(&source).await;
    assert_eq!(server.sql("SELECT SUM(n) FROM `a``b`.`all`").trim(), "11");

    db.create("t2", "id int").await;
    feed.process().exit().await.assert_refused(&["both `d`.`t1` and `d`.`t2`"]);
    let renamed = config(&settings.replace("'all'", "'{table}'"));
    feed.run(&["--config", path(&renamed)]).await.assert_refused(&["target names are"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn bdr_mode_sends_only_the_primarys_own_ddl_and_needs_tidb() {
    let ((source, db), server) = tokio::join!(simulated_tidb(), Mariadb::start());
    let start = source.pd().now().await;
    for (name, role, writer) in
        [("a", "", 0), ("b", "primary", 0), ("c", "primary", 1), ("e", "secondary", 0)]
    {
        let table = tidb::table(name, "id int");
        let mut job =
            tidb::job(3, &db.db, &table, &format!("CREATE TABLE {name} (id INT PRIMARY KEY)"));
        job["bdr_role"] = role.into();
        job["cdc_write_source"] = writer.into();
        db.commit([tidb::put_table(&db.db, &table), tidb::put_job(&job)]).await;
    }
    assert_eq!(watch(&source, start, "").await.len(), 4);
    let sent = watch(&source, start, "bdr-mode = true").await;
    assert!(matches!(&sent[..], [only] if only.contains("TABLE b")), "{sent:?}");

    for (settings, refusal) in [("", "bdr-mode needs TiDB"), ("verify.repair = true", "would undo")]
    {
        let file = config(&format!("bdr-mode = true\n{settings}"));
        let mut feed = Feed::new(BINARY, &source, &server.uri()).args(&["--mode=table"]);
        feed.run(&["--config", path(&file)]).await.assert_refused(&[refusal]);
    }
}
