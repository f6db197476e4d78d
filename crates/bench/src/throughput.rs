//! Speed, CPU and memory while a feed moves many changes, from a simulated source.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_testkit::{Cluster, DEADLINE, Feed, ms_of_ts, until};
use tokio::time::{Instant, sleep};

use crate::changes::Changes;
use crate::report::{Figure, MIB};
use crate::sink::{Kind, REGIONS, Sink, simulated};
use crate::usage::{cpu_seconds, peak_mib};

pub const DEFAULT_BUDGET_MIB: usize = 512;
pub const ALLOWANCE_MIB: usize = 64;
const BUDGETS_PER_BACKLOG: usize = 20;
/// The source's timestamp cache, its tick, and the feed's margin: younger changes wait in an ordered feed.
pub const SETTLED_MS: u64 = 7000;
const POLL: Duration = Duration::from_millis(50);

/// A slow target takes this many bytes a second for [`CRAWL`], or until live writes end, which fills
/// the budget. It then takes a tenth of the backlog a second, so that the row ends.
const CRAWL_BYTES: u64 = 4 * MIB as u64;
const CRAWL: Duration = Duration::from_secs(3);
const WRITE_LATENCY: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// Written before the feed starts, and found by its scans.
    Backlog,
    /// Written as fast as one thread can, once every region is subscribed.
    Live,
}

pub struct Run {
    source: Cluster,
    sink: Sink,
    pub feed: Feed,
    changes: Changes,
    began: Instant,
    last_ts: u64,
}

/// Enough changes for a CPU-second or more.
pub fn enough(value_bytes: usize) -> Changes {
    Changes::new(if value_bytes <= 100 { 2_000_000 } else { 500_000 }, value_bytes)
}

pub async fn live(binary: PathBuf, kind: Kind, value_bytes: usize) -> Vec<Figure> {
    let changes = enough(value_bytes);
    let run = Run::begin(binary, Traffic::Live, Sink::new(kind, changes).await, changes, &[]).await;
    let (seconds, cpu, peak) = run.finish().await;
    vec![
        Figure::new("changes a second", thousands(changes.count as f64 / seconds), 0),
        Figure::new("changes a CPU-second", thousands(changes.count as f64 / cpu), 0),
        within_budget(peak, DEFAULT_BUDGET_MIB),
    ]
}

pub async fn memory(
    binary: PathBuf,
    traffic: Traffic,
    kind: Kind,
    value_bytes: usize,
    budget_mib: usize,
) -> Vec<Figure> {
    let backlog = BUDGETS_PER_BACKLOG * budget_mib * MIB;
    let changes = Changes::totalling(backlog, value_bytes);
    let sink = Sink::new(kind, changes).await;
    let pace = |sink: &Sink, bytes_per_second| {
        if let Sink::Tikv(target) = sink {
            target.sim().slow_writes(WRITE_LATENCY, Some(bytes_per_second));
        }
    };
    pace(&sink, CRAWL_BYTES);
    let flags = ["--memory", &format!("{budget_mib}MiB")];
    let run = Run::begin(binary, traffic, sink, changes, &flags).await;
    if kind == Kind::Tikv {
        tokio::time::sleep_until(run.began + CRAWL).await;
        pace(&run.sink, backlog as u64 / 10);
    }
    let (_, cpu, peak) = run.finish().await;
    vec![
        Figure::new("backlog MiB", (backlog / MIB) as f64, 0),
        Figure::new("changes a CPU-second", thousands(changes.count as f64 / cpu), 0),
        within_budget(peak, budget_mib),
    ]
}

impl Run {
    /// Returns once the feed runs and every change is written.
    pub async fn begin(
        binary: PathBuf,
        traffic: Traffic,
        sink: Sink,
        changes: Changes,
        flags: &[&str],
    ) -> Self {
        let source = simulated(changes.txn).await;
        let mut feed = Feed::new(binary, &source, &sink.uri()).args(flags);
        feed = feed.args(&["--mode", if changes.txn { "txn" } else { "raw" }]);
        let (began, last_ts);
        match traffic {
            Traffic::Backlog => {
                last_ts = changes.write(source.sim(), changes.all());
                let settled = ms_of_ts(last_ts) + SETTLED_MS;
                let ordered = matches!(sink, Sink::Kafka(_) | Sink::Archive(_));
                until("the backlog to age", || async {
                    !ordered || ms_of_ts(source.now().await) > settled
                })
                .await;
                began = Instant::now();
                feed.start_with(&["--start-ts=-1h"]).await;
            }
            Traffic::Live => {
                feed.start().await;
                feed.wait_for_metric("scans_total", REGIONS as f64).await;
                began = Instant::now();
                last_ts = changes.write(source.sim(), changes.all());
            }
        }
        Self { source, sink, feed, changes, began, last_ts }
    }

    /// Returns the seconds until the sink took its last change, and the CPU-seconds and peak MiB of
    /// the process from its start until its checkpoint passed that change.
    pub async fn finish(self) -> (f64, f64, f64) {
        let mut sent = 0.0;
        let mut sent_at = Instant::now();
        loop {
            let latest = self.feed.metric("changes_sent_total").await;
            if latest > sent {
                sent = latest;
                sent_at = Instant::now();
            } else if self.feed.checkpoint().await >= self.last_ts {
                break;
            }
            assert!(sent_at.elapsed() < DEADLINE, "the feed has stalled after {sent} changes");
            // Each question costs the feed CPU, and after the last change only the checkpoint is awaited.
            sleep(if sent < self.changes.count as f64 { POLL } else { 5 * POLL }).await;
        }
        let cpu = cpu_seconds(self.feed.process());
        let peak = peak_mib(self.feed.process());
        self.sink.check(&self.feed, self.changes).await;
        drop(self.source);
        ((sent_at - self.began).as_secs_f64(), cpu, peak)
    }
}

pub fn within_budget(peak_mib: f64, budget_mib: usize) -> Figure {
    Figure::new("peak MiB", peak_mib, 0).at_most((budget_mib + ALLOWANCE_MIB) as f64)
}

/// Further digits would be noise.
pub fn thousands(value: f64) -> f64 {
    (value / 1000.0).floor() * 1000.0
}
