//! The commands, and how each one's outcome becomes an exit code.

use clap::{Parser, Subcommand};

use crate::{consume, demo, playground, run, terminal, verify, watch};

/// Change data capture for TiKV.
#[derive(Parser)]
#[command(name = "spanfeed", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Replicate between two simulated clusters, under faults, and compare them
    Demo(demo::Args),
    /// Run one feed in the foreground
    Run(run::Args),
    /// Print changes as they happen
    Watch(watch::Args),
    /// Compare a source with its target: exit 0 if equal, 1 if different, 2 if it cannot tell
    Verify(verify::Args),
    /// Apply a Kafka topic to a sink
    Consume(consume::Args),
    /// Serve one simulated cluster that any TiKV client can use
    Playground(playground::Args),
}

pub fn parse() -> Cli {
    Cli::parse()
}

impl Cli {
    pub async fn execute(self) -> i32 {
        let (outcome, failure_code) = match self.command {
            Command::Demo(args) => (demo::execute(args).await, 1),
            Command::Run(args) => (run::execute(args).await.map(|()| 0), 1),
            Command::Watch(args) => (watch::execute(args).await.map(|()| 0), 1),
            Command::Verify(args) => (verify::execute(args).await, 2),
            Command::Consume(args) => (consume::execute(args).await.map(|()| 0), 1),
            Command::Playground(args) => (playground::execute(args).await.map(|()| 0), 1),
        };
        outcome.unwrap_or_else(|error| {
            terminal::note(format_args!("error: {error}"));
            failure_code
        })
    }
}
