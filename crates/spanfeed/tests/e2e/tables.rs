//! `--mode table`. What a real TiDB wrote is played from recordings. The other tests write TiDB's keys
//! themselves, into the simulator or a real TiKV.

mod api;
mod atomicity;
mod background_check;
mod backlog;
mod check;
mod checksums;
mod cluster;
mod copies;
pub mod files;
mod formats;
mod identity;
mod imports;
mod mysql;
mod own_tidb;
mod recorded;
mod recovery;
mod restores;
mod selection;
mod simple;
mod skip_ddl;
mod slow_ddl;
mod states;
mod target_ddl;
mod target_tables;
mod ticdc_client;
mod ticdc_consumer;
mod ticdc_formats;
mod ticdc_import;
mod ticdc_server;
mod ticdc_settings;
mod traps;
mod upgrade;
mod verify;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use spanfeed_testkit::sim::tidb::{self, Datum, Write, id_of};
use spanfeed_testkit::txn::{delete, put};
use spanfeed_testkit::{Api, Cluster, Exit, Feed, Options, Player, Recording, TxnClient, gzipped};
use tempfile::NamedTempFile;

use crate::common::{BINARY, command, json_lines, run, testdata};

/// Writes what TiDB would, and has the database `d`.
pub struct Tidb {
    client: TxnClient,
    db: Value,
}

/// A recording that is being played.
struct Played {
    player: Player,
    folder: PathBuf,
    start_ts: String,
    end_ts: String,
}

fn api_v1() -> Options {
    Options { api: Api::V1, txn: true, ..Options::default() }
}

pub async fn tidb() -> (Cluster, Tidb) {
    // Each run to a target ts waits for a resolved ts.
    let resolved_interval = Some(Duration::from_millis(200));
    let source = Cluster::start(Options { resolved_interval, ..api_v1() }).await;
    let tidb = Tidb::on(source.txn()).await;
    (source, tidb)
}

/// For tests that steer the simulator.
async fn simulated_tidb() -> (Cluster, Tidb) {
    let config = spanfeed_testkit::sim::Config {
        api_version: Api::V1,
        transactional: true,
        ..crate::kafka::quick()
    };
    let source = Cluster::simulated(config).await;
    let tidb = Tidb::on(source.txn()).await;
    (source, tidb)
}

impl Tidb {
    pub async fn on(client: &TxnClient) -> Self {
        let tidb = Self { client: client.clone(), db: tidb::database("d") };
        tidb.ddl(1, &Value::Null, "CREATE DATABASE d").await;
        tidb
    }

    /// One transaction. Returns its commit ts.
    pub async fn commit(&self, writes: impl IntoIterator<Item = Write>) -> u64 {
        let mut changes = Vec::from_iter(
            writes
                .into_iter()
                .map(|(key, value)| value.map_or_else(|| delete(&key), |value| put(&key, value))),
        );
        changes.sort();
        self.client.commit(&changes).await.commit_ts
    }

    pub async fn ddl(&self, action: u8, table: &Value, query: &str) -> u64 {
        self.commit(tidb::ddl(action, &self.db, table, query)).await
    }

    /// `columns` is as for [`tidb::table`].
    pub async fn create(&self, name: &str, columns: &str) -> Value {
        let table = tidb::table(name, columns);
        let columns =
            columns.replace("varchar", "varchar(255)").replacen(" int", " int PRIMARY KEY", 1);
        self.ddl(3, &table, &format!("CREATE TABLE {name} ({columns})")).await;
        table
    }

    pub async fn put(&self, table: &Value, id: i64, cells: &[Datum]) -> u64 {
        self.commit([row(table, id, cells)]).await
    }
}

/// `cells` are those after the key.
pub fn row(table: &Value, id: i64, cells: &[Datum]) -> Write {
    tidb::put_row(id_of(table), id, &Vec::from_iter((2..).zip(cells.iter().cloned())))
}

fn no_row(table: &Value, id: i64) -> Write {
    (tidb::record_key(id_of(table), id), None)
}

/// Gives a table's second column a unique index.
fn make_unique(table: &mut Value) {
    table["index_info"] = serde_json::json!([{"id": 1, "idx_name": "u", "idx_cols": [{"offset": 1, "length": -1}], "state": 5, "is_unique": true}]);
}

pub fn config(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

pub fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

/// `watch` of all that has happened after `start_ts`.
async fn try_watch(source: &Cluster, start_ts: u64, toml: &str) -> Exit {
    let (file, span) = (config(toml), [start_ts, source.now().await].map(|ts| ts.to_string()));
    let args = [
        "--mode=table",
        "-o",
        "json",
        "--config",
        path(&file),
        "--start-ts",
        &span[0],
        "--target-ts",
        &span[1],
    ];
    run(command("watch", source, &args).env("TZ", "UTC")).await
}

async fn watch(source: &Cluster, start_ts: u64, toml: &str) -> Vec<String> {
    events(&try_watch(source, start_ts, toml).await.assert_code(0).stdout)
}

/// As [`watch`], where one table is copied. The mark of that copy's end is left out, since a later
/// change may come before it or after.
async fn watch_copy(source: &Cluster, start_ts: u64, toml: &str) -> Vec<String> {
    let mut seen = watch(source, start_ts, toml).await;
    let ends = seen.extract_if(.., |event| event.ends_with("/* spanfeed: copy ends */"));
    assert_eq!(ends.count(), 1, "{seen:?}");
    seen
}

/// A DDL as its text, and a row as `db.table old -> new`, with its columns in order of name.
fn events(output: &str) -> Vec<String> {
    let image = |image: &Value| {
        let pairs = image
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| format!(" {name}={}", value.as_str().unwrap_or("NULL")));
        pairs.collect::<String>()
    };
    let event = |line: &Value| match line["op"].as_str().unwrap() {
        "resolved" => None,
        "ddl" => {
            Some(line["query"].as_str().unwrap().split(" CHARACTER SET").next().unwrap().to_owned())
        }
        _ => Some(format!(
            "{}.{}{} ->{}",
            line["db"].as_str()?,
            line["table"].as_str()?,
            image(&line["old"]),
            image(&line["row"])
        )),
    };
    json_lines(output).iter().filter_map(event).collect()
}

/// A feed of all that has happened after `start_ts`, not started yet.
async fn feed_until_now(source: &Cluster, uri: &str, start_ts: u64) -> Feed {
    let span = [start_ts, source.now().await].map(|ts| ts.to_string());
    Feed::new(BINARY, source, uri).args(&[
        "--mode=table",
        "--start-ts",
        &span[0],
        "--target-ts",
        &span[1],
    ])
}

impl Played {
    async fn start(name: &str) -> Self {
        let folder = testdata("recordings").join(name);
        let recording = Recording::load(&folder);
        let (start_ts, end_ts) = (recording.start_ts.to_string(), recording.end_ts.to_string());
        Self { player: Player::start(recording).await, folder, start_ts, end_ts }
    }

    /// Chooses the recording's own databases. The cluster also held those of other recordings.
    fn filter(&self) -> String {
        let before = self.json("before");
        let (db, _) = before.as_object().unwrap().keys().next().unwrap().split_once('.').unwrap();
        format!("[filter]\nrules = ['{db}*.*']\n")
    }

    fn copy(&self, uri: &str, config: &tempfile::NamedTempFile) -> Feed {
        Feed::with_source(BINARY, self.player.flags(), uri).args(&[
            "--copy",
            "--config",
            path(config),
            "--target-ts",
            &self.end_ts,
        ])
    }

    fn feed(&self, uri: &str) -> Feed {
        Feed::with_source(BINARY, self.player.flags(), uri).args(&[
            "--start-ts",
            &self.start_ts,
            "--target-ts",
            &self.end_ts,
        ])
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&gzipped(&self.folder.join(format!("{name}.json.gz")))).unwrap()
    }
}
