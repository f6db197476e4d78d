//! `spanfeed cli`: TiKV-CDC's commands, with its output, and a few of our own.

mod changefeed;
mod cluster;
mod command;
mod define;
mod dialog;
mod feed_id;
mod import;
mod listing;
mod progress;
mod remote;
mod resume;
mod tables;
mod unsafe_commands;

use clap::CommandFactory;

use self::cluster::ClusterArgs;
use self::command::Command;
use crate::cli::{logging, terminal};

#[derive(clap::Parser)]
#[command(mut_args(|arg| arg.global(true)), args_override_self = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Without a command, read commands from standard input until `exit`
    #[arg(short, long)]
    interact: bool,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "warn")]
    pub log_level: logging::Level,
    #[arg(long, hide = true)]
    disable_version_check: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl Args {
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    pub fn is_shell(&self) -> bool {
        self.interact && !self.has_command()
    }
}

/// Returns the exit code.
pub async fn execute(Args { command, cluster, .. }: Args) -> i32 {
    let Some(command) = command else {
        terminal::say(Args::command().bin_name("spanfeed cli").render_help());
        return 0;
    };
    let outcome = match cluster.server() {
        Some(url) => remote::execute(url, &cluster.credentials(), command).await,
        None => command.execute(&cluster).await,
    };
    outcome.map_or_else(terminal::fail_as_peer, |()| 0)
}
