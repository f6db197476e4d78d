//! A feed of tables goes on only with the tables, the server and the zone that it began with.

use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::{Flavor, MariadbFlavor, MysqlFlavor, Server};
use spanfeed_testkit::sim::tidb::Datum;
use spanfeed_testkit::{Feed, Nodes, Process, Relay, eventually, free_addr};
use tempfile::TempDir;

use super::recovery::redo;
use super::{Tidb, api_v1, config, path, tidb};
use crate::common::{BINARY, run};

const A_AND_B: &str = "[filter]\nrules = ['d.a', 'd.b']\n";
const ONLY_A: &str = "[filter]\nrules = ['d.a']\n";

async fn another_server_is_refused<F: Flavor>() {
    let ((source, db), old, new) = tokio::join!(tidb(), Server::<F>::start(), Server::<F>::start());
    let table = db.create("a", "id int, n int").await;
    db.put(&table, 1, &[1.into()]).await;
    let relay = Relay::to(old.addr).await;
    let uri = old.uri().replace(&old.addr.to_string(), &relay.addr.to_string());
    let mut feed = Feed::new(BINARY, &source, &uri).args(&["--mode=table", "--copy"]);
    feed.start().await;
    feed.catch_up(&source).await;

    // It has the table, so nothing but its id tells that rows are missing.
    new.sql("CREATE DATABASE d; CREATE TABLE d.a (id BIGINT PRIMARY KEY, n BIGINT)");
    relay.switch(new.addr);
    db.put(&table, 2, &[2.into()]).await;
    let said = feed.process().exit().await.assert_code(1).stderr.clone();
    assert!(said.contains("is no longer") && said.contains("--target-has-data"), "{said}");
    feed.run(&[]).await.assert_refused(&["its sink is mysql", "--target-has-data"]);
    assert_eq!(new.sql("SELECT * FROM d.a"), "");

    new.sql("INSERT INTO d.a VALUES (1, 1)");
    feed.start_with(&["--target-has-data"]).await;
    feed.stop().await;
    feed.start().await;
    feed.catch_up(&source).await;
    assert_eq!(new.sql("SELECT * FROM d.a ORDER BY id"), "1\t1\n2\t2\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn another_mysql_behind_the_same_address_is_refused() {
    another_server_is_refused::<MysqlFlavor>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_mariadb_behind_the_same_address_is_refused() {
    another_server_is_refused::<MariadbFlavor>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_and_a_log_are_refused_to_other_table_rules() {
    let ((source, db), storage) = (tidb().await, TempDir::new().unwrap());
    db.create("a", "id int").await;
    let log = format!(
        "[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'\n",
        storage.path().display()
    );
    let mut feed = Feed::new(BINARY, &source, "blackhole://").args(&["--mode=table", "--copy"]);
    let ignoring = "[[filter.event-filters]]\nmatcher = ['d.a']\nignore-event = ['delete']\n";
    let [first, respelled, wider, other, stricter] = [
        ONLY_A.to_owned(),
        "[Filter]\r\nrules = [' D.A ']\r\n".to_owned(),
        A_AND_B.to_owned(),
        ONLY_A.replace("d.a", "d.b"),
        format!("{ONLY_A}{ignoring}"),
    ]
    .map(|text| config(&(text + &log)));
    for file in [&first, &respelled] {
        feed.start_with(&["--config", path(file)]).await;
        feed.catch_up(&source).await;
        feed.stop().await;
    }
    let exit = feed.run(&["--config", path(&wider), "--target-ts=+1s"]).await;
    exit.assert_refused(&["tables are to be copied", "target-ts"]);
    let exit = feed.run(&["--config", path(&other)]).await;
    exit.assert_refused(&[r#"its table rules are ["d.a"], not ["d.b"]"#]);

    // A restore from this log would lack the older rows of d.b.
    let exit = feed.run(&["--config", path(&wider), "--target-has-data"]).await;
    let said = &exit.assert_code(1).stderr;
    assert!(said.contains("holds one history") && said.contains("other storage"), "{said}");

    feed.start_with(&["--config", path(&stricter)]).await;
    feed.catch_up(&source).await;
    feed.stop().await;
    feed.run(&["--config", path(&first)]).await.assert_refused(&["ignore-event delete in d.a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_copies_tables_into_a_new_server_and_a_log_repairs_only_its_own() {
    let start = Server::<MariadbFlavor>::start;
    let (mut nodes, old, new) = tokio::join!(Nodes::new(BINARY, api_v1()), start(), start());
    nodes.start(1).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let (a, b) = (db.create("a", "id int, n int").await, db.create("b", "id int, n int").await);
    db.put(&a, 1, &[1.into()]).await;
    db.put(&b, 1, &[1.into()]).await;
    let (only_a, both) = (config(ONLY_A), config(A_AND_B));
    nodes.create("f", &old.uri(), &["--mode=table", "--copy", "--config", path(&only_a)]).await;
    nodes.catch_up("f").await;
    nodes.changefeed("pause", "f", &[]).await;
    let update = async |extra: &[&str]| {
        nodes.try_cli(&[&["changefeed", "update", "-c=f", "--no-confirm"], extra].concat()).await
    };
    assert!(update(&["--sink-uri", &new.uri()]).await.assert_code(1).stderr.contains("sink is"));
    update(&["--config", path(&both), "--sink-uri", &new.uri(), "--copy"]).await.assert_code(0);
    nodes.changefeed("resume", "f", &[]).await;
    db.put(&b, 2, &[2.into()]).await;
    nodes.catch_up("f").await;
    let rows = "SELECT * FROM d.a; SELECT * FROM d.b ORDER BY id";
    assert_eq!(new.sql(rows), "1\t1\n1\t1\n2\t2\n");

    let storage = TempDir::new().unwrap();
    let log = format!(
        "[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'",
        storage.path().display()
    );
    nodes.changefeed("pause", "f", &[]).await;
    update(&["--config", path(&config(&log))]).await.assert_code(0);
    nodes.changefeed("resume", "f", &[]).await;
    nodes.catch_up("f").await;
    nodes[0].stop().await;
    let repair = async |uri: &str| {
        let bookmark = TempDir::new().unwrap();
        run(redo("apply", &storage, &["--sink-uri", uri, "--data-dir"]).arg(bookmark.path())).await
    };
    repair(&old.uri()).await.assert_refused(&["not the feed's own target", "--target-has-data"]);
    repair(&new.uri()).await.assert_code(0);
}

#[tokio::test]
async fn a_second_copy_of_tables_into_their_own_topic_is_refused() {
    let (mut nodes, broker) = tokio::join!(Nodes::new(BINARY, api_v1()), Broker::shared());
    nodes.start(1).await;
    Tidb::on(nodes.source.txn()).await;
    let topic = broker.topic("copied");
    let query = "protocol=open-protocol";
    nodes.create("f", &broker.uri(&topic, query), &["--mode=table"]).await;
    nodes.catch_up("f").await;
    nodes.changefeed("pause", "f", &[]).await;
    let copy_into = async |uri: &str| {
        let update = ["changefeed", "update", "-c=f", "--no-confirm", "--no-check", "--copy"];
        nodes.try_cli(&[&update[..], &["--sink-uri", uri]].concat()).await
    };

    // At another address only the cluster's id gives the topic away. A command can ask for that
    // without the claim check's files, which only the nodes may have.
    let relay = Relay::to(broker.addr).await;
    let storage =
        format!("gcs://bucket?credentials-file=/no/such.json&endpoint=http://{}", free_addr());
    let storage: String = form_urlencoded::byte_serialize(storage.as_bytes()).collect();
    let claims =
        format!("large-message-handle-option=claim-check&claim-check-storage-uri={storage}");
    let moved = format!("kafka://{}/{topic}?{query}&{claims}", relay.addr);
    for uri in [broker.uri(&topic, query), moved] {
        let exit = copy_into(&uri).await;
        let said = &exit.assert_code(1).stderr;
        assert!(said.contains("a second copy into the feed's own target"), "{uri}: {said}");
    }
    copy_into(&broker.uri(&broker.topic("other"), query)).await.assert_code(0);
}

/// Waits for the record of row `id`, and returns the time that it shows.
async fn time_sent(broker: &Broker, topic: &str, id: i64) -> String {
    eventually("the row's record", || async {
        let records = broker.read(topic).await;
        let values = records.iter().map(|record| record.value.clone().unwrap_or_default());
        let rows = values.map(|value| serde_json::from_slice::<serde_json::Value>(&value).unwrap());
        let wanted = id.to_string();
        let row = rows.map(|it| it["data"][0].clone()).find(|row| row["id"] == wanted);
        row.map(|row| row["at"].as_str().unwrap().to_owned()).ok_or("none yet")
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_feed_keeps_the_zone_that_it_was_created_in() {
    let (mut nodes, broker) = tokio::join!(Nodes::new(BINARY, api_v1()), Broker::shared());
    let db = Tidb::on(nodes.source.txn()).await;
    let mut table = tidb::table("t", "id int, at int");
    table["cols"][1]["type"]["Tp"] = 7.into();
    db.ddl(3, &table, "").await;
    // 2026-01-02 03:00:00 in UTC, as TiDB packs it.
    let packed = (((2026 * 13 + 1) << 5 | 2) << 17 | 3 << 12) << 24;
    let at = [Datum::Int(packed)];
    let topics = ["before", "after", "run"].map(|stem| broker.topic(stem));
    let uri = |topic| broker.uri(topic, "protocol=canal-json");
    let single = Feed::new(BINARY, &nodes.source, &uri(&topics[2])).args(&["--mode=table"]);

    nodes.create("before", &uri(&topics[0]), &["--mode=table"]).await;
    for (id, zone) in [(1, "Asia/Tokyo"), (2, "America/Lima")] {
        let node = nodes.add();
        node.command.env("TZ", zone);
        node.start().await;
        let process = Process::spawn(single.command().env("TZ", zone));
        process.wait_for_output("feed started").await;
        if id == 1 {
            nodes.create("after", &uri(&topics[1]), &["--mode=table"]).await;
            assert!(nodes.changefeed("query", "after", &[]).await.contains("Asia/Tokyo"));
        }
        db.put(&table, id, &at).await;
        for topic in &topics {
            assert_eq!(
                time_sent(broker, topic, id).await,
                "2026-01-02 12:00:00",
                "{topic} in {zone}"
            );
        }
        nodes[id as usize - 1].stop().await;
    }
}
