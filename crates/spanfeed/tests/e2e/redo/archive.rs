//! A log as a continuous backup.

use spanfeed_testkit::txn::{delete, put, state_at};
use spanfeed_testkit::{Api, Put};

use super::*;
use crate::transactions::{TXN, on};

#[tokio::test]
async fn an_archive_restores_an_empty_cluster_to_any_moment_and_dumps_its_changes() {
    let ((source, target), log) = (pair().await, Log::local(""));
    let client = source.client();
    put_each(client, "a=copied b=copied").await;
    client.put_with_ttl("mortal", "1", 100_000).await;
    let archive = Feed::new(BINARY, &source, &format!("redo://{}", log.storage));
    let feed = started(archive.args(&["--copy"])).await;
    let first = boundary(&source).await;
    client.delete("a").await;
    put_each(client, "b=2 c=2").await;
    feed.catch_up(&source).await;
    feed.stop().await;
    let last = Contents::read(client).await;
    drop(source);

    let sink = ["apply", "--sink-uri", &uri(&target)];
    let refused = async |args: &[&str], words| {
        _ = log.redo(&[&sink, args].concat()).await.assert_refused(&[words])
    };
    refused(&[], "--until latest").await;
    refused(&["--until", "-1h"], "reaches back only to").await;
    refused(&["--until", "+1h"], "the log ends at").await;
    assert_eq!(log.apply(&target, &["--until", &first.to_string()]).await, (3, first));
    assert_eq!(listing(target.client()).await, "a=copied b=copied mortal=1");
    let elsewhere = log.dir.path().join("elsewhere");
    refused(&["--until=latest", "--data-dir", elsewhere.to_str().unwrap()], "not empty").await;
    assert_eq!(log.apply(&target, &["--until", "latest"]).await.0, 3);
    last.assert_same(&Contents::read(target.client()).await);
    refused(&["--until", &first.to_string()], "cannot go back").await;

    let dump = log.redo(&["dump", "--start-ts", &first.to_string()]).await;
    let lines = json_lines(&dump.assert_code(0).stdout);
    assert_ordered(&lines);
    let keys = Vec::from_iter(lines.iter().filter_map(|line| line["key"].as_str()));
    assert_eq!(keys, ["a", "b", "c"]);
    let meta = log.redo(&["meta"]).await;
    assert!(meta.assert_code(0).stdout.starts_with("checkpoint-ts:"), "{meta:?}");
}

#[tokio::test]
async fn retention_removes_old_files_and_never_what_a_restore_inside_the_window_needs() {
    let (source, target) = pair_of(on(Api::V2), on(Api::V2)).await;
    let log = Log::local("retention = '4s'");
    let mut history = vec![source.txn().commit(&[put("copied", "1"), put("gone", "1")]).await];
    let feed = started(log.archive(&source).args(&TXN)).await;
    history.push(source.txn().commit(&[delete("gone")]).await);
    feed.catch_up(&source).await;
    let written = source.now().await;
    while ts_in(&log.meta().await["earliest"]) < written {
        assert!(history.len() < 500, "nothing is ever removed");
        history.push(source.txn().put("counter", history.len().to_string()).await);
        feed.catch_up(&source).await;
    }
    feed.stop().await;

    let meta = log.meta().await;
    let window_start = ts_in(&meta["resolved"]) - (4000 << 18);
    assert!(ts_in(&meta["earliest"]) <= window_start, "{meta}");
    assert!(!log.redo(&["dump"]).await.assert_code(0).stdout.contains("gone"));
    for ts in [window_start, ts_in(&meta["cut"])] {
        assert_eq!(log.apply(&target, &["--until", &ts.to_string()]).await.1, ts);
        assert_eq!(target.txn().scan().await, state_at(&history, ts));
    }
}

#[tokio::test]
async fn files_are_bounded_named_by_their_ts_and_compressed_and_a_giant_has_its_own() {
    let (source, log) = (Cluster::simulated(quick()).await, Log::local("max-log-size = 1"));
    let mut feed = log.archive(&source);
    feed.start_with(&["--memory", "64MiB"]).await;
    source.client().put_all(workload::pairs(1, 3000, 1000)).await;
    source
        .client()
        .put_all([Put::new("giant", workload::value(&mut fastrand::Rng::with_seed(1), 3 << 20))])
        .await;
    source.client().put("later", "1").await;
    feed.catch_up(&source).await;
    assert!(
        feed.metric("redo_stored_bytes_total").await
            < 0.7 * feed.metric("redo_write_bytes_total").await
    );
    assert_eq!(feed.metric("redo_changes_total").await, 3002.0);
    let (manual, metrics) = (crate::runbook::page("metrics.md"), feed.get("/metrics").await.1);
    for line in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE spanfeed_")) {
        let name = line.split(' ').next().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
    }
    feed.stop().await;

    let folder = log.dir.path().join("log").join(log.meta().await["feed"].as_str().unwrap());
    let files = std::fs::read_dir(folder.join("files")).unwrap().map(Result::unwrap);
    let (large, small): (Vec<_>, Vec<_>) =
        files.partition(|it| it.metadata().unwrap().len() > 1 << 20);
    let lines = json_lines(&log.redo(&["dump"]).await.stdout);
    let giant_ts = ts_in(&lines.iter().find(|line| line["key"] == "giant").unwrap()["ts"]);
    assert!(small.len() >= 4 && large.len() == 1, "{small:?} {large:?}");
    assert!(
        large[0]
            .file_name()
            .to_str()
            .unwrap()
            .starts_with(&format!("{giant_ts:020}-{giant_ts:020}-"))
    );
    log.assert_restores(&Contents::read_values(source.client()).await).await;
}
