//! Which tables and events a feed carries, which regions it asks for, and the settings that it refuses.

use std::process::Command;

use serde_json::Value;
use spanfeed_testkit::sim::tidb::{add_column, id_of, record_key};
use spanfeed_testkit::{Feed, Process, free_addr, sim};

use super::{
    config, feed_until_now, make_unique, no_row, path, row, simulated_tidb, tidb, try_watch, watch,
    watch_copy,
};
use crate::check::{assert_found, check};
use crate::common::{BINARY, command, json_lines, run, ts_in};

#[tokio::test]
async fn rules_and_event_filters_choose_tables_rows_and_ddl() {
    let (source, db) = tidb().await;
    let (mut a, b, system) = (
        db.create("A", "id int, n int").await,
        db.create("b", "id int").await,
        tidb::database("mysql"),
    );
    let user = tidb::table("user", "id int");
    let start = db.commit([tidb::put_database(&system), tidb::put_table(&system, &user)]).await;
    db.commit([row(&a, 1, &[1.into()]), row(&b, 1, &[]), row(&user, 1, &[]), no_row(&b, 9)]).await;
    db.put(&a, 1, &[2.into()]).await;
    add_column(&mut a, "m int");
    db.ddl(5, &a, "ALTER TABLE A ADD m INT").await;
    db.ddl(17, &a, "ALTER TABLE A COMMENT 'secret'").await;
    db.ddl(30, &a, "ALTER TABLE A SET TIFLASH REPLICA 1").await;
    db.commit([no_row(&a, 1)]).await;

    let all = [
        "d.A -> id=1 n=1",
        "d.b -> id=1",
        "d.A id=1 n=1 -> id=1 n=2",
        "ALTER TABLE A ADD m INT",
        "ALTER TABLE A COMMENT 'secret'",
        "d.A id=1 m=NULL n=2 ->",
    ];
    let first = ts_in(
        &json_lines(&try_watch(&source, start, "").await.stdout)
            .iter()
            .find(|it| it["op"] == "insert")
            .unwrap()["start_ts"],
    );
    let filter = |rest: &str| format!("[[filter.event-filters]]\nmatcher = ['d.a']\n{rest}");
    let cases = [
        (String::new(), &[0, 1, 2, 3, 4, 5][..]),
        ("filter.rules = ['*.*', '!d.a']".into(), &[1]),
        ("case-sensitive = true\nfilter.rules = ['d.[a-b]']".into(), &[1]),
        (filter("ignore-event = ['update', 'Delete', 'add column']"), &[0, 1, 4]),
        (filter("ignore-event = ['all dml']\nignore-sql = ['comment .*SECRET']"), &[1, 3]),
        (filter("ignore-event = ['alter table']"), &[0, 1, 2, 5]),
        (format!("filter.ignore-txn-start-ts = [{first}]"), &[2, 3, 4, 5]),
    ];
    let check = async |(toml, kept): &(String, &[usize])| {
        assert_eq!(
            watch(&source, start, toml).await,
            Vec::from_iter(kept.iter().map(|&at| all[at])),
            "{toml}"
        )
    };
    futures::future::join_all(cases.iter().map(check)).await;
}

#[tokio::test]
async fn where_ineligible_tables_are_ignored_one_joins_with_a_key_and_stops_the_feed_without() {
    const IGNORE: &str = "ignore-ineligible-table = true";
    let (source, db) = tidb().await;
    let mut table = tidb::table("t", "n int, u int");
    (table["pk_is_handle"], table["cols"][1]["type"]["Flag"]) = (false.into(), 1.into());
    let start = db.ddl(3, &table, "").await;
    db.put(&table, 1, &[1.into()]).await;
    let (file, listed) = (config(IGNORE), "leaving out the tables `d`.`t` (1 in all)");
    let mut feed = Feed::new(BINARY, &source, "blackhole://").args(&["--mode=table"]);
    for _ in ["new", "resumed"] {
        feed.start_with(&["--config", path(&file)]).await;
        assert!(feed.stop().await.stderr.contains(listed));
    }
    feed.start().await;
    feed.catch_up(&source).await;
    assert!(feed.stop().await.stderr.contains("the last rows of the copy of `d`.`t`"));
    let exit = feed.run(&["--config", path(&file)]).await;
    exit.assert_refused(&["its ignore-ineligible-table is false, not true"]);
    let checked = check(&source, &["--mode=table", "--config", path(&file)]).await;
    assert_found(&checked, 0, &[("warn", "tables left out", listed)]);

    make_unique(&mut table);
    db.ddl(7, &table, "CREATE UNIQUE INDEX u ON t (u)").await;
    db.put(&table, 2, &[2.into()]).await;
    let joined = watch_copy(&source, start, IGNORE).await;
    assert!(joined[0].starts_with("CREATE TABLE `d`.`t`"), "{joined:?}");
    assert_eq!(joined[1..], ["d.t -> n=0 u=1", "d.t -> n=0 u=2"]);
    table["index_info"] = Value::Null;
    db.ddl(8, &table, "DROP INDEX u ON t").await;
    let exit = try_watch(&source, start, IGNORE).await;
    exit.assert_refused(&["`d`.`t` without a key", "ignore-ineligible-table"]);
    assert_eq!(
        watch(&source, start, "").await,
        ["d.t -> n=0 u=1", "CREATE UNIQUE INDEX u ON t (u)", "d.t -> n=0 u=2", "DROP INDEX u ON t"]
    );
}

#[tokio::test]
async fn small_tables_share_a_subscription_and_other_regions_get_none_until_a_table_appears_there()
{
    let (source, db) = simulated_tidb().await;
    let [a, b, excluded, new] = ["a", "b", "x", "new"].map(|name| tidb::table(name, "id int"));
    db.commit([&a, &b, &excluded].map(|table| tidb::put_table(&db.db, table))).await;
    for id in [id_of(&excluded), id_of(&new), 1 << 40] {
        source.split(&record_key(id, 0)[..9]).await;
    }
    let asked = |table: &Value| {
        let region = source.sim().region_of(sim::DEFAULT, record_key(id_of(table), 0)).id;
        source.sim().registrations().iter().filter(|it| it.region == region).count()
    };
    let file = config("filter.rules = ['d.*', '!d.x']");
    let mut feed =
        Feed::new(BINARY, &source, "blackhole://").args(&["--mode=table", "--config", path(&file)]);
    feed.start().await;
    db.commit([&a, &b, &excluded].map(|table| row(table, 1, &[]))).await;
    feed.catch_up(&source).await;
    assert_eq!([&a, &excluded, &new].map(asked), [1, 0, 0]);

    db.ddl(3, &new, "").await;
    feed.catch_up(&source).await;
    db.put(&new, 1, &[]).await;
    feed.catch_up(&source).await;
    assert_eq!([&a, &excluded, &new].map(asked), [1, 0, 1]);
    assert_eq!(feed.metric("rows_total").await, 2.0 * 3.0, "a prewrite and a commit for each row");
}

#[tokio::test]
async fn settings_that_we_lack_are_refused_by_name_and_their_defaults_pass() {
    let (source, db) = tidb().await;
    let start = db.put(&db.create("t", "id int, n int").await, 1, &[]).await;
    let dispatcher = |rest: &str| format!("[[sink.dispatchers]]\nmatcher = ['*.*']\n{rest}");
    let (kafka, nowhere) = (
        |query: &str| format!("kafka://127.0.0.1:1/t?protocol={query}"),
        || "blackhole://".to_owned(),
    );
    for (toml, uri, words) in [
        ("cyclic-replication.enable = true".into(), nowhere(), "use bdr-mode"),
        ("[sink.pulsar-config]\ntoken = 'hunter2'".into(), nowhere(), "sink.pulsar-config"),
        ("[sink]\nprotokol = 'x'".into(), nowhere(), "sink.protokol is no setting"),
        (
            "[sink]\nencoder-concurrency = 'hunter2'".into(),
            nowhere(),
            "sink.encoder-concurrency must be",
        ),
        (
            "[[filter.event-filters]]\nignore-insert-value-expr = 'n > RAND()'".into(),
            nowhere(),
            "the function RAND is not supported",
        ),
        (
            "[[filter.event-filters]]\nignore-event = ['upsert']".into(),
            nowhere(),
            "unknown event \"upsert\"",
        ),
        ("filter.rules = ['my-db.*']".into(), nowhere(), "invalid rule \"my-db.*\""),
        ("time-zone = 'Mars/Base'".into(), nowhere(), "Mars/Base"),
        (
            "[consistent]\nretention = 'long'".into(),
            "redo://file:///nowhere".into(),
            "retention must be a duration",
        ),
        (dispatcher("topic = '{table}{schema}'"), nowhere(), "{table}{schema}"),
        (dispatcher("partition = 'random'"), nowhere(), "partition \"random\""),
        (
            dispatcher("partition = 'index-value'\nindex = 'gone'"),
            nowhere(),
            "no unique index \"gone\"",
        ),
        (dispatcher("partition = 'columns'\ncolumns = ['gone']"), nowhere(), "no column \"gone\""),
        (
            "[[sink.column-selectors]]\nmatcher = ['*.*']\ncolumns = ['n']".into(),
            nowhere(),
            "primary or unique key",
        ),
        (String::new(), kafka("xml"), "\"xml\" is not supported"),
        (
            String::new(),
            "mysql://u:hunter2@127.0.0.1:1/?transaction-atomicity=all".into(),
            "transaction-atomicity must be none, table or feed",
        ),
        (String::new(), "mysql://u:hunter2?x@127.0.0.1:1/".into(), "MySQL at 127.0.0.1:1"),
        (String::new(), source.uri(), "write to its TiDB"),
    ] {
        let exit = feed_until_now(&source, &uri, start)
            .await
            .run(&["--config", path(&config(&toml))])
            .await;
        assert!(!exit.assert_refused(&[words]).stderr.contains("hunter2"), "{}", exit.stderr);
    }
    run(&mut command("watch", &source, &["--mode=table", "--prefix=a"]))
        .await
        .assert_refused(&["filter.rules"]);
    run(&mut command("run", &source, &["--sink-uri=mysql://127.0.0.1:1"]))
        .await
        .assert_refused(&["--mode table"]);

    let defaults = "\u{feff}memory-quota = 1073741824\r\nBDR-mode = false\r\n[mounter]\r\nworker-num = 16\r\n[sink.csv]\r\ndelimiter = ','\r\n";
    feed_until_now(&source, "blackhole://", start)
        .await
        .run(&["--config", path(&config(defaults))])
        .await
        .assert_code(0);
}

#[tokio::test]
async fn the_playground_and_the_demo_show_rows_and_ddl() {
    let addr = free_addr().to_string();
    let playground =
        Process::spawn(Command::new(BINARY).args(["playground", "--mode=table", "--addr", &addr]));
    let demo =
        Process::spawn(Command::new(BINARY).args(["demo", "--mode=table", "--for=6s", "--seed=1"]));
    playground.wait_for_output("ready").await;
    let watch = Process::spawn(Command::new(BINARY).args([
        "watch",
        "--mode=table",
        "--copy",
        "--pd",
        &addr,
    ]));
    for process in [&watch, &demo] {
        for text in ["CREATE TABLE `shop`.`item`", "insert shop.item id=", "shelf1=1"] {
            process.wait_for_output(text).await;
        }
    }
    assert!(demo.exit().await.assert_code(0).stdout.contains("The rows add up to the table"));
}
