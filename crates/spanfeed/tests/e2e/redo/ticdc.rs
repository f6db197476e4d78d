//! A log of TiCDC that ends on a DDL which must not run twice.

use std::fs;

use spanfeed_testkit::mysql::Mariadb;

use super::*;

const CHECKPOINT: u8 = 100;
const EXCHANGE_PARTITION: u8 = 42;
const RENAME_TABLES: u8 = 47;

/// MessagePack, of which only small maps, short texts and small numbers are needed.
fn map(fields: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = vec![0x80 | fields.len() as u8];
    for (name, value) in fields {
        bytes.extend(text(name));
        bytes.extend(value);
    }
    bytes
}

fn text(text: &str) -> Vec<u8> {
    [&[0xd9, text.len() as u8], text.as_bytes()].concat()
}

fn log_with_ddl_at_its_checkpoint(action: u8, query: &str) -> Log {
    let log = Log::local("");
    let folder = log.dir.path().join("log");
    fs::create_dir(&folder).unwrap();
    let meta = map(&[("checkpointTs", vec![CHECKPOINT]), ("resolvedTs", vec![CHECKPOINT + 1])]);
    fs::write(folder.join("cdc:8300_default_f_meta_1.meta"), meta).unwrap();

    let ddl = map(&[
        ("ddl", map(&[("commit-ts", vec![CHECKPOINT]), ("query", text(query))])),
        ("type", vec![action]),
        ("table-name", map(&[("db-name", text("d")), ("tbl-name", text("a"))])),
    ]);
    let payload = [vec![0xff, 0xff, 0, 2], map(&[("type", vec![2]), ("ddl", ddl)])].concat();
    let frame = [&(payload.len() as u64).to_le_bytes()[..], &payload].concat();
    fs::write(folder.join(format!("cdc:8300_f_ddl_{CHECKPOINT}_1.log")), frame).unwrap();
    log
}

#[tokio::test]
async fn apply_stops_at_a_swap_that_may_have_run_until_the_user_has_settled_it() {
    let server = Mariadb::start().await;
    server.sql(
        "CREATE DATABASE d; USE d; CREATE TABLE a (id INT PRIMARY KEY) PARTITION BY HASH (id); \
         CREATE TABLE b (id INT PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)",
    );
    let sink = format!("--sink-uri={}", server.uri());
    for (action, query) in [
        (EXCHANGE_PARTITION, "ALTER TABLE d.a EXCHANGE PARTITION p0 WITH TABLE d.b"),
        (RENAME_TABLES, "RENAME TABLE d.a TO d.c, d.b TO d.a, d.c TO d.b"),
    ] {
        let log = log_with_ddl_at_its_checkpoint(action, query);
        let stopped = log.redo(&["apply", &sink]).await;
        assert_eq!(stopped.assert_refused(&[query, "--skip-ddl 100"]).stdout, "");
        log.redo(&["apply", &sink, "--skip-ddl=100"]).await.assert_code(0);
        assert_eq!(server.sql("SELECT * FROM d.a, d.b"), "1\t2\n");
    }
}
