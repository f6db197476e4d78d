//! Runs the command that was typed, and turns its outcome into an exit code.

use clap::FromArgMatches;
use spanfeed_compat::{go_flags, replies};

use crate::cli::commands::{Cli, Command, command};
use crate::cli::usage_error::{refuse, refuse_as_peer};
use crate::cli::{
    check, consume, control, demo, logging, playground, redo, run, runtime, server, shell,
    terminal, verify, watch,
};

/// The whole program. It is no part of the library's interface.
pub fn main() {
    spanfeed_feed::prepare_process();
    let cli = parse();
    if let Some(format) = cli.log_format {
        logging::choose_format(format);
    }
    // Exiting from inside does not wait for a thread that is stuck writing to a full pipe.
    runtime::start().block_on(async { std::process::exit(execute(cli.command).await) })
}

/// TiKV-CDC's commands take its spellings, and fail with its exit code.
fn parse() -> Cli {
    let command = command();
    let mut words = std::env::args_os();
    let program = words.next();
    let words = go_flags::respell(&command, words);
    let read = |matches| Cli::from_arg_matches(&matches);
    if !words.first().is_some_and(|name| ["server", "cli", "version"].iter().any(|it| name == it)) {
        return command.try_get_matches().and_then(read).unwrap_or_else(|error| refuse(&error));
    }
    let parsed = command.try_get_matches_from(program.into_iter().chain(words)).and_then(read);
    parsed.unwrap_or_else(|error| std::process::exit(refuse_as_peer(&error)))
}

async fn execute(typed: Command) -> i32 {
    let (outcome, failure_code) = match typed {
        Command::Demo(args) => (demo::execute(args).await, 1),
        Command::Check(args) => (check::execute(args).await, 2),
        Command::Run(args) => (run::execute(args).await, 1),
        Command::Watch(args) => (watch::execute(args).await, 1),
        Command::Verify(args) => (verify::execute(args).await, 2),
        Command::Consume(args) => (consume::execute(args).await.map(|()| 0), 1),
        Command::Redo(args) => (redo::execute(args).await.map(|()| 0), 1),
        Command::Playground(args) => (playground::execute(args).await.map(|()| 0), 1),
        Command::Server(args) => {
            return server::execute(args).await.map_or_else(terminal::fail_as_peer, |()| 0);
        }
        Command::Cli(args) => {
            logging::start(args.log_level);
            return if args.is_shell() { shell::run().await } else { control::execute(args).await };
        }
        Command::Version => {
            terminal::say(replies::version());
            return 0;
        }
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
