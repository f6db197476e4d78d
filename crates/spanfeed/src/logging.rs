//! Logs.

use std::fs::File;
use std::path::Path;

use spanfeed_core::{Error, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::terminal;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Level {
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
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

/// Sends logs to standard error.
pub fn start(level: Level) {
    let lines =
        tracing_subscriber::fmt::layer().with_target(false).with_writer(|| terminal::Stderr);
    tracing_subscriber::registry().with(lines).with(level.filter()).init();
}

/// Appends logs to a file.
pub fn start_in_file(level: Level, path: &Path) -> Result<()> {
    let refuse =
        |error| Error::invalid(format!("cannot open the log file {}: {error}", path.display()));
    let file = File::options().create(true).append(true).open(path).map_err(refuse)?;
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(file);
    tracing_subscriber::registry().with(lines).with(level.filter()).init();
    Ok(())
}
