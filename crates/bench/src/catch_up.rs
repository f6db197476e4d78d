//! What an old backlog costs, beside the peer and the limit. The clusters may be real ones.

use std::path::Path;
use std::sync::Arc;

use spanfeed_testkit::{Capture, Cluster, Options, eventually, ts_of_ms, until};
use tokio::task::block_in_place;
use tokio::time::Instant;

use crate::changes::Changes;
use crate::contest::{self, Contest, Measure, Scores};
use crate::report::Line;
use crate::sink::{Kind, Source, Topic};
use crate::subscriber::Subscriber;
use crate::throughput::{SETTLED_MS, thousands};
use crate::usage::{cpu_seconds, idle_seconds, peak_mib};

const FEED: &str = "measured";
const REGIONS: usize = 8;
/// The target has the backlog once it has this many changes from all over it.
const PROBES: usize = 500;
const SENT: &str = "tikv_cdc_sink_total_rows_count";

struct Backlog {
    source: Source,
    changes: Changes,
    /// It lies between these.
    start_ts: u64,
    end_ts: u64,
}

pub async fn row(contest: &Contest, kind: Kind, value_bytes: usize) -> Vec<Line> {
    let is_small = value_bytes <= 100;
    let backlog =
        Backlog::write(Changes::new(if is_small { 1_000_000 } else { 500_000 }, value_bytes)).await;
    let (ours, theirs) = contest.hold(async |program| backlog.drain(program, kind).await).await;
    let rate = |target| Measure::more("changes a CPU-second", 0, target);
    let peak = |target| Measure::less("peak MiB", 0, target);
    let cheaper = if is_small { 15.0 } else { 8.0 };
    let measures = match kind {
        Kind::Tikv => vec![
            rate(Some(cheaper)),
            peak(Some(10.0)),
            Measure::less("seconds", 1, 3.0),
            Measure::context("% of the machine busy", 0),
            Measure::context("of that, % for the program", 0),
        ],
        Kind::Kafka => vec![rate(Some(cheaper)), peak(Some(3.0))],
        Kind::Blackhole => vec![rate(None), peak(None)],
    };
    let mut lines = contest::compare(&measures, &ours, &theirs);
    if kind == Kind::Blackhole {
        let limit = Measure::more("the rate, beside the limit", 0, 0.5);
        lines.push(limit.compare(contest::column(&ours, 0), backlog.limit(contest.runs).await));
    }
    lines
}

impl Backlog {
    async fn write(changes: Changes) -> Self {
        let source = Source::start().await;
        cut(&source.cluster).await;
        let start_ts = source.cluster.now().await - ts_of_ms(SETTLED_MS);
        changes.send(source.cluster.client()).await;
        let end_ts = source.cluster.now().await;
        let aged = || async { source.cluster.now().await > end_ts + ts_of_ms(SETTLED_MS) };
        until("the backlog to age", aged).await;
        Self { source, changes, start_ts, end_ts }
    }

    /// With a server and a sink of its own.
    async fn drain(&self, program: &Path, kind: Kind) -> Scores {
        let Self { changes, .. } = *self;
        let capture = Capture::start(program, self.source.cluster.pd()).await;
        let begin = async |uri: &str| {
            let before = cpu_seconds(&capture.process);
            capture.create(FEED, uri, self.start_ts, &[]).await;
            before
        };
        let end = async |before: f64| {
            capture.wait_for_checkpoint(FEED, self.end_ts).await;
            let cpu = cpu_seconds(&capture.process) - before;
            vec![thousands(changes.count as f64 / cpu), peak_mib(&capture.process)]
        };
        match kind {
            Kind::Tikv => {
                let target = Cluster::start(Options::default()).await;
                cut(&target).await;
                changes.plant_doomed(&target).await;
                let before = begin(&target.uri()).await;
                let began = Instant::now();
                let idle = idle_seconds();
                for (key, value) in
                    changes.all().rev().step_by(changes.count / PROBES).map(|n| changes.nth(n))
                {
                    until("the backlog to arrive", || async {
                        target.client().get(key).await == value
                    })
                    .await;
                }
                let seconds = began.elapsed().as_secs_f64();
                let all =
                    seconds * std::thread::available_parallelism().map_or(1, usize::from) as f64;
                let busy = all - (idle_seconds() - idle);
                let own = cpu_seconds(&capture.process) - before;
                let mut scores = end(before).await;
                capture.leave(FEED).await;
                changes.assert_left(target.client().scan().await);
                scores.extend([seconds, 100.0 * busy / all, 100.0 * own / busy]);
                scores
            }
            Kind::Kafka => {
                let topic = Topic::create().await;
                let scores = end(begin(&topic.uri()).await).await;
                capture.leave(FEED).await;
                block_in_place(|| topic.receive(changes));
                scores
            }
            Kind::Blackhole => {
                let scores = end(begin("blackhole://").await).await;
                // A blackhole keeps nothing, so the feed's own count is all there is to check.
                eventually("every change to be counted", || async {
                    let sent = capture.metric(SENT).await;
                    if sent >= changes.count as f64 { Ok(()) } else { Err(sent) }
                })
                .await;
                capture.leave(FEED).await;
                scores
            }
        }
    }

    async fn limit(&self, runs: usize) -> Vec<f64> {
        let subscriber = Arc::new(Subscriber::new(&self.source.cluster, self.start_ts).await);
        let mut rates = Vec::new();
        for _ in 0..runs {
            let cpu = subscriber.time_scans(self.changes.count).await;
            rates.push(thousands(self.changes.count as f64 / cpu));
        }
        rates
    }
}

/// Evenly, for random keys.
async fn cut(cluster: &Cluster) {
    for region in 1..REGIONS {
        cluster.split([(region * 256 / REGIONS) as u8]).await;
    }
}
