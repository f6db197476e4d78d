//! The commands, and how each one's outcome becomes an exit code.

mod environment;
mod examples;
mod runtime;
mod secret_file;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use spanfeed_core::Uri;

use crate::{
    check, consume, control, demo, logging, playground, redo, run, server, terminal, verify,
    version, watch,
};

/// Change data capture for TiKV.
#[derive(Parser)]
#[command(name = "spanfeed", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log lines of text, or one JSON object a line [default: text]
    #[arg(long, global = true, value_enum, ignore_case = true, value_name = "FORMAT")]
    log_format: Option<logging::Format>,
}

#[derive(Subcommand)]
enum Command {
    /// Replicate between two simulated clusters, under faults, and compare them
    Demo(demo::Args),
    /// Try a source and a sink, and change nothing: exit 0 if a feed could run, 1 if not
    Check(check::Args),
    /// Run one feed in the foreground
    Run(run::Args),
    /// Print changes as they happen
    Watch(watch::Args),
    /// Compare a source with its target: exit 0 if equal, 1 if different, 2 if it cannot tell
    Verify(verify::Args),
    /// Apply a Kafka topic to a sink
    Consume(consume::Args),
    /// Read a redo log, or apply it to a target
    Redo(redo::Args),
    /// Run one node of a cluster
    Server(server::Args),
    /// Manage the feeds of a cluster of servers
    Cli(control::Args),
    /// Print the version
    Version,
    /// Serve one simulated cluster that any TiKV client can use
    Playground(playground::Args),
    /// Print a shell's completions
    Completions {
        #[arg(value_enum, ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The whole program. It is no part of the library's interface.
pub fn main() {
    let cli = parse();
    cli.log_format.into_iter().for_each(logging::choose_format);
    // Exiting from inside does not wait for a thread that is stuck writing to a full pipe.
    runtime::start().block_on(async { std::process::exit(cli.execute().await) })
}

/// Every command, with what all of them share.
pub fn command() -> clap::Command {
    fn furnish(command: clap::Command, path: &str) -> clap::Command {
        let outermost = path.split(' ').next().unwrap_or_default();
        let command = environment::attach(secret_file::attach(command), outermost);
        examples::attach(command, path).mut_subcommands(|inner| {
            let path = format!("{path} {}", inner.get_name());
            furnish(inner, path.trim_start())
        })
    }
    furnish(Cli::command(), "")
}

/// TiKV-CDC's commands take its spellings, and fail with its exit code.
fn parse() -> Cli {
    let (mut words, command) = (std::env::args_os(), command());
    let (program, words) = (words.next(), control::spelling::respell(&command, words));
    let read = |matches| Cli::from_arg_matches(&matches);
    if !words.first().is_some_and(|name| ["server", "cli", "version"].iter().any(|it| name == it)) {
        return command.try_get_matches().and_then(read).unwrap_or_else(|error| refuse(&error));
    }
    let parsed = command.try_get_matches_from(program.into_iter().chain(words)).and_then(read);
    parsed.unwrap_or_else(|error| std::process::exit(refuse_as_peer(&error)))
}

/// Prints the help or the error, which may quote a URI, and exits.
fn refuse(error: &clap::Error) -> ! {
    let text = error.to_string();
    if !error.use_stderr() || mask(&text) == text {
        error.exit();
    }
    terminal::note(mask(&text).trim_end());
    std::process::exit(error.exit_code())
}

/// The same in TiKV-CDC's way. It returns the exit code.
pub fn refuse_as_peer(error: &clap::Error) -> i32 {
    let text = error.to_string();
    if !error.use_stderr() {
        let _ = error.print();
        return 0;
    }
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        terminal::say(text.trim_end());
        return 0;
    }
    let text = mask(&text);
    let (message, usage) = text.split_once("\n\n").unwrap_or((&text, ""));
    terminal::say(usage.trim_end());
    let words = message.trim_start_matches("error: ").split_whitespace();
    terminal::fail_as_peer(words.collect::<Vec<_>>().join(" "))
}

/// Without secrets, and with only a part of a long value.
fn mask(message: &str) -> String {
    let mut masked = message.to_owned();
    for word in std::env::args_os().filter_map(|word| word.into_string().ok()) {
        let flag_and_value = word.split_once('=').filter(|_| word.starts_with('-'));
        let value = flag_and_value.map_or(&*word, |(_, value)| value);
        if value.contains("://") {
            masked = masked.replace(value, &Uri::mask(value));
        }
    }
    // A value can also come from a variable, or from a line of `cli -i`.
    let masked = masked.split('\'').map(Uri::mask).collect::<Vec<_>>().join("'");
    spanfeed_core::shorten(masked)
}

impl Cli {
    async fn execute(self) -> i32 {
        let (outcome, failure_code) = match self.command {
            Command::Demo(args) => (demo::execute(args).await, 1),
            Command::Check(args) => (check::execute(args).await, 2),
            Command::Run(args) => (run::execute(args).await, 1),
            Command::Watch(args) => (watch::execute(args).await, 1),
            Command::Verify(args) => (verify::execute(args).await, 2),
            Command::Consume(args) => (consume::execute(args).await.map(|()| 0), 1),
            Command::Redo(args) => (redo::execute(args).await.map(|()| 0), 1),
            Command::Server(args) => {
                return server::execute(args).await.map_or_else(terminal::fail_as_peer, |()| 0);
            }
            Command::Cli(args) => return control::execute(args).await,
            Command::Version => {
                version::print();
                return 0;
            }
            Command::Playground(args) => (playground::execute(args).await.map(|()| 0), 1),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command(), "spanfeed", &mut script);
                terminal::say(String::from_utf8_lossy(&script).trim_end());
                return 0;
            }
        };
        outcome.unwrap_or_else(|error| {
            terminal::note(format_args!("error: {error}"));
            failure_code
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    fn variables(command: &clap::Command) -> BTreeSet<String> {
        let own = command.get_arguments().filter_map(|arg| arg.get_env()?.to_str());
        own.map(str::to_owned).chain(command.get_subcommands().flat_map(variables)).collect()
    }

    #[test]
    fn the_manual_lists_every_variable_and_none_has_another_use() {
        let variables = variables(&super::command());
        for name in &variables {
            // Kubernetes sets such names in every pod beside a Service whose name begins with ours.
            let is_injected = name.contains("_PORT") || name.contains("_SERVICE_");
            assert!(!is_injected && !["SPANFEED_TEST_BIN", "SPANFEED_SEEDS"].contains(&&**name));
        }
        crate::manual::assert_lists(&["Flags from the environment"], variables);
    }
}
