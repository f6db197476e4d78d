//! What holds between a log and the sink behind it.

use std::time::Duration;

use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::storage::{Fault, Minio, Proxy};

use super::*;

async fn quick_pair() -> (Cluster, Cluster) {
    tokio::join!(Cluster::simulated(quick()), Cluster::simulated(quick()))
}

#[tokio::test]
async fn the_sink_waits_for_the_log_whose_files_go_once_the_sink_has_them() {
    let ((source, target), minio) = tokio::join!(quick_pair(), Minio::start());
    let proxy = Proxy::start(&minio).await;
    let log = Log::at(&proxy.uri("log"), "");
    let feed = started(log.feed(&source, &uri(&target))).await;
    feed.catch_up(&source).await;

    for spoiled in [".log", "manifest"] {
        proxy.set(move |request| {
            (request.starts_with("PUT") && request.ends_with(spoiled)).then_some(Fault::Fail)
        });
        let ts = source.sim().put(DEFAULT, spoiled, "1");
        feed.wait_for_metric("redo_cut_age_seconds", 8.0).await;
        assert_eq!(target.client().get(spoiled).await, None);
        assert!(ts_in(&feed.health().await["resolved"]) < ts);
        proxy.set(|_| None);
        feed.catch_up(&source).await;
        assert!(target.client().get(spoiled).await.is_some());
    }
    let files = format!("log/{}/files", log.meta().await["feed"].as_str().unwrap());
    until("the files to go", || async { minio.objects(&files).is_empty() }).await;

    target.freeze_store(target.leader_of("").await).await;
    let unapplied = source.sim().put(DEFAULT, "unapplied", "1");
    until("the log to hold it", || async { ts_in(&feed.health().await["resolved"]) >= unapplied })
        .await;
    let other = Cluster::simulated(quick()).await;
    let apply = ["apply", "--sink-uri", &uri(&other)];
    log.redo(&apply).await.assert_refused(&["not the feed's own target"]);
    log.redo(&[&apply[..], &["--target-has-data"]].concat())
        .await
        .assert_refused(&["stop it first"]);
}

#[tokio::test]
async fn the_log_goes_on_while_the_sink_stands_still_and_feeds_it_from_storage() {
    let ((source, target), log) = (quick_pair().await, Log::local(""));
    let feed = started(log.feed(&source, &uri(&target)).args(&["--memory", "4MiB"])).await;
    let store = target.leader_of("").await;
    target.freeze_store(store).await;
    source.client().put_all(workload::pairs(1, 2000, 5000)).await;
    let written = source.now().await;
    until("a cut past the writes", || async { ts_in(&feed.health().await["resolved"]) >= written })
        .await;
    assert!(
        feed.checkpoint().await < written && feed.metric("memory_bytes").await < f64::from(4 << 20)
    );
    target.thaw_store(store).await;
    feed.catch_up(&source).await;
    assert!(feed.metric("redo_read_back_bytes_total").await > 0.0);
    Contents::read_values(source.client())
        .await
        .assert_same(&Contents::read_values(target.client()).await);
}

#[tokio::test]
async fn no_ts_inside_a_scan_is_a_cut_and_only_inexact_goes_there() {
    let ((source, target), log) = (quick_pair().await, Log::local(""));
    let (mut feed, sim) = (started(log.archive(&source)).await, source.sim());
    sim.put(DEFAULT, "a", "1");
    feed.catch_up(&source).await;
    feed.stop().await;
    // The scan after the restart shows only the last version of `a`.
    sim.put(DEFAULT, "a", "2");
    let inside = sim.put(DEFAULT, "b", "2").to_string();
    sim.put(DEFAULT, "a", "3");
    feed.start().await;
    feed.catch_up(&source).await;
    feed.stop().await;

    assert!(log.apply(&target, &["--until", &inside]).await.1 < inside.parse().unwrap());
    assert_eq!(listing(target.client()).await, "a=1");
    log.apply(&target, &["--until", &inside, "--inexact"]).await;
    assert_eq!(listing(target.client()).await, "a=1 b=2");
    log.apply(&target, &["--until", "latest"]).await;
    assert_eq!(listing(target.client()).await, "a=3 b=2");
}

#[tokio::test]
async fn a_deposed_writer_is_fenced_feeds_share_a_bucket_and_a_quiet_one_asks_little() {
    let (source, minio) = tokio::join!(Cluster::simulated(quick()), Minio::start());
    let proxy = Proxy::start(&minio).await;
    let log = Log::at(&proxy.uri("shared"), "flush-interval = 0");
    put_each(source.client(), "a=1 b=1").await;
    let part = |prefix| log.archive(&source).args(&["--prefix", prefix]);
    let (old, other) = tokio::join!(started(part("a")), started(part("b")));
    tokio::join!(old.catch_up(&source), other.catch_up(&source));
    other.stop().await;

    let mut new = part("a");
    std::fs::copy(old.checkpoint_file(), new.checkpoint_file()).unwrap();
    new.start().await;
    old.process().exit().await.assert_refused(&["another writer has taken over"]);
    new.catch_up(&source).await;
    let (before, began) = (proxy.requests().len(), std::time::Instant::now());
    let_pass(&source, Duration::from_secs(6)).await;
    let (requests, seconds) = (&proxy.requests()[before..], began.elapsed().as_secs() as usize);
    let flushes = requests.iter().filter(|(request, _)| request.starts_with("PUT")).count();
    assert!(flushes <= seconds / 2 + 2 && requests.len() <= flushes + 3, "{requests:?}");

    let ids = [&new, &other].map(|feed| feed.saved()["feed"]["id"].as_str().unwrap().to_owned());
    log.redo(&["verify"]).await.assert_refused(&["several logs", &ids[0], &ids[1]]);
    for (id, key) in ids.iter().zip(["a", "b"]) {
        let lines = json_lines(&log.redo(&["dump", "-c", id]).await.assert_code(0).stdout);
        assert_eq!(Vec::from_iter(lines.iter().filter_map(|line| line["key"].as_str())), [key]);
    }
}
