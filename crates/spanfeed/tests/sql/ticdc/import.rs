//! A busy changefeed moves from TiCDC to spanfeed, and back.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use spanfeed_testkit::sql::{Endpoint, live_source, mysql_target};
use spanfeed_testkit::{Pd, http, ticdc};

use super::node::Node;
use crate::locks::Lock;

const SETTINGS: &str = "filter.rules = ['moved.*']";
const SETUP: [&str; 4] = [
    "DROP DATABASE IF EXISTS moved",
    "CREATE DATABASE moved",
    "CREATE TABLE moved.t (id INT PRIMARY KEY, n INT)",
    "CREATE TABLE moved.keyless (n INT)",
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB and TiCDC"]
async fn a_busy_changefeed_is_imported_and_given_back_with_no_row_lost() {
    let _lock = Lock::database("moved").await;
    let (source, target) = tokio::join!(live_source(), mysql_target());
    let pd = Pd::new(vec![source.pd.to_string()], None);
    for server in [source.tidb, target] {
        server.session().await.query(&SETUP.join(";")).await;
    }
    let node = Node::start(source.pd, "").await;
    let peer = ticdc::Server::start(source.pd, &node.cluster_id).await;
    // TiCDC would name its zone to a server that has no table of zones.
    let uri = format!("{}?time-zone=&worker-count=4&charset=utf8", target.uri());
    peer.create("f", &uri, SETTINGS, &[]).await;
    let theirs =
        async |verb: &[&str]| peer.cli(&[&["changefeed"], verb, &["-c", "f"]].concat()).await;
    let ours = async |verb: &str| node.cli(&["changefeed", verb, "-c", "f"]).await;

    let writes = Writes::default();
    let moves = async {
        peer.wait_for_checkpoint("f", pd.now().await).await;
        writes.wait_for_more().await;
        let running = node.cli(&["import"]).await;
        assert!(running.assert_code(1).stderr.contains("TiCDC runs its changefeed f"));
        theirs(&["pause"]).await;
        writes.wait_for_more().await;
        let dry = node.cli(&["import", "--dry-run"]).await;
        for note in ["parameter charset is left out", "`moved`.`keyless`", "Would import 1"] {
            assert!(dry.assert_code(0).stdout.contains(note), "{dry:?}");
        }
        record_metadata(&peer, &node.cluster_id).await;
        node.cli(&["import"]).await.assert_code(0);
        assert_both_hold_garbage(source.pd, &node.cluster_id).await;
        ours("resume").await.assert_code(0);
        node.catch_up("f").await;
        writes.wait_for_more().await;
        source.tidb.session().await.query("ALTER TABLE moved.t ADD COLUMN note INT").await;
        node.catch_up("f").await;

        // The way back.
        ours("pause").await.assert_code(0);
        writes.wait_for_more().await;
        let state: Value =
            node.cli(&["changefeed", "query", "-s", "-c", "f"]).await.stdout.parse().unwrap();
        let from = format!("--overwrite-checkpoint-ts={}", state["tso"]);
        theirs(&["resume", "--no-confirm", &from]).await;
        peer.wait_for_checkpoint("f", pd.now().await).await;
        assert!(ours("resume").await.assert_code(1).stderr.contains("TiCDC runs its changefeed f"));
        writes.is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(moves, writes.run(source.tidb));
    peer.wait_for_checkpoint("f", pd.now().await).await;
    theirs(&["remove"]).await;
    ours("remove").await.assert_code(0);

    let rows = async |server: Endpoint| {
        server.session().await.query("SELECT * FROM moved.t ORDER BY id").await
    };
    let expected = rows(source.tidb).await;
    assert!(expected.len() > 100, "the source was not busy");
    assert_eq!(rows(target).await, expected);
}

#[derive(Default)]
struct Writes {
    rows: tokio::sync::watch::Sender<usize>,
    is_over: AtomicBool,
}

impl Writes {
    async fn run(&self, tidb: Endpoint) {
        let mut session = tidb.session().await;
        for id in (0..).take_while(|_| !self.is_over.load(Ordering::Relaxed)) {
            session.query(&format!("INSERT INTO moved.t (id, n) VALUES ({id}, 0)")).await;
            session.query(&format!("UPDATE moved.t SET n = n + 1 WHERE id = {}", id / 2)).await;
            self.rows.send_replace(id);
        }
    }

    /// So that each step of the move has rows of its own.
    async fn wait_for_more(&self) {
        let enough = *self.rows.borrow() + 26;
        self.rows.subscribe().wait_for(|rows| *rows >= enough).await.unwrap();
    }
}

async fn assert_both_hold_garbage(pd: std::net::SocketAddr, cluster_id: &str) {
    let answer = http().get(format!("http://{pd}/pd/api/v1/gc/safepoint")).send().await.unwrap();
    let holds = answer.text().await.unwrap();
    assert!(
        holds.contains(&format!("ticdc-{cluster_id}-")) && holds.contains("spanfeed-"),
        "{holds}"
    );
}

/// Its keys, under the default cluster's name.
async fn record_metadata(peer: &ticdc::Server, cluster_id: &str) {
    let url = format!("http://{}/api/v2/unsafe/metadata", peer.addr);
    let pairs: Vec<Value> = http().get(url).send().await.unwrap().json().await.unwrap();
    let mut keys = serde_json::Map::new();
    for pair in pairs {
        let key = pair["key"].as_str().unwrap().replace(cluster_id, "default");
        let mut value = pair["value"].as_str().unwrap().parse().unwrap_or(pair["value"].clone());
        if let Value::Object(fields) = &mut value {
            // It names a folder of the machine that made the recording.
            fields.remove("deploy-path");
        }
        keys.insert(key, value);
    }
    super::record("etcd.json", &keys.into());
}
