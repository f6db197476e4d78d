//! Fuzz targets: command lines.

use clap::{CommandFactory, Parser};
use spanfeed_compat::go_flags;

use crate::cli::commands::Cli;
use crate::cli::shell;

spanfeed_fuzzkit::targets!(command_line: 40);

fn command_line(input: &[u8]) -> Option<()> {
    let words = go_flags::respell(&Cli::command(), shell::split(str::from_utf8(input).ok()?)?);
    Cli::try_parse_from(["spanfeed".into()].into_iter().chain(words)).ok().map(drop)
}
