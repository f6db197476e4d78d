//! DDL on a target that is not quite as the source was, against a real MySQL.

use std::process::Command;

use serde_json::json;
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::Mysql;
use spanfeed_testkit::sim::tidb::{add_column, job, put_job, put_table};
use spanfeed_testkit::{Process, until};

use super::{config, feed_until_now, make_unique, path, tidb};
use crate::common::{BINARY, run};

const SEVERAL_CHANGES: u8 = 61;

#[tokio::test(flavor = "multi_thread")]
async fn what_the_target_shows_already_cancels_nothing_else_and_its_wider_type_stays() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let mut table = tidb::table("t", "id int, u int, n tinyint");
    make_unique(&mut table);
    db.ddl(3, &table, "").await;
    let start = db.put(&table, 1, &[1.into(), 1.into()]).await;
    (table["index_info"], table["cols"][2]["type"]["Tp"]) = (json!([]), 3.into());
    table["cols"][2]["comment"] = "wider".into();
    for (column, default) in [("a int", "5"), ("b int", "6")] {
        let column = add_column(&mut table, column);
        (column["origin_default"], column["default"]) = (default.into(), default.into());
    }
    let query = "ALTER TABLE t DROP INDEX u, MODIFY n INT COMMENT 'wider', ADD a INT DEFAULT 5, ADD b INT DEFAULT 6";
    db.ddl(SEVERAL_CHANGES, &table, query).await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    server.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, u INT, n BIGINT, a INT); INSERT INTO d.t VALUES (1, 1, 1, 99)");
    for _ in 0..2 {
        feed.run(&[]).await.assert_refused(&["`d`.`t` has a column `a` already", "--skip-ddl"]);
        assert_eq!(server.sql("SELECT * FROM d.t"), "1\t1\t1\t99\n");
    }
    server.sql("UPDATE d.t SET a = 5");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t"), "1\t1\t1\t5\t6\n");
    assert_eq!(
        server.sql("SELECT column_type, column_comment FROM information_schema.columns WHERE table_schema = 'd' AND column_name = 'n'"),
        "bigint\twider\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_table_does_not_take_over_the_rows_of_an_old_one() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let start = source.now().await;
    db.put(&db.create("t", "id int").await, 1, &[]).await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    server.sql(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (7)",
    );
    feed.run(&[]).await.assert_refused(&["`d`.`t`", "one of that name with rows"]);
    server.sql("RENAME TABLE d.t TO d.old");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t"), "1\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_comes_with_rows_is_copied_into_one_that_can_hold_them_and_is_empty() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let (back, mut keyless) = (tidb::table("back", "id int"), tidb::table("keyless", "id int"));
    keyless["pk_is_handle"] = false.into();
    db.put(&back, 1, &[]).await;
    db.commit([tidb::put_row(tidb::id_of(&keyless), 1, &[(1, 5.into())])]).await;
    let start = db.ddl(3, &keyless, "").await;
    let recovered = db.ddl(25, &back, "FLASHBACK TABLE back").await.to_string();
    keyless["index_info"] = json!([{"idx_name": "PRIMARY", "idx_cols": [{"offset": 0, "length": -1}], "state": 5, "is_primary": true}]);
    db.ddl(32, &keyless, "ALTER TABLE keyless ADD PRIMARY KEY (id)").await;
    db.put(&back, 2, &[]).await;
    let file = super::config("ignore-ineligible-table = true");
    let mut feed =
        feed_until_now(&source, &server.uri(), start).await.args(&["--config", super::path(&file)]);

    server.sql(
        "CREATE DATABASE d; CREATE TABLE d.keyless (id INT NOT NULL); \
         CREATE TABLE d.back (id INT PRIMARY KEY); INSERT INTO d.back VALUES (7)",
    );
    for args in [&[][..], &["--skip-ddl", &recovered]] {
        feed.run(args).await.assert_refused(&["`d`.`back` joins the feed", "with rows"]);
    }
    assert_eq!(server.sql("SELECT * FROM d.back; DELETE FROM d.back"), "7\n");
    feed.run(&[]).await.assert_refused(&["`d`.`keyless`", "no unique key on (`id`)"]);
    server.sql("DROP TABLE d.keyless");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(
        server.sql("SELECT * FROM d.back ORDER BY id; SELECT * FROM d.keyless"),
        "1\n2\n5\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ddl_that_an_earlier_release_began_at_its_jobs_end_is_not_lost() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    server.sql("CREATE DATABASE d");
    let (start, mut table) = (source.now().await, db.create("t", "id int, n int").await);
    table["cols"][1]["state"] = 2.into();
    let mut dropping = job(6, &db.db, &table, "ALTER TABLE t DROP n");
    dropping["state"] = 1.into();
    db.commit([put_table(&db.db, &table), put_job(&dropping)]).await;
    let mut feed = spanfeed_testkit::Feed::new(BINARY, &source, &server.uri()).args(&[
        "--mode=table",
        "--start-ts",
        &start.to_string(),
    ]);
    feed.start().await;
    feed.catch_up(&source).await;
    feed.stop().await.assert_code(0);

    // That release had yet to drop the column at this checkpoint, and had noted the DDL as begun.
    dropping["state"] = 4.into();
    let end = db.commit([put_job(&dropping)]).await.to_string();
    server.sql(&format!(
        "ALTER TABLE d.t ADD n INT; UPDATE tidb_cdc.spanfeed_ddl SET ts = {end}, place = 0, digest = 1"
    ));
    let last = db.put(&table, 1, &[]).await.to_string();
    let exit = feed.run(&["--target-ts", &last]).await;
    exit.assert_refused(&["DROP n", "an earlier release began it", &format!("--skip-ddl {end}")]);
    server.sql("ALTER TABLE d.t DROP n");
    feed.run(&["--target-ts", &last, "--skip-ddl", &end]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t"), "1\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ddl_that_is_only_text_is_done_only_when_all_of_it_has_run() {
    let ((source, db), server, broker) = tokio::join!(tidb(), Mysql::start(), Broker::shared());
    let (mut table, start) = (db.create("t", "id int, s varchar").await, source.now().await);
    add_column(&mut table, "n int");
    db.ddl(SEVERAL_CHANGES, &table, "ALTER TABLE t DROP INDEX gone, ADD n INT").await;
    db.put(&table, 1, &["1.2345".into(), 2.into()]).await;
    add_column(&mut table, "z timestamp");
    let noon = "ALTER TABLE t ADD z TIMESTAMP NULL DEFAULT '2020-07-01 12:00:00'";
    let zoned = db.ddl(5, &table, noon).await;
    add_column(&mut table, "at timestamp");
    let clock = db.ddl(5, &table, "ALTER TABLE t ADD at TIMESTAMP DEFAULT NOW()").await;
    let topic = broker.topic("text");
    let sink = broker.uri(&topic, "protocol=open-protocol");
    feed_until_now(&source, &sink, start).await.run(&[]).await.assert_code(0);

    let upstream = broker.uri(&topic, &format!("consumer-group-id={topic}"));
    let mut consume = Command::new(BINARY);
    consume.args(["consume", "--mode=table", "--upstream-uri", &upstream]);
    consume.args(["--downstream-uri", &server.uri()]);
    server.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, s DECIMAL(10,2))");
    run(&mut consume).await.assert_refused(&["DROP INDEX gone", "error 1091"]);
    server.sql("ALTER TABLE d.t COMMENT 'not the DDL'");
    run(&mut consume).await.assert_refused(&["DROP INDEX gone", "error 1091"]);
    server.sql("ALTER TABLE d.t ADD INDEX gone (id)");
    run(&mut consume).await.assert_refused(&["`s`", "keeps 2 fraction digits"]);
    server.sql("ALTER TABLE d.t MODIFY s DECIMAL(12,4)");
    let unknown_zone = ["column `z` of table `d`.`t` depends on the time zone", &zoned.to_string()];
    run(&mut consume).await.assert_refused(&unknown_zone);
    server.sql(&format!("USE d; SET time_zone = '+09:00'; {noon}"));
    run(&mut consume).await.assert_refused(&["`d`.`t` the target's time", &clock.to_string()]);

    let consumer = Process::spawn(consume.args(["--skip-ddl", &clock.to_string()]));
    until("the DDL to be skipped", || async { consumer.stderr().contains("skipped the DDL") })
        .await;
    assert_eq!(server.sql("SELECT * FROM d.t"), "1\t1.2345\t2\t2020-07-01 03:00:00\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn values_are_converted_and_placed_by_the_sources_types_and_not_the_targets_wider_ones() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let mut table = tidb::table("t", "id int, place varchar, n int");
    table["cols"][1]["type"]["Collate"] = "utf8mb4_general_ci".into();
    let partition = |name: &str| json!({"id": tidb::new_id(), "name": name, "in_values": [[format!("'{name}'")]]});
    let (us, eu) = (partition("us"), partition("eu"));
    table["partition"] =
        json!({"enable": true, "type": 3, "columns": ["place"], "definitions": [us, eu]});
    let start = db.ddl(3, &table, "").await;
    table["partition"]["definitions"] = json!([eu]);
    db.ddl(20, &table, "ALTER TABLE t DROP PARTITION us").await;
    table["cols"][2]["type"] = table["cols"][1]["type"].clone();
    db.ddl(12, &table, "ALTER TABLE t MODIFY n VARCHAR(255) COLLATE utf8mb4_general_ci").await;

    server.sql(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, place VARCHAR(255) COLLATE utf8mb4_bin, n DECIMAL(20,2));
         INSERT INTO d.t VALUES (1, 'us', 1), (2, 'US', 2), (3, 'eu', 3)",
    );
    feed_until_now(&source, &server.uri(), start).await.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t"), "3\teu\t3\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_keeps_its_old_partitions_gets_the_new_ones() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let (start, mut table) = (source.now().await, tidb::table("t", "id int"));
    let [a, b, c] = [10, 20, 30].map(|end| json!({"id": tidb::new_id(), "name": format!("p{end}"), "less_than": [end.to_string()]}));
    table["partition"] = json!({"enable": true, "type": 1, "expr": "`id`"});
    for (action, partitions, id) in
        [(3, [&a, &b].as_slice(), 1), (20, &[&b], 11), (19, &[&b, &c], 21)]
    {
        table["partition"]["definitions"] = json!(partitions);
        db.ddl(action, &table, "").await;
        db.commit([tidb::put_row(tidb::id_of([&a, &b, &c][id as usize / 10]), id, &[])]).await;
    }

    let file = config(
        "[[filter.event-filters]]\nmatcher = ['*.*']\nignore-event = ['drop table partition']",
    );
    let mut feed = feed_until_now(&source, &server.uri(), start).await;
    feed.run(&["--config", path(&file)]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t ORDER BY id"), "1\n11\n21\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn values_that_would_end_otherwise_than_in_the_source_stop_the_ddl_before_it_runs() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let mut table = tidb::table("t", "id int, s enum");
    (table["cols"][1]["type"]["Tp"], table["cols"][1]["type"]["Elems"]) =
        (248.into(), json!(["a", "b", "c"]));
    let start = db.ddl(3, &table, "").await;
    table["cols"][1]["type"]["Elems"] = json!(["a", "c"]);
    let ts = db.ddl(12, &table, "ALTER TABLE t MODIFY s SET('a', 'c')").await.to_string();
    add_column(&mut table, "x varchar")["origin_default"] = "new".into();
    db.ddl(5, &table, "ALTER TABLE t ADD x VARCHAR(255) DEFAULT 'new'").await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    server.sql(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, s SET('a', 'b', 'c'), x VARCHAR(255));
         INSERT INTO d.t VALUES (1, 'a,b', 'NEW'), (2, 'a,c', 'new')",
    );
    feed.run(&[]).await.assert_refused(&["column `s` of table `d`.`t`", "load the table", &ts]);
    assert_eq!(server.sql("SELECT s FROM d.t ORDER BY id"), "a,b\na,c\n");
    server.sql("UPDATE d.t SET s = '' WHERE id = 1; ALTER TABLE d.t MODIFY s SET('a', 'c')");
    feed.run(&["--skip-ddl", &ts]).await.assert_refused(&["has a column `x` already"]);
    server.sql("ALTER TABLE d.t DROP x");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t ORDER BY id"), "1\t\tnew\n2\ta,c\tnew\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_exchange_that_was_then_made_by_hand_is_not_undone() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let (plain, mut parted) = (db.create("plain", "id int").await, tidb::table("parted", "id int"));
    parted["partition"] = json!({"enable": true, "type": 2, "expr": "`id`", "definitions": [{"id": tidb::new_id(), "name": "p0"}]});
    let start = db.ddl(3, &parted, "").await;
    parted["partition"]["definitions"][0]["id"] = plain["id"].clone();
    let mut exchange =
        job(42, &db.db, &parted, "ALTER TABLE parted EXCHANGE PARTITION p0 WITH TABLE plain");
    exchange["table_id"] = plain["id"].clone();
    let ts = db.commit([put_job(&exchange)]).await.to_string();
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    server.sql(
        "CREATE DATABASE d; USE d; CREATE TABLE parted (id INT PRIMARY KEY); INSERT INTO parted VALUES (2);
         CREATE TABLE plain (id INT PRIMARY KEY, CONSTRAINT own CHECK (id > 2)); INSERT INTO plain VALUES (4)",
    );
    for _ in 0..2 {
        feed.run(&[]).await.assert_refused(&["error 3819", "by hand and skip the DDL"]);
    }
    server.sql("USE d; ALTER TABLE plain DROP CHECK own; UPDATE plain SET id = 2; UPDATE parted SET id = 4");
    feed.run(&[]).await.assert_refused(&["have changed since", &format!("--skip-ddl {ts}")]);
    feed.run(&["--skip-ddl", &ts]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.parted, d.plain"), "4\t2\n");
}
