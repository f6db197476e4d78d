//! `spanfeed redo`: reads a redo log, with no source cluster.

mod apply;
mod attach;
mod inspect;
mod replay;
mod restore;
mod route;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use spanfeed_core::{Result, Ts};
use spanfeed_redo::Log;
use spanfeed_storage::Storage;

pub use self::attach::{open_sink, refuse_eager};
use crate::args::{When, parse_memory};
use crate::logging;
use crate::sinks::Scheme;

/// For how long a call to the storage is repeated before the command fails.
const PATIENCE: Duration = Duration::from_secs(20);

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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    Latest,
    At(When),
}

pub async fn execute(args: Args) -> Result<()> {
    logging::start(args.log.log_level);
    run(args).await
}

pub async fn run(Args { command, log: args }: Args) -> Result<()> {
    let missing = || spanfeed_core::Error::invalid("--storage must be given");
    let uri: spanfeed_core::Uri = args.storage.ok_or_else(missing)?.parse()?;
    let inner = uri.inner().filter(|_| Scheme::of(&uri) == Scheme::Redo);
    let storage = Storage::open(&inner.unwrap_or(uri))?.with_patience(PATIENCE);
    let zone = args.tz.as_deref();
    if let Some(log) = spanfeed_redo::TicdcLog::find(&storage, args.feed.as_deref()).await? {
        match command {
            Command::Meta(_) => crate::terminal::say(format_args!(
                "checkpoint-ts:{}, resolved-ts:{}",
                log.checkpoint, log.resolved
            )),
            Command::Apply(apply) => apply::execute_ticdc(&log, apply, args.memory, zone).await?,
            _ => {
                return Err(spanfeed_core::Error::invalid(
                    "this is a log of TiCDC, which only meta and apply can read",
                ));
            }
        }
        return Ok(());
    }
    let log = Log::find(&storage, args.feed.as_deref()).await?;
    match command {
        Command::Meta(meta) => inspect::meta(&log, &meta).await,
        Command::Verify => inspect::verify(&log, args.memory).await,
        Command::Dump(dump) => inspect::dump(&log, &dump, args.memory, zone).await,
        Command::Apply(apply) => apply::execute(&log, apply, args.memory, zone).await,
    }
}

/// With no source to ask, an offset such as `-10m` is from this machine's clock.
fn resolve(when: When) -> Option<Ts> {
    let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    when.resolve(Ts::from_parts(unix_ms as u64, 0))
}

impl Until {
    /// `None` for the latest.
    fn ts(self) -> Option<Ts> {
        if let Self::At(when) = self { resolve(when) } else { None }
    }
}

impl FromStr for Until {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        }
        match text.parse() {
            Ok(When::Unset) => Err("no log reaches back to ts 0".into()),
            Ok(when) => Ok(Self::At(when)),
            Err(expected) => Err(format!("{expected}, or latest")),
        }
    }
}
