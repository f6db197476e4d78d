//! Settings that look fine and would deliver the wrong thing, or nothing.

use std::io::ErrorKind;

use serde_json::json;
use spanfeed_testkit::{Nodes, Options, silent_addr};
use tempfile::TempDir;

use crate::common::*;

#[tokio::test]
async fn an_unknown_parameter_is_refused_with_its_near_name_before_any_connection() {
    let ((listener, addr), dir) = (silent_addr(), TempDir::new().unwrap());
    for (mode, uri, meant) in [
        ("raw", format!("tikv://{addr}?keyspce=two"), "keyspace"),
        ("raw", format!("kafka://{addr}/t?protocol=json&sasl-pasword=hunter2"), "sasl-password"),
        ("table", format!("mysql://{addr}?worker_count=2"), "worker-count"),
    ] {
        for (verb, code) in [("run", 1), ("check", 2)] {
            let mut command = std::process::Command::new(BINARY);
            command.args([verb, "--pd", &addr.to_string(), "--mode", mode, "--sink-uri", &uri]);
            let exit = run(command.env("XDG_STATE_HOME", dir.path())).await;
            let said = &exit.assert_code(code).stderr;
            assert!(said.contains(&format!("is unknown; did you mean {meant}?")), "{said}");
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
    for uri in [format!("tikv://{addr}/keyspace=two"), format!("mysql://{addr}/tls=true")] {
        let mode = if uri.starts_with("tikv") { "raw" } else { "table" };
        let mut command = std::process::Command::new(BINARY);
        command.args(["run", "--pd", &addr.to_string(), "--mode", mode, "--sink-uri", &uri]);
        run(&mut command).await.assert_refused(&["parameters follow a `?`"]);
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_start_that_would_deliver_nothing_is_refused_with_the_time_that_was_understood() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    nodes.start(1).await;
    let dir = TempDir::new().unwrap();
    let run_flags = ["--sink-uri=blackhole://", "--data-dir", dir.path().to_str().unwrap()];
    let create = ["changefeed", "create", "-c=f", "--sink-uri=blackhole://", "--no-confirm"];
    for (flags, code, expected) in [
        (
            &["--start-ts=2099-01-02T03:04:05Z"][..],
            1,
            "(2099-01-02T03:04:05.000Z) lies in the future",
        ),
        (
            &["--start-ts=1798169465"],
            2,
            "means 1970-01-01T00:00:06.859Z, and it looks like Unix seconds",
        ),
        (&["--target-ts=1798169465000"], 2, "looks like Unix milliseconds"),
        (&["--start-key=62", "--key-prefix=a"], 1, "no key in the range starts with it"),
    ] {
        let ran = run(command("run", &nodes.source, flags).args(run_flags)).await;
        assert!(ran.assert_code(code).stderr.contains(expected), "{ran:?}");
        let created = nodes.try_cli(&[&create, flags].concat()).await;
        assert!(created.code != Some(0) && created.stderr.contains(expected), "{created:?}");
    }
    let in_an_hour = nodes.source.now().await + (3_600_000 << 18);
    for (start_ts, expected) in
        [(in_an_hour, "lies in the future"), (1_798_169_465, "Unix seconds")]
    {
        let body = json!({"changefeed_id": "f", "sink_uri": "blackhole://", "start_ts": start_ts});
        let answer = nodes[0].request("POST", "/api/v1/changefeeds", &body.to_string()).await;
        assert!(answer.assert_status(400).body.contains(expected), "{}", answer.body);
    }
    assert_eq!(nodes.api("changefeeds").await, json!([]));
}

#[tokio::test]
async fn a_stray_uri_is_quoted_without_any_part_of_its_password() {
    let mut command = std::process::Command::new(BINARY);
    let exit = run(command.args(["run", "mysql://me:hun'ter2@127.0.0.1:1/"])).await;
    let said = &exit.assert_code(2).stderr;
    assert!(said.contains("xxxxx@127.0.0.1:1") && !said.contains("ter2"), "{said}");
}
