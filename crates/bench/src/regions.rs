//! Very many regions of a simulated source: idle, and losing their store.

use std::path::{Path, PathBuf};
use std::time::Duration;

use spanfeed_testkit::{Cluster, DEADLINE, Feed, sim};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use crate::changes::Changes;
use crate::report::{Figure, Line};
use crate::usage::{cpu_seconds, peak_mib};

const IDLE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(20);
const REGIONS_PER_STORE: usize = 10_000;

pub struct Subscribed {
    pub feed: Feed,
    source: Cluster,
    /// From the start of the process until every region had been scanned.
    pub seconds: f64,
}

pub async fn idle(binary: PathBuf) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut bounds = [3.0, 150.0];
    for (label, regions) in [("100,000", 100_000), ("1,000,000", 1_000_000)] {
        let Subscribed { feed, source, seconds } = Subscribed::to(&binary, regions).await;
        feed.catch_up(&source).await;
        let before = cpu_seconds(feed.process());
        sleep(IDLE).await;
        let share = 100.0 * (cpu_seconds(feed.process()) - before) / IDLE.as_secs_f64();
        // A feed that had stopped would cost even less.
        feed.catch_up(&source).await;
        let figures = vec![
            Figure::new("seconds to subscribe", seconds, 1),
            Figure::new("% of a core", share, 1).at_most(bounds[0]),
            Figure::new("peak MiB", peak_mib(feed.process()), 0).at_most(bounds[1]),
        ];
        lines.push(Line { label, figures });
        bounds = bounds.map(|bound| 10.0 * bound);
    }
    lines
}

pub async fn store_dies(binary: PathBuf) -> Vec<Figure> {
    let Subscribed { feed, source, .. } = Subscribed::to(&binary, 3 * REGIONS_PER_STORE).await;
    feed.catch_up(&source).await;
    let sim = source.sim();
    let scans = feed.metric("scans_total").await;
    let dead = sim.store_ids()[0];
    let changes = Changes::new(3000, 100);
    let keys = changes.all().map(|n| changes.nth(n).0);
    let orphans =
        Vec::from_iter(keys.filter(|key| sim.region_of(sim::DEFAULT, key).leader == dead));
    let first = sim.region_of(sim::DEFAULT, "").id;
    let regions = block_in_place(|| sim.regions()).into_iter().skip_while(|it| it.id != first);
    let lost = regions.take(3 * REGIONS_PER_STORE).filter(|it| it.leader == dead).count();

    sim.kill_store(dead);
    let killed = Instant::now();
    // The simulator holds all of a store's elections at once.
    while orphans.iter().any(|key| [0, dead].contains(&sim.region_of(sim::DEFAULT, key).leader)) {
        assert!(killed.elapsed() < DEADLINE, "no leaders were elected");
        sleep(POLL).await;
    }
    let elected = Instant::now();
    changes.write(sim, changes.all());
    reach(&feed, "scans_total", scans + lost as f64).await;
    reach(&feed, "changes_sent_total", changes.count as f64).await;
    let seconds = elected.elapsed().as_secs_f64();
    feed.catch_up(&source).await;
    vec![
        Figure::new("regions lost", lost as f64, 0),
        Figure::new("seconds from the new leaders", seconds, 2).at_most(2.0),
    ]
}

impl Subscribed {
    pub async fn to(binary: &Path, regions: usize) -> Self {
        let source = Cluster::simulated(sim::Config { regions, ..Default::default() }).await;
        let mut feed = Feed::new(binary, &source, "blackhole://");
        let began = Instant::now();
        feed.start().await;
        reach(&feed, "scans_total", regions as f64).await;
        Self { feed, source, seconds: began.elapsed().as_secs_f64() }
    }
}

/// Waits for as long as the metric grows.
async fn reach(feed: &Feed, metric: &str, least: f64) {
    let mut seen = 0.0;
    let mut since = Instant::now();
    while seen < least {
        sleep(POLL).await;
        let value = feed.metric(metric).await;
        if value > seen {
            seen = value;
            since = Instant::now();
        }
        assert!(since.elapsed() < DEADLINE, "{metric} stands at {seen} of {least}");
    }
}
