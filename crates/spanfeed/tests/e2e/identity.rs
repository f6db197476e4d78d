//! A feed of keys goes on only into the target that it has filled, and with the keys that it has sent.

use std::net::SocketAddr;

use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::{Cluster, Exit, Nodes, Options, Process, Relay};
use tempfile::TempDir;

use crate::common::*;

fn pd_of(cluster: &Cluster) -> SocketAddr {
    cluster.addrs().split(',').next().unwrap().parse().unwrap()
}

async fn one_node() -> Nodes {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    nodes.start(1).await;
    nodes
}

async fn try_changefeed(nodes: &Nodes, verb: &str, extra: &[&str]) -> Exit {
    nodes.try_cli(&[&["changefeed", verb, "-c", "f", "--no-confirm"], extra].concat()).await
}

#[track_caller]
fn assert_gap(exit: &Exit, what: &str) {
    let said = &exit.assert_code(1).stderr;
    assert!(said.contains(what) && said.contains("--target-has-data"), "{said}");
}

#[tokio::test]
async fn a_replaced_cluster_is_refused_on_resume_until_it_is_copied_into() {
    let (mut nodes, (old, new)) = tokio::join!(one_node(), pair());
    let relay = Relay::to(pd_of(&old)).await;
    put_each(nodes.source.client(), "a=1").await;
    nodes.create("f", &format!("tikv://{}", relay.addr), &["--copy"]).await;
    wait_for_listing(old.client(), "a=1").await;
    nodes.catch_up("f").await;

    // No command is given, so the span itself must notice.
    nodes[0].stop().await;
    relay.switch(pd_of(&new));
    nodes[0].start().await;
    let is_refused = |detail: &serde_json::Value| {
        detail["error"]["message"].as_str().is_some_and(|it| it.contains("--target-has-data"))
    };
    nodes.wait_for_detail("f", "show the refusal", is_refused).await;
    nodes.changefeed("pause", "f", &[]).await;
    assert_gap(&try_changefeed(&nodes, "resume", &[]).await, "its sink is");
    assert_eq!(nodes.detail("f").await["state"], "stopped");

    put_each(new.client(), "theirs=1").await;
    let exit = try_changefeed(&nodes, "update", &["--copy"]).await;
    assert!(exit.assert_code(1).stderr.contains("not empty"), "{exit:?}");
    try_changefeed(&nodes, "update", &["--copy", "--existing=keep"]).await.assert_code(0);
    try_changefeed(&nodes, "resume", &[]).await.assert_code(0);
    put_each(nodes.source.client(), "b=2").await;
    nodes.catch_up("f").await;
    assert_eq!(listing(new.client()).await, "a=1 b=2 theirs=1");
}

#[tokio::test]
async fn the_users_word_holds_for_the_target_of_that_moment_only() {
    let (nodes, (old, new)) = tokio::join!(one_node(), pair());
    let relay = Relay::to(pd_of(&old)).await;
    nodes.create("f", &format!("tikv://{}", relay.addr), &["--key-prefix=a"]).await;
    nodes.catch_up("f").await;
    for (verb, extra) in [("resume", &[][..]), ("update", &["--key-prefix="])] {
        relay.switch(pd_of(&old));
        let flags = [extra, &["--target-has-data"]].concat();
        try_changefeed(&nodes, verb, &flags).await.assert_code(0);
        nodes.changefeed("pause", "f", &[]).await;
        relay.switch(pd_of(&new));
        assert_gap(&try_changefeed(&nodes, "resume", &[]).await, "its sink is");
    }
}

#[tokio::test]
async fn an_update_that_would_leave_a_gap_needs_a_copy_or_the_users_word() {
    let (nodes, (old, new)) = tokio::join!(one_node(), pair());
    put_each(nodes.source.client(), "a1=1 a2=1 b1=1").await;
    nodes.create("f", &old.uri(), &["--copy", "--key-prefix=a"]).await;
    nodes.catch_up("f").await;
    nodes.changefeed("pause", "f", &[]).await;
    let update = async |extra: &[&str]| try_changefeed(&nodes, "update", extra).await;

    assert_gap(&update(&["--sink-uri", &new.uri()]).await, "its sink is");
    assert_gap(&update(&["--sink-uri", "blackhole://", "--no-check"]).await, "its sink is");
    assert_gap(&update(&["--key-prefix="]).await, "its range is");
    let relay = Relay::to(pd_of(&old)).await;
    update(&["--sink-uri", &format!("tikv://{}?concurrency=2", relay.addr)]).await.assert_code(0);
    update(&["--key-pattern=1$"]).await.assert_code(0);

    put_each(new.client(), "a1=1").await;
    update(&["--sink-uri", &new.uri(), "--target-has-data"]).await.assert_code(0);
    put_each(nodes.source.client(), "a3=1 a11=1").await;
    nodes.changefeed("resume", "f", &[]).await;
    nodes.catch_up("f").await;
    assert_eq!(listing(new.client()).await, "a1=1 a11=1");

    nodes.changefeed("pause", "f", &[]).await;
    assert_gap(&update(&["--key-pattern="]).await, "its filter is");
    update(&["--key-pattern=", "--key-prefix=", "--copy", "--existing=replace"])
        .await
        .assert_code(0);
    nodes.changefeed("resume", "f", &[]).await;
    nodes.catch_up("f").await;
    assert_eq!(listing(new.client()).await, "a1=1 a11=1 a2=1 a3=1 b1=1");

    nodes.changefeed("pause", "f", &[]).await;
    let exit = update(&["--copy", "--existing=keep"]).await;
    assert!(exit.assert_code(1).stderr.contains("all that the source has deleted"), "{exit:?}");

    // A copy that has not begun is as bound to its target as a checkpoint is.
    let empty = cluster().await;
    update(&["--sink-uri", &empty.uri(), "--copy"]).await.assert_code(0);
    assert_gap(&update(&["--sink-uri", &new.uri()]).await, "its sink is");
    let exit = update(&["--sink-uri", &new.uri(), "--target-has-data"]).await;
    assert!(exit.assert_code(1).stderr.contains("copy has not ended"), "{exit:?}");

    nodes.changefeed("remove", "f", &[]).await;
    assert!(nodes.etcd.read("/spanfeed/").await.keys().all(|key| !key.contains("/pin/")));
}

#[tokio::test]
async fn without_a_data_directory_a_replaced_cluster_does_not_start_a_new_feed_from_now() {
    let (source, (old, new)) = tokio::join!(cluster(), pair());
    let (relay, state) = (Relay::to(pd_of(&old)).await, TempDir::new().unwrap());
    let spawn = |extra: &[&str]| {
        let mut command = command("run", &source, extra);
        command.arg(format!("--sink-uri=tikv://{}", relay.addr));
        Process::spawn(command.env("XDG_STATE_HOME", state.path()))
    };
    spawn(&["--target-has-data"]).exit().await.assert_refused(&["holds none", "--data-dir"]);
    spawn(&[]).wait_for_output("feed started").await;
    relay.switch(pd_of(&new));
    assert_gap(&spawn(&["--target-ts=+1s"]).exit().await, "its sink is");
    for extra in [&["--target-has-data"][..], &[]] {
        let process = spawn(extra);
        process.wait_for_output("feed started").await;
        assert!(process.stderr().contains("resuming"), "{}", process.stderr());
    }
}

#[tokio::test]
async fn a_checkpoint_is_refused_to_another_protocol_and_follows_its_topic_to_another_address() {
    let (source, broker) = tokio::join!(cluster(), Broker::shared());
    let (topic, state) = (broker.topic("identity"), TempDir::new().unwrap());
    let spawn = |uri: String| {
        let mut command = command("run", &source, &["--sink-uri", &uri]);
        Process::spawn(command.env("XDG_STATE_HOME", state.path()))
    };
    spawn(broker.uri(&topic, "protocol=json")).wait_for_output("feed started").await;
    assert_gap(&spawn(broker.uri(&topic, "protocol=raw")).exit().await, "its protocol is json");

    let relay = Relay::to(broker.addr).await;
    let moved = spawn(format!("kafka://{}/{topic}?protocol=json", relay.addr));
    moved.wait_for_output("feed started").await;
    assert!(moved.stderr().contains("resuming"), "{}", moved.stderr());
}
