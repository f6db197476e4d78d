//! Scans that are silent.

use std::time::Duration;

use spanfeed_testkit::sim::{Config, DEFAULT};
use spanfeed_testkit::{Cluster, until};

use crate::common::*;

#[tokio::test]
async fn a_scan_that_is_silent_for_long_is_logged_and_runs_to_its_end_once() {
    let config = Config { stores: 1, split_keys: vec!["m".into()], ..Config::default() };
    let (source, target) = tokio::join!(Cluster::simulated(config), cluster());
    source.sim().batch_put(DEFAULT, [("a", "1"), ("z", "1")]);
    source.sim().pause_scans(true);
    let feed = started(feed(&source, &target).args(&["--copy"])).await;
    until("both scans", || async { source.sim().stats().unfinished_scans == 2 }).await;
    let_pass(&source, Duration::from_secs(30)).await;
    let scans_of = |key: &str| {
        let region = source.sim().region_of(DEFAULT, key).id;
        source.sim().registrations().iter().filter(|asked| asked.region == region).count()
    };
    assert_eq!([scans_of("a"), scans_of("z")], [1, 1]);
    feed.process().wait_for_output("still waiting for a silent scan").await;

    source.sim().pause_scans(false);
    wait_for_listing(target.client(), "a=1 z=1").await;
    assert_eq!([scans_of("a"), scans_of("z")], [1, 1]);
    assert_eq!(source.sim().stats().streams_opened, 1);
}
