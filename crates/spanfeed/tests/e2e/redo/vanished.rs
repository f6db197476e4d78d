//! A log that is no longer where its feed left it.

use std::fs;

use spanfeed_testkit::Nodes;

use super::*;

const GONE: &str = "is gone";

impl Log {
    fn move_folder(&self, from: &str, to: &str) {
        fs::rename(self.dir.path().join(from), self.dir.path().join(to)).unwrap();
    }
}

async fn catch_up_and_stop(feed: &mut Feed, source: &Cluster, flags: &[&str]) {
    feed.start_with(flags).await;
    feed.catch_up(source).await;
    feed.stop().await;
}

#[tokio::test]
async fn an_archive_stops_until_its_log_is_back_also_if_it_was_stored_without_pins() {
    let (source, log) = (Cluster::simulated(quick()).await, Log::local(""));
    source.client().put("a", "1").await;
    let mut feed = log.archive(&source);
    catch_up_and_stop(&mut feed, &source, &[]).await;

    log.move_folder("log", "away");
    source.client().put("b", "2").await;
    let until = format!("--target-ts={}", source.now().await);
    feed.run(&[&until]).await.assert_refused(&[GONE, "--copy"]);
    fs::remove_file(feed.data_dir().join("pins.json")).unwrap();
    feed.run(&[&until]).await.assert_refused(&[GONE, "--copy"]);

    log.move_folder("away", "log");
    catch_up_and_stop(&mut feed, &source, &[]).await;
    log.assert_restores(&Contents::read(source.client()).await).await;
}

#[tokio::test]
async fn a_feed_with_a_sink_may_gain_a_log_or_change_its_storage_but_not_lose_it() {
    let source = Cluster::simulated(quick()).await;
    let [first, second] = [Log::local(""), Log::local("")];
    let mut feed = Feed::new(BINARY, &source, "blackhole://").args(&["--copy"]);
    catch_up_and_stop(&mut feed, &source, &[]).await;
    catch_up_and_stop(&mut feed, &source, &[&first.flag()]).await;

    first.move_folder("log", "away");
    let until = format!("--target-ts={}", source.now().await);
    feed.run(&[&first.flag(), &until]).await.assert_refused(&[GONE, "other storage"]);
    catch_up_and_stop(&mut feed, &source, &[&second.flag()]).await;
    second.redo(&["verify"]).await.assert_code(0);
}

#[tokio::test]
async fn a_clusters_feed_stops_on_a_node_that_does_not_see_its_folder() {
    let (mut nodes, log) = (Nodes::simulated(BINARY, quick()).await, Log::local(""));
    nodes.start(1).await;
    nodes.create("feed", "blackhole://", &[&log.flag()]).await;
    nodes.catch_up("feed").await;
    nodes.changefeed("pause", "feed", &[]).await;
    nodes.wait_for_spans("feed", "stop", <[_]>::is_empty).await;

    log.move_folder("log", "away");
    let resumed_at = nodes.source.now().await;
    nodes.changefeed("resume", "feed", &[]).await;
    until("the feed to stop or go on", || async {
        let has_error = nodes.detail("feed").await["state"] == "error";
        has_error || nodes.checkpoint("feed").await > resumed_at
    })
    .await;
    let detail = nodes.detail("feed").await;
    assert!(detail["error"].to_string().contains(GONE), "{detail}");
    log.redo(&["meta"]).await.assert_refused(&["holds no redo log"]);
}
