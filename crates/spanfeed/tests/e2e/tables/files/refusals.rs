//! What a feed into files refuses before it writes, and what `consume` cannot read.

use spanfeed_testkit::Feed;
use spanfeed_testkit::storage::{FakeGcs, Minio, Proxy};
use tempfile::TempDir;

use super::{CSV, consume, read_folder, uri_of};
use crate::common::{BINARY, command, run};
use crate::tables::{config, feed_until_now, path, simulated_tidb};

#[tokio::test(flavor = "multi_thread")]
async fn a_storage_that_cannot_keep_files_safely_is_refused_by_run_and_by_check() {
    let ((source, _), minio, careless) =
        tokio::join!(simulated_tidb(), Minio::start(), FakeGcs::start());
    let denying = Proxy::start(&minio).await;
    denying.refuse_all(403, "<Error><Code>AccessDenied</Code></Error>");
    careless.ignore_conditions();
    let refuse = async |storage: String, cause: &str| {
        let uri = format!("{storage}&{CSV}");
        let mut feed = Feed::new(BINARY, &source, &uri).args(&["--mode=table"]);
        feed.run(&[]).await.assert_refused(&[cause]);
        assert!(!feed.checkpoint_file().exists());
        let checked =
            run(&mut command("check", &source, &["--mode=table", "--sink-uri", &uri])).await;
        assert!(checked.assert_code(1).stdout.contains(cause), "{checked:?}");
    };
    tokio::join!(
        refuse(minio.uri("files").replace("//bucket", "//missing"), "NoSuchBucket"),
        refuse(denying.uri("files"), "AccessDenied"),
        refuse(careless.gcs_uri("files"), "conditional writes"),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_keeps_to_one_feed_and_one_layout_and_is_missed_when_it_is_gone() {
    let (source, db) = simulated_tidb().await;
    let table = db.create("t", "id int, n int").await;
    let parent = TempDir::new().unwrap();
    let folder = uri_of(&parent) + "/files";
    let uri = format!("{folder}?{CSV}");
    let check =
        async || run(&mut command("check", &source, &["--mode=table", "--sink-uri", &uri])).await;
    assert!(check().await.assert_code(0).stdout.contains("no feed has claimed it"));
    assert_eq!(parent.path().read_dir().unwrap().count(), 0);

    let mut feed = Feed::new(BINARY, &source, &uri).args(&["--mode=table"]);
    feed.start().await;
    db.put(&table, 1, &[1.into()]).await;
    feed.catch_up(&source).await;
    assert_eq!(feed.metric("files_written_total").await, 1.0);
    feed.stop().await;
    let written = read_folder(&folder).await;

    let mut other = Feed::new(BINARY, &source, &uri).args(&["--mode=table"]);
    other.run(&[]).await.assert_refused(&["belongs to another feed", "_spanfeed/feed"]);
    assert!(check().await.stdout.contains("it belongs to feed"));
    let semicolons = config("[sink.csv]\ndelimiter = ';'");
    feed.run(&["--config", path(&semicolons)]).await.assert_refused(&["delimiter = \",\""]);
    assert_eq!(read_folder(&folder).await, written);

    std::fs::remove_dir_all(parent.path().join("files")).unwrap();
    feed.run(&[])
        .await
        .assert_refused(&["lacks all that the feed has written", "--target-has-data"]);
    feed.start_with(&["--target-has-data"]).await;
    feed.catch_up(&source).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_or_a_table_that_files_cannot_honour_is_refused_by_name() {
    let (source, db) = simulated_tidb().await;
    db.create("t", "id int, _cdc_op int").await;
    let folder = TempDir::new().unwrap();
    for (query, toml, cause) in [
        ("", "", "needs a protocol"),
        ("protocol=avro", "", "use csv, canal-json or parquet"),
        ("protocol=csv&transaction-atomicity=table", "", "transaction-atomicity"),
        ("protocol=csv&file-expiration-days=1", "sink.date-separator = 'month'", "date-separator"),
        ("protocol=csv&file-expiration-days=1&file-cleanup-cron-spec=soon", "", "cron-spec"),
        ("protocol=csv", "sink.terminator = ';'", "terminator"),
        ("protocol=parquet", "", "has a column _cdc_op"),
    ] {
        let uri = format!("{}?{query}", uri_of(&folder));
        let mut feed = Feed::new(BINARY, &source, &uri).args(&["--mode=table"]);
        feed.run(&["--config", path(&config(toml))]).await.assert_refused(&[cause]);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn consume_refuses_lines_without_a_ts_and_files_that_are_cut_short_or_missing() {
    let (source, db) = simulated_tidb().await;
    let start_ts = source.now().await;
    let table = db.create("t", "id int, n int").await;
    db.put(&table, 1, &[1.into()]).await;
    let [untimed, timed] = [(); 2].map(|()| TempDir::new().unwrap());
    for (folder, query) in [(&untimed, "protocol=csv&flush-interval=100ms"), (&timed, CSV)] {
        let uri = format!("{}?{query}", uri_of(folder));
        feed_until_now(&source, &uri, start_ts).await.run(&[]).await.assert_code(0);
    }
    let refuse = async |folder: &TempDir, cause: &str| {
        run(&mut consume(&uri_of(folder), "blackhole://")).await.assert_refused(&[cause]);
    };
    refuse(&untimed, "include-commit-ts").await;

    let files = read_folder(&uri_of(&timed)).await;
    let (name, content) = files.iter().find(|(name, _)| name.ends_with(".csv")).unwrap();
    let file = timed.path().join(name);
    std::fs::write(&file, &content[..content.len() - 3]).unwrap();
    refuse(&timed, "ends in the middle of a line").await;
    std::fs::rename(&file, timed.path().join(name.replace("1.csv", "2.csv"))).unwrap();
    refuse(&timed, "is missing").await;
}
