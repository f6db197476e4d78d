//! The examples at the end of each command's help.

use clap::Command;
use clap::builder::styling::Style;

/// A command, what an example does, and its words after the command.
pub const EXAMPLES: &[(&str, &str, &str)] = &[
    ("", "See it work, with no cluster", "demo"),
    ("", "Try a source and a sink", "check --pd source:2379 --sink-uri tikv://target:2379"),
    ("", "Replicate", "run --pd source:2379 --sink-uri tikv://target:2379 --copy"),
    ("demo", "A minute of faults that can be repeated", "--for 1m --seed 7"),
    ("demo", "Time to look around the console", "--for 10m --addr 127.0.0.1:8600"),
    ("demo", "The rows and DDL of a simulated TiDB", "--mode table"),
    ("check", "The source alone", "--pd source:2379"),
    ("check", "All that `run` would need", "--pd source:2379 --sink-uri tikv://target:2379 --copy"),
    (
        "run",
        "Copy a keyspace, and keep it up to date",
        "--pd source:2379 --sink-uri tikv://target:2379 --copy",
    ),
    (
        "run",
        "Send changes to Kafka",
        "--pd source:2379 --sink-uri 'kafka://broker:9092/changes?protocol=json'",
    ),
    (
        "run",
        "Replicate tables, to a URI in a file",
        "--pd source:2379 --mode table --sink-uri @mysql.uri",
    ),
    ("watch", "Some keys", "--pd source:2379 --prefix user/"),
    (
        "watch",
        "The last ten minutes, as JSON",
        "--pd source:2379 --start-ts -10m --target-ts now -o json",
    ),
    ("verify", "Compare", "--pd source:2379 --sink-uri tikv://target:2379"),
    (
        "verify",
        "Repair the target of a stopped feed",
        "--pd source:2379 --sink-uri tikv://target:2379 --repair",
    ),
    ("verify", "Compare tables", "--pd source:2379 --mode table --sink-uri @mysql.uri"),
    ("verify", "Compare the target of a cluster's feed", "--pd source:2379 -c replica"),
    (
        "consume",
        "Apply a topic to TiKV",
        "--upstream-uri kafka://broker:9092/changes --downstream-uri tikv://target:2379",
    ),
    ("redo", "See how far a log goes", "meta --storage s3://bucket/backup"),
    (
        "redo apply",
        "Repair a feed's target",
        "--storage s3://bucket/log --sink-uri tikv://target:2379",
    ),
    (
        "redo apply",
        "Restore an hour ago",
        "--storage s3://bucket/backup --sink-uri tikv://empty:2379 --until -1h",
    ),
    (
        "server",
        "A node for this machine alone",
        "--pd http://source:2379 --data-dir /var/lib/spanfeed",
    ),
    (
        "server",
        "One of several",
        "--pd http://source:2379 --addr 0.0.0.0:8600 --advertise-addr node1:8600 --token-file token",
    ),
    ("cli", "See the feeds", "changefeed list --pd source:2379 -o table"),
    ("cli", "See the nodes", "capture list --pd source:2379"),
    (
        "cli changefeed create",
        "Copy, and keep up to date",
        "--pd source:2379 -c replica --sink-uri tikv://target:2379 --copy",
    ),
    ("cli changefeed update", "Slow a feed down", "--pd source:2379 -c replica --rate-limit 10MiB"),
    ("cli changefeed explain", "Why is it behind?", "--pd source:2379 -c replica"),
    ("cli changefeed list", "A table in place of JSON", "--pd source:2379 -o table"),
    (
        "cli changefeed wait",
        "Before a switch to the target",
        "--pd source:2379 -c replica --timeout 5m",
    ),
    ("cli import", "See what would be imported", "--pd source:2379 --dry-run"),
    ("playground", "A cluster that keeps failing", "--regions 16 --chaos"),
    ("completions", "For Bash", "bash > ~/.local/share/bash-completion/completions/spanfeed"),
    ("completions", "For fish", "fish > ~/.config/fish/completions/spanfeed.fish"),
];

/// `path` is the subcommands that lead to `command`, with spaces between them.
pub fn attach(command: Command, path: &str) -> Command {
    let shown = EXAMPLES.iter().filter(|(of, ..)| *of == path);
    let lines =
        Vec::from_iter(shown.map(|(_, what, rest)| format!("  # {what}\n  {}", line(path, rest))));
    if lines.is_empty() {
        return command;
    }
    let heading = Style::new().bold().underline();
    command.after_help(format!("{heading}Examples:{heading:#}\n{}", lines.join("\n")))
}

pub fn line(path: &str, rest: &str) -> String {
    format!("spanfeed {}", format!("{path} {rest}").trim_start())
}
