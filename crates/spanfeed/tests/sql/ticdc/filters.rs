//! TiCDC and spanfeed give the same rows for the same filters, wherever TiCDC follows SQL.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;
use spanfeed_testkit::sql::{live_source, mysql_target, tidb_target};
use spanfeed_testkit::{Feed, Pd, Process, ticdc};
use tempfile::NamedTempFile;

use crate::conditions::Conditions;
use crate::feeds::ZONE;
use crate::locks::Lock;
use crate::recording::finished_source;
use crate::scripts::testdata;

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");
const DB: &str = "same_filters";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB and TiCDC"]
async fn both_programs_keep_out_the_same_rows() {
    let _lock = Lock::database(DB).await;
    let (source, ours, theirs) = tokio::join!(live_source(), mysql_target(), tidb_target());
    let mut conditions = Conditions::read(DB);
    let mut sessions = Vec::new();
    for server in [source.tidb, ours, theirs] {
        let mut session = server.session().await;
        session.query(&format!("DROP DATABASE IF EXISTS {DB}")).await;
        for statement in &conditions.setup {
            session.query(statement).await;
        }
        sessions.push(session);
    }
    let pd = Pd::new(vec![source.pd.to_string()], None);
    let start = format!("--start-ts={}", pd.now().await);
    sessions[0].query(&conditions.insert).await;
    let end_ts = pd.now().await;

    // TiCDC stops its changefeed wherever TiDB warns, as of a string that is no number.
    sessions[0].query("SET sql_mode = DEFAULT").await;
    for (c, condition) in conditions.conditions.iter_mut().enumerate() {
        let set = format!("(SELECT {c} AS c, outside.* FROM outside) one_set");
        sessions[0].query(&format!("SELECT {condition} FROM {set}")).await;
        if !sessions[0].query("SHOW WARNINGS").await.is_empty() {
            *condition = "FALSE".into();
        }
    }
    let settings = format!("[filter]\nrules = ['{DB}.t']\n{}", conditions.filters(DB).join("\n"));
    let peer = ticdc::Server::start(source.pd, &format!("c{:x}", fastrand::u32(..))).await;
    peer.create("f", &theirs.uri(), &settings, &[&start]).await;
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    let mut feed = Feed::with_source(BINARY, vec![format!("--pd={}", source.pd)], &ours.uri())
        .args(&["--mode=table", "--tz=UTC", "--config", file.path().to_str().unwrap()]);
    feed.run(&[&start, &format!("--target-ts={end_ts}")]).await.assert_code(0);
    peer.wait_for_checkpoint("f", end_ts).await;
    peer.cli(&["changefeed", "remove", "-c", "f"]).await;

    let mut kept = Vec::new();
    for session in &mut sessions {
        kept.push(session.query("SELECT c, id FROM t ORDER BY c, id").await);
    }
    let [all, ours, theirs] = &kept[..] else { unreachable!() };
    assert!(!ours.is_empty() && ours.len() < all.len());
    let differing =
        Vec::from_iter(all.iter().filter(|it| ours.contains(it) != theirs.contains(it)));
    assert!(differing.len() * 50 < all.len(), "{differing:?}");
    let mut agreed = kept_ids(&conditions, theirs);
    agreed.remove("FALSE");
    // TiCDC ignores collations, and can round a quotient. There the source is the judge.
    for row in differing {
        let condition = &conditions.conditions[row[0].parse::<usize>().unwrap()];
        let query =
            format!("SELECT ({condition}) IS TRUE FROM t WHERE c = {} AND id = {}", row[0], row[1]);
        let is_kept = sessions[0].query(&query).await == [["0"]];
        assert_eq!(ours.contains(row), is_kept, "{query}");
        agreed.remove(condition);
    }
    super::record("filters.json", &serde_json::json!(agreed));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_condition_keeps_the_rows_that_ticdc_was_recorded_to_keep() {
    let recorded = std::fs::read(testdata("../ticdc/filters.json")).unwrap();
    let recorded: BTreeMap<String, String> = serde_json::from_slice(&recorded).unwrap();
    let (source, start_ts) = finished_source(&testdata("conditions/recording.jsonl.gz")).await;
    let conditions = Conditions::read("conditions");
    let file = NamedTempFile::new().unwrap();
    let filters = conditions.filters("conditions").join("\n");
    std::fs::write(&file, format!("[filter]\nrules = ['conditions.t']\n{filters}")).unwrap();

    let mut watch = Command::new(BINARY);
    watch.args(["watch", "--pd", &source.addrs(), "--mode=table", "--output=json", ZONE]);
    watch.args([format!("--start-ts={start_ts}"), format!("--target-ts={}", source.now().await)]);
    let printed = Process::spawn(watch.arg("--config").arg(file.path())).exit().await;
    let mut rows = Vec::new();
    for line in printed.assert_code(0).stdout.lines() {
        let change: Value = line.parse().unwrap();
        if change["op"] == "insert" {
            rows.push(
                ["c", "id"].map(|name| change["row"][name].as_str().unwrap().into()).to_vec(),
            );
        }
    }
    rows.sort();

    let kept = kept_ids(&conditions, &rows);
    assert!(recorded.len() > conditions.conditions.len() / 2);
    for (condition, ids) in &recorded {
        assert_eq!(&kept[condition], ids, "{condition}");
    }
}

/// For each condition, the digits that are the ids of its rows. A row is its `c` and its `id`.
fn kept_ids(conditions: &Conditions, rows: &[Vec<String>]) -> BTreeMap<String, String> {
    let mut kept = vec![String::new(); conditions.conditions.len()];
    for row in rows {
        kept[row[0].parse::<usize>().unwrap()] += &row[1];
    }
    conditions.conditions.iter().cloned().zip(kept).collect()
}
