//! The time from a write's acknowledgement until it can be read downstream, through the public
//! protocol alone, so that the clusters may be real ones.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use spanfeed_testkit::{Client, Cluster, DEADLINE, Feed, Options};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until};

use crate::changes::Changes;
use crate::report::Figure;
use crate::sink::Topic;
use crate::usage::cpu_seconds;

const WRITES_PER_SECOND: usize = 2000;
/// The first writes open connections and warm the broker, and are left out.
const WARM_UP: usize = 2 * WRITES_PER_SECOND;
const COUNT: usize = WARM_UP + 10 * WRITES_PER_SECOND;
/// A source that cannot take the rate shows as a lower rate, and not as an endless queue.
const IN_FLIGHT_MAX: usize = 512;
/// Reading every key again and again would load the target more than the feed does.
const WRITES_PER_PROBE: usize = 10;
const PROBE_PAUSE: Duration = Duration::from_millis(1);

/// When a write was acknowledged, and, if it was probed, when the target showed it.
type Times = (Instant, Option<Instant>);

struct Load {
    times: Vec<Times>,
    writes_per_second: f64,
    cores: f64,
}

pub async fn tikv(binary: PathBuf, value_bytes: usize) -> Vec<Figure> {
    let changes = Changes::new(COUNT, value_bytes);
    let (source, target) =
        tokio::join!(Cluster::start(Options::default()), Cluster::start(Options::default()));
    changes.plant_doomed(&target).await;
    let mut feed = Feed::new(binary, &source, &target.uri());
    let load = Load::offer(&mut feed, &source, Some(target.client()), changes).await;
    feed.catch_up(&source).await;
    changes.assert_left(target.client().scan().await);
    let lags = load.times.iter().filter_map(|&(acknowledged, seen)| Some(seen? - acknowledged));
    load.figures(lags.collect(), 10.0, Some(50.0))
}

pub async fn kafka(binary: PathBuf, value_bytes: usize) -> Vec<Figure> {
    let changes = Changes::new(COUNT, value_bytes);
    let (source, topic) = tokio::join!(Cluster::start(Options::default()), Topic::create());
    let mut feed = Feed::new(binary, &source, &topic.uri()).args(&["--delivery", "eager"]);
    let arrivals = spawn_blocking(move || topic.receive(changes));
    let load = Load::offer(&mut feed, &source, None, changes).await;
    let arrivals = arrivals.await.expect("the topic is as it should be");
    let lags = arrivals[WARM_UP..].iter().zip(&load.times).map(|(&seen, times)| seen - times.0);
    load.figures(lags.collect(), 20.0, None)
}

impl Load {
    async fn offer(
        feed: &mut Feed,
        source: &Cluster,
        target: Option<&Client>,
        changes: Changes,
    ) -> Self {
        feed.start().await;
        feed.wait_for_metric("scans_total", 1.0).await;
        write(source.client(), target, changes, 0..WARM_UP).await;
        let (began, cpu) = (Instant::now(), cpu_seconds(feed.process()));
        let times = write(source.client(), target, changes, WARM_UP..COUNT).await;
        let cores = (cpu_seconds(feed.process()) - cpu) / began.elapsed().as_secs_f64();
        let ended = times.iter().map(|times| times.0).max().unwrap_or(began);
        Self { writes_per_second: times.len() as f64 / (ended - began).as_secs_f64(), cores, times }
    }

    fn figures(&self, mut lags: Vec<Duration>, median_ms: f64, p99_ms: Option<f64>) -> Vec<Figure> {
        lags.sort_unstable();
        let percentile = |percent: usize| lags[lags.len() * percent / 100].as_secs_f64() * 1000.0;
        vec![
            Figure::new("writes a second", self.writes_per_second, 0)
                .at_least((WRITES_PER_SECOND * 98 / 100) as f64),
            Figure::new("median ms", percentile(50), 1).at_most(median_ms),
            Figure::new("P99 ms", percentile(99), 1).at_most(p99_ms),
            Figure::new("cores", self.cores, 2),
        ]
    }
}

/// Each write starts at its own time, whether or not the earlier ones have ended.
async fn write(
    source: &Client,
    target: Option<&Client>,
    changes: Changes,
    which: Range<usize>,
) -> Vec<Times> {
    let (began, slots) = (Instant::now(), Arc::new(Semaphore::new(IN_FLIGHT_MAX)));
    let mut writes = JoinSet::new();
    for (n, turn) in which.zip(0..) {
        sleep_until(began + Duration::from_secs(1) * turn / WRITES_PER_SECOND as u32).await;
        let slot = slots.clone().acquire_owned().await.expect("it is never closed");
        let (source, probed) =
            (source.clone(), target.filter(|_| n % WRITES_PER_PROBE == 0).cloned());
        writes.spawn(async move {
            let (key, value) = changes.nth(n);
            match &value {
                Some(value) => source.put(key, value).await,
                None => source.delete(key).await,
            };
            let acknowledged = Instant::now();
            drop(slot);
            let Some(target) = probed else { return (n, (acknowledged, None)) };
            while target.get(key).await != value {
                assert!(acknowledged.elapsed() < DEADLINE, "change {n} never arrived");
                // Reading less often as the wait grows keeps a slow target from being swamped.
                sleep(PROBE_PAUSE.max(acknowledged.elapsed() / 10)).await;
            }
            (n, (acknowledged, Some(Instant::now())))
        });
    }
    let mut times = writes.join_all().await;
    times.sort_unstable();
    times.into_iter().map(|(_, times)| times).collect()
}
