//! The recordings into a real MariaDB: directly, through Kafka, and through redo logs.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;
use spanfeed_core::Ts;
use spanfeed_redo::Bookmark;
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::{DdlProxy, Mariadb, Mysql};
use spanfeed_testkit::{Process, Signal, eventually, gzipped, until};
use tempfile::TempDir;

use super::{Played, config, events, path};
use crate::common::{BINARY, run, testdata};

/// Each with its number of DDLs, and that of the statements which are built from their definitions.
const RECORDINGS: [(&str, usize, usize); 4] =
    [("table-types", 0, 0), ("table-keys", 0, 0), ("table-swap", 3, 3), ("table-ddl", 33, 35)];

/// Makes the server hold just the recorded tables.
pub(super) fn load(server: &Mariadb, tables: &Value) {
    let databases = server.sql("SHOW DATABASES WHERE `Database` NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')");
    let mut script: String = databases.lines().map(|db| format!("DROP DATABASE `{db}`;")).collect();
    for (name, table) in tables.as_object().unwrap() {
        let (db, name) = name.split_once('.').unwrap();
        script += &format!(
            "CREATE DATABASE IF NOT EXISTS `{db}`; USE `{db}`; {};",
            table["create"].as_str().unwrap()
        );
        for row in table["rows"].as_array().unwrap() {
            let cell =
                |cell: &Value| cell.as_str().map_or("NULL".into(), |text| format!("'{text}'"));
            script += &format!(
                "INSERT INTO `{name}` VALUES ({});",
                Vec::from_iter(row.as_array().unwrap().iter().map(cell)).join(",")
            );
        }
    }
    server.sql(&format!("{script} DO 0"));
}

/// The first difference from the recorded `SELECT` results.
pub(super) fn compare(server: &Mariadb, expected: &Value) -> Result<(), String> {
    let ours = server.tables();
    let expected = expected.as_object().unwrap();
    if !ours.keys().eq(expected.keys()) {
        return Err(format!("the tables are {:?}", ours.keys()));
    }
    for ((name, ours), table) in ours.into_iter().zip(expected.values()) {
        let mut rows: Vec<Vec<Option<String>>> =
            serde_json::from_value(table["rows"].clone()).unwrap();
        rows.sort();
        // The two servers spell floats differently.
        let plain = |row: &Vec<Option<String>>| {
            let cell = |(cell, kind): (&Option<String>, &String)| match (cell, &**kind) {
                (Some(text), "float") => Some((text.parse::<f64>().unwrap() as f32).to_string()),
                (Some(text), "double") => Some(text.parse::<f64>().unwrap().to_string()),
                _ => cell.clone(),
            };
            (row.len(), Vec::from_iter(row.iter().zip(&ours.types).map(cell)))
        };
        let [ours, rows] = [&ours.rows, &rows].map(|rows| Vec::from_iter(rows.iter().map(plain)));
        if let Some(at) = (0..ours.len().max(rows.len())).find(|&at| ours.get(at) != rows.get(at)) {
            return Err(format!(
                "{name} has {:.900}, not {:.900}",
                format!("{:?}", ours.get(at)),
                format!("{:?}", rows.get(at))
            ));
        }
    }
    Ok(())
}

/// Kills the program at each trip and starts it again, until `done`. Asserts that it met `ddls` statements.
async fn kill_around_ddl(
    wire: &mut DdlProxy,
    command: &mut Command,
    ddls: usize,
    done: impl AsyncFn(&Process),
) {
    let (mut trips, mut statements) = (0, BTreeSet::new());
    loop {
        let process = Process::spawn(command);
        tokio::select! {
            statement = wire.trip() => statements.insert(statement),
            () = done(&process) => break,
        };
        trips += 1;
    }
    assert_eq!((trips, statements.len()), (2 * ddls, ddls));
}

async fn exits(process: &Process) {
    process.exit().await.assert_code(0);
}

pub(super) fn redo(verb: &str, storage: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command
        .args([
            "redo",
            verb,
            "--tz=UTC",
            "--storage",
            &format!("file://{}", storage.path().display()),
        ])
        .args(args);
    command
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn recordings_replicate_directly_with_a_kill_around_every_ddl() {
    let server = Mariadb::start().await;
    for (name, _, ddls) in RECORDINGS {
        let (played, mut wire) = tokio::join!(Played::start(name), DdlProxy::before(server.addr));
        load(&server, &played.json("before"));
        let feed = played.feed(&wire.uri);
        kill_around_ddl(&mut wire, &mut feed.command(), ddls, exits).await;
        compare(&server, &played.json("final")).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn a_copy_creates_the_tables_and_sends_their_rows_before_the_changes() {
    let server = Mariadb::start().await;
    for (name, ..) in RECORDINGS {
        let played = Played::start(name).await;
        let file = config(&played.filter());
        let copy = async || {
            load(&server, &serde_json::json!({}));
            played.copy(&server.uri(), &file).run(&[]).await.assert_code(0);
            compare(&server, &played.json("final")).unwrap();
        };
        copy().await;
        // TiKV tells no feed of the rows that MODIFY COLUMN rewrites, so this recording has no last snapshot.
        if name == "table-ddl" {
            continue;
        }
        played.player.finish().await;
        copy().await;
        played
            .copy(&server.uri(), &file)
            .run(&[])
            .await
            .assert_refused(&["is not empty", "--existing keep"]);
        let mut keeping = played.copy(&server.uri(), &file).args(&["--existing=keep"]);
        if name == "table-keys" {
            keeping.run(&[]).await.assert_refused(&["`shop`.`keyless` has no key", "empty it"]);
            server.sql("DELETE FROM shop.keyless");
        }
        keeping.run(&[]).await.assert_code(0);
        compare(&server, &played.json("final")).unwrap();
    }
}

async fn through_kafka(query: &str) {
    let (server, broker) = tokio::join!(Mariadb::start(), Broker::shared());
    let file = config("[[sink.dispatchers]]\nmatcher = ['*.*']\npartition = 'ts'");
    for (name, ddls, _) in RECORDINGS {
        let (played, mut wire, topic) =
            (Played::start(name).await, DdlProxy::before(server.addr).await, broker.topic(name));
        played
            .feed(&broker.uri(&topic, query))
            .run(&["--config", path(&file)])
            .await
            .assert_code(0);
        load(&server, &played.json("before"));
        let (mut consume, expected) = (Command::new(BINARY), played.json("final"));
        let upstream = broker.uri(&topic, &format!("consumer-group-id={topic}"));
        consume.args([
            "consume",
            "--mode=table",
            "--tz=UTC",
            "--upstream-uri",
            &upstream,
            "--downstream-uri",
            // `table-ddl` adds a TIMESTAMP with a default to a table that has rows.
            &format!("{}?time-zone=UTC", wire.uri),
        ]);
        let records = broker.read(&topic).await.len() as i64;
        let is_done = async |process: &Process| {
            until("all to be committed", || async {
                process.assert_running();
                broker.committed(&topic, &topic).await == records
            })
            .await;
            process.signal(Signal::TERM);
            exits(process).await;
        };
        kill_around_ddl(&mut wire, &mut consume, ddls, is_done).await;
        compare(&server, &expected).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn recordings_replicate_through_canal_json_with_a_kill_around_every_ddl() {
    through_kafka("protocol=canal-json&enable-tidb-extension=true&content-compatible=true").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn recordings_replicate_through_open_protocol_with_a_kill_around_every_ddl() {
    through_kafka("protocol=open-protocol").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn an_archive_restores_each_recording_with_a_kill_around_every_ddl() {
    let server = Mariadb::start().await;
    // The copy creates the database, and each table.
    for ((name, _, ddls), created) in RECORDINGS.into_iter().zip([5, 12, 3, 2]) {
        let (played, mut wire, storage) = (
            Played::start(name).await,
            DdlProxy::before(server.addr).await,
            TempDir::new().unwrap(),
        );
        let archive = format!("redo://file://{}", storage.path().display());
        let file = config(&(played.filter() + "[consistent]\nflush-interval = 100"));
        played.copy(&archive, &file).run(&[]).await.assert_code(0);
        run(&mut redo("verify", &storage, &[])).await.assert_code(0);
        load(&server, &serde_json::json!({}));
        let bookmark = TempDir::new().unwrap();
        let mut apply = redo(
            "apply",
            &storage,
            &[
                "--until=latest",
                "--sink-uri",
                &wire.uri,
                "--data-dir",
                bookmark.path().to_str().unwrap(),
            ],
        );
        kill_around_ddl(&mut wire, &mut apply, created + ddls, exits).await;
        compare(&server, &played.json("final")).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_runs_ahead_of_a_target_that_is_stuck_in_a_ddl_and_then_repairs_it() {
    let (server, played, storage) =
        (Mariadb::start().await, Played::start("table-ddl").await, TempDir::new().unwrap());
    let mut wire = DdlProxy::before(server.addr).await;
    load(&server, &played.json("before"));
    let file = config(&format!(
        "[consistent]\nlevel = 'eventual'\nflush-interval = 100\nstorage = 'file://{}'",
        storage.path().display()
    ));
    let mut feed = played.feed(&wire.uri).args(&["--config", path(&file)]);
    // It ends just after the fifth DDL has run.
    for _ in 0..9 {
        feed.spawn(&[]);
        wire.trip().await;
        feed.kill();
    }
    feed.spawn(&[]);
    wire.trip().await;
    eventually("the log to hold all", || async {
        let meta = run(&mut redo("meta", &storage, &[])).await.stdout;
        if meta.contains(&format!("resolved-ts:{}", played.end_ts)) { Ok(()) } else { Err(meta) }
    })
    .await;
    feed.kill();
    compare(&server, &played.json("final")).unwrap_err();

    let dump = events(&run(&mut redo("dump", &storage, &[])).await.assert_code(0).stdout);
    assert_eq!(dump.last().unwrap(), "app.person -> full_name=Ed id=5 kind=member level=last");
    for _ in 0..2 {
        let bookmark = TempDir::new().unwrap();
        run(&mut redo(
            "apply",
            &storage,
            &["--sink-uri", &server.uri(), "--data-dir", bookmark.path().to_str().unwrap()],
        ))
        .await
        .assert_code(0);
        compare(&server, &played.json("final")).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_ticdc_wrote_repairs_its_target() {
    let (server, storage, folder) =
        (Mariadb::start().await, TempDir::new().unwrap(), testdata("recordings/ticdc-redo"));
    let [before, expected] = ["before", "final"].map(|name| {
        serde_json::from_slice::<Value>(&gzipped(&folder.join(format!("{name}.json.gz")))).unwrap()
    });
    run(Command::new("tar")
        .arg("-xzf")
        .arg(folder.join("log.tar.gz"))
        .arg("-C")
        .arg(storage.path()))
    .await
    .assert_code(0);
    let meta = run(&mut redo("meta", &storage, &["-c", "saved"])).await.stdout;
    assert_eq!(meta, "checkpoint-ts:471379651458498566, resolved-ts:471379652520181762\n");
    load(&server, &before);
    for _ in 0..2 {
        run(&mut redo("apply", &storage, &["--sink-uri", &server.uri()])).await.assert_code(0);
        compare(&server, &expected).unwrap();
    }

    load(&server, &before);
    let mut files = std::fs::read_dir(storage.path()).unwrap().map(|entry| entry.unwrap().path());
    let file =
        files.find(|path| path.to_str().unwrap().contains("_row_471379651983573001")).unwrap();
    std::fs::write(&file, &std::fs::read(&file).unwrap()[..3000]).unwrap();
    run(&mut redo("apply", &storage, &["--sink-uri", &server.uri()]))
        .await
        .assert_refused(&["_row_471379651983573001", "is damaged"]);
    compare(&server, &before).unwrap();
}

/// `testdata/redo-tables-v1` is an archive of the recording `table-swap`.
#[tokio::test(flavor = "multi_thread")]
async fn the_frozen_log_of_tables_and_the_frozen_journal_still_apply() {
    let (server, bookmark) = (Mariadb::start().await, TempDir::new().unwrap());
    let expected =
        serde_json::from_slice(&gzipped(&testdata("recordings/table-swap/final.json.gz"))).unwrap();
    let storage =
        format!("file://{}", testdata("redo-tables-v1").canonicalize().unwrap().display());
    let apply = async || {
        let mut command = Command::new(BINARY);
        command.args(["redo", "apply", "--until=latest", "--storage", &storage]);
        run(command.args(["--sink-uri", &server.uri(), "--data-dir"]).arg(bookmark.path())).await
    };
    apply().await.assert_code(0);
    compare(&server, &expected).unwrap();

    // As the first release left a restore that died before its bookmark had moved.
    let file = bookmark.path().join("bookmark");
    let ended = Bookmark::decode(&std::fs::read(&file).unwrap()).unwrap();
    let begun = Bookmark {
        through: Ts::ZERO,
        target_id: None,
        restore_id: None,
        filled_tables: None,
        ..ended
    };
    std::fs::write(&file, begun.encode()).unwrap();

    // The second run would swap the tables back, but for the journal.
    server.sql(&std::fs::read_to_string(testdata("redo-tables-v1/ledger.sql")).unwrap());
    apply().await.assert_code(0);
    compare(&server, &expected).unwrap();
    server.sql("UPDATE tidb_cdc.spanfeed_ddl SET version = 3");
    apply().await.assert_refused(&["needs a newer spanfeed"]);
}

/// `testdata/redo-definitions-v1` is an archive of the `source.sql` beside it, from a real TiDB.
#[tokio::test(flavor = "multi_thread")]
async fn the_frozen_log_with_definitions_still_applies() {
    let (server, bookmark) = (Mysql::start().await, TempDir::new().unwrap());
    let folder = testdata("redo-definitions-v1").canonicalize().unwrap();
    let mut apply = Command::new(BINARY);
    apply.args(["redo", "apply", "--until=latest", "--sink-uri", &server.uri()]);
    apply
        .arg(format!("--storage=file://{}", folder.display()))
        .arg("--data-dir")
        .arg(bookmark.path());
    let exit = run(&mut apply).await;
    assert!(exit.assert_code(0).stderr.contains("goes without the sequence `frozen`.`ticket`"));

    let rows = |table: &str| {
        server.sql(&format!("SET time_zone = '+00:00'; SELECT * FROM frozen.{table} ORDER BY id"))
    };
    assert_eq!(rows("pet"), "1\t1.3\t1\t2020-01-01 00:00:00\tcat\t2\n2\t30.0\t1\tNULL\tdog\t4\n");
    assert_eq!(
        ["owner", "visit", "past", "cats"].map(rows),
        ["1\tAda\n", "12\n21\n", "11\n", "1\n"]
    );
    let shown = server
        .sql("USE frozen; SHOW CREATE TABLE owner; SHOW CREATE TABLE pet; SHOW CREATE TABLE visit");
    for part in [
        "`id` int NOT NULL AUTO_INCREMENT",
        "COLLATE utf8mb4_general_ci NOT NULL COMMENT 'in full'",
        "UNIQUE KEY `by_name` (`name`(8))",
        "KEY `lowered` ((lower(`name`))) /*!80000 INVISIBLE */",
        "GENERATED ALWAYS AS ((`id` * 2)) STORED",
        "CONSTRAINT `owned` FOREIGN KEY (`keeper`) REFERENCES `owner` (`id`) ON DELETE CASCADE",
        "CONSTRAINT `positive` CHECK ((`twice` > 0))",
        "(PARTITION p1 VALUES LESS THAN (20)",
    ] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
}
