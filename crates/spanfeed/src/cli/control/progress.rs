//! `cli changefeed statistics` and `wait`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use spanfeed_api::FeedInfo;
use spanfeed_core::Ts;
use spanfeed_feed::When;
use spanfeed_node::admin::{Admin, Result};
use tokio::time::{Instant, sleep};

use super::cluster::Cluster;
use super::dialog::{print, refusal};
use super::feed_id::Id;
use crate::cli::{signals, terminal};

#[derive(clap::Args)]
pub struct StatisticsArgs {
    #[command(flatten)]
    feed: Id,
    /// The time between reports
    #[arg(short = 'I', long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    interval: u32,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    #[command(flatten)]
    feed: Id,
    /// Wait for this instead: a ts, a date and time, or an offset such as -10m
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    ts: Option<When>,
    /// Fail after this long, such as 90s [default: never]
    #[arg(long, value_name = "DURATION", value_parser = spanfeed_core::parse_duration)]
    timeout: Option<Duration>,
}

#[derive(Serialize)]
struct Statistics {
    /// Changes a second.
    ops: u64,
    count: u64,
    sink_gap: String,
    replication_gap: String,
}

pub(super) async fn statistics(cluster: &Cluster, args: StatisticsArgs) -> Result<()> {
    let id = &args.feed.qualified();
    let stop = signals::stop_token();
    let counts =
        |feed: &FeedInfo| BTreeMap::from_iter(feed.spans.iter().map(|span| (span.id, span.count)));
    let report = async {
        let mut last = counts(cluster.overview().await?.feed(id)?);
        let mut count: u64 = last.values().sum();
        let mut since = Instant::now();
        loop {
            sleep(Duration::from_secs(args.interval.into())).await;
            let overview = cluster.overview().await?;
            let now = cluster.admin.pd().now().await?;
            let feed = overview.feed(id)?;
            // A span that moves counts from zero again, under a new id.
            let gain = |(span, count): (&u64, &u64)| {
                count.saturating_sub(last.get(span).copied().unwrap_or(0))
            };
            let gained: u64 = counts(feed).iter().map(gain).sum();
            let gap = |ts: Ts| format!("{}ms", ts.since(Ts(feed.checkpoint)).as_millis());
            let ops = (gained as f64 / since.elapsed().as_secs_f64()).ceil() as u64;
            count += gained;
            last = counts(feed);
            since = Instant::now();
            print(&Statistics {
                ops,
                count,
                sink_gap: gap(Ts(feed.resolved)),
                replication_gap: gap(now),
            });
        }
    };
    stop.run_until_cancelled(report).await.unwrap_or_else(|| Err(refusal("context canceled")))
}

pub async fn wait(admin: &Admin, args: WaitArgs) -> Result<()> {
    let id = &args.feed.qualified();
    let now = admin.pd().now().await?;
    let ts = args.ts.and_then(|when| when.resolve(now)).unwrap_or(now);
    admin.wait(id, ts, args.timeout).await?;
    terminal::say(format_args!("The checkpoint of {id} has passed {}", ts.described()));
    Ok(())
}
