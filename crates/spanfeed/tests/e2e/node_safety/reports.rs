//! Reports that are large. Long keys make one as large as hundreds of feeds would.

use serde_json::json;
use spanfeed_testkit::sim::Config;
use spanfeed_testkit::{Nodes, eventually};

use crate::common::BINARY;
use crate::kafka::quick;

/// A span's report holds its middle key and its end key, in hex. Each of these feeds adds 32 KB.
async fn node_with_feeds(count: usize) -> Nodes {
    let source = Config { split_keys: vec![vec![b'm'; 8000]], ..quick() };
    let mut nodes = Nodes::simulated(BINARY, source).await.config("capture-session-ttl = 600");
    nodes.start(1).await;
    for index in 0..count {
        let request = json!({
            "changefeed_id": format!("f{index}"),
            "sink_uri": "blackhole://",
            "format": "raw",
            "end_key": "z".repeat(8000),
        });
        nodes.post("changefeeds", &request.to_string()).await;
    }
    nodes
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn checkpoints_are_stored_although_the_whole_report_would_not_fit_in_etcd() {
    let nodes = node_with_feeds(52).await;
    nodes.catch_up("f51").await;
    nodes.catch_up("f0").await;
}

#[tokio::test]
async fn a_node_with_a_large_report_is_not_blamed() {
    let nodes = node_with_feeds(5).await;
    for _ in 0..3 {
        let now = nodes.source.now().await;
        eventually("the checkpoint to be reported", || async {
            let explanation = nodes.api("changefeeds/f4/explain").await;
            assert_ne!(explanation["cause"], "node", "{explanation}");
            if nodes.checkpoint("f4").await >= now { Ok(()) } else { Err(explanation) }
        })
        .await;
    }
    let stored = nodes.etcd.read("/spanfeed/").await;
    assert!(stored.iter().any(|(key, it)| key.contains("/report/") && it.value.len() > 150_000));
}
