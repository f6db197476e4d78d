//! `spanfeed redo`: reads a redo log, with no source cluster.

mod apply;
mod inspect;
mod until;

use std::path::PathBuf;

use spanfeed_core::{Error, Result};
use spanfeed_feed::{connectors, parse_memory};
use spanfeed_redo::{Log, TicdcLog};
use spanfeed_replay::{Applied, FoundLog, find_log};

use crate::cli::logging;
use crate::cli::terminal::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show how far the log goes
    Meta(inspect::MetaArgs),
    /// Read every file of the log, and fail if one is missing or damaged
    Verify,
    /// Print the log's changes, as `watch --output json` does
    Dump(inspect::DumpArgs),
    /// Bring a target to one moment of the source
    Apply(apply::Args),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Log")]
struct LogArgs {
    /// The storage URI that the feed was given (required)
    #[arg(long, global = true, value_name = "URI")]
    storage: Option<String>,
    /// Which feed's log, if the storage holds several
    #[arg(short = 'c', long, visible_alias = "changefeed-id", global = true, value_name = "FEED")]
    feed: Option<String>,
    /// Memory for changes on their way; the process needs up to 64 MiB more
    #[arg(long, global = true, value_name = "SIZE", default_value = "128MiB", value_parser = parse_memory)]
    memory: usize,
    /// How much to log
    #[arg(long, global = true, value_enum, ignore_case = true, default_value = "info")]
    log_level: logging::Level,
    /// The zone that TIMESTAMP values are shown in, and that a log of TiCDC has them in [default: the machine's]
    #[arg(long, global = true, value_name = "ZONE")]
    tz: Option<String>,
    /// TiCDC's. It has no effect, since nothing is downloaded to disk.
    #[arg(long = "tmp-dir", global = true, hide = true)]
    _tmp_dir: Option<PathBuf>,
}

pub async fn execute(Args { command, log: args }: Args) -> Result<()> {
    logging::start(args.log_level);
    let storage = args.storage.as_ref().ok_or_else(|| Error::invalid("--storage must be given"))?;
    match find_log(storage.parse()?, args.feed.as_deref()).await? {
        FoundLog::Own(log) => on_own_log(&log, command, args).await,
        FoundLog::Ticdc(log) => on_ticdc_log(&log, command, args).await,
    }
}

async fn on_own_log(log: &Log, command: Command, args: LogArgs) -> Result<()> {
    match command {
        Command::Meta(meta) => inspect::meta(log, &meta).await,
        Command::Verify => inspect::verify(log, args.memory).await,
        Command::Dump(dump) => inspect::dump(log, &dump, args.memory, args.tz.as_deref()).await,
        Command::Apply(apply) => {
            let options = apply.options(args.memory, args.tz)?;
            let Applied { changes, ts } =
                spanfeed_replay::apply(&connectors(), log, &options).await?;
            say(format_args!("applied {changes} changes; the target is at ts {}", ts.described()));
            Ok(())
        }
    }
}

async fn on_ticdc_log(log: &TicdcLog, command: Command, args: LogArgs) -> Result<()> {
    match command {
        Command::Meta(_) => {
            say(format_args!("checkpoint-ts:{}, resolved-ts:{}", log.checkpoint, log.resolved))
        }
        Command::Apply(apply) => {
            let options = apply.options(args.memory, args.tz)?;
            spanfeed_replay::apply_ticdc(&connectors(), log, &options).await?;
            let ts = log.resolved.described();
            say(format_args!("Apply redo log successfully; the target is at ts {ts}"));
        }
        Command::Verify | Command::Dump(_) => {
            return Err(Error::invalid(
                "this is a log of TiCDC, which only meta and apply can read",
            ));
        }
    }
    Ok(())
}
