//! Beside TiKV-CDC's own programs, from the folder that `SPANFEED_PEER_BIN` names.

use std::path::PathBuf;
use std::process::Command;

use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::workload::{key, pairs};
use spanfeed_testkit::{
    Api, Capture, Client, Contents, Etcd, Feed, Nodes, Options, Pd, Process, Put, Signal, Workload,
    ts_of_ms, until,
};
use tempfile::TempDir;

use crate::common::*;
use crate::playground::Playground;

/// One of the peer's programs.
fn program(name: &str) -> PathBuf {
    let folder = std::env::var_os("SPANFEED_PEER_BIN");
    PathBuf::from(folder.expect("SPANFEED_PEER_BIN must name the folder of TiKV-CDC's programs"))
        .join(name)
}

async fn a_while_ago(source: &Pd) -> u64 {
    source.now().await - ts_of_ms(30_000)
}

#[tokio::test]
#[ignore = "needs TiKV-CDC's programs in SPANFEED_PEER_BIN"]
async fn its_consumer_applies_our_records_with_and_without_resolved_messages() {
    let dir = TempDir::new().unwrap();
    let consumers = [(); 2].map(|()| Command::new(program("cdc_kafka_consumer")));
    let (broker, (source, plain), marked) = tokio::join!(Broker::shared(), pair(), cluster());
    let mut legs = Vec::new();
    let cases = [(&plain, "false"), (&marked, "true")];
    for ((target, resolved), mut consumer) in cases.into_iter().zip(consumers) {
        let topic = broker.topic("their-consumer");
        let query = format!("protocol=open-protocol&resolved-messages={resolved}");
        let feed = started(Feed::new(BINARY, &source, &broker.uri(&topic, &query))).await;
        consumer.args(["--upstream-uri", &broker.uri(&topic, "max-batch-size=16")]);
        consumer.args(["--downstream-uri", &target.uri(), "--log-file", ""]);
        legs.push((feed, Process::spawn(consumer.current_dir(dir.path())), target));
    }
    let client = source.client();
    let workload = Workload::start(client, 1);
    workload.advance(100).await;
    source.split(key(100)).await;
    for (feed, ..) in &mut legs {
        feed.kill();
        feed.start().await;
    }
    workload.advance(100).await;
    workload.stop().await;
    client.put_all(pairs(2, 100, 100)).await;
    client.put_all([Put::new(b"\xff\x00", b"\xfe\x80"), Put::new("ключ", "\"\n")]).await;

    let expected = Contents::read(client).await;
    for (feed, consumer, target) in &legs {
        feed.catch_up(&source).await;
        expected.wait_for(target.client()).await;
        consumer.assert_running();
    }
}

#[tokio::test]
#[ignore = "needs TiKV-CDC's programs in SPANFEED_PEER_BIN"]
async fn import_takes_over_its_feeds_under_load_after_a_pause_and_after_its_death() {
    let (mut nodes, paused, orphaned) =
        tokio::join!(Nodes::new(BINARY, Options::default()), cluster(), cluster());
    let feeds = [("paused", &paused), ("orphaned", &orphaned)];
    let capture = Capture::start(&program("tikv-cdc"), nodes.source.pd()).await;
    nodes.start(1).await;
    for (feed, target) in feeds {
        capture.create(feed, &target.uri(), a_while_ago(nodes.source.pd()).await, &[]).await;
    }
    let source = nodes.source.client();
    source.put("early", "theirs").await;
    let workload = Workload::start(source, 2);
    for (feed, _) in feeds {
        capture.catch_up(feed).await;
    }
    for (feed, target) in feeds {
        assert!(target.client().get("early").await.is_some(), "{feed}");
        // A feed that went back to its start, and not on from its checkpoint, would undo this.
        target.client().put("early", "marked").await;
        capture.catch_up(feed).await;
    }
    let refusal = nodes.try_cli(&["import"]).await;
    assert!(refusal.assert_code(1).stderr.contains("TiKV-CDC still runs it"), "{refusal:?}");

    capture.changefeed("pause", "paused", &[]).await;
    capture.wait_for("changefeeds/paused", |detail| detail["state"] == "stopped").await;
    workload.advance(100).await;
    nodes.cli(&["import", "-c", "paused"]).await;
    nodes.changefeed("resume", "paused", &[]).await;

    capture.process.signal(Signal::KILL);
    workload.advance(100).await;
    until("its lease to end", || async { nodes.etcd.read("/tikv/cdc/capture/").await.is_empty() })
        .await;
    nodes.cli(&["import", "-c", "orphaned"]).await;
    workload.advance(100).await;

    let acknowledged = workload.stop().await;
    for (feed, target) in feeds {
        nodes.catch_up(feed).await;
        let mut replica = Contents::read(target.client()).await;
        assert_eq!(replica.0.remove(&b"early"[..]).unwrap().value, b"marked", "{feed}");
        acknowledged.assert_same(&replica);
    }
}

/// A client that the simulator was not written beside must find it true to TiKV.
#[tokio::test]
#[ignore = "needs TiKV-CDC's programs in SPANFEED_PEER_BIN"]
async fn it_replicates_between_two_playgrounds() {
    let etcd = Etcd::start().await;
    let source = Playground::start(&["--regions", "4", "--etcd", &etcd.url()]).await;
    let target = Playground::start(&["--regions", "9"]).await;
    let [from, to] = [&source, &target].map(|it| Client::new(it.pd(), Api::V2, 0));
    from.put_all(
        pairs(1, 100, 100).map(|put| Put { key: [b"scanned", &*put.key].concat(), ..put }),
    )
    .await;
    let capture = Capture::start(&program("tikv-cdc"), &source.pd()).await;
    let start_ts = a_while_ago(&source.pd()).await;
    capture.create("theirs", &format!("tikv://{}", target.addr), start_ts, &[]).await;
    let workload = Workload::start(&from, 3);
    capture.catch_up("theirs").await;
    capture.changefeed("pause", "theirs", &[]).await;
    workload.advance(100).await;
    capture.changefeed("resume", "theirs", &[]).await;
    workload.advance(100).await;

    workload.stop().await;
    capture.catch_up("theirs").await;
    spanfeed_testkit::assert_equal(&from, &to).await;
}
