//! Logs.

mod json;
mod redacting;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Mutex, OnceLock};

use spanfeed_compat::log_file::LogFile;
use spanfeed_core::{Error, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use self::json::JsonLines;
use self::redacting::Redacting;
use crate::cli::terminal;

static LEVEL: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Level {
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    // Go's logger has three levels above this one.
    #[value(aliases = ["dpanic", "panic", "fatal"])]
    Error,
}

impl Level {
    /// Libraries stay at warnings, since their debug output can hold keys, values and headers.
    pub fn filter(self) -> Targets {
        let level = match self {
            Self::Debug => LevelFilter::DEBUG,
            Self::Info => LevelFilter::INFO,
            Self::Warn => LevelFilter::WARN,
            Self::Error => LevelFilter::ERROR,
        };
        Targets::new().with_target("spanfeed", level).with_default(level.min(LevelFilter::WARN))
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        clap::ValueEnum::from_str(name, true).map_err(|_| {
            Error::invalid(format!("unrecognized level: {name:?}; use debug, info, warn or error"))
        })
    }
}

/// For the logs that are yet to be started. The first choice stands, so a flag beats a file.
pub fn choose_format(format: Format) {
    FORMAT.get_or_init(|| format);
}

/// Sends logs to standard error.
pub fn start(level: Level) {
    start_with(level, terminal::has_colour(std::io::stderr()), || terminal::Stderr);
}

/// Appends logs to a file.
pub fn start_in_file(level: Level, path: &Path) -> Result<()> {
    let refuse =
        |error| Error::invalid(format!("cannot open the log file {}: {error}", path.display()));
    let file = File::options().create(true).append(true).mode(0o640).open(path);
    start_with(level, false, file.map_err(refuse)?);
    Ok(())
}

/// Sends a server's logs to its file, or else to standard output. Panics go there too.
pub fn start_for_server(level: Level, file: Option<LogFile>) {
    match file {
        Some(file) => start_with(level, false, Mutex::new(file)),
        None => start_with(level, terminal::has_colour(std::io::stdout()), std::io::stdout),
    }
    let to_stderr = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        to_stderr(panic);
        tracing::error!("{}", panic.to_string().replace('\n', " "));
    }));
}

/// Changes the level of the logs that have been started.
pub fn set_level(level: Level) {
    if let Some(handle) = LEVEL.get() {
        handle.reload(level.filter()).expect("the subscriber lasts as long as the process");
    }
}

fn start_with(
    level: Level,
    has_colour: bool,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) {
    let writer = Redacting(writer);
    let (filter, handle) = reload::Layer::new(level.filter());
    let logs = tracing_subscriber::registry().with(filter);
    if FORMAT.get() == Some(&Format::Json) {
        logs.with(JsonLines(writer)).init();
    } else {
        let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
        logs.with(lines.with_ansi(has_colour).with_writer(writer)).init();
    }
    LEVEL.get_or_init(|| handle);
}
