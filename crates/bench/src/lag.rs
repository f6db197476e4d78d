//! The time from a write's acknowledgement until it can be read downstream, through the public
//! protocol alone, so that the clusters may be real ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use spanfeed_testkit::{Capture, Client, Cluster, DEADLINE, Options, ts_of_ms};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until};

use crate::changes::Changes;
use crate::contest::{self, Contest, Measure};
use crate::report::{Figure, Line};
use crate::sink::{Source, Topic};
use crate::subscriber::{Subscriber, rows};
use crate::throughput::SETTLED_MS;
use crate::usage::cpu_seconds;

const FEED: &str = "measured";
pub const WRITES_PER_SECOND: usize = 2000;
/// The first writes open connections and warm the broker, and are left out.
const WARM_UP: usize = 2 * WRITES_PER_SECOND;
const COUNT: usize = WARM_UP + 15 * WRITES_PER_SECOND;
/// A source that cannot take the rate shows as a lower rate, and not as an endless queue.
const IN_FLIGHT_MAX: usize = 512;
/// Reading every key again and again would load the target more than the feed does.
const WRITES_PER_PROBE: usize = 37;
const PROBE_PAUSE: Duration = Duration::from_millis(1);
/// What an ordered feed takes off a raw resolved ts.
const MARGIN_MS: u64 = 3000;
const PREFIX_BYTES: usize = 4;

/// When a write was acknowledged, and, if it was probed, when the target showed it.
type Times = (Instant, Option<Instant>);

/// A feed that has caught up with a new source.
struct Rig {
    capture: Capture,
    source: Source,
    changes: Changes,
}

struct Load {
    times: Vec<Times>,
    writes_per_second: f64,
    cores: f64,
}

pub async fn tikv(contest: &Contest, value_bytes: usize) -> Vec<Line> {
    let run = async |program: &Path| {
        let (rig, target) = Rig::into_tikv(program, value_bytes, &[]).await;
        let load = rig.offer(Some(target.client())).await;
        rig.check(&target).await;
        let lags = load.times.iter().filter_map(|&(acknowledged, seen)| Some(seen? - acknowledged));
        let [median, p99] = percentiles_ms(lags.collect(), [50, 99]);
        vec![median, p99, load.cores, load.writes_per_second]
    };
    let (ours, theirs) = contest.hold(run).await;
    let target = |ratio| (value_bytes <= 100).then_some(ratio);
    let measures = [
        Measure::less("median ms", 1, target(500.0)),
        Measure::less("P99 ms", 1, target(100.0)),
        Measure::less("cores", 3, target(2.0)),
        Measure::context("writes a second", 0),
    ];
    contest::compare(&measures, &ours, &theirs)
}

pub async fn kafka(binary: PathBuf, value_bytes: usize) -> Vec<Figure> {
    let changes = Changes::new(COUNT, value_bytes);
    let topic = Topic::create().await;
    let rig = Rig::start(&binary, changes, &topic.uri(), &["--delivery", "eager"]).await;
    let arrivals = spawn_blocking(move || topic.receive(changes));
    let load = rig.offer(None).await;
    let arrivals = arrivals.await.expect("the topic is as it should be");
    let lags = arrivals[WARM_UP..].iter().zip(&load.times).map(|(&seen, times)| seen - times.0);
    let [median, p99] = percentiles_ms(lags.collect(), [50, 99]);
    vec![
        Figure::new("writes a second", load.writes_per_second, 0)
            .at_least((WRITES_PER_SECOND * 98 / 100) as f64),
        Figure::new("median ms", median, 1).at_most(20.0),
        Figure::new("P99 ms", p99, 1),
        Figure::new("cores", load.cores, 2),
    ]
}

/// From the moment that a subscriber of our own gets a resolved ts, until the target shows the last
/// change that it sets free.
pub async fn ordered(binary: PathBuf) -> Vec<Figure> {
    let (rig, target) = Rig::into_tikv(&binary, 100, &["--delivery", "ordered"]).await;
    // A new cluster splits off its keyspaces in its first seconds, and our subscriber follows no split.
    rig.capture.catch_up(FEED).await;
    let start_ts = rig.source.cluster.now().await - ts_of_ms(SETTLED_MS);
    let mut stream = Subscriber::new(&rig.source.cluster, start_ts).await.open().await;
    let observe = async {
        let mut waiting = BTreeMap::new();
        let mut freed = 0;
        let mut lags = Vec::new();
        while freed < COUNT {
            let message = stream.message().await.unwrap().expect("the stream lasts");
            let heard = Instant::now();
            for row in rows(&message).filter(|row| !row.key.is_empty()) {
                let value = (!row.value.is_empty()).then(|| row.value.to_vec());
                waiting.insert((row.commit_ts, row.key[PREFIX_BYTES..].to_vec()), value);
            }
            let Some(marks) = message.resolved_ts else { continue };
            let later =
                waiting.split_off(&(marks.ts.saturating_sub(ts_of_ms(MARGIN_MS)) + 1, Vec::new()));
            let due = std::mem::replace(&mut waiting, later);
            freed += due.len();
            if let Some(((_, key), value)) = due.last_key_value() {
                lags.push(arrival(target.client(), key, value, heard).await - heard);
            }
        }
        lags
    };
    let (_, lags) = tokio::join!(rig.offer(None), observe);
    rig.check(&target).await;
    let [median, most] = percentiles_ms(lags, [50, 100]);
    vec![
        Figure::new("median ms", median, 1).at_most(50.0),
        Figure::new("most ms", most, 1).at_most(50.0),
    ]
}

impl Rig {
    async fn start(program: &Path, changes: Changes, sink_uri: &str, extra: &[&str]) -> Self {
        let source = Source::start().await;
        let capture = Capture::start(program, source.cluster.pd()).await;
        let start_ts = source.cluster.now().await - ts_of_ms(SETTLED_MS);
        capture.create(FEED, sink_uri, start_ts, extra).await;
        capture.wait_for_checkpoint(FEED, start_ts + 1).await;
        Self { capture, source, changes }
    }

    async fn into_tikv(program: &Path, value_bytes: usize, extra: &[&str]) -> (Self, Cluster) {
        let changes = Changes::new(COUNT, value_bytes);
        let target = Cluster::start(Options::default()).await;
        changes.plant_doomed(&target).await;
        (Self::start(program, changes, &target.uri(), extra).await, target)
    }

    async fn offer(&self, target: Option<&Client>) -> Load {
        let source = self.source.cluster.client();
        let process = &self.capture.process;
        write(source, None, self.changes, 0..WARM_UP).await.join_all().await;
        let began = Instant::now();
        let cpu = cpu_seconds(process);
        let writes = write(source, target, self.changes, WARM_UP..COUNT).await;
        let cores = (cpu_seconds(process) - cpu) / began.elapsed().as_secs_f64();
        let mut times = writes.join_all().await;
        times.sort_unstable();
        let times = Vec::from_iter(times.into_iter().map(|(_, times)| times));
        let ended = times.iter().map(|times| times.0).max().unwrap_or(began);
        Load { writes_per_second: times.len() as f64 / (ended - began).as_secs_f64(), cores, times }
    }

    async fn check(&self, target: &Cluster) {
        self.capture.catch_up(FEED).await;
        self.changes.assert_left(target.client().scan().await);
    }
}

pub fn percentiles_ms<const N: usize>(mut lags: Vec<Duration>, percents: [usize; N]) -> [f64; N] {
    lags.sort_unstable();
    percents.map(|percent| lags[(lags.len() - 1) * percent / 100].as_secs_f64() * 1000.0)
}

/// Each write starts at its own time, whether or not the earlier ones have ended. Returns once the last has started.
async fn write(
    source: &Client,
    target: Option<&Client>,
    changes: Changes,
    which: Range<usize>,
) -> JoinSet<(usize, Times)> {
    let began = Instant::now();
    let slots = Arc::new(Semaphore::new(IN_FLIGHT_MAX));
    let mut writes = JoinSet::new();
    for (n, turn) in which.zip(0..) {
        sleep_until(began + Duration::from_secs(1) * turn / WRITES_PER_SECOND as u32).await;
        let slot = slots.clone().acquire_owned().await.expect("it is never closed");
        let source = source.clone();
        let probed = target.filter(|_| n % WRITES_PER_PROBE == 0).cloned();
        writes.spawn(async move {
            let (key, value) = changes.nth(n);
            match &value {
                Some(value) => source.put(key, value).await,
                None => source.delete(key).await,
            };
            let acknowledged = Instant::now();
            drop(slot);
            let Some(target) = probed else { return (n, (acknowledged, None)) };
            (n, (acknowledged, Some(arrival(&target, &key, &value, acknowledged).await)))
        });
    }
    writes
}

async fn arrival(target: &Client, key: &[u8], value: &Option<Vec<u8>>, since: Instant) -> Instant {
    while target.get(key).await != *value {
        assert!(since.elapsed() < DEADLINE, "{} never arrived", key.escape_ascii());
        // Reading less often as the wait grows keeps a slow target from being swamped.
        let waited = since.elapsed();
        let is_long = since.elapsed() > Duration::from_millis(200);
        sleep(if is_long { Duration::from_millis(200) } else { PROBE_PAUSE.max(waited / 10) })
            .await;
    }
    Instant::now()
}
