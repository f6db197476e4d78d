//! Settings with which a log could not keep its promise.

use spanfeed_testkit::{Nodes, Options, free_addr};

use super::*;

#[tokio::test]
async fn bad_settings_and_storage_are_refused_before_anything_is_stored() {
    let (source, log) = (cluster().await, Log::local(""));
    let away = format!(
        "s3://bucket?endpoint=http://{}&access-key=a&secret-access-key=hidden",
        free_addr()
    );
    let on = format!("level = 'eventual'\nstorage = '{}'\n", log.storage);
    for (table, words) in [
        ("level = 'eventaul'".to_owned(), "consistent.level"),
        (format!("storage = '{}'", log.storage), "level must be given"),
        ("level = 'eventual'".to_owned(), "consistent.storage"),
        (on.replace("file:", "ftp:"), "file:///folder or s3://"),
        (on.replace("/log'", "/feed.toml/log'"), "feed.toml/log"),
        (format!("level = 'eventual'\nstorage = '{away}'"), "s3://bucket"),
        (format!("{on}flush-interval = 10"), "flush-interval must be from 50"),
        (format!("{on}compression = 'zip'"), "compression"),
        (format!("{on}retention = 'long'"), "retention"),
        (format!("{on}flush-intervall = 100"), "consistent.flush-intervall"),
    ] {
        std::fs::write(log.dir.path().join("feed.toml"), format!("[consistent]\n{table}")).unwrap();
        let mut feed = log.feed(&source, "blackhole://");
        assert!(!feed.run(&[]).await.assert_refused(&[words]).stderr.contains("hidden"));
        assert!(!feed.checkpoint_file().exists());
    }
    let eager = Log::local("").feed(&source, "blackhole://").run(&["--delivery=eager"]).await;
    eager.assert_refused(&["eager", "redo log"]);
    Feed::new(BINARY, &source, "redo://").run(&[]).await.assert_refused(&["needs a storage URI"]);
    log.redo(&["meta"]).await.assert_refused(&["holds no redo log"]);
    assert!(source.gc_holds().await.is_empty());
}

#[tokio::test]
async fn a_log_that_its_feed_went_on_without_is_not_continued() {
    let (source, log) = (Cluster::simulated(quick()).await, Log::local(""));
    let mut feed = Feed::new(BINARY, &source, "blackhole://");
    for flags in [&[&*log.flag()][..], &[]] {
        feed.start_with(flags).await;
        feed.catch_up(&source).await;
        feed.stop().await;
    }
    feed.run(&[&log.flag()]).await.assert_refused(&["has gone on to"]);
    let restore = log.redo(&["apply", "--until=latest", "--sink-uri=blackhole://"]).await;
    restore.assert_refused(&["cannot restore an empty target"]);
}

#[tokio::test]
async fn a_cluster_probes_the_storage_masks_its_secrets_and_keeps_a_logs_keys_fixed() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    nodes.start(1).await;
    let away = format!(
        "s3://bucket?endpoint=http://{}&access-key=a&secret-access-key=hidden",
        free_addr()
    );
    let log = Log::at(&away, "");
    let create = ["changefeed", "create", "-c", "f", "--sink-uri", "blackhole://", &log.flag()];
    assert!(nodes.try_cli(&create).await.assert_code(1).stderr.contains("the redo log's storage"));
    let created = nodes.cli(&[&create[..], &["--no-check"]].concat()).await;
    nodes.create("archive", &format!("redo://{away}"), &["--no-check"]).await;
    assert_eq!(nodes.wait_for_state("f", "error").await["delivery"], "ordered");
    let shown = [
        created,
        nodes.detail("archive").await.to_string(),
        nodes[0].get("/debug/info").await.body,
    ];
    assert!(
        shown.iter().all(|text| text.contains("s3://bucket") && !text.contains("hidden")),
        "{shown:?}"
    );
    assert!(!nodes[0].log().contains("hidden"));

    nodes.changefeed("pause", "f", &[]).await;
    let update =
        nodes.try_cli(&["changefeed", "update", "-c", "f", "--prefix", "a", "--no-confirm"]).await;
    assert!(update.assert_code(1).stderr.contains("cannot change"), "{update:?}");
}
