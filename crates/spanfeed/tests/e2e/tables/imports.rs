//! Feeds of tables and physical imports keep out of each other's way, through PD's etcd.

use spanfeed_testkit::{Etcd, Nodes, eventually, until};

use super::*;
use crate::check::{assert_found, check};
use crate::common::is_hold;

const IMPORT: &str = "/tidb/brie/import/import-into/7";
const REFUSAL: &str = "running a physical import or a restore (import-into/7)";
/// A TiCDC changefeed, which nothing of ours may touch.
const NEIGHBOUR: &str = "/tidb/cdc/default/default/changefeed/info/f";

async fn source_beside_ticdc() -> Nodes {
    let nodes = Nodes::new(BINARY, api_v1()).await;
    Tidb::on(nodes.source.txn()).await;
    nodes.etcd.put(NEIGHBOUR, "theirs").await;
    nodes
}

/// The namespace and id of each feed of ours that TiDB's tools would see.
async fn markers(etcd: &Etcd) -> Vec<(String, String)> {
    let mut stored = etcd.read("/tidb/cdc/").await;
    assert_eq!(stored.remove(NEIGHBOUR).unwrap().value, "theirs");
    let mut found = Vec::new();
    for (key, marker) in stored {
        let parts = Vec::from_iter(key.split('/'));
        let ["", "tidb", "cdc", "task", namespace, "changefeed", "info", id] = parts[..] else {
            panic!("TiDB would not see {key}, or TiCDC would");
        };
        let info: Value = serde_json::from_str(&marker.value).unwrap();
        assert_eq!(info, serde_json::json!({"state": "normal", "start-ts": 0}));
        assert_ne!(marker.lease, 0, "{key} would never expire");
        found.push((namespace.to_owned(), id.to_owned()));
    }
    found
}

/// Waits until exactly `ids` are marked, each under a live GC hold whose name begins with `hold`.
async fn wait_for_markers(nodes: &Nodes, hold: &str, ids: &[&str]) {
    eventually(&format!("markers for {ids:?}"), || async {
        let found = markers(&nodes.etcd).await;
        let holds = nodes.source.gc_holds().await;
        let is_held = |name: &String| name.starts_with(hold) && holds.contains_key(name);
        let is_right =
            found.iter().map(|(_, id)| id).eq(ids) && found.iter().all(|(name, _)| is_held(name));
        if is_right { Ok(()) } else { Err((found, holds)) }
    })
    .await;
}

fn table_feed(nodes: &Nodes) -> Feed {
    Feed::new(BINARY, &nodes.source, "blackhole://").args(&["--mode=table"])
}

#[tokio::test(flavor = "multi_thread")]
async fn run_is_marked_from_its_start_until_its_target_ts() {
    let nodes = source_beside_ticdc().await;
    let mut feed = table_feed(&nodes);
    feed.start().await;
    let id = feed.saved()["feed"]["id"].as_str().unwrap().to_owned();
    let marked = [(format!("spanfeed-{id}"), id.clone())];
    assert_eq!(markers(&nodes.etcd).await, marked);

    let (_, marker) = nodes.etcd.read("/tidb/cdc/task/").await.pop_first().unwrap();
    nodes.etcd.revoke(marker.lease).await;
    wait_for_markers(&nodes, "spanfeed-", &[&id]).await;

    // A feed that is stopped would miss an import too.
    feed.stop().await;
    assert_eq!(markers(&nodes.etcd).await, marked);
    let target_ts = nodes.source.now().await.to_string();
    feed.run(&["--target-ts", &target_ts]).await.assert_code(0);
    assert_eq!(markers(&nodes.etcd).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_marker_of_a_killed_run_expires_after_its_latest_gc_ttl() {
    let nodes = source_beside_ticdc().await;
    let mut feed = table_feed(&nodes);
    feed.start().await;
    feed.stop().await;
    feed.start_with(&["--gc-ttl=8"]).await;
    assert_eq!(markers(&nodes.etcd).await.len(), 1);
    feed.kill();
    until("the marker to expire", || async { markers(&nodes.etcd).await.is_empty() }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_marks_its_feeds_of_tables_in_pd_although_it_has_an_etcd_of_its_own() {
    let own_etcd = Etcd::start().await;
    let url = own_etcd.url();
    let mut nodes = source_beside_ticdc().await.args(&["--etcd", &url]);
    let cli = async |nodes: &Nodes, args: &[&str]| {
        nodes.cli(&[&["--etcd", &url, "changefeed"], args].concat()).await;
    };
    let create = async |nodes: &Nodes, id: &str, flags: &[&str]| {
        cli(nodes, &[&["create", "-c", id, "--sink-uri=blackhole://"], flags].concat()).await;
    };

    // With no node, the hold that a feed is created under has the marker.
    for id in ["a", "b", "gone"] {
        create(&nodes, id, &["--mode=table"]).await;
    }
    create(&nodes, "keys", &["--mode=txn", "--key-prefix=a"]).await;
    cli(&nodes, &["remove", "-c", "gone"]).await;
    let mut ids = Vec::from_iter(markers(&nodes.etcd).await.into_iter().map(|(_, id)| id));
    ids.sort();
    assert_eq!(ids, ["a", "b"]);

    nodes.start(1).await;
    wait_for_markers(&nodes, "spanfeed-cluster-", &["a", "b"]).await;
    assert_eq!(own_etcd.read("/tidb/").await, [].into());

    cli(&nodes, &["pause", "-c", "a"]).await;
    cli(&nodes, &["remove", "-c", "b"]).await;
    create(&nodes, "short", &["--mode=table", "--target-ts=+2s"]).await;
    nodes.wait_for_state("short", "finished").await;
    wait_for_markers(&nodes, "spanfeed-cluster-", &["a"]).await;

    // The next owner ends a marker that it has not made.
    nodes[0].stop().await;
    cli(&nodes, &["remove", "-c", "a"]).await;
    nodes.start(1).await;
    wait_for_markers(&nodes, "", &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_markers_of_a_cluster_end_with_its_nodes_and_with_a_reset() {
    let mut nodes = source_beside_ticdc().await.args(&["--gc-ttl=8"]);
    nodes.start(1).await;
    nodes.create("f", "blackhole://", &["--mode=table"]).await;
    wait_for_markers(&nodes, "spanfeed-cluster-", &["f"]).await;
    nodes[0].kill();
    wait_for_markers(&nodes, "", &[]).await;

    nodes.start(1).await;
    wait_for_markers(&nodes, "spanfeed-cluster-", &["f"]).await;
    nodes[1].stop().await;
    nodes.create("g", "blackhole://", &["--mode=table"]).await;
    nodes.cli(&["unsafe", "reset", "--no-confirm"]).await;
    assert_eq!(markers(&nodes.etcd).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn run_and_check_refuse_tables_during_an_import() {
    let nodes = source_beside_ticdc().await;
    let mut feed = table_feed(&nodes);
    nodes.etcd.put(IMPORT, "").await;
    let exit = check(&nodes.source, &["--mode=table"]).await;
    assert_found(&exit, 1, &[("FAIL", "source imports", REFUSAL)]);
    feed.run(&[]).await.assert_refused(&[REFUSAL]);
    assert!(!feed.checkpoint_file().exists());
    assert!(!nodes.source.gc_holds().await.keys().any(|id| is_hold(id)));

    let mut keys = Feed::new(BINARY, &nodes.source, "blackhole://");
    keys.start_with(&["--mode=txn", "--key-prefix=a"]).await;
    assert_eq!(markers(&nodes.etcd).await, []);

    nodes.etcd.delete(IMPORT).await;
    assert_found(
        &check(&nodes.source, &["--mode=table"]).await,
        0,
        &[("ok", "source imports", "")],
    );
    feed.start().await;
    feed.stop().await;
    nodes.etcd.put(IMPORT, "").await;
    feed.run(&[]).await.assert_refused(&[REFUSAL]);
    assert_eq!(markers(&nodes.etcd).await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_neither_creates_nor_resumes_a_feed_of_tables_during_an_import() {
    let mut nodes = source_beside_ticdc().await;
    nodes.start(1).await;
    nodes.create("old", "blackhole://", &["--mode=table"]).await;
    nodes.changefeed("pause", "old", &[]).await;

    nodes.etcd.put(IMPORT, "").await;
    let create = ["create", "-c", "new", "--mode=table", "--sink-uri=blackhole://", "--no-check"];
    for command in [&create[..], &["resume", "-c", "old"]] {
        let exit = nodes.try_cli(&[&["changefeed"], command].concat()).await;
        assert!(exit.assert_code(1).stderr.contains(REFUSAL), "{exit:?}");
    }
    assert_eq!(nodes.detail("old").await["state"], "stopped");
    wait_for_markers(&nodes, "spanfeed-cluster-", &["old"]).await;

    nodes.etcd.delete(IMPORT).await;
    nodes.changefeed("resume", "old", &[]).await;
    nodes.catch_up("old").await;
}
