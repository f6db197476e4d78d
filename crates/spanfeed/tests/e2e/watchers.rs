//! Watching from a program: the library, its example, and `/api/v1/watch`.

mod tables;

use std::path::Path;
use std::process::Command;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use spanfeed::{ErrorKind, Event, Events, Mode, Watch};
use spanfeed_testkit::txn::{delete, put};
use spanfeed_testkit::{
    Api, Certs, Cluster, DEADLINE, Node, Nodes, Options, Process, until, workload,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::common::*;
use crate::transactions::on;

/// The changes up to the first mark at or past `ts`, and that mark.
async fn read_to(events: &mut Events, ts: u64) -> (Vec<spanfeed::Change>, u64) {
    let mut changes = Vec::new();
    loop {
        match timeout(DEADLINE, events.try_next()).await.unwrap().unwrap().unwrap() {
            Event::Change(change) => changes.push(change),
            Event::Resolved(mark) if mark >= ts => return (changes, mark),
            Event::Resolved(_) => {}
        }
    }
}

#[tokio::test]
async fn the_library_gives_transactions_and_resumes_from_a_mark() {
    let source = Cluster::start(on(Api::V2)).await;
    let watch = Watch::new(source.addrs().split(',')).mode(Mode::Txn).prefix("k/");
    let mut events = watch.clone().open().await.unwrap();
    let first = source.txn().commit(&[put("k/a", "1"), put("other", "1")]).await;
    let (changes, mark) = read_to(&mut events, first.commit_ts).await;
    let [change] = &changes[..] else { panic!("{changes:?}") };
    assert_eq!((&change.key[..], change.value.as_deref()), (&b"k/a"[..], Some(&b"1"[..])));
    assert_eq!((change.ts, change.start_ts), (first.commit_ts, Some(first.start_ts)));
    drop(events);
    until("the hold to end", || async { source.gc_holds().await.is_empty() }).await;

    let second = source.txn().commit(&[delete("k/a")]).await;
    let mut events = watch.clone().after(mark).open().await.unwrap();
    assert_eq!(events.next().await.unwrap().unwrap(), Event::Resolved(mark));
    let (changes, _) = read_to(&mut events, second.commit_ts).await;
    let [change] = &changes[..] else { panic!("{changes:?}") };
    assert_eq!((change.value.as_deref(), change.old_value.as_deref()), (None, Some(&b"1"[..])));

    source.pd().force_gc_safepoint(source.now().await).await;
    for (watch, kind) in [
        (watch.clone().after(mark), ErrorKind::Lost),
        (watch.clone().eager(), ErrorKind::Invalid),
        (watch.clone().range("b", "a"), ErrorKind::Invalid),
        (watch.keyspace("nothing"), ErrorKind::Invalid),
    ] {
        assert_eq!(watch.open().await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn the_library_gives_raw_changes_eagerly_over_mutual_tls() {
    let certs = Certs::generate();
    let source =
        Cluster::start(Options { tls: Some(certs.clone()), ..keyspaces(&["cache"]) }).await;
    let watch =
        Watch::new(source.addrs().split(',')).ca(&certs.ca).identity(&certs.cert, &certs.key);
    let mut events =
        watch.keyspace("cache").range("a", "b").memory(0).eager().open().await.unwrap();
    let client = source.keyspace("cache").await;
    client.put("b", "outside").await;
    client.put_with_ttl("a", "1", 3600).await;
    let (changes, _) = read_to(&mut events, source.now().await).await;
    let [change] = &changes[..] else { panic!("{changes:?}") };
    assert!(change.key == b"a" && change.expires_at.is_some() && change.start_ts.is_none());
}

#[tokio::test]
async fn the_example_forgets_the_keys_that_change() {
    let program = Path::new(BINARY).with_file_name("examples/cache_invalidation");
    assert!(program.exists(), "`cargo test` builds the example, unless it is given `--test`");
    let source = Cluster::start(on(Api::V2)).await;
    let example = Process::spawn(Command::new(program).args([&source.addrs(), "user/"]));
    example.wait_for_output("watching").await;
    source.txn().commit(&[put("order/1", "x"), put("user/7", "Ada")]).await;
    example.wait_for_output("user/7\n").await;
    assert_eq!(example.stdout(), "watching\nforget user/7\n");
}

/// A client of Server-Sent Events.
struct EventSource {
    response: reqwest::Response,
    text: String,
}

impl EventSource {
    async fn open(node: &Node, query: &str, last_id: &str) -> Self {
        let request = node.build("GET", &format!("/api/v1/watch?{query}")).timeout(DEADLINE);
        let response = request.header("Last-Event-ID", last_id).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream", "{response:?}");
        Self { response, text: String::new() }
    }

    async fn next(&mut self) -> String {
        while !self.text.contains("\n\n") {
            self.text += str::from_utf8(&self.response.chunk().await.unwrap().unwrap()).unwrap();
        }
        self.text.drain(..self.text.find("\n\n").unwrap() + 2).collect()
    }

    /// The changes up to the first id at or past `ts`, and that id.
    async fn read_to(&mut self, ts: u64) -> (Vec<Value>, String) {
        let mut changes = Vec::new();
        loop {
            let event = self.next().await;
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
            let Some(data) = field("data: ").map(|data| data.parse::<Value>().unwrap()) else {
                continue;
            };
            match field("id: ") {
                None => changes.push(data),
                Some(id) => {
                    assert_eq!(data, json!({"op": "resolved", "ts": id}));
                    if ts_in(&data["ts"]) >= ts {
                        return (changes, id.into());
                    }
                }
            }
        }
    }
}

#[tokio::test]
async fn the_route_streams_changes_and_resumes_on_another_node_with_last_event_id() {
    let mut nodes = Nodes::new(BINARY, on(Api::V2)).await;
    nodes.start(2).await;
    let (source, query) = (nodes.source.txn(), "mode=txn&prefix=k/");
    let mut events = EventSource::open(&nodes[0], query, "").await;
    let first = source.commit(&[put("k/a", "line\n\ndata: 1"), put("other", "1")]).await;
    let (changes, id) = events.read_to(first.commit_ts).await;
    let [ts, start_ts] = [first.commit_ts, first.start_ts].map(|ts| ts.to_string());
    let put = json!({"op": "put", "key": "k/a", "value": "line\n\ndata: 1", "ts": ts, "start_ts": start_ts});
    assert_eq!(changes, [put]);
    drop(events);

    let second = source.delete("k/a").await;
    let mut events = EventSource::open(&nodes[1], &format!("{query}&start_ts=1"), &id).await;
    let (changes, _) = events.read_to(second.commit_ts).await;
    assert_eq!(Vec::from_iter(changes.iter().map(|it| &it["op"])), ["delete"]);

    let collected =
        nodes.source.pd().force_gc_safepoint(nodes.source.now().await + (1 << 40)).await;
    let failure = loop {
        if let Some(data) = events.next().await.strip_prefix("event: failure\ndata: ") {
            break data.parse::<Value>().unwrap();
        }
    };
    assert!(failure["error_msg"].as_str().unwrap().contains(&collected.to_string()), "{failure}");
    for (query, words) in [
        (format!("start_ts={id}"), "GC safepoint"),
        ("mode=rows".into(), "raw, txn or table"),
        ("start_ts=soon".into(), "start_ts"),
        ("start_key=zz".into(), "Invalid key format"),
        ("prefx=k".into(), "prefx"),
    ] {
        let answer = nodes[0].get(&format!("/api/v1/watch?{query}")).await;
        assert!(answer.assert_status(400).body.contains(words), "{answer:?}");
    }
}

#[tokio::test]
async fn watchers_are_limited_and_one_that_reads_nothing_is_cut_off_and_holds_up_no_feed() {
    let mut nodes = Nodes::simulated(BINARY, crate::kafka::quick()).await;
    nodes.start(1).await;
    let (node, source) = (&nodes[0], nodes.source.sim());
    nodes.create("feed", "blackhole://", &[]).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut slow = socket.connect(node.addr).await.unwrap();
    slow.write_all(b"GET /api/v1/watch HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    slow.read_u8().await.unwrap();
    let mut others = Vec::new();
    for _ in 1..16 {
        others.push(EventSource::open(node, "prefix=quiet", "").await);
    }
    assert!(node.get("/api/v1/watch").await.assert_status(429).body.contains("16 watchers"));

    source.batch_put(
        spanfeed_testkit::sim::DEFAULT,
        workload::pairs(1, 300, 50_000).map(|it| (it.key, it.value)),
    );
    nodes.catch_up("feed").await;
    node.process().wait_for_output("is disconnected").await;
    timeout(DEADLINE, slow.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    until("its seat to be free", || async {
        node.build("GET", "/api/v1/watch?prefix=quiet").send().await.unwrap().status() == 200
    })
    .await;
    assert!(others[0].read_to(nodes.source.now().await).await.0.is_empty());
}
