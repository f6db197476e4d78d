//! Server-Sent Events of a live TiDB's tables.

use std::process::Command;

use serde_json::Value;
use spanfeed_testkit::sql::live_source;
use spanfeed_testkit::{DEADLINE, Pd, Process, free_addr, http, until};
use tempfile::TempDir;

use crate::locks::Lock;

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");
const BEFORE_THE_BREAK: [&str; 5] = [
    "CREATE DATABASE watched",
    "CREATE TABLE watched.t (id INT PRIMARY KEY, at TIMESTAMP NULL, v INT)",
    "INSERT INTO watched.t VALUES (1, '2024-05-06 07:08:09', 1), (2, NULL, 2)",
    "ALTER TABLE watched.t ADD note TEXT",
    "UPDATE watched.t SET note = 'a\\nb' WHERE id = 1",
];
const AFTER_THE_BREAK: [&str; 4] = [
    "ALTER TABLE watched.t MODIFY v VARCHAR(9)",
    "RENAME TABLE watched.t TO watched.u",
    "DELETE FROM watched.u WHERE id = 2",
    "DROP DATABASE watched",
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn events_are_what_watch_prints_across_ddl_and_a_resume() {
    let _lock = Lock::database("watched").await;
    let source = live_source().await;
    let pd_flag = format!("--pd={}", source.pd);
    let pd = Pd::new(vec![source.pd.to_string()], None);
    let mut session = source.tidb.session().await;
    session.query("DROP DATABASE IF EXISTS watched").await;

    let dir = TempDir::new().unwrap();
    let addr = free_addr().to_string();
    let mut server = Command::new(BINARY);
    server.args(["server", &pd_flag, "--addr", &addr, "--data-dir"]).arg(dir.path().join("data"));
    let _server = Process::spawn(&mut server);
    until("the node", || async {
        let answer = http().get(format!("http://{addr}/api/v1/health")).send().await;
        answer.is_ok_and(|answer| answer.status() == 200)
    })
    .await;

    let start_ts = pd.now().await;
    let mut last_id = start_ts;
    let mut changes = Vec::new();
    for statements in [&BEFORE_THE_BREAK[..], &AFTER_THE_BREAK] {
        let url = format!("http://{addr}/api/v1/watch?mode=table&rule=watched.*&timezone=%2B08:00");
        let request = http().get(url).timeout(DEADLINE).header("Last-Event-ID", last_id);
        let response = request.send().await.unwrap();
        for statement in statements {
            session.query(statement).await;
        }
        last_id = read_to(response, pd.now().await, &mut changes).await;
    }
    let ops = Vec::from_iter(changes.iter().map(|change| change["op"].as_str().unwrap()));
    assert_eq!(ops.join(" "), "ddl ddl insert insert ddl update ddl ddl delete ddl");
    assert_eq!(changes[2]["row"]["at"], "2024-05-06 15:08:09");

    let file = dir.path().join("watch.toml");
    std::fs::write(&file, "filter.rules = ['watched.*']").unwrap();
    let mut watch = Command::new(BINARY);
    watch.args(["watch", &pd_flag, "--mode=table", "--output=json", "--tz=+08:00"]);
    watch.args([format!("--start-ts={start_ts}"), format!("--target-ts={last_id}")]);
    let printed = Process::spawn(watch.arg("--config").arg(file)).exit().await;
    let lines = printed.assert_code(0).stdout.lines().map(|line| line.parse::<Value>().unwrap());
    assert_eq!(changes, Vec::from_iter(lines.filter(|line| line["op"] != "resolved")));
}

/// Adds the changes up to the first mark at or past `ts`, and returns that mark.
async fn read_to(mut response: reqwest::Response, ts: u64, changes: &mut Vec<Value>) -> u64 {
    let mut text = String::new();
    loop {
        let Some(end) = text.find('\n') else {
            text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
            continue;
        };
        let line = String::from_iter(text.drain(..=end));
        let Some(data) = line.strip_prefix("data: ") else { continue };
        let event: Value = data.parse().unwrap();
        if event["op"] != "resolved" {
            changes.push(event);
            continue;
        }
        let mark = event["ts"].as_str().unwrap().parse().unwrap();
        if mark >= ts {
            return mark;
        }
    }
}
