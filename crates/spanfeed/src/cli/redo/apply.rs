//! The flags of `redo apply`.

use std::path::PathBuf;

use spanfeed_core::Result;
use spanfeed_feed::When;
use spanfeed_replay::ApplyOptions;

use super::until::{Until, resolve};
use crate::cli::args::SkipDdlArgs;
use crate::cli::terminal::progress_bar;

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Args {
    /// The target, as for `run --sink-uri`
    #[arg(long, value_name = "URI")]
    sink_uri: String,
    /// Restore an empty target to this: latest, a ts, a date and time, or an offset such as -10m
    /// [default: repair the feed's own target, from its checkpoint to the latest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    until: Option<Until>,
    /// The target already holds the source's data as of this ts, from a backup say
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    start_ts: Option<When>,
    /// Go on past the newest consistent point, although some keys may then be older than the rest
    #[arg(long)]
    inexact: bool,
    /// Restore although the target has keys in the range [default: refuse]
    #[arg(long, value_enum, ignore_case = true, requires = "until")]
    existing: Option<Existing>,
    /// Repair another target than the feed's own, which holds all that the feed has delivered
    #[arg(long, conflicts_with_all = ["until", "start_ts"])]
    target_has_data: bool,
    #[command(flatten)]
    skip_ddl: SkipDdlArgs,
    /// Holds how far it has got [default: one per log and target under ~/.local/state/spanfeed]
    #[arg(long, value_name = "DIRECTORY")]
    data_dir: Option<PathBuf>,
    /// A feed's TOML file, for the settings of a Kafka sink
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Existing {
    /// Write over them, and leave those that the log lacks
    Keep,
}

impl Args {
    pub fn options(self, memory_bytes: usize, zone: Option<String>) -> Result<ApplyOptions> {
        Ok(ApplyOptions {
            sink_uri: self.sink_uri.parse()?,
            restores: self.until.is_some(),
            until: self.until.and_then(Until::ts),
            start_ts: self.start_ts.and_then(resolve),
            inexact: self.inexact,
            keeps_existing: self.existing.is_some(),
            target_has_data: self.target_has_data,
            skipped_ddl_ts: self.skip_ddl.ts,
            data_dir: self.data_dir,
            config: self.config,
            zone,
            memory_bytes,
            progress: progress_bar,
        })
    }
}
