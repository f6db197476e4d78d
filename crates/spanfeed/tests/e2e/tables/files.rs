//! Feeds into folders and buckets, and `consume` from them.

mod peer;
mod refusals;

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;
use spanfeed_storage::Storage;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{self, Datum, id_of, record_key};
use spanfeed_testkit::storage::{Azurite, FakeGcs, Fault, Minio, Proxy};
use spanfeed_testkit::{Feed, Nodes, Process, ts_of_ms, until};
use tempfile::TempDir;

use super::{Tidb, api_v1, feed_until_now, row, simulated_tidb};
use crate::common::{BINARY, run, ts_in};

/// Each file's content, by its path.
pub type Files = BTreeMap<String, Vec<u8>>;

const CSV: &str = "protocol=csv&include-commit-ts=true&flush-interval=100ms";
const CANAL: &str = "protocol=canal-json&enable-tidb-extension=true&flush-interval=100ms";
const PARQUET: &str = "protocol=parquet&flush-interval=100ms";

/// Without `metadata`, which an idle feed keeps writing.
pub async fn read_folder(uri: &str) -> Files {
    let mut files = Files::new();
    let mut waiting = vec![(String::new(), Storage::open(&uri.parse().unwrap()).unwrap())];
    while let Some((prefix, folder)) = waiting.pop() {
        let listing = folder.list().await.unwrap();
        for name in listing.objects.into_iter().filter(|name| name != "metadata") {
            if let Some((content, _)) = folder.get(&name, u64::MAX).await.unwrap() {
                files.insert(format!("{prefix}{name}"), content.into());
            }
        }
        for name in listing.folders {
            waiting.push((format!("{prefix}{name}/"), folder.listed_folder(&name).unwrap()));
        }
    }
    files
}

/// Those of the CSV files below `prefix`, in order.
pub fn lines_in(files: &Files, prefix: &str) -> Vec<String> {
    let chosen =
        files.iter().filter(|(path, _)| path.starts_with(prefix) && path.ends_with(".csv"));
    let texts = chosen.map(|(_, content)| str::from_utf8(content).unwrap());
    texts.flat_map(str::lines).map(str::to_owned).collect()
}

fn uri_of(folder: &TempDir) -> String {
    format!("file://{}", folder.path().display())
}

fn consume(upstream_uri: &str, downstream_uri: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(["consume", "--mode=table", "--upstream-uri", upstream_uri]);
    command.args(["--downstream-uri", downstream_uri]);
    command
}

/// Runs `consume` until it has applied all that a feed, which has ended, has written.
async fn consume_all(uri: &str, command: &mut Command) {
    let root = Storage::open(&uri.parse().unwrap()).unwrap();
    let read = async |name: &str| {
        let (content, _) = root.get(name, u64::MAX).await.unwrap()?;
        serde_json::from_slice::<Value>(&content).ok()
    };
    let checkpoint = read("metadata").await.unwrap()["checkpoint-ts"].take();
    let consumer = Process::spawn(command);
    until("consume to reach the checkpoint", || async {
        consumer.assert_running();
        let groups = root.folder("_spanfeed/consumers").list().await.unwrap().objects;
        let Some(group) = groups.iter().find(|name| !name.contains('#')) else { return false };
        let position = read(&format!("_spanfeed/consumers/{group}")).await;
        position.is_some_and(|position| position["applied-ts"] == checkpoint)
    })
    .await;
}

fn text(text: &str) -> Datum {
    Datum::Bytes(text.into())
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_names_and_texts_stay_data_in_every_format_and_storage() {
    const DATABASES: [&str; 2] = ["..", "metadata"];
    const TABLES: [&str; 4] = ["../../up", "meta", "a\",\nb%2F#1", "订单"];
    const TEXTS: [&str; 5] =
        ["\"\",\r\n\"I\",\"t\"", "\\N", "a\0b\\", "", "'; DROP TABLE meta; --"];
    let ((source, db), minio, azurite, gcs, server) = tokio::join!(
        simulated_tidb(),
        Minio::start(),
        Azurite::start(),
        FakeGcs::start(),
        Mariadb::start()
    );
    let start_ts = source.now().await;
    for db_name in DATABASES {
        let database = tidb::database(db_name);
        db.commit(tidb::ddl(1, &database, &Value::Null, &format!("CREATE DATABASE `{db_name}`")))
            .await;
        for name in TABLES {
            let table = tidb::table(name, "id int, v varchar");
            let query = format!("CREATE TABLE `{name}` (id int PRIMARY KEY, v varchar(255))");
            db.commit(tidb::ddl(3, &database, &table, &query)).await;
            db.commit((0..).zip(TEXTS).map(|(id, value)| row(&table, id, &[text(value)]))).await;
        }
    }

    let parent = TempDir::new().unwrap();
    let local = format!("{}/a/b?", uri_of(&parent));
    let cases = [
        (local, format!("{CSV}&date-separator=year")),
        (minio.uri("files"), PARQUET.to_owned()),
        (Azurite::uri(&azurite.endpoint, "files"), format!("{CANAL}&date-separator=month")),
        (gcs.gcs_uri("files"), format!("{CSV}&delimiter=%09&date-separator=none")),
    ];
    let write = async |(storage, query): &(String, String)| {
        let mut feed = feed_until_now(&source, &format!("{storage}&{query}"), start_ts).await;
        feed.run(&[]).await.assert_code(0);
    };
    futures::future::join_all(cases.iter().map(write)).await;

    let everything = read_folder(&uri_of(&parent)).await;
    assert!(everything.keys().all(|path| path.starts_with("a/b/")), "{:?}", everything.keys());
    for folder in [".%2E/..%2F..%2Fup/", "%6Detadata/订单/", "%6Detadata/a\",%0Ab%252F#1/"] {
        assert!(!lines_in(&everything, &format!("a/b/{folder}")).is_empty(), "{folder}");
    }
    let expected = String::from_iter(TEXTS.map(|text| format!("x{}\n", hex::encode_upper(text))));
    for (storage, query) in &cases {
        consume_all(storage, &mut consume(storage, &server.uri())).await;
        for db_name in DATABASES {
            for name in TABLES {
                let select =
                    format!("SELECT CONCAT('x', HEX(v)) FROM `{db_name}`.`{name}` ORDER BY id");
                assert_eq!(server.sql(&select), expected, "{query}: {db_name}.{name}");
            }
            server.sql(&format!("DROP DATABASE `{db_name}`"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_and_a_resync_reach_a_database_through_files_and_consume_goes_on_where_it_was() {
    let ((source, db), server) = tokio::join!(simulated_tidb(), Mariadb::start());
    let table = db.create("t", "id int, n int").await;
    db.commit((0..100).map(|id| row(&table, id, &[id.into()]))).await;
    let folder = TempDir::new().unwrap();
    let uri = uri_of(&folder);
    // Neither a copy nor a stop may wait for it.
    let sink_uri = format!("{uri}?protocol=parquet&flush-interval=10m");
    let mut feed = Feed::new(BINARY, &source, &sink_uri).args(&["--mode=table", "--copy"]);
    feed.start().await;
    feed.catch_up(&source).await;
    feed.stop().await;
    consume_all(&uri, &mut consume(&uri, &server.uri())).await;
    assert_eq!(server.sql("SELECT COUNT(*), SUM(n) FROM d.t"), "100\t4950\n");

    // A second `consume` that began at the start would undo this.
    server.sql("UPDATE d.t SET n = n + 1000 WHERE id = 0");
    feed.start().await;
    let put_ts = db.put(&table, 100, &[100.into()]).await;
    until("the row to reach the sink", || async {
        ts_in(&feed.health().await["resolved"]) > put_ts + ts_of_ms(1000)
    })
    .await;
    assert!(feed.checkpoint().await < put_ts);
    feed.stop().await;
    consume_all(&uri, &mut consume(&uri, &server.uri())).await;
    assert_eq!(server.sql("SELECT COUNT(*), SUM(n) FROM d.t"), "101\t6050\n");

    feed.start_with(&["--resync-table=d.t"]).await;
    feed.catch_up(&source).await;
    feed.stop().await;
    consume_all(&uri, &mut consume(&uri, &server.uri())).await;
    assert_eq!(server.sql("SELECT COUNT(*), SUM(n) FROM d.t"), "101\t5050\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_reply_doubles_no_file() {
    let ((source, db), minio) = tokio::join!(simulated_tidb(), Minio::start());
    let start_ts = source.now().await;
    let table = db.create("t", "id int, n int").await;
    db.put(&table, 1, &[2.into()]).await;
    let proxy = Proxy::start(&minio).await;
    let mut seen = std::collections::HashSet::new();
    proxy.set(move |request| {
        let line = request.lines().next().unwrap_or_default();
        (line.starts_with("PUT ") && seen.insert(line.to_owned())).then_some(Fault::LoseReply)
    });
    let uri = proxy.uri("files") + "&protocol=csv";
    feed_until_now(&source, &uri, start_ts).await.run(&[]).await.assert_code(0);
    assert!(
        proxy.requests().iter().any(|(request, fault)| request.contains(".csv") && fault.is_some())
    );
    assert_eq!(lines_in(&read_folder(&minio.uri("files")).await, "d/t/"), [r#""I","t","d",1,2"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn expiry_deletes_only_the_feeds_old_rows_and_consume_will_not_pass_over_them() {
    let (source, db) = simulated_tidb().await;
    let table = db.create("t", "id int, n int").await;
    let folder = TempDir::new().unwrap();
    let uri = uri_of(&folder);
    let expiry = "file-expiration-days=2&file-cleanup-cron-spec=*+*+*+*+*+*";
    let mut feed =
        Feed::new(BINARY, &source, &format!("{uri}?{CSV}&{expiry}")).args(&["--mode=table"]);
    feed.start().await;
    db.put(&table, 1, &[1.into()]).await;
    feed.catch_up(&source).await;
    feed.stop().await;

    let mut kept = read_folder(&uri).await;
    let today = kept.keys().find(|path| path.ends_with(".csv")).unwrap().clone();
    let version = today.split('/').nth(2).unwrap();
    let schema = kept.keys().find(|path| path.starts_with("d/t/meta/")).unwrap().clone();
    let plant = |path: &str| {
        let file = folder.path().join(path);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, "x").unwrap();
    };
    for own in
        ["2020-01-01/CDC000001.csv", "2020-01-01/meta/CDC.index", "77/2020-01-02/CDC000001.csv"]
    {
        plant(&format!("d/t/{version}/{own}"));
    }
    for foreign in [
        "backup-2020-01-01.csv".to_owned(),
        "d/t/7/2020-01-01/CDC000001.csv".to_owned(),
        format!("d/t/{version}/77/2020-01-02/notes.txt"),
        format!("d/other/{version}/2020-01-01/CDC000001.csv"),
        // Another feed's folder, which could pass for a database's.
        schema.replacen("d/", "inner/", 1),
        format!("inner/t/{version}/2020-01-01/CDC000001.csv"),
    ] {
        plant(&foreign);
        kept.insert(foreign, "x".into());
    }
    plant("inner/metadata");

    feed.start().await;
    feed.wait_for_metric("files_expired_total", 2.0).await;
    feed.stop().await;
    let mut left = read_folder(&uri).await;
    assert!(left.remove("_spanfeed/expired").is_some());
    assert_eq!(Vec::from_iter(left.keys()), Vec::from_iter(kept.keys()));
    assert!(!folder.path().join(format!("d/t/{version}/2020-01-01")).exists());

    let mut consumer = consume(&uri, "blackhole://");
    run(&mut consumer)
        .await
        .assert_refused(&["up to 2020-01-02 have expired", "--target-has-data"]);
    consume_all(&uri, consumer.arg("--target-has-data")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_share_out_whole_tables_and_follow_ddl_through_a_failover() {
    let (nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
    nodes.start(2).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let tables = [db.create("a", "id int, n int").await, db.create("b", "id int, n int").await];
    // An even cut would lie inside the first table.
    for id in [10, 20, 30] {
        nodes.source.split(record_key(id_of(&tables[0]), id)).await;
    }
    let mut table_start = record_key(id_of(&tables[1]), 0);
    table_start.truncate(9);
    nodes.source.split(table_start).await;
    let folder = TempDir::new().unwrap();
    let uri = uri_of(&folder);
    nodes.create("f", &format!("{uri}?{CSV}"), &["--mode=table", "--copy"]).await;
    let is_spread =
        |spans: &[spanfeed_testkit::Placed]| spans.len() == 2 && spans[0].node != spans[1].node;
    nodes.wait_for_spans("f", "be on both nodes", is_spread).await;

    let mut tables = tables;
    for round in 0..3 {
        for table in &mut tables {
            db.commit([5, 15, 25, 35].map(|id| row(table, id, &[round.into()]))).await;
            tidb::add_column(table, &format!("c{round} int"));
            let name = table["name"]["O"].as_str().unwrap();
            db.ddl(5, table, &format!("ALTER TABLE {name} ADD c{round} INT")).await;
        }
        if round == 1 {
            nodes.catch_up("f").await;
            let spans = nodes.spans("f").await;
            nodes[spans[1].node].kill();
        }
    }
    nodes.catch_up("f").await;
    nodes.changefeed("pause", "f", &[]).await;
    until("the feed to stop", || async { nodes.spans("f").await.is_empty() }).await;

    // Each transaction's four rows are in one file, so no second span has had a part of the table.
    let files = read_folder(&uri).await;
    for path in files.keys().filter(|path| path.ends_with(".csv")) {
        assert_eq!(lines_in(&files, path).len() % 4, 0, "{path}");
    }
    let schemas = files.keys().filter(|path| path.starts_with("d/b/meta/schema_"));
    assert_eq!(schemas.count(), 4, "{:?}", files.keys());
    consume_all(&uri, &mut consume(&uri, &server.uri())).await;
    for name in ["a", "b"] {
        assert_eq!(server.sql(&format!("SELECT SUM(n), COUNT(c2) FROM d.{name}")), "8\t0\n");
    }
}
