//! Commands and settings that cannot be honoured are refused, and not ignored.

use serde_json::json;
use spanfeed_testkit::{Nodes, Options};

use crate::common::BINARY;

#[tokio::test]
async fn an_update_may_repeat_the_range_and_the_start_but_not_change_them() {
    let nodes = Nodes::new(BINARY, Options::default()).await;
    let start = format!("--start-ts={}", nodes.source.now().await);
    nodes.create("f", "blackhole://", &["--start-key=61", "--end-key=7a", &start]).await;
    let update = async |flags: &[&str]| {
        let update = ["changefeed", "update", "-cf", "--no-confirm", "--rate-limit=5"];
        nodes.try_cli(&[&update, flags].concat()).await
    };
    for (flag, words) in [
        ("--start-key=62", "start-key and end-key"),
        ("--end-key=79", "start-key and end-key"),
        ("--start-ts=-1h", "start-ts cannot change"),
    ] {
        let exit = update(&[flag]).await;
        assert!(exit.assert_code(1).stderr.contains(words), "{exit:?}");
    }
    let exit = update(&["--format=raw", "--start-key=a", "--end-key=z", &start]).await;
    assert!(exit.assert_code(0).stdout.contains("successfully"), "{exit:?}");
}

#[tokio::test]
async fn a_move_to_an_unknown_node_is_refused() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    nodes.start(1).await;
    nodes.create("f", "blackhole://", &[]).await;
    let spans = nodes.wait_for_spans("f", "run", |spans| spans.len() == 1).await;
    let body = json!({"capture_id": "nobody", "keyspan_id": spans[0].id}).to_string();
    let answer =
        nodes[0].request("POST", "/api/v1/changefeeds/f/keyspans/move_keyspan", &body).await;
    assert_eq!(answer.assert_status(400).json()["error_code"], "CDC:ErrCaptureNotExist");
}
