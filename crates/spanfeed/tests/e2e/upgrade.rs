//! What the first release stored in etcd goes on. `tables::upgrade` has its data directory, its redo
//! log and its journal.

use spanfeed_testkit::{Nodes, Options};

use crate::common::*;

/// The sample is all that a node of 6db7544 left in etcd when it was killed, with a feed that ran and
/// one that was paused. `{running}` and `{paused}` stand for their targets.
#[tokio::test]
async fn the_feeds_of_a_killed_node_of_the_first_release_go_on_and_take_their_identities() {
    let (mut nodes, (running, paused)) =
        tokio::join!(Nodes::new(BINARY, Options::default()), pair());
    let other = cluster().await;
    nodes.create("probe", "blackhole://", &[]).await;
    let stored = nodes.etcd.read("/spanfeed/").await;
    let key = stored.keys().find(|key| key.ends_with("/feed/probe")).unwrap();
    let prefix = key.strip_suffix("feed/probe").unwrap();
    nodes.etcd.delete(key).await;
    for line in std::fs::read_to_string(testdata("cluster-feeds-v1.txt")).unwrap().lines() {
        let line = line.replace("{running}", &running.uri()).replace("{paused}", &paused.uri());
        let (key, value) = line.split_once(' ').unwrap();
        nodes.etcd.put(&format!("{prefix}{key}"), value).await;
    }
    put_each(nodes.source.client(), "a=1 b=yes").await;
    // A new feed would start after those writes.
    boundary(&nodes.source).await;
    boundary(&nodes.source).await;

    nodes.start(1).await;
    nodes.catch_up("running").await;
    assert_eq!(listing(running.client()).await, "a=1 b=yes");
    assert_eq!(nodes.detail("paused").await["state"], "stopped");
    let redirect = async |feed| {
        let args = ["changefeed", "update", "-c", feed, "--no-confirm", "--sink-uri", &other.uri()];
        let exit = nodes.try_cli(&args).await;
        assert!(exit.assert_code(1).stderr.contains("its sink is"), "{exit:?}");
    };
    redirect("paused").await;
    // The frozen checkpoint is days old, and the command would ask about that lag.
    nodes.changefeed("resume", "paused", &["--no-confirm"]).await;
    nodes.catch_up("paused").await;
    assert_eq!(listing(paused.client()).await, "b=yes");
    nodes.changefeed("pause", "running", &[]).await;
    redirect("running").await;
}
