//! `--start-ts` and `--target-ts`.

use std::time::{Duration, UNIX_EPOCH};

use spanfeed_testkit::{Feed, ms_of_ts};

use crate::common::*;

#[tokio::test]
async fn a_start_ts_is_a_number_a_date_or_a_time_ago() {
    let (source, target) = pair_of(Default::default(), keyspaces(&["number", "date", "ago"])).await;
    put_each(source.client(), "before=1").await;
    // A raw feed begins 6 s below its start, and a time ago is rounded to seconds.
    let_pass(&source, Duration::from_secs(7)).await;
    let start = source.now().await;
    // A time ago is counted from whenever the command gets going, which needs room.
    boundary(&source).await;
    put_each(source.client(), "after=1").await;
    boundary(&source).await;

    let date =
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms_of_ts(start)))
            .to_string();
    let ago = format!("-{}s", (ms_of_ts(source.now().await) - ms_of_ts(start)) / 1000);
    let end = source.now().await.to_string();
    let case = async |name: &str, spelling: &str| {
        let mut feed = Feed::new(BINARY, &source, &target.uri_with(&format!("keyspace={name}")));
        feed.run(&["--start-ts", spelling, "--target-ts", &end]).await.assert_code(0);
        assert_eq!(listing(&target.keyspace(name).await).await, "after=1", "--start-ts {spelling}");
    };
    let number = start.to_string();
    tokio::join!(case("number", &number), case("date", &date), case("ago", &ago));
}

#[tokio::test]
async fn trap_live_rows_above_the_target_ts_are_dropped() {
    let (source, target) = pair().await;
    let end = source.now().await + spanfeed_testkit::ts_of_ms(12_000);
    let mut feed = feed(&source, &target).args(&["--target-ts", &end.to_string()]);
    feed.start().await;
    let watch =
        spanfeed_testkit::Process::spawn(&mut command("watch", &source, &["--output", "json"]));
    watch.wait_for_output("resolved").await;
    // Writing until one is stamped above the target leaves writes on both sides of it.
    let (mut serial, mut below) = (0, Vec::new());
    loop {
        serial += 1;
        let key = format!("k{serial:04}");
        source.client().put(&key, "1").await;
        watch.wait_for_output(&key).await;
        let stdout = watch.stdout();
        let line = json_lines(stdout.lines().find(|line| line.contains(&key)).unwrap()).remove(0);
        if ts_in(&line["ts"]) > end {
            break;
        }
        below.push(key + "=1");
    }
    let exit = feed.process().exit().await;
    assert!(!exit.assert_code(0).stderr.contains("overshoot"), "{}", exit.stderr);
    assert!(!below.is_empty());
    assert_eq!(listing(target.client()).await, below.join(" "));
    assert_eq!(feed.saved_checkpoint(), end);
    feed.run(&[]).await.assert_code(0);
}

#[tokio::test]
async fn trap_scan_rows_above_the_target_ts_are_delivered_and_reported() {
    let (source, target) = pair().await;
    let start = source.now().await - spanfeed_testkit::ts_of_ms(30_000);
    put_each(source.client(), "steady=1 moved=1").await;
    let end = boundary(&source).await;
    put_each(source.client(), "moved=2").await;
    let mut feed = feed(&source, &target).args(&[
        "--start-ts",
        &start.to_string(),
        "--target-ts",
        &end.to_string(),
    ]);
    // A script that tries again must not be told that all is well.
    for _ in 0..2 {
        let exit = feed.run(&[]).await;
        assert_eq!(listing(target.client()).await, "moved=2 steady=1");
        assert!(exit.assert_code(3).stderr.contains("overshoot"), "{}", exit.stderr);
    }
}
