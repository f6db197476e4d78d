//! Rows of several MB, which take other paths than small ones so that fewer copies are held.

use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::sim::tidb::{self, Datum, id_of};
use spanfeed_testkit::sql::{has_live_tidb, mysql_target, tidb_target};
use spanfeed_testkit::{Cluster, Feed};

use super::source_with;
use crate::common::BINARY;

const TABLE: &str = "CREATE TABLE stock.item (id INT PRIMARY KEY, a LONGTEXT, b LONGBLOB, c JSON)";
/// Seven bytes, so that pieces of the value end within a character.
const TEXT: &str = "表'\\é";
const BYTES: [u8; 3] = [0xff, 0, b'\''];
const REPEATS: usize = 350_000;

/// Inserts three rows in one transaction, and then updates one of them.
async fn large_rows(sink_uri: &str) -> (Cluster, Feed) {
    let mut table = tidb::table("item", "id int, a longtext, b longtext, c json");
    table["cols"][2]["type"]["Charset"] = "binary".into();
    table["cols"][2]["type"]["Collate"] = "binary".into();
    table["cols"][2]["type"]["Flag"] = 128.into();
    let (source, start_ts) = source_with("stock", &table).await;
    for (ids, repeats) in [(1..=3, REPEATS), (2..=2, REPEATS + 1)] {
        // A JSON string: its kind, its length of 2 MiB as a varint, and its bytes.
        let json = [&[0x0c, 0x80, 0x80, 0x80, 0x01][..], &vec![b'j'; 2 << 20]].concat();
        let cells = [
            (2, Datum::Bytes(TEXT.repeat(repeats).into())),
            (3, Datum::Bytes(BYTES.repeat(repeats))),
            (4, Datum::Bytes(json)),
        ];
        let rows = ids.map(|id| tidb::put_row(id_of(&table), id, &cells));
        source.sim().begin(DEFAULT).commit_in_one_phase(rows);
    }
    let feed = Feed::new(BINARY, &source, sink_uri).args(&[
        "--mode=table",
        "--memory=16MiB",
        &format!("--start-ts={start_ts}"),
        &format!("--target-ts={}", source.now().await),
    ]);
    (source, feed)
}

/// Selects the id of each row that has exactly its last values.
fn exact_rows() -> String {
    let repeated =
        |bytes: &[u8]| format!("REPEAT(x'{}', {REPEATS} + (id = 2))", hex::encode(bytes));
    format!(
        "SELECT id FROM stock.item WHERE MD5(a) = MD5({}) AND MD5(b) = MD5({}) \
         AND JSON_UNQUOTE(c) = REPEAT('j', 2 << 20) ORDER BY id",
        repeated(TEXT.as_bytes()),
        repeated(&BYTES),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn each_value_must_fit_a_packet_and_the_row_need_not() {
    let server = Mariadb::start().await;
    server.sql(&format!("CREATE DATABASE stock COLLATE utf8mb4_bin; {TABLE}"));
    let (_source, mut feed) = large_rows(&server.uri()).await;

    server.sql("SET GLOBAL max_allowed_packet = 2097152");
    feed.run(&[]).await.assert_refused(&["`stock`.`item`", "max_allowed_packet"]);
    assert_eq!(server.sql("SELECT id FROM stock.item"), "");

    server.sql("SET GLOBAL max_allowed_packet = 3145728");
    feed.run(&[]).await.assert_code(0);
    assert_eq!(server.sql(&exact_rows()), "1\n2\n3\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn large_values_arrive_exactly() {
    let mut targets = vec![mysql_target().await];
    if has_live_tidb() {
        targets.push(tidb_target().await);
    }
    for target in targets {
        let mut session = target.session().await;
        session.query("CREATE DATABASE stock COLLATE utf8mb4_bin").await;
        session.query(TABLE).await;
        let (_source, mut feed) = large_rows(&target.uri()).await;
        feed.run(&[]).await.assert_code(0);
        assert_eq!(session.query(&exact_rows()).await, [["1"], ["2"], ["3"]]);
        session.query("DROP DATABASE stock").await;
    }
}
