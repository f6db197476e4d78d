//! The commands and their flags.

use clap::{CommandFactory, Parser, Subcommand};

use crate::cli::{
    check, consume, control, demo, environment, examples, logging, playground, redo, run,
    secret_file, server, verify, watch,
};

/// Change data capture for TiKV.
#[derive(Parser)]
#[command(name = "spanfeed", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Log lines of text, or one JSON object a line [default: text]
    #[arg(long, global = true, value_enum, ignore_case = true, value_name = "FORMAT")]
    pub log_format: Option<logging::Format>,
}

#[derive(Subcommand)]
pub enum Command {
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
    /// Apply a topic, or a folder of files, to a sink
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::ffi::OsString;

    use clap::CommandFactory;
    use spanfeed_compat::go_flags::respell;

    use crate::cli::examples::{EXAMPLES, line};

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
        spanfeed_dockit::assert_lists(&["Flags from the environment"], variables);
    }

    #[test]
    fn every_example_parses() {
        for (path, _, rest) in EXAMPLES {
            let line = line(path, rest).replace(['\'', '@'], "");
            let words = line.split(' ').take_while(|word| *word != ">");
            if let Err(error) = super::command().try_get_matches_from(words) {
                panic!("{line}: {error}");
            }
        }
    }

    #[test]
    fn flags_may_stand_anywhere_and_booleans_take_a_value() {
        let check = |line: &str, expected: &str| {
            let words =
                respell(&crate::cli::control::Args::command(), line.split(' ').map(OsString::from));
            assert_eq!(words.join(" ".as_ref()), expected);
        };
        check("--pd=x changefeed -c list pause", "changefeed pause --pd=x -c=list");
        check("changefeed -s=true query -i=false --ca= --cert ", "changefeed query -s");
        check(
            "changefeed --no-confirm create --start-key -a x",
            "changefeed create --no-confirm --start-key=-a x",
        );
    }
}
