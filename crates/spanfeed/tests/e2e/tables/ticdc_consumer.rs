//! A live TiDB with row checksums, whose feeds TiCDC's own Kafka consumer applies to a second TiDB.

use std::time::Duration;

use spanfeed_testkit::kafka::{Broker, Registry};
use spanfeed_testkit::sql::{LiveSource, Row, Session, new_live_source, tidb_target};
use spanfeed_testkit::{Api, Exit, Feed, Pd, Process, TxnClient, eventually, sim, ticdc};
use tempfile::{NamedTempFile, TempDir};

use super::checksums::{STOP, WARN, checksums};
use super::{config, path};
use crate::common::BINARY;

const ZONE: &str = "Asia/Shanghai";
const SIMPLE: &str = "protocol=simple";
const SIMPLE_AVRO: &str = "protocol=simple&encoding-format=avro";
const CANAL: &str = "protocol=canal-json&enable-tidb-extension=true";
const OPEN: &str = "protocol=open-protocol";
const TABLES: [&str; 4] = ["numbers", "times", "strings", "documents"];
/// The added column comes before others with lower ids, and the random text is too large for a record.
/// The consumer panics at a larger BIT in `open-protocol`, and at the last hours of TIMESTAMP east of UTC.
/// It leaves a key unquoted when it asks the source for a large row, so that row's key is a number.
const SCRIPT: &str = r#"CREATE DATABASE every
USE every
CREATE TABLE numbers (id INT PRIMARY KEY, ti TINYINT, tiu TINYINT UNSIGNED, si SMALLINT, siu SMALLINT UNSIGNED, mi MEDIUMINT, miu MEDIUMINT UNSIGNED, i INT, iu INT UNSIGNED, bi BIGINT, biu BIGINT UNSIGNED, f FLOAT, d DOUBLE, money DECIMAL(10,2), huge DECIMAL(65,30), b1 BIT(1), b64 BIT(64) DEFAULT b'101')
CREATE TABLE times (id INT, d DATE, dt DATETIME, dt6 DATETIME(6), ts TIMESTAMP NULL, ts3 TIMESTAMP(3) NULL, t TIME, t6 TIME(6), y YEAR, PRIMARY KEY (id) NONCLUSTERED)
CREATE TABLE strings (id VARCHAR(9) PRIMARY KEY CLUSTERED, c CHAR(8), v VARCHAR(300), tt TINYTEXT, t TEXT, mt MEDIUMTEXT, lt LONGTEXT, b BINARY(4), vb VARBINARY(16), tb TINYBLOB, bl BLOB, mb MEDIUMBLOB, lb LONGBLOB, e ENUM('small','large','大'), s SET('red','green','blue'))
CREATE TABLE documents (id INT PRIMARY KEY, j JSON, v VECTOR(3)) PARTITION BY HASH (id) PARTITIONS 2
INSERT INTO numbers VALUES (1, -128, 0, -32768, 0, -8388608, 0, -2147483648, 0, -9223372036854775808, 0, -3.4e38, -1.7976931348623157e308, -99999999.99, -0.000000000000000000000000000001, 0, 0)
INSERT INTO numbers VALUES (2, 127, 255, 32767, 65535, 8388607, 16777215, 2147483647, 4294967295, 9223372036854775807, 18446744073709551615, 0.1, 0.1, 0.5, 99999999999999999999999999999999999.999999999999999999999999999999, 1, 9223372036854775807)
INSERT INTO numbers (id) VALUES (3), (4), (5)
ALTER TABLE numbers ADD added INT DEFAULT 7 AFTER id
UPDATE numbers SET i = NULL, money = money - 10 WHERE id = 2
UPDATE numbers SET id = 6 WHERE id = 5
DELETE FROM numbers WHERE id = 4
INSERT INTO times VALUES (1, '1000-01-01', '1000-01-01 00:00:00', '9999-12-31 23:59:59.999999', '2000-01-01 00:00:01', '2037-01-19 03:14:07.12', '-838:59:59', '-00:00:00.000001', 1901)
INSERT INTO times (id) VALUES (2), (3)
UPDATE times SET t = '01:02:03', y = 2155 WHERE id = 2
DELETE FROM times WHERE id = 3
INSERT INTO strings VALUES ('a', 'pad', 'it''s "quoted" \\ <b>&</b>\n\ttab\0nul', 'é', '日本語', '🙂 wide', 'long', x'00ff', x'00017f80feff', x'5c22', x'0a0d', x'e4b8ad', x'ff', '大', 'red,blue')
INSERT INTO strings (id, c, v, t, vb, bl, e, s) VALUES ('b', '', '', '', '', '', 'small', '')
INSERT INTO strings (id, lt) VALUES ('c', NULL), ('d', NULL), ('7', HEX(CONCAT(RANDOM_BYTES(1000), RANDOM_BYTES(1000), RANDOM_BYTES(1000), RANDOM_BYTES(1000))))
UPDATE strings SET v = 'changed', s = 'green' WHERE id IN ('b', '7')
DELETE FROM strings WHERE id = 'd'
INSERT INTO documents VALUES (1, '{"b": [1, -2, 3.5], "a": {"nested": [true, null]}, "k": "日本 <&>"}', '[1,-2.5,0.1]'), (2, 'null', NULL), (3, NULL, '[0,0,0]'), (4, '[]', NULL)
UPDATE documents SET j = JSON_SET(j, '$.c', 7) WHERE id = 1
DELETE FROM documents WHERE id = 4"#;

/// The source after the script.
struct Live {
    source: LiveSource,
    pd: Pd,
    start_ts: u64,
    broker: &'static Broker,
}

/// A topic that a feed has written to its end.
struct Topic {
    name: String,
    uri: String,
    file: NamedTempFile,
    exit: Exit,
}

impl Live {
    async fn start() -> Self {
        let (source, broker) = tokio::join!(new_live_source(), Broker::shared());
        source.tidb.session().await.query("SET GLOBAL tidb_enable_row_level_checksum = ON").await;
        let pd = Pd::new(vec![source.pd.to_string()], None);
        let start_ts = pd.now().await;
        let mut session = source.tidb.session().await;
        for statement in SCRIPT.lines() {
            session.query(statement).await;
        }
        Self { source, pd, start_ts, broker }
    }

    /// Sends all changes, or with `copies` the present rows.
    async fn send(&self, query: &str, toml: &str, copies: bool) -> Topic {
        let name = self.broker.topic("every");
        let uri =
            self.broker.uri(&name, &format!("{query}&partition-num=3&max-message-bytes=4000"));
        let filter = if toml.starts_with("filter") { "" } else { "filter.rules = ['every.*']\n" };
        let file = config(&format!("{filter}{toml}"));
        let end_ts = self.pd.now().await + if copies { 3000 << 18 } else { 0 };
        let start = if copies { "--copy".into() } else { format!("--start-ts={}", self.start_ts) };
        let flags =
            vec![format!("--pd={}", self.source.pd), start, format!("--target-ts={end_ts}")];
        let mut feed = Feed::with_source(BINARY, flags, &uri);
        let exit = feed.run(&["--mode=table", "--tz", ZONE, "--config", path(&file)]).await;
        Topic { name, uri, file, exit }
    }

    /// Empties the target, and starts TiCDC's consumer.
    async fn consumer(&self, topic: &Topic, extra: &[&str]) -> Process {
        topic.exit.assert_code(0);
        let target = tidb_target().await;
        target.session().await.query("DROP DATABASE IF EXISTS every").await;
        let mut command = ticdc::program("cdc_kafka_consumer");
        // It takes max-message-bytes for a limit of its own.
        let upstream = topic.uri.replace("&max-message-bytes=4000", "");
        command.args(["--upstream-uri", &upstream, "--config", path(&topic.file)]);
        command.args(["--downstream-uri", &format!("{}?safe-mode=true", target.uri())]);
        command.args(["--log-file=", "--log-level=warn", "--tz", ZONE]).env("TZ", ZONE);
        Process::spawn(command.args(extra))
    }

    async fn assert_consumed(&self, topic: &Topic, tables: &[&str], extra: &[&str]) {
        let consumer = self.consumer(topic, extra).await;
        let expected = rows(&mut self.source.tidb.session().await, tables).await;
        assert!(expected.iter().all(|rows| rows.as_ref().is_some_and(|rows| rows.len() >= 2)));
        eventually(&format!("an equal target from {}", topic.uri), || async {
            consumer.assert_running();
            let found = rows(&mut tidb_target().await.session().await, tables).await;
            if found == expected {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
            let differing =
                tables.iter().zip(found.iter().zip(&expected)).filter(|(_, (a, b))| a != b);
            Err(format!("{:.3000}", format!("{:?}", Vec::from_iter(differing))))
        })
        .await;
    }

    /// Changes one digit of a stored value, and leaves its checksum.
    async fn corrupt_a_row(&self) {
        let query = "SELECT tidb_table_id FROM information_schema.tables \
            WHERE table_schema = 'every' AND table_name = 'numbers'";
        let id = self.source.tidb.session().await.query(query).await[0][0].parse().unwrap();
        let client = TxnClient::new(self.pd.clone(), Api::V1, 0);
        let key = sim::tidb::record_key(id, 1);
        let mut stored = client.get(&key).await.unwrap();
        let last_of_data = stored.len() - 6;
        stored[last_of_data] ^= 1;
        client.put(key, stored).await;
    }
}

/// `None` for a table that is not there.
async fn rows(session: &mut Session, tables: &[&str]) -> Vec<Option<Vec<Row>>> {
    let mut all = Vec::new();
    for table in tables {
        all.push(session.try_query(&format!("SELECT * FROM every.{table} ORDER BY id")).await.ok());
    }
    all
}

fn large_rows(option: &str, compression: &str, claims: &TempDir) -> String {
    format!(
        "{STOP}[sink.kafka-config.large-message-handle]\nlarge-message-handle-option = '{option}'\n\
         large-message-handle-compression = '{compression}'\nclaim-check-storage-uri = 'file://{}'\n",
        claims.path().display()
    )
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs TiDB and TiCDC, in SPANFEED_TEST_BIN"]
async fn ticdcs_consumer_reads_each_format_into_an_equal_database_and_verifies_checksums() {
    let live = Live::start().await;
    for (query, option, compression) in [
        (SIMPLE, "none", "none"),
        (SIMPLE, "claim-check", "snappy"),
        (SIMPLE_AVRO, "none", "none"),
        (SIMPLE_AVRO, "claim-check", "lz4"),
        (OPEN, "none", "none"),
        (OPEN, "claim-check", "lz4"),
        (CANAL, "none", "none"),
        (CANAL, "claim-check", "snappy"),
        (SIMPLE, "handle-key-only", "none"),
    ] {
        let claims = TempDir::new().unwrap();
        let topic = live.send(query, &large_rows(option, compression, &claims), false).await;
        // With the source, it also compares each checksum with the one that TiDB computes.
        let source = format!("--upstream-tidb-dsn=root@tcp({})/?", live.source.tidb.addr);
        let extra = if option == "handle-key-only" { &[&*source][..] } else { &[] };
        live.assert_consumed(&topic, &TABLES, extra).await;
        let has_claims = std::fs::read_dir(&claims).unwrap().count() > 0;
        assert_eq!(has_claims, option == "claim-check", "{query}");
    }

    // A delete in Avro has no ts, and that consumer takes it for a row that has gone back in time.
    let registry = Registry::start().await;
    let avro = format!(
        "protocol=avro&schema-registry={}&enable-tidb-extension=true&avro-enable-watermark=true\
         &avro-decimal-handling-mode=string&avro-bigint-unsigned-handling-mode=string",
        registry.url
    );
    for table in TABLES {
        let topic =
            live.send(&avro, &format!("filter.rules = ['every.{table}']\n{STOP}"), true).await;
        live.assert_consumed(&topic, &[table], &["--schema-registry-uri", &registry.url]).await;
    }

    let log = TempDir::new().unwrap();
    let logged = format!(
        "{STOP}[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'",
        log.path().display()
    );
    for (toml, copies) in [(STOP, true), (&logged, false)] {
        let topic = live.send(SIMPLE, toml, copies).await;
        let checksums = checksums(&live.broker.read(&topic.name).await);
        assert!(checksums.len() >= 13 && checksums.iter().all(|it| it["corrupted"] == false));
        live.assert_consumed(&topic, &TABLES, &[]).await;
    }

    live.corrupt_a_row().await;
    for copies in [false, true] {
        live.send(SIMPLE, STOP, copies)
            .await
            .exit
            .assert_refused(&["`every`.`numbers`", "is corrupted"]);
    }
    let exit = live.consumer(&live.send(SIMPLE, WARN, false).await, &[]).await.exit().await;
    assert!((exit.stdout + &exit.stderr).contains("checksum mismatch"));
}
