//! The console, in headless Chromium, and the routes that it is drawn from.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use spanfeed_testkit::sim::{Config, DEFAULT};
use spanfeed_testkit::{
    Api, Cluster, Nodes, Process, Signal, TxnClient, eventually, free_addr, http, until,
};
use tempfile::NamedTempFile;

use crate::common::BINARY;
use crate::kafka::quick;
use crate::tables::Tidb;

const TOKEN: &str = "open-sesame";
const MARKUP: &str = "<script>alert(1)</script>";

/// Nodes that ask for the token in the file.
async fn guarded(count: usize, source: Config) -> (Nodes, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, TOKEN).unwrap();
    let mut nodes = Nodes::simulated(BINARY, source)
        .await
        .config("capture-session-ttl = 600\n[scheduler]\nsplit-regions = 2")
        .args(&["--token-file", file.path().to_str().unwrap()]);
    (0..count).for_each(|_| _ = nodes.add().spawn());
    until("an owner", || async { nodes[0].get("/api/v1/health").await.status == 200 }).await;
    (nodes, file)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_creates_pauses_edits_resumes_tails_and_removes_a_feed() {
    let source =
        Config { split_keys: vec![b"m".into()], keyspaces: vec!["shop".into()], ..quick() };
    let ((nodes, _token), target) = tokio::join!(guarded(2, source), Cluster::simulated(quick()));
    let source = nodes.source.sim();
    source.put(DEFAULT, "there before", "1");
    let pd = nodes.source.pd();
    let db = Tidb::on(&TxnClient::new(pd.clone(), Api::V2, pd.keyspace_id("shop").await)).await;
    let table = db.create("t", "id int, s varchar, n int").await;
    source.pause_scans(true);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../api/console/tests/tour.js");
    let args = [&*nodes[0].url("/"), TOKEN, &target.uri(), MARKUP];
    let tour = Process::spawn(Command::new("node").arg(script).args(args));
    let passed = async |steps: &[&str]| {
        for step in steps {
            tour.wait_for_output(&format!("passed: {step}\n")).await;
        }
    };
    passed(&["token", "nodes", "create", "copy"]).await;
    source.pause_scans(false);
    let write = async {
        for round in 0..i64::MAX {
            source.put(DEFAULT, MARKUP, b"<img src=x onerror=alert(2)>\xff");
            db.put(&table, 1, &[MARKUP.into(), round.into()]).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        () = passed(&["run", "pause", "edit", "resume", "tail", "rows", "dark", "remove"]) => {}
        () = write => {}
    }
    tour.exit().await.assert_code(0);
    assert!(["there before", MARKUP].iter().all(|key| target.sim().get(DEFAULT, key).is_some()));
}

#[tokio::test]
async fn the_page_needs_no_token_and_its_data_does_and_shows_no_secret() {
    let (nodes, _token) = guarded(1, quick()).await;
    let node = &nodes[0];
    let linked = |path| node.send(node.build("GET", path).header("sec-fetch-site", "cross-site"));
    for path in ["/", "/console/main.js"] {
        let answer = linked(path).await;
        let policy = answer.assert_status(200).headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    }
    linked("/api/v1/board").await.assert_status(403);
    for path in ["/api/v1/board", "/api/v1/changefeeds/f/explain", "/console/other.js"] {
        node.get(path).await.assert_status(401);
    }
    node.request("POST", "/api/v1/validate", "{}").await.assert_status(401);

    let call = |method, path: &str, body: &str| {
        let request = node.build(method, &format!("/api/v1/{path}"));
        node.send(request.bearer_auth(TOKEN).body(body.to_owned()))
    };
    let sink = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    sink.set_nonblocking(true).unwrap();
    let uri = format!("mysql://user:hunter2@{}/", sink.local_addr().unwrap());
    let feed =
        format!(r#"{{"changefeed_id":"f","mode":"table","sink_uri":"{uri}","no_check":true}}"#);
    call("POST", "validate", &feed).await.assert_status(200);
    assert!(sink.accept().is_err(), "validating must not reach the sink");
    assert_eq!(call("GET", "board", "").await.json()["feeds"], serde_json::json!([]));

    call("POST", "changefeeds", &feed).await.assert_status(202);
    let sampled_at = eventually("a sample", || async {
        let board = call("GET", "board", "").await;
        assert!(!board.body.contains("hunter2"), "{board:?}");
        board.json()["feeds"][0]["history"][0][0].as_f64().ok_or(board)
    })
    .await;
    let later = call("GET", &format!("board?after_ms={sampled_at}"), "").await.json();
    let history = later["feeds"][0]["history"].as_array().unwrap();
    assert!(history.iter().all(|sample| sample[0].as_f64() > Some(sampled_at)), "{later}");
    call("GET", "board?after_ms=soon", "").await.assert_status(400);
}

#[tokio::test]
async fn the_demo_serves_the_console_and_ends_equal_though_its_feed_was_paused_there() {
    let addr = free_addr().to_string();
    let args = ["demo", "--for", "10m", "--seed", "2", "--addr", &addr];
    let (demo, url) = (Process::spawn(Command::new(BINARY).args(args)), format!("http://{addr}/"));
    demo.wait_for_output(&format!("console:   {url}")).await;
    let text = async |path: &str| http().get(url.clone() + path).send().await?.text().await;
    assert!(text("").await.unwrap().contains("<title>spanfeed</title>"));
    let pause = http().post(format!("{url}api/v1/changefeeds/demo/pause")).send().await;
    assert_eq!(pause.unwrap().status(), 202);
    until("the board to show the pause", || async {
        text("api/v1/board").await.is_ok_and(|board| board.contains(r#""state":"stopped""#))
    })
    .await;
    demo.signal(Signal::INT);
    let exit = demo.exit().await;
    let lines: Vec<_> = exit.assert_code(0).stdout.lines().collect();
    assert!(lines[0].contains("simulated"), "{exit:?}");
    assert!(lines[lines.len() - 1].contains("are equal"), "{exit:?}");
}
