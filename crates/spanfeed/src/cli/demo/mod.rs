//! `spanfeed demo`: a feed between two simulated clusters, under faults.

mod node;
mod tables;

use std::time::Duration;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_sim::{Cluster, Config, DEFAULT, Etcd};
use tokio::time::{Instant, interval};
use tokio_util::sync::CancellationToken;

use self::node::Node;
use crate::cli::terminal::say;
use crate::cli::{logging, playground, signals};

const FEED: &str = "demo";
const KEYS: u32 = 20_000;
const TICK: Duration = Duration::from_millis(10);
const WRITES_PER_TICK: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// How long the workload and the faults last
    #[arg(long = "for", value_name = "DURATION", default_value = "20s", value_parser = spanfeed_core::parse_duration)]
    duration: Duration,
    /// Decides the workload and the faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Serve the console here, in raw mode [default: a free port of 127.0.0.1]
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:0",
        hide_default_value = true
    )]
    addr: String,
    /// With table, it shows the rows and DDL of a simulated TiDB instead
    #[arg(long, value_parser = ["raw", "table"], ignore_case = true, default_value = "raw")]
    mode: String,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "error")]
    log_level: logging::Level,
}

pub async fn execute(args: Args) -> Result<i32> {
    logging::start(args.log_level);
    let stop = signals::stop_token();
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    if args.mode.eq_ignore_ascii_case("table") {
        return tables::execute(args.duration, seed, &stop).await;
    }
    let split_keys = (1..8).map(|eighth| key(eighth * KEYS / 8).into_bytes()).collect();
    let config = Config { seed, split_keys, ..Config::default() };
    let etcd = Etcd::start()
        .map_err(|error| Error::invalid(format!("cannot start a simulated etcd: {error}")))?;
    let etcd_url = format!("http://{}", etcd.addr);
    let source =
        playground::start(Config { etcd: Some(etcd_url.clone()), ..config.clone() }).await?;
    let target = playground::start(Config { seed: !seed, ..config }).await?;
    source
        .batch_put(DEFAULT, (0..KEYS / 2).map(|number| (key(number * 2), "there before the feed")));
    say(format_args!(
        "Both clusters are simulated, in this process; the feed between them is the real one (seed {seed})."
    ));
    say(format_args!("  source PD: {}\n  target PD: {}", source.pd(), target.pd()));

    let script = async |node: &Node| {
        node.create(FEED, format!("tikv://{}", target.pd())).await?;
        say(format_args!(
            "  console:   http://{}/ (it ends with the demo; --for 10m gives you longer)",
            node.address
        ));
        say(format_args!(
            "Copying {} keys, then writing for {} while regions split, merge and move, and stores and PD fail.",
            KEYS / 2,
            humantime::format_duration(args.duration)
        ));
        source.set_chaos(true);
        target.set_chaos(true);
        let writes = write_for(&source, args.duration, seed, &stop).await;
        source.set_chaos(false);
        target.set_chaos(false);
        say(format_args!(
            "Made {writes} writes. Waiting for the checkpoint to pass the last of them."
        ));
        node.catch_up(FEED, Ts(source.now())).await
    };
    Node::run(&source.pd(), &etcd_url, &args.addr, script).await?;

    let written = source.dump(DEFAULT);
    let replicated = target.dump(DEFAULT);
    let same = |key| match (written.get(key), replicated.get(key)) {
        (Some(ours), Some(theirs)) => {
            ours.value == theirs.value
                && ours.expires_at.unwrap_or(0).abs_diff(theirs.expires_at.unwrap_or(0)) <= 15
        }
        _ => false,
    };
    let different = written
        .keys()
        .chain(replicated.keys().filter(|key| !written.contains_key(*key)))
        .filter(|key| !same(*key))
        .count();
    match different {
        0 => say(format_args!("The clusters are equal: {} keys.", written.len())),
        _ => say(format_args!("The clusters differ in {different} keys.")),
    }
    Ok(i32::from(different > 0))
}

fn key(number: u32) -> String {
    format!("user/{number:05}")
}

async fn write_for(
    cluster: &Cluster,
    duration: Duration,
    seed: u64,
    stop: &CancellationToken,
) -> usize {
    let started = Instant::now();
    let mut ticks = interval(TICK);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut writes = 0;
    while started.elapsed() < duration && !stop.is_cancelled() {
        ticks.tick().await;
        for write in writes..writes + WRITES_PER_TICK {
            let key = key(random.u32(..KEYS));
            let value = format!("write {write}");
            match random.u8(..10) {
                0 => cluster.delete(DEFAULT, key),
                1 => cluster.put_with_ttl(DEFAULT, key, value, 30 * 86_400),
                _ => cluster.put(DEFAULT, key, value),
            };
        }
        writes += WRITES_PER_TICK;
    }
    writes
}
