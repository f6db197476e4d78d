//! `spanfeed cli` and the HTTP API. A test named `wN_…` shows the absence of a weakness of TiKV-CDC.

mod api;
mod commands;
mod import;
mod kafka;
mod recovery;
mod replay;
mod settings;

use std::process::Command;

use serde_json::Value;
use spanfeed_testkit::{Answer, Exit, Nodes, Options};

use crate::common::*;

const BLACKHOLE: &str = "blackhole://";

async fn nodes(count: usize) -> Nodes {
    nodes_on(Options::default(), count).await
}

async fn nodes_on(source: Options, count: usize) -> Nodes {
    let mut nodes = Nodes::new(BINARY, source).await;
    // One at a time, so that the first is the owner.
    for _ in 0..count {
        nodes.start(1).await;
    }
    nodes
}

/// Runs `cli LINE` as a shell reads it, with `input` typed in.
async fn typed(nodes: &Nodes, line: &str, input: &str) -> Exit {
    run(&mut typed_to(BINARY.as_ref(), nodes, line, input)).await
}

fn typed_to(program: &std::path::Path, nodes: &Nodes, line: &str, input: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"printf %s "$0" | "$@" {line}"#), input]);
    shell.arg(program).arg("cli").args(nodes.flags());
    shell
}

/// Runs `cli changefeed LINE`, which must succeed.
async fn accepted(nodes: &Nodes, line: &str) -> Exit {
    let exit = typed(nodes, &format!("changefeed {line}"), "").await;
    exit.assert_code(0);
    exit
}

/// Runs `cli changefeed LINE`, which must fail with `words`.
async fn refused(nodes: &Nodes, line: &str, words: &str) -> Exit {
    let exit = typed(nodes, &format!("changefeed {line}"), "").await;
    assert_failed(&exit, words);
    exit
}

#[track_caller]
fn assert_failed(exit: &Exit, words: &str) {
    let error = exit.assert_code(1).stderr.split_once("Error: ").map(|(_, error)| error);
    assert!(error.is_some_and(|error| error.contains(words)), "no {words:?} in {exit:?}");
}

/// What `cli changefeed query` prints.
async fn query(nodes: &Nodes, feed: &str) -> Value {
    nodes.changefeed("query", feed, &[]).await.parse().unwrap()
}

/// Sends `body` to a route under `/api/v1/changefeeds`.
async fn send(nodes: &Nodes, method: &str, path: &str, body: Value) -> Answer {
    nodes.any().request(method, &format!("/api/v1/changefeeds{path}"), &body.to_string()).await
}

#[track_caller]
fn assert_mistake(answer: &Answer, code: &str, words: &str) {
    let reply = answer.assert_status(400).json();
    assert_eq!(reply["error_code"].as_str().unwrap().trim_start_matches("CDC:"), code, "{reply}");
    assert!(reply["error_msg"].as_str().unwrap().contains(words), "no {words:?} in {reply}");
}

/// A file of the recording of TiKV-CDC's interface.
fn recorded(name: &str) -> String {
    let file = std::fs::File::open(testdata("recordings/peer-interface").join(name)).unwrap();
    std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap()
}
