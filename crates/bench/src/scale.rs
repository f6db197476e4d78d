//! How the time grows with ten times the work, on simulated clusters.

use std::path::PathBuf;

use crate::changes::Changes;
use crate::cluster::ManyFeeds;
use crate::regions::Subscribed;
use crate::report::Figure;
use crate::sink::{Kind, Sink};
use crate::table::ManyTables;
use crate::throughput::{DEFAULT_BUDGET_MIB, Run, Traffic, within_budget};
use crate::usage::peak_mib;

#[derive(Clone, Copy)]
pub enum Work {
    /// Changes, until a TiKV target has them.
    Backlog,
    /// Until all are subscribed to.
    Regions,
    /// From the first one's creation until all have moved their checkpoints.
    Feeds,
    /// Until the regions of all are subscribed to.
    Tables,
}

pub async fn row(binary: PathBuf, work: Work, most: usize) -> Vec<Figure> {
    let run = async |count| match work {
        Work::Backlog => {
            let changes = Changes::new(count, 100);
            let sink = Sink::new(Kind::Tikv, changes).await;
            let (seconds, _, peak) =
                Run::begin(binary.clone(), Traffic::Backlog, sink, changes, &[])
                    .await
                    .finish()
                    .await;
            (seconds, peak)
        }
        Work::Regions => {
            let regions = Subscribed::to(&binary, count).await;
            (regions.seconds, peak_mib(regions.feed.process()))
        }
        Work::Feeds => {
            let feeds = ManyFeeds::start(binary.clone(), Kind::Tikv, count).await;
            (feeds.seconds, peak_mib(feeds.nodes[0].process()))
        }
        Work::Tables => {
            let tables = ManyTables::start(binary.clone(), count).await;
            (tables.seconds, peak_mib(tables.feed.process()))
        }
    };
    let (short, _) = run(most / 10).await;
    let (long, peak) = run(most).await;
    vec![
        Figure::new("count", most as f64, 0),
        Figure::new("seconds", long, 1),
        Figure::new("times those for a tenth", long / short, 1).at_most(11.0),
        within_budget(peak, DEFAULT_BUDGET_MIB),
    ]
}
