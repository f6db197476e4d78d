//! `--data-dir` and its checkpoint file.

use std::fs;

use serde_json::Value;
use spanfeed_testkit::workload::pairs;
use spanfeed_testkit::{Cluster, Feed, Player, Recording};

use crate::common::*;

#[tokio::test]
async fn a_restart_resumes_from_the_checkpoint_and_sends_nothing_twice() {
    let (source, target) = pair().await;
    let mut feed = started(feed(&source, &target)).await;
    source.client().put_all(pairs(1, 100, 10)).await;
    feed.catch_up(&source).await;
    feed.stop().await;

    put_each(source.client(), "while-down=1").await;
    // A new feed would start after that write.
    boundary(&source).await;
    boundary(&source).await;
    feed.start().await;
    feed.catch_up(&source).await;
    assert_eq!(feed.metric("changes_sent_total").await, 1.0);
    spanfeed_testkit::assert_equal(source.client(), target.client()).await;
}

#[tokio::test]
async fn it_is_locked_against_a_second_process_and_refused_to_another_cluster_or_feed() {
    let (source, other) = pair_of(keyspaces(&["a"]), Default::default()).await;
    let mut feed = started(Feed::new(BINARY, &source, "blackhole://")).await;
    let dir = feed.data_dir().to_str().unwrap().to_owned();
    let attempt = async |source: &Cluster, uri: &str, args: &[&str]| {
        run(command("run", source, args).args(["--data-dir", &dir, "--sink-uri", uri])).await
    };
    attempt(&source, "blackhole://", &[]).await.assert_refused(&[&dir, "locked"]);
    feed.kill();

    let saved = feed.saved();
    attempt(&other, "blackhole://", &[]).await.assert_refused(&[&dir, "another cluster"]);
    attempt(&source, &other.uri(), &[]).await.assert_refused(&[&dir, "another feed", "sink"]);
    for (args, what) in [
        (&["--keyspace", "a"][..], "keyspace"),
        (&["--start-key", "61"], "range"),
        (&["--key-pattern", "a"], "filter"),
        (&["--start-ts", "12345"], "began"),
        (&["--copy"], "began"),
    ] {
        attempt(&source, "blackhole://", args).await.assert_refused(&[&dir, "another feed", what]);
    }
    assert_eq!(feed.saved(), saved);
    feed.start().await;
}

#[tokio::test]
async fn without_the_flag_the_same_command_finds_its_checkpoint_again() {
    let (source, state) = (cluster().await, tempfile::tempdir().unwrap());
    for (prefix, expected) in [("a", "new feed"), ("b", "new feed"), ("a", "resuming")] {
        let mut command =
            command("run", &source, &["--sink-uri", "blackhole://", "--prefix", prefix]);
        let process = spanfeed_testkit::Process::spawn(command.env("XDG_STATE_HOME", state.path()));
        process.wait_for_output("feed started").await;
        assert!(process.stderr().contains(expected), "{}", process.stderr());
    }
    assert_eq!(fs::read_dir(state.path().join("spanfeed")).unwrap().count(), 2);
}

#[tokio::test]
async fn a_damaged_checkpoint_file_is_refused_and_left_as_it_is() {
    let source = cluster().await;
    let mut feed = started(Feed::new(BINARY, &source, "blackhole://")).await;
    feed.stop().await;
    let (path, checkpoint) = (feed.checkpoint_file(), feed.saved_checkpoint());
    let good = fs::read_to_string(&path).unwrap();
    for (text, why) in [
        (String::new(), "damaged"),
        (good[..good.len() / 2].to_owned(), "damaged"),
        ("\0".repeat(good.len()), "damaged"),
        ("[]".to_owned(), "damaged"),
        (good.replace(&checkpoint.to_string(), &(checkpoint + 1).to_string()), "checksum"),
        (good.replace("\"version\": 1", "\"version\": 3"), "newer spanfeed"),
    ] {
        fs::write(&path, &text).unwrap();
        feed.run(&[]).await.assert_refused(&[path.to_str().unwrap(), why]);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

/// The sample belongs to the cluster of `raw-basic`, and stands between its two rounds of writes.
/// It must stay as it is: users have such files.
#[tokio::test]
async fn a_checkpoint_file_of_format_1_is_resumed_and_written_back_in_that_format() {
    let recording = Recording::load(&testdata("recordings/raw-basic"));
    let (end, player) = (recording.end_ts, Player::start(recording).await);
    let mut feed = Feed::with_source(BINARY, player.flags(), "blackhole://");
    fs::copy(testdata("checkpoint-v1.json"), feed.checkpoint_file()).unwrap();
    let sample = feed.saved();
    feed.start_with(&["--copy"]).await;
    feed.wait_for_checkpoint(end).await;
    assert_eq!(feed.metric("changes_received_total").await, player.served().live_rows as f64);
    feed.stop().await;

    let without_progress = |mut file: Value| {
        file["crc32c"].take();
        file["feed"]["ranges"][0][1].take();
        file
    };
    assert_eq!(without_progress(feed.saved()), without_progress(sample));
}
