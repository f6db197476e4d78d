//! What TiCDC's `cdc cli` 8.5.0 asked of a node, replayed. It took the recorded answers.

use serde_json::{Value, json};
use spanfeed_testkit::sim::tidb;
use spanfeed_testkit::{Nodes, eventually};

use super::{Tidb, api_v1};
use crate::common::{BINARY, testdata};

#[tokio::test(flavor = "multi_thread")]
async fn each_recorded_request_gets_an_answer_of_the_recorded_shape() {
    let mut nodes = Nodes::new(BINARY, api_v1()).await;
    nodes.start(1).await;
    let db = Tidb::on(nodes.source.txn()).await;
    db.create("t", "id int").await;
    let mut keyless = tidb::table("keyless", "n int");
    keyless["pk_is_handle"] = false.into();
    db.ddl(3, &keyless, "").await;
    let node = &nodes[0];
    let (region, _) = nodes.source.pd().region(b"t").await;

    let session: Vec<Value> =
        serde_json::from_slice(&std::fs::read(testdata("ticdc/client.json")).unwrap()).unwrap();
    for mut recorded in session {
        if recorded["method"] != "GET"
            && let Some(reply) = recorded["reply"].as_object_mut()
        {
            // A command may be answered before the feed's spans are placed.
            reply.remove("task_status");
        }
        let mut path = recorded["path"].as_str().unwrap().to_owned();
        if path.starts_with("/api/v2/processors/") {
            path = format!("/api/v2/processors/f/{}?namespace=shop", node.id().await);
        }
        let mut body = recorded["body"].clone();
        let now = json!(nodes.source.pd().now().await);
        for (name, ours) in [
            ("start_ts", now.clone()),
            ("overwrite_checkpoint_ts", now),
            ("region_id", json!(region.id)),
            ("sink_uri", json!("blackhole://")),
        ] {
            if let Some(value) = body.get_mut(name).filter(|it| **it != 0 && **it != "") {
                *value = ours;
            }
        }
        let method = recorded["method"].as_str().unwrap();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let ask = || async {
            let answer = node.request(method, &path, &body).await;
            let reply = answer.assert_status(recorded["status"].as_u64().unwrap() as u16).json();
            assert_eq!(reply["error_code"], recorded["reply"]["error_code"], "{method} {path}");
            difference(&recorded["reply"], &reply).map_or(Ok(()), Err)
        };
        // What is read may wait for a span to start. A command is given once.
        if method == "GET" {
            eventually(&format!("the answer to {path}"), ask).await;
        } else {
            assert_eq!(ask().await, Ok(()), "{method} {path}");
        }
        if method == "PUT" && recorded["status"] == 200 {
            // The client has sent back the mask that it was shown.
            let stored = nodes.etcd.read("/spanfeed/").await;
            assert!(stored.values().any(|it| it.value.contains("hunter2")));
        }
    }
}

/// The first field that `reply` lacks, or has with another type. A list stands for its first item.
fn difference(recorded: &Value, reply: &Value) -> Option<String> {
    match (recorded, reply) {
        (Value::Object(fields), Value::Object(_)) => fields.iter().find_map(|(name, value)| {
            difference(value, &reply[name]).map(|rest| format!(".{name}{rest}"))
        }),
        (Value::Array(items), Value::Array(_)) => difference(items.first()?, &reply[0]),
        _ if std::mem::discriminant(recorded) == std::mem::discriminant(reply) => None,
        _ => Some(format!(" is {reply}, and was {recorded}")),
    }
}
