//! The Pulsar sink. All but `mock` use a real broker, which only `scripts/test-slow` installs.

mod faults;
mod keys;
mod logins;
mod mock;
mod rows;
mod topics;

use serde_json::Value;
use spanfeed_core::Mode;
use spanfeed_testkit::pulsar::Message;
use spanfeed_testkit::{Cluster, Exit, Feed};

use crate::common::BINARY;
use crate::kafka::quick;

/// A source that holds the raw key `k`.
async fn small_source() -> Cluster {
    let source = Cluster::simulated(quick()).await;
    source.client().put("k", "v").await;
    source
}

/// A feed that starts before all that the test has written.
fn feed(source: &Cluster, uri: &str) -> Feed {
    Feed::new(BINARY, source, uri).args(&["--start-ts=-1h"])
}

/// Runs a feed until it has all that `source` holds now.
async fn drain(source: &Cluster, uri: &str, extra: &[&str]) -> Exit {
    feed(source, uri).args(&["--target-ts", &source.now().await.to_string()]).run(extra).await
}

fn json(message: &Message) -> Value {
    serde_json::from_slice(message.value.as_ref().unwrap()).unwrap()
}

/// The changes of the conformance suite's source, from `raw` or `canal-json`. A delete has no value.
pub fn numbered_changes(messages: &[Message], mode: Mode) -> Vec<(u64, Option<u64>)> {
    let number =
        |text: &[u8]| str::from_utf8(text).unwrap().trim_start_matches('k').parse().unwrap();
    let change = |message: &Message| {
        if mode != Mode::Table {
            return Some((number(message.key.as_ref()?), message.value.as_deref().map(number)));
        }
        let event = json(message);
        let cell = |column| event["data"][0][column].as_str().map(|text| number(text.as_bytes()));
        Some((cell("id")?, if event["type"] == "DELETE" { None } else { cell("n") }))
    };
    messages.iter().filter_map(change).collect()
}
