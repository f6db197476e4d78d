//! What needs no real broker: failures in the middle of a pipeline of entries, and the keys of rows.

use spanfeed_testkit::pulsar::{Fault, Mock};
use spanfeed_testkit::{Cluster, Feed};

use super::{drain, feed};
use crate::common::BINARY;
use crate::kafka::quick;
use crate::tables::{config, path, row, tidb};

/// Writes keys one after another, and returns them with their timestamps.
async fn write_keys(source: &Cluster) -> (Vec<Vec<u8>>, Vec<u64>) {
    let keys = Vec::from_iter((0..20).map(|index| format!("k{index:02}").into_bytes()));
    let mut timestamps = Vec::new();
    for key in &keys {
        timestamps.push(source.txn().put(key, "v").await.commit_ts);
    }
    (keys, timestamps)
}

#[tokio::test]
async fn what_has_no_receipt_is_sent_again_in_order() {
    let source = Cluster::simulated(quick()).await;
    let (keys, _) = write_keys(&source).await;
    let faults = [Fault::StorageError, Fault::CloseProducer, Fault::Silence];
    let mock = Mock::start(faults.into_iter().flat_map(|fault| [None, None, Some(fault)])).await;
    let uri = format!("pulsar://{}/t?protocol=json&send-timeout=3", mock.addr);
    let exit = drain(&source, &uri, &["--mode=txn"]).await;
    assert!(exit.assert_code(0).stderr.contains("PersistenceError: staged"), "{exit:?}");
    assert_eq!(mock.keys(), keys);
}

#[tokio::test]
async fn a_refusal_for_good_stops_the_feed_before_the_refused_change() {
    let source = Cluster::simulated(quick()).await;
    let (keys, timestamps) = write_keys(&source).await;
    let mock = Mock::start([None, None, Some(Fault::Terminated)]).await;
    let mut feed = feed(&source, &format!("pulsar://{}/t?protocol=json", mock.addr));
    let exit = feed.run(&["--mode=txn"]).await;
    exit.assert_refused(&["persistent://public/default/t", "TopicTerminatedError"]);
    assert_eq!(mock.keys(), keys[..2]);
    assert!(feed.saved_checkpoint() < timestamps[2]);
}

/// The number is the key that TiCDC 8.5.0 gave that row.
#[tokio::test]
async fn rows_carry_their_dispatchers_keys_and_kafka_refuses_pulsars_rules() {
    let (source, tidb) = tidb().await;
    let start_ts = source.now().await.to_string();
    for name in ["t", "by_row", "fixed"] {
        let table = tidb.create(name, "id int, body varchar").await;
        tidb.commit([row(&table, 1, &["a".into()])]).await;
    }
    let target_ts = source.now().await.to_string();
    let rules = config(
        "[[sink.dispatchers]]\nmatcher = ['d.by_row']\npartition = 'index-value'
        [[sink.dispatchers]]\nmatcher = ['d.fixed']\npartition = 'My Own Key'",
    );
    let mock = Mock::start([]).await;
    let run = async |scheme: &str| {
        let uri = format!("{scheme}://{}/t?protocol=canal-json", mock.addr);
        let flags = ["--start-ts", &start_ts, "--target-ts", &target_ts, "--config", path(&rules)];
        Feed::new(BINARY, &source, &uri).args(&["--mode=table"]).run(&flags).await
    };
    run("pulsar").await.assert_code(0);
    // Each table's DDL has no key.
    assert_eq!(mock.keys(), ["", "d.t", "", "1400646782", "", "My Own Key"].map(str::as_bytes));
    run("kafka").await.assert_refused(&["partition \"My Own Key\" is none of"]);
}
