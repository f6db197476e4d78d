//! The MySQL sink, against a real MariaDB.

mod keyless;

use std::collections::BTreeMap;

use serde_json::json;
use spanfeed_testkit::mysql::{DdlProxy, DisconnectProxy, Mariadb, PASSWORD};
use spanfeed_testkit::sim::tidb::{Datum, add_column, id_of, put_row};
use spanfeed_testkit::{Authority, Feed};

use super::{config, feed_until_now, make_unique, no_row, path, row, tidb};
use crate::common::BINARY;

#[tokio::test(flavor = "multi_thread")]
async fn unique_values_pass_between_rows_through_kills_and_a_restart_of_the_target() {
    let ((source, db), mut server) = tokio::join!(tidb(), Mariadb::start());
    let mut table = tidb::table("t", "id int, u varchar, n int");
    make_unique(&mut table);
    table["cols"][1]["type"]["Collate"] = "utf8mb4_general_ci".into();
    db.ddl(3, &table, "").await;
    let mut feed =
        Feed::new(BINARY, &source, &format!("{}?worker-count=8&max-txn-row=40", server.uri()))
            .args(&["--mode=table", "--copy"]);
    feed.start().await;
    feed.catch_up(&source).await;

    // Each row holds one of the names, in a spelling that the collation takes for any other of it.
    let (mut random, mut names, mut held) =
        (fastrand::Rng::with_seed(3), Vec::from_iter(0..300), BTreeMap::new());
    for round in 0..24 {
        let mut ids = Vec::from_iter(0..300);
        random.shuffle(&mut ids);
        ids[..150].chunks(3).for_each(|ring| (1..3).for_each(|at| names.swap(ring[0], ring[at])));
        let write = |&id: &usize| {
            let name = format!(
                "{}{}",
                ["name", "NAME", "náme"][random.usize(..2 + usize::from(round % 8 == 7))],
                names[id]
            );
            if random.u8(..10) == 0 {
                held.remove(&id);
                return no_row(&table, id as i64);
            }
            held.insert(id, format!("{id}\t{name}\t{round}\n"));
            row(&table, id as i64, &[name.as_str().into(), round.into()])
        };
        db.commit(Vec::from_iter(ids[..150].iter().map(write))).await;
        match round {
            6 | 18 => {
                feed.wait_for_metric("changes_sent_total", 300.0).await;
                feed.kill();
                feed.start().await;
            }
            12 => server.restart().await,
            _ => {}
        }
    }
    feed.catch_up(&source).await;
    assert_eq!(server.sql("SELECT * FROM d.t ORDER BY id"), held.into_values().collect::<String>());
    assert!(
        server
            .sql("SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'feed'")
            .trim()
            .parse::<u32>()
            .unwrap()
            > 1
    );
    assert!(!feed.stop().await.stderr.contains(PASSWORD));
}

#[tokio::test(flavor = "multi_thread")]
async fn names_and_values_stay_text_whatever_they_contain() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    server.sql("SET GLOBAL sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'");
    let mut table = tidb::table("t`; DROP TABLE x; --", "k'\\\"` varchar, e enum");
    (table["pk_is_handle"], table["comment"], table["cols"][0]["default"]) =
        (false.into(), "'\\".into(), "\\'".into());
    table["index_info"] = json!([{"idx_name": "PRIMARY", "idx_cols": [{"offset": 0, "length": -1}], "state": 5, "is_primary": true}]);
    table["cols"][1]["type"]["Elems"] = json!(["it's", "\\"]);
    server.sql("CREATE DATABASE d");
    let (start, texts) = (
        source.now().await,
        ["'); DROP TABLE x; --", "\\", "\\'", "a\0b", "?", ":name", "🙂\u{1a}"],
    );
    db.ddl(3, &table, "").await;
    let rows = texts
        .iter()
        .zip(0..)
        .map(|(text, at)| put_row(id_of(&table), at, &[(1, (*text).into()), (2, (at % 3).into())]));
    db.commit(rows.chain([put_row(id_of(&table), 99, &[(1, "' OR ''='".into())])])).await;
    db.commit([no_row(&table, 99)]).await;
    feed_until_now(&source, &server.uri(), start).await.run(&[]).await.assert_code(0);

    server.sql("SET GLOBAL sql_mode = ''");
    let mut expected = Vec::from_iter(
        texts
            .iter()
            .zip(["", "it's", "\\"].iter().cycle())
            .map(|(text, label)| vec![Some(text.to_string()), Some(label.to_string())]),
    );
    expected.sort();
    // The client's listing doubles a backslash.
    let listed =
        server.sql("SELECT HEX(`k'\\\"```), HEX(CONCAT(e)) FROM d.`t``; DROP TABLE x; --`");
    let cell = |cell| Some(String::from_utf8(hex::decode(cell).unwrap()).unwrap());
    let mut rows =
        Vec::from_iter(listed.lines().map(|line| Vec::from_iter(line.split('\t').map(cell))));
    rows.sort();
    assert_eq!(rows, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forced_table_keeps_its_equal_rows_apart() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    server.sql("CREATE DATABASE d");
    let (start, mut table) = (source.now().await, tidb::table("t", "n int, f float"));
    (table["pk_is_handle"], table["cols"][0]["type"]["Flag"]) = (false.into(), 0.into());
    db.ddl(3, &table, "CREATE TABLE t (n INT, f FLOAT)").await;
    let tenth = Datum::Bytes((f64::from(0.1f32).to_bits() | 1 << 63).to_be_bytes().into());
    db.commit((1..=3).map(|id| row(&table, id, std::slice::from_ref(&tenth)))).await;
    db.commit([no_row(&table, 1), put_row(id_of(&table), 2, &[(1, 7.into())])]).await;
    feed_until_now(&source, &server.uri(), start)
        .await
        .run(&["--config", path(&config("force-replicate = true"))])
        .await
        .assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t ORDER BY n"), "NULL\t0.1\n7\tNULL\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_target_refuses_stops_the_feed_until_it_is_repaired() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let (mut table, start) = (db.create("t", "id int, s varchar").await, source.now().await);
    db.put(&table, 1, &["long".into()]).await;
    add_column(&mut table, "n int");
    let ts = db.ddl(5, &table, "ALTER TABLE t ADD n INT, ALGORITHM = UNHEARD").await;
    db.put(&table, 2, &["b".into(), 5.into()]).await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    feed.run(&[]).await.assert_refused(&["has no table `d`.`t`", "--copy"]);
    server.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, s VARCHAR(2))");
    feed.run(&[]).await.assert_refused(&["`d`.`t`", "`s` is varchar(2)", "varchar(255)"]);
    server.sql("ALTER TABLE d.t MODIFY s TEXT CHARSET utf8mb4; REVOKE ALTER ON *.* FROM feed");
    feed.run(&[]).await.assert_refused(&["ADD COLUMN `n`", "by hand", &format!("--skip-ddl {ts}")]);
    server.sql("ALTER TABLE d.t ADD n INT");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t ORDER BY id"), "1\tlong\tNULL\n2\tb\t5\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_that_were_cut_off_give_up_their_locks_and_what_they_began_is_done() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    server.sql("CREATE DATABASE d");
    let (start, mut view) = (source.now().await, tidb::table("v", "id int"));
    db.put(&db.create("t", "id int").await, 1, &[]).await;
    view["view"] = json!({"view_select": "SELECT `id` FROM `d`.`t`"});
    db.ddl(21, &view, "CREATE VIEW v AS SELECT id FROM t").await;
    db.ddl(24, &view, "DROP VIEW v").await;
    let cutter = DisconnectProxy::before(server.addr, &["COMMIT", "DROP VIEW"]).await;
    let uri = format!("{}?write-timeout=3s", cutter.uri);
    feed_until_now(&source, &uri, start).await.run(&[]).await.assert_code(0);
    assert!(cutter.has_made_every_cut());
    assert_eq!(server.sql("SELECT * FROM d.t; SHOW TABLES IN d"), "1\nt\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_counter_that_moves_does_not_pass_for_a_ddl_that_ran() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    server.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY AUTO_INCREMENT)");
    let (mut table, start) = (db.create("t", "id int").await, source.now().await);
    add_column(&mut table, "n int");
    db.ddl(5, &table, "ALTER TABLE t ADD n INT").await;
    let mut wire = DdlProxy::before(server.addr).await;
    let mut feed = feed_until_now(&source, &wire.uri, start).await;
    feed.spawn(&[]);
    wire.trip().await;
    feed.kill();

    server.sql("INSERT INTO d.t VALUES (7)");
    tokio::select! {
        _ = wire.trip() => {}
        exit = feed.spawn(&[]).exit() => panic!("the DDL was not sent again: {exit:?}"),
    }
    assert_eq!(server.sql("SELECT * FROM d.t"), "7\tNULL\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_keeps_within_the_servers_limits_on_connections_and_packets() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    server.sql(
        "CREATE DATABASE d; ALTER USER feed WITH MAX_USER_CONNECTIONS 2; SET GLOBAL max_allowed_packet = 1048576",
    );
    let (start, text) = (source.now().await, |bytes| [Datum::Bytes(vec![b'x'; bytes])]);
    let table = db.create("t", "id int, s longtext").await;
    // The first two fit only apart, and the rest are enough for every worker.
    let size = |id| [400_000, 900_000].get(id as usize).map_or(1, |size| *size);
    db.commit((0..1000).map(|id| row(&table, id, &text(size(id))))).await;
    db.put(&table, 1000, &text(1_100_000)).await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;
    feed.run(&[]).await.assert_refused(&["`d`.`t`", "max_allowed_packet"]);

    server.sql("SET GLOBAL max_allowed_packet = 1200128");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT COUNT(*), SUM(LENGTH(s)) FROM d.t"), "1001\t2400998\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_logs_in_over_mutual_tls_with_a_password_in_base64() {
    let certs = Authority::new("mysql").issue("server");
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start_with(Some(&certs)));
    let end = db.put(&db.create("t", "id int").await, 1, &[]).await.to_string();
    let copy = async |uri: &str| {
        Feed::new(BINARY, &source, uri).run(&["--mode=table", "--copy", "--target-ts", &end]).await
    };
    copy(&server.uri()).await.assert_refused(&["Access denied"]);
    let password = base64_simd::STANDARD.encode_to_string(PASSWORD);
    copy(&format!(
        "mysql://feed:{password}@{}/?ssl-ca={}&ssl-cert={}&ssl-key={}",
        server.addr, certs.ca, certs.cert, certs.key
    ))
    .await
    .assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t"), "1\n");
}
