//! What the target's own tables must be like for rows to be written, against a real MySQL.

use serde_json::{Value, json};
use spanfeed_testkit::mysql::Mysql;
use spanfeed_testkit::sim::tidb::{add_column, id_of, put_row, put_table};

use super::{feed_until_now, make_unique, no_row, row, tidb};

fn generate(column: &mut Value, expression: &str, reads: &str) {
    column["generated_expr_string"] = expression.into();
    column["generated_stored"] = true.into();
    column["dependences"] = json!({reads: {}});
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_would_spoil_rows_is_refused_before_the_first() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let mut table = tidb::table("t", "id int, u varchar, e enum, at timestamp");
    make_unique(&mut table);
    table["cols"][2]["type"]["Elems"] = json!(["a", "b"]);
    table["cols"][3]["type"]["Decimal"] = 3.into();
    let start = db.ddl(3, &table, "").await;
    db.commit([row(&table, 1, &["x".into(), 1.into()]), row(&table, 2, &["X".into(), 1.into()])])
        .await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    let create = "DROP DATABASE IF EXISTS d; CREATE DATABASE d COLLATE utf8mb4_bin; USE d; \
        CREATE TABLE t (id INT PRIMARY KEY, u VARCHAR(255) UNIQUE, e ENUM('a', 'b'), at TIMESTAMP(3))";
    for (fault, difference) in [
        ("MODIFY id INT UNSIGNED", "`id` is int unsigned there, and int in the source"),
        ("MODIFY e ENUM('b', 'a')", "`e` is enum('b','a')"),
        ("MODIFY at TIMESTAMP(2)", "`at` is timestamp(2) there, and timestamp(3)"),
        ("MODIFY u VARCHAR(255) CHARSET latin1", "in latin1 there"),
        ("MODIFY u VARCHAR(255) COLLATE utf8mb4_general_ci", "has collation utf8mb4_general_ci"),
        ("MODIFY e ENUM('a', 'b') NOT NULL", "`e` is NOT NULL there"),
        ("MODIFY e ENUM('a', 'b') AS ('b') STORED", "`e` is generated there"),
        ("DROP e", "`e` is missing"),
        ("ADD own INT NOT NULL", "`own` is not in the source, and has no default"),
        ("ADD UNIQUE extra (e)", "unique key `extra` is not in the source"),
        ("ADD UNIQUE short (u(3))", "unique key `short` is not in the source"),
        ("DROP PRIMARY KEY", "no unique key on (`id`)"),
        ("ENGINE = MEMORY", "MEMORY, has no transactions"),
    ] {
        server.sql(&format!("{create}; ALTER TABLE t {fault}"));
        feed.run(&[]).await.assert_refused(&["`d`.`t`", difference, "start again"]);
        assert_eq!(server.sql("SELECT COUNT(*) FROM d.t"), "0\n", "{fault}");
    }

    server.sql(&format!(
        "{create}; ALTER TABLE t MODIFY id BIGINT, MODIFY e ENUM('a', 'b', 'c'), MODIFY at TIMESTAMP(6), \
         MODIFY u VARCHAR(300) COLLATE utf8mb4_0900_bin, ADD KEY (e), ADD UNIQUE (e, id)"
    ));
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT id, u, e FROM d.t ORDER BY id"), "1\tx\ta\n2\tX\ta\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_that_only_the_target_has_keep_their_values() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let mut table = tidb::table("t", "id int, u int, n int");
    make_unique(&mut table);
    db.ddl(3, &table, "").await;
    let start = db.commit((1..=4).map(|id| row(&table, id, &[id.into(), 0.into()]))).await;
    server.sql(
        r"CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, u INT UNIQUE, n INT,
            note VARCHAR(9) DEFAULT 'new', size FLOAT, kind ENUM('a', 'b'), serial INT AUTO_INCREMENT UNIQUE);
          INSERT INTO d.t VALUES (1, 1, 0, 'it''s', 16777215, 'b', 11), (2, 2, 0, NULL, NULL, NULL, 12),
            (3, 3, 0, 'three', 0.5, 'a', 13), (4, 4, 0, 'four', 0, 'a', 14)",
    );
    db.commit([row(&table, 1, &[2.into(), 0.into()]), row(&table, 2, &[1.into(), 0.into()])]).await;
    db.commit([row(&table, 3, &[3.into(), 7.into()]), no_row(&table, 4)]).await;
    db.put(&table, 5, &[5.into(), 0.into()]).await;

    let uri = format!("{}?worker-count=1&max-txn-row=1", server.uri());
    feed_until_now(&source, &uri, start).await.run(&[]).await.assert_code(0);
    assert_eq!(
        server
            .sql("SELECT id, u, n, note, size + 0e0, kind, LEAST(serial, 15) FROM d.t ORDER BY id"),
        "1\t2\t0\tit's\t16777215\tb\t11\n2\t1\t0\tNULL\tNULL\tNULL\t12\n\
         3\t3\t7\tthree\t0.5\ta\t13\n5\t5\t0\tnew\tNULL\tNULL\t15\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generated_column_over_a_timestamp_gets_the_sources_value() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let (start, mut table) = (source.now().await, tidb::table("t", "id int, at timestamp"));
    generate(add_column(&mut table, "h int"), "hour(`at`)", "at");
    db.ddl(3, &table, "").await;
    db.commit([put_row(id_of(&table), 1, &[(3, 8.into())])]).await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    server.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, at TIMESTAMP, h INT AS (HOUR(at)) STORED)");
    feed.run(&[]).await.assert_refused(&["`d`.`t`", "`h` depends on the time zone"]);
    server.sql("ALTER TABLE d.t DROP h");
    feed.run(&[]).await.assert_refused(&["`d`.`t`", "`h` is missing"]);
    server.sql("DROP TABLE d.t");
    let exit = feed.run(&[]).await;
    assert!(exit.assert_code(0).stderr.contains("goes without the expression of column `h`"));
    assert_eq!(server.sql("SELECT h FROM d.t"), "8\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generated_value_that_the_target_computes_otherwise_is_not_committed() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    server.sql("CREATE DATABASE d");
    let (start, mut table) = (source.now().await, tidb::table("t", "id int, n int"));
    generate(add_column(&mut table, "s varchar"), "concat(`n` * 1e15)", "n");
    db.ddl(3, &table, "").await;
    db.put(&table, 1, &[1.into(), "1000000000000000".into()]).await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    feed.run(&[]).await.assert_refused(&["`d`.`t`", "generated columns `s`", "plain"]);
    assert_eq!(server.sql("SELECT COUNT(*) FROM d.t"), "0\n");
    server.sql("ALTER TABLE d.t MODIFY s VARCHAR(255)");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT s FROM d.t"), "1000000000000000\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_of_a_tidb_without_the_new_collations_stay_apart() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let system = tidb::database("mysql");
    let mut settings = tidb::table("tidb", "VARIABLE_NAME varchar, VARIABLE_VALUE varchar");
    settings["pk_is_handle"] = false.into();
    let setting = [(1, "new_collation_enabled".into()), (2, "False".into())];
    let start = db
        .commit([
            tidb::put_database(&system),
            put_table(&system, &settings),
            put_table(&system, &tidb::job_table()),
            put_row(id_of(&settings), 1, &setting),
        ])
        .await;
    let mut table = tidb::table("t", "id int, u varchar");
    make_unique(&mut table);
    table["cols"][1]["type"]["Collate"] = "utf8mb4_general_ci".into();
    db.ddl(3, &table, "").await;
    db.commit([(1, "a"), (2, "A"), (3, "a ")].map(|(id, text)| row(&table, id, &[text.into()])))
        .await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    server.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, u VARCHAR(255) COLLATE utf8mb4_general_ci UNIQUE)");
    feed.run(&[])
        .await
        .assert_refused(&["`u`", "utf8mb4_general_ci there, and binary in the source"]);
    server.sql("DROP TABLE d.t");
    feed.run(&[]).await.assert_refused(&["`u`", "ends in a space", "utf8mb4_0900_bin"]);
    server.sql("ALTER TABLE d.t MODIFY u VARCHAR(255) COLLATE utf8mb4_0900_bin");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT u FROM d.t ORDER BY id"), "a\nA\na \n");
}

#[tokio::test(flavor = "multi_thread")]
async fn tidbs_passing_errors_are_retried_and_its_unspecified_one_not_for_ever() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let (table, start) = (db.create("t", "id int").await, source.now().await);
    db.put(&table, 1, &[]).await;
    // Each try takes one error off a list, which no rollback restores.
    server.sql(
        "CREATE DATABASE d; USE d; CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE errors (code INT) ENGINE = MyISAM;
         DELIMITER //
         CREATE TRIGGER fail BEFORE INSERT ON t FOR EACH ROW BEGIN
           DECLARE next INT DEFAULT (SELECT MIN(code) FROM errors);
           DELETE FROM errors WHERE code = next LIMIT 1;
           IF next IS NOT NULL THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = next; END IF;
         END//",
    );
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    server.sql(&format!("INSERT INTO d.errors VALUES (9008), (9011){}", ", (1105)".repeat(13)));
    feed.run(&[]).await.assert_refused(&["`d`.`t`", "error 1105"]);
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql("SELECT * FROM d.t; SELECT COUNT(*) FROM d.errors"), "1\n0\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn constraints_that_each_writer_judges_in_its_own_zone_refuse_and_merge_no_rows() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let (start, mut table) = (source.now().await, tidb::table("t", "id int, at timestamp"));
    let day = add_column(&mut table, "day int");
    generate(day, "dayofmonth(`at`)", "at");
    day["generated_stored"] = false.into();
    table["index_info"] = json!([{"id": 1, "idx_name": "daily", "idx_cols": [{"offset": 2, "length": -1}], "state": 5, "is_unique": true}]);
    table["constraint_info"] = json!([{"constraint_name": "late", "constraint_cols": ["at"], "enforced": true, "expr_string": "`at` >= '2024-01-01'", "state": 5}]);
    table["cols"][1]["origin_default"] = "2023-12-31 20:00:00".into();
    db.ddl(3, &table, "").await;
    db.commit([row(&table, 1, &[]), row(&table, 2, &[])]).await;

    let exit = feed_until_now(&source, &server.uri(), start).await.run(&[]).await;
    let lacks = "goes without the UNIQUE of index `daily`, the check `late`";
    assert!(exit.assert_code(0).stderr.contains(lacks), "{exit:?}");
    assert_eq!(server.sql("SELECT id FROM d.t ORDER BY id"), "1\n2\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_looks_like_the_sources_table_and_is_not_is_refused_too() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let mut table = tidb::table("t", "id int, k varchar, e enum, g int");
    table["cols"][1]["type"]["Collate"] = "latin1_bin".into();
    table["cols"][2]["type"]["Elems"] = json!(["👍", "👎"]);
    table["cols"][3]["generated_expr_string"] = "`id` + 1".into();
    let unique = |id: usize, name: &str| json!({"id": id, "idx_name": name, "idx_cols": [{"offset": id, "length": -1}], "state": 5, "is_unique": true});
    table["index_info"] = json!([unique(1, "k"), unique(3, "g")]);
    let start = db.ddl(3, &table, "").await;
    let spellings = [(1, &b"\xc3\xa9"[..]), (2, b"\xe9")];
    db.commit(
        spellings.map(|(id, bytes)| row(&table, id, &[tidb::Datum::Bytes(bytes.into()), 1.into()])),
    )
    .await;
    let mut feed = feed_until_now(&source, &server.uri(), start).await;

    let create = "SET NAMES utf8mb4; DROP DATABASE IF EXISTS d; CREATE DATABASE d COLLATE utf8mb4_bin; USE d; \
        CREATE TABLE t (id INT PRIMARY KEY, k VARBINARY(255) UNIQUE, e ENUM('👍', '👎'), g INT AS (id + 1) UNIQUE)";
    for (fault, difference) in [
        ("MODIFY k VARCHAR(255) COLLATE latin1_bin", "`k` of table `d`.`t` is not UTF-8"),
        ("MODIFY e ENUM('👎', '👍')", "columns `e` list the source's labels"),
        ("DROP g, ADD g INT", "`g` is virtual in the source"),
        ("MODIFY g INT AS (LENGTH(e))", "unique key `g` is not in the source"),
    ] {
        server.sql(&format!("{create}; ALTER TABLE t {fault}"));
        feed.run(&[]).await.assert_refused(&["`d`.`t`", difference, "start again"]);
        assert_eq!(server.sql("SELECT COUNT(*) FROM d.t"), "0\n", "{fault}");
    }
    server.sql(create);
    feed.run(&[]).await.assert_code(0);
    assert_eq!(
        server.sql("SELECT HEX(k), e + 0, g FROM d.t ORDER BY id"),
        "C3A9\t1\t2\nE9\t1\t3\n"
    );
}
