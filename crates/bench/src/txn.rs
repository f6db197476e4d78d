//! Transactional feeds: their cost beside raw ones, and one transaction far larger than memory.

use std::path::PathBuf;

use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::{DEADLINE, Feed};
use tokio::task::block_in_place;
use tokio::time::{Duration, Instant, sleep};

use crate::changes::Changes;
use crate::report::{Figure, MIB};
use crate::sink::{REGIONS, Sink, simulated};
use crate::throughput::{Run, Traffic, enough, thousands, within_budget};
use crate::usage::peak_mib;

const GIANT_BYTES: usize = 2048 * MIB;
const GIANT_BUDGET_MIB: usize = 256;
const KEYS_PER_PREWRITE: usize = 4096;

/// The same changes in both modes, into `blackhole://`.
pub async fn speed(binary: PathBuf, traffic: Traffic, value_bytes: usize) -> Vec<Figure> {
    let rate = async |txn| {
        let mut changes = enough(value_bytes);
        changes.txn = txn;
        let run = Run::begin(binary.clone(), traffic, Sink::Blackhole, changes, &[]).await;
        changes.count as f64 / run.finish().await.1
    };
    let raw = rate(false).await;
    let txn = rate(true).await;
    vec![
        Figure::new("raw changes a CPU-second", thousands(raw), 0),
        Figure::new("txn changes a CPU-second", thousands(txn), 0),
        Figure::new("ratio", txn / raw, 2).at_least(0.5),
    ]
}

/// Its prewrites arrive live, and it goes whole into a TiKV target.
pub async fn giant(binary: PathBuf) -> Vec<Figure> {
    let changes = Changes::totalling(GIANT_BYTES, 1024);
    let (source, target) = tokio::join!(simulated(true), simulated(true));
    let mut feed = Feed::new(binary, &source, &target.uri());
    feed.start_with(&["--mode=txn", &format!("--memory={GIANT_BUDGET_MIB}MiB")]).await;
    feed.wait_for_metric("scans_total", REGIONS as f64).await;

    let began = Instant::now();
    let mut txn = source.sim().begin(DEFAULT);
    for first in changes.all().step_by(KEYS_PER_PREWRITE) {
        // A client that outruns the feed makes the store drop it, and then the rows come by a scan.
        while feed.metric("rows_total").await < first.saturating_sub(8 * KEYS_PER_PREWRITE) as f64 {
            sleep(Duration::from_millis(5)).await;
        }
        let part = (first..changes.count.min(first + KEYS_PER_PREWRITE)).map(|n| changes.nth(n));
        let (puts, deletes): (Vec<_>, Vec<_>) = part.partition(|(_, value)| value.is_some());
        txn.put_all(puts.into_iter().map(|(key, value)| (key, value.unwrap_or_default())));
        deletes.iter().for_each(|(key, _)| _ = txn.delete(key));
    }
    let commit_ts = block_in_place(|| txn.commit());
    while feed.checkpoint().await < commit_ts {
        assert!(began.elapsed() < 5 * DEADLINE, "the transaction never arrived");
        sleep(Duration::from_millis(250)).await;
    }
    let seconds = began.elapsed();
    let peak = peak_mib(feed.process());
    let now = target.now().await;
    block_in_place(|| changes.assert_left(target.sim().snapshot(DEFAULT, now)));
    vec![
        Figure::new("keys", changes.count as f64, 0),
        Figure::new("seconds", seconds.as_secs_f64(), 0),
        within_budget(peak, GIANT_BUDGET_MIB),
    ]
}
