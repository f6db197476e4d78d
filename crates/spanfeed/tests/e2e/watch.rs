//! `spanfeed watch`.

use std::io::{BufRead, BufReader};

use serde_json::json;
use spanfeed_testkit::{Process, Signal, Workload, ms_of_ts};

use crate::common::*;

#[tokio::test]
async fn text_is_one_readable_line_a_change_and_a_prefix_narrows_it() {
    let source = cluster().await;
    put_each(source.client(), "user/0=copied").await;
    let watch = Process::spawn(&mut command("watch", &source, &["--prefix", "user/", "--copy"]));
    watch.wait_for_output("copied").await;
    put_each(source.client(), "item/1=hidden user/1=Ада").await;
    source.client().put(b"user/\xff", "line\nbreak\x1b[2J").await;
    source.client().delete("user/0").await;
    watch.wait_for_output("delete").await;
    watch.signal(Signal::INT);

    let stdout = watch.exit().await.assert_code(0).stdout.clone();
    let expected = [
        ["put", "user/0", "copied"],
        ["put", "user/1", "Ада"],
        ["put", r"user/\xff", r"line\nbreak\x1b[2J"],
        ["delete", "user/0", ""],
    ];
    assert_eq!(stdout.lines().count(), expected.len(), "{stdout}");
    for (line, words) in stdout.lines().zip(expected) {
        assert!(words.iter().all(|word| line.contains(word)), "{line} lacks one of {words:?}");
    }
    assert!(source.gc_holds().await.is_empty(), "watching leaves nothing behind");
}

#[tokio::test]
async fn json_has_one_object_a_line_with_timestamps_as_strings() {
    let source = cluster().await;
    let watch = Process::spawn(&mut command("watch", &source, &["--output", "json"]));
    watch.wait_for_output("resolved").await;
    let start = source.now().await;
    source.client().put_with_ttl("user/7", "Ada \"A\"\n", 3600).await;
    source.client().put(b"\xff", b"\x80\x81").await;
    source.client().delete("user/8").await;
    watch.wait_for_output("delete").await;
    watch.signal(Signal::TERM);

    let mut lines = json_lines(&watch.exit().await.assert_code(0).stdout);
    for line in &mut lines {
        let ts = ts_in(&line.as_object_mut().unwrap().remove("ts").unwrap());
        assert!(ms_of_ts(ts).abs_diff(ms_of_ts(start)) < 120_000, "{ts} is far from {start}");
    }
    lines.retain(|line| *line != json!({"op": "resolved"}));
    let expires_at = lines[0]["expires_at"].as_u64().unwrap();
    assert!(expires_at.abs_diff(ms_of_ts(start) / 1000 + 3600) < 60);
    let expected = [
        json!({"op": "put", "key": "user/7", "value": "Ada \"A\"\n", "expires_at": expires_at}),
        json!({"op": "put", "key_base64": "/w==", "value_base64": "gIE="}),
        json!({"op": "delete", "key": "user/8"}),
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly() {
    let source = cluster().await;
    let (reader, writer) = std::io::pipe().unwrap();
    let watch = Process::spawn_with(&mut command("watch", &source, &[]), Some(writer.into()), None);
    let workload = Workload::start(source.client(), 1);
    let head = tokio::task::spawn_blocking(|| BufReader::new(reader).lines().next());
    assert!(head.await.unwrap().unwrap().unwrap().contains("key0"));
    let exit = watch.exit().await;
    assert_eq!(exit.assert_code(0).stderr, "");
    workload.stop().await;
}
