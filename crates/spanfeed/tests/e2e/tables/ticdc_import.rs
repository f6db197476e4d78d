//! `cli import`, from the keys that a real TiCDC 8.5.0 left in etcd.

use serde_json::{Value, json};
use spanfeed_testkit::Nodes;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb;

use super::{Tidb, api_v1};
use crate::common::{BINARY, testdata};

const INFO: &str = "/tidb/cdc/default/default/changefeed/info/f";
const STATUS: &str = "/tidb/cdc/default/default/changefeed/status/f";

/// The recorded keys, with the changefeed moved to this source.
struct Peer<'a> {
    nodes: &'a Nodes,
    keys: Value,
}

impl<'a> Peer<'a> {
    async fn new(nodes: &'a Nodes, sink_uri: &str) -> Self {
        let mut keys: Value =
            serde_json::from_slice(&std::fs::read(testdata("ticdc/etcd.json")).unwrap()).unwrap();
        let info = &mut keys[INFO];
        info["sink-uri"] = sink_uri.into();
        info["start-ts"] = 1.into();
        info["upstream-id"] = nodes.source.pd().cluster_id().await.into();
        info["config"]["filter"]["rules"] = json!(["d.*"]);
        Self { nodes, keys }
    }

    async fn store(&mut self, state: &str, checkpoint: u64, barrier: u64) {
        self.keys[INFO]["state"] = state.into();
        self.keys[STATUS]["checkpoint-ts"] = checkpoint.into();
        self.keys[STATUS]["min-table-barrier-ts"] = barrier.into();
        for (key, value) in self.keys.as_object().unwrap() {
            self.nodes.etcd.put(key, &value.to_string()).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changefeed_goes_on_from_its_checkpoint_and_never_beside_ticdc() {
    let (mut nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    nodes.start(1).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let sent = db.create("sent", "id int").await;
    let mut keyless = tidb::table("keyless", "n int");
    keyless["pk_is_handle"] = false.into();
    db.ddl(3, &keyless, "").await;
    db.put(&sent, 1, &[]).await;
    server.sql("CREATE DATABASE d; CREATE TABLE d.sent (id INT PRIMARY KEY)");
    // TiCDC's checkpoint has reached this DDL, which has yet to run.
    let due = tidb::table("due", "id int");
    let checkpoint = db.ddl(3, &due, "CREATE TABLE due (id INT PRIMARY KEY)").await;
    db.put(&sent, 2, &[]).await;
    db.put(&due, 3, &[]).await;

    let mut peer = Peer::new(&nodes, &format!("{}?charset=utf8", server.uri())).await;
    peer.store("normal", checkpoint, checkpoint).await;
    let refusal = nodes.try_cli(&["import"]).await;
    assert!(
        refusal.assert_code(1).stderr.contains("f: TiCDC runs its changefeed f"),
        "{refusal:?}"
    );

    peer.store("stopped", checkpoint, checkpoint).await;
    let dry = nodes.cli(&["import", "--dry-run"]).await;
    for note in ["parameter charset is left out", "leaving out the tables `d`.`keyless`"] {
        assert!(dry.contains(note), "{dry}");
    }
    assert!(nodes.source.gc_holds().await.is_empty());
    nodes.cli(&["import"]).await;
    assert!(!nodes.source.gc_holds().await.is_empty());
    assert!(nodes.cli(&["import"]).await.contains("it is imported already"));
    nodes.changefeed("resume", "f", &[]).await;
    nodes.catch_up("f").await;
    assert_eq!(server.sql("SELECT * FROM d.sent; SELECT * FROM d.due").trim(), "2\n3");

    peer.store("normal", checkpoint, checkpoint).await;
    let detail = nodes.wait_for_state("f", "error").await;
    assert!(detail["error"]["message"].to_string().contains("TiCDC runs its changefeed f"));
    let refusal = nodes.try_cli(&["changefeed", "resume", "-c", "f"]).await;
    assert!(refusal.assert_code(1).stderr.contains("TiCDC runs"), "{refusal:?}");
    nodes.etcd.delete(INFO).await;
    nodes.changefeed("resume", "f", &[]).await;
    nodes.catch_up("f").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_inside_a_ddl_is_refused_and_a_failed_changefeed_comes_paused() {
    let nodes = Nodes::new(BINARY, api_v1()).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let table = db.create("t", "id int, n int").await;
    let begin_job = async |db_name: &str| {
        let mut job = tidb::job(6, &db.db, &table, "ALTER TABLE t DROP COLUMN n");
        job["state"] = 1.into();
        job["schema_name"] = db_name.into();
        job["table_name"] = "t".into();
        db.commit([tidb::put_job(&job)]).await
    };
    // The first is in a database that the changefeed does not carry.
    let before = begin_job("other").await;
    let inside = begin_job("d").await;

    let mut peer = Peer::new(&nodes, "blackhole://").await;
    peer.store("stopped", inside, inside + 1).await;
    let refusal = nodes.try_cli(&["import"]).await;
    assert!(refusal.assert_code(1).stderr.contains("inside the DDL \"ALTER TABLE t DROP"));

    peer.keys[INFO]["error"] = json!({"addr": "", "code": "CDC:ErrMySQLTxnError", "message": ""});
    peer.store("failed", before, before + 1).await;
    let output = nodes.cli(&["import"]).await;
    assert!(output.starts_with(&format!("f: stopped at {before}")), "{output}");
    assert!(output.contains("it had failed with CDC:ErrMySQLTxnError"), "{output}");
}
