//! What every command offers at a terminal: help, completions, variables, secrets, logs and colour.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use spanfeed_testkit::{Api, Cluster, Exit, Nodes, Options, Process, Terminal, eventually};
use tempfile::TempDir;

use crate::common::*;
use crate::runbook::page;
use crate::server_settings::Alone;

fn spanfeed(line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split_whitespace());
    command
}

async fn output(command: &mut Command) -> String {
    run(command).await.assert_code(0).stdout.clone()
}

/// Both streams of a command that runs at a terminal.
async fn at_terminal(command: &mut Command, last_words: &str) -> String {
    let ((out, stdout), (err, stderr)) = (Terminal::open(), Terminal::open());
    Process::spawn_with(command, Some(stdout), Some(stderr)).exit().await.assert_code(0);
    out.wait_for_line(last_words, |line| line.contains(last_words)).await;
    out.text() + &err.text()
}

#[tokio::test]
async fn help_has_examples_and_names_variables_without_their_values() {
    let help = output(&mut spanfeed("--help")).await;
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = Vec::from_iter(names.filter(|name| !["", "help", "version"].contains(name)));
    assert!(names.contains(&"check") && names.contains(&"completions"), "{help}");
    for name in names.into_iter().chain(["cli changefeed create"]) {
        let mut command = spanfeed(&format!("{name} --help"));
        let help = output(command.env("SPANFEED_SINK_URI", "mysql://a:hunter2@127.0.0.1:1")).await;
        assert!(help.contains("Examples:\n  # ") && help.contains(&format!("  spanfeed {name} ")));
        assert!(!help.contains("hunter2") && !help.contains('\x1b'), "{help}");
        assert_eq!(help.contains("SPANFEED_SINK_URI"), ["check", "run", "verify"].contains(&name));
    }
}

#[tokio::test]
async fn bash_completes_commands_flags_and_values() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(spanfeed "$@") COMP_CWORD=$#
        _spanfeed spanfeed "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("ch", "check"),
        ("cli changefeed pau", "pause"),
        ("run --sink", "--sink-uri"),
        ("watch --mode t", "txn table"),
    ] {
        let mut bash = Command::new("bash");
        let completed = output(bash.args(["-c", script, BINARY]).args(typed.split(' '))).await;
        assert_eq!(completed.trim_end(), offered, "{typed}");
    }
    for (shell, words) in [("zsh", "#compdef spanfeed"), ("fish", "complete -c spanfeed")] {
        let script = output(&mut spanfeed(&format!("completions {shell}"))).await;
        assert!(script.contains(words) && script.contains("sink-uri"), "{shell}");
    }
}

#[tokio::test]
async fn a_variable_yields_to_a_flag_and_a_uri_can_come_from_a_file() {
    let ((source, target), dir) = (pair().await, TempDir::new().unwrap());
    let file = dir.path().join("sink.uri");
    let named = format!("@{}", file.display());
    let check = async |line: &str, variables: &[(&str, &str)]| -> Exit {
        let mut command = spanfeed(&format!("check {line}"));
        run(command.env("SPANFEED_PD", source.addrs()).envs(variables.iter().copied())).await
    };
    let stdout = |exit: Exit| exit.assert_code(0).stdout.clone();
    let txn =
        [("SPANFEED_MODE", "txn"), ("SPANFEED_CA", ""), ("SPANFEED_PORT", "tcp://127.0.0.1:1")];
    assert!(stdout(check("", &txn).await).contains("txn mode"));
    assert!(stdout(check("--mode raw", &txn).await).contains("raw mode"));
    check("", &[("SPANFEED_MODE", "rows")]).await.assert_refused(&["--mode", "rows"]);

    let by_flag = format!("--sink-uri {named}");
    check(&by_flag, &[]).await.assert_refused(&["cannot read", "sink.uri"]);
    fs::write(&file, format!("\u{feff}{}\r\n", target.uri())).unwrap();
    assert!(stdout(check(&by_flag, &[]).await).contains("sink API"));
    assert!(stdout(check("", &[("SPANFEED_SINK_URI", &named)]).await).contains("sink API"));
    fs::write(&file, "mysql://a:hunter2@127.0.0.1:1\nmore").unwrap();
    let stray = "mysql://a:hunter2@127.0.0.1:1";
    for (line, words) in [(&*by_flag, "one line"), (stray, "unexpected argument")] {
        assert!(!check(line, &[]).await.assert_refused(&[words]).stderr.contains("hunter2"));
    }
}

#[tokio::test]
async fn feeds_are_listed_as_a_table_and_cli_takes_only_its_place_from_the_environment() {
    let without_ttls = Cluster::start(Options { api: Api::V1, ..Options::default() });
    let (mut nodes, target) = tokio::join!(Nodes::new(BINARY, Options::default()), without_ttls);
    nodes.start(1).await;
    let cli = |line: &str| {
        let mut command = spanfeed(&format!("cli {line}"));
        command.env("SPANFEED_PD", nodes.source.addrs()).env("SPANFEED_SINK_URI", "blackhole://");
        command.env("TERM", "xterm").env_remove("NO_COLOR");
        command
    };
    let refused = run(&mut cli("changefeed create -c a")).await;
    assert!(refused.assert_code(1).stderr.contains("without a sink-uri"), "{refused:?}");
    let file = nodes[0].dir().join("sink.uri");
    fs::write(&file, target.uri()).unwrap();
    nodes.create("broken", &format!("@{}", file.display()), &[]).await;
    nodes.create("a", "blackhole://", &[]).await;
    nodes.changefeed("pause", "a", &[]).await;
    nodes.source.client().put_with_ttl("mortal", "value", 3600).await;

    let shape = |state: &str| {
        let row = r" +(\d+m)?\d+[sm]  2\d{3}-\S+Z";
        let rows = format!(r"a       stopped{row}\nbroken  {state}{row}  .*mortal.*\n");
        Regex::new(&format!(r"^ID      STATE +LAG  CHECKPOINT +ERROR\n{rows}$")).unwrap()
    };
    let by_node = format!("--server {}", nodes[0].url(""));
    for (place, state) in [("", "error"), (&*by_node, "(warning|failed)")] {
        eventually("a table with an error in it", || async {
            let table = output(&mut cli(&format!("changefeed list -o table {place}"))).await;
            shape(state).is_match(&table).then_some(()).ok_or(table)
        })
        .await;
    }
    assert!(output(&mut cli("changefeed list")).await.starts_with("[\n  {\n    \"id\": \"a\""));

    let mut shell = Command::new("sh");
    shell.args(["-c", r#"echo changefeed list -o table | "$0" cli -i --log-format json"#, BINARY]);
    assert!(output(shell.env("SPANFEED_PD", nodes.source.addrs())).await.starts_with("ID  "));
    let coloured = at_terminal(&mut cli("changefeed list -o table"), "broken").await;
    assert!(coloured.contains("\x1b[33mstopped"), "{coloured:?}");
}

#[tokio::test]
async fn only_a_terminal_gets_colour() {
    let source = cluster().await;
    let check = || {
        let mut check = command("check", &source, &["--value-pattern=x", "--on-mismatch=drop"]);
        check.env("TERM", "xterm").env_remove("NO_COLOR");
        check
    };
    let coloured = at_terminal(&mut check(), "source GC").await;
    assert!(coloured.contains("\x1b[32mok") && coloured.contains("\x1b[33m WARN"), "{coloured:?}");
    let piped = run(&mut check()).await;
    for plain in [
        at_terminal(check().env("NO_COLOR", "1"), "source GC").await,
        at_terminal(check().env("TERM", "dumb"), "source GC").await,
        piped.stdout + &piped.stderr,
    ] {
        assert!(plain.contains("source GC") && !plain.contains('\x1b'), "{plain:?}");
    }
}

#[tokio::test]
async fn logs_can_be_json() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await.config("log-format = 'json'");
    nodes.start(1).await;
    nodes.create("a", "blackhole://", &["--keyspace=odd\"\nname", "--no-check"]).await;
    nodes[0].process().wait_for_output("span failed").await;
    let lines = json_lines(&nodes[0].stop().await.stdout);
    assert!(lines.iter().all(|it| it["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()));
    let has = |field: &str, value: &str| lines.iter().find(|line| line[field] == value).unwrap();
    assert_eq!(has("message", "node starting")["lease"], "5s");
    let failure = has("message", "span failed");
    assert_eq!([&failure["level"], &failure["feed"]], ["error", "a"]);
    assert!(failure["error"].as_str().unwrap().contains(r#""odd\"\nname""#), "{failure}");

    let flags = ["--log-format=json", "--value-pattern=x", "--on-mismatch=drop"];
    let exit = run(&mut command("check", &nodes.source, &flags)).await;
    assert_eq!(json_lines(exit.stderr.lines().next().unwrap())[0]["level"], "warn");
    let as_text = Alone::start("log-format = 'json'", &["--log-format", "text"]);
    as_text.process.wait_for_output(" INFO node starting").await;
}

#[tokio::test]
async fn a_mistyped_key_gets_a_suggestion() {
    let server = Alone::start("gc_ttl = 1\n[security]\ntokn-file = ''\nunheard-of = 1", &[]);
    let words = "options: gc_ttl, security.tokn-file, security.unheard-of; \
                 did you mean gc-ttl, security.token-file?\n";
    let exit = server.process.exit().await;
    assert!(exit.assert_code(1).stderr.contains(words), "{exit:?}");

    let (source, dir) = (cluster().await, TempDir::new().unwrap());
    let bucket = format!("s3://bucket?endpoint=http://{}", source.pd().leader().await);
    let storage = format!("--sink-uri=redo://{bucket}&access-key=a&secret-access-key=b&regoin=c");
    for (toml, flag, meant) in [
        ("[filter]\nkey-prefx = 'a'", "--mode=raw", "filter.key-prefix"),
        ("[filter]\nrule = []", "--mode=table", "filter.rules"),
        ("", &*storage, "region"),
    ] {
        fs::write(dir.path().join("feed.toml"), toml).unwrap();
        let mut check = command("check", &source, &["--config=feed.toml", flag]);
        run(check.current_dir(&dir)).await.assert_refused(&[&format!("did you mean {meant}?")]);
    }
}

/// The code under `dir` that ends up in the binary.
fn product_code(dir: &Path) -> String {
    let is_beside = |path: &Path| {
        let name = path.file_stem().unwrap().to_str().unwrap();
        ["test", "sim", "bench", "dst", "fuzz"].iter().any(|word| name.starts_with(word))
    };
    let read = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if is_beside(&path) => String::new(),
        path if path.is_dir() => product_code(&path),
        path if path.extension() == Some("rs".as_ref()) => fs::read_to_string(path)
            .unwrap()
            .split("#[cfg(test)]\nmod tests")
            .next()
            .unwrap()
            .into(),
        _ => String::new(),
    };
    fs::read_dir(dir).unwrap().map(read).collect()
}

#[test]
fn the_manual_lists_every_other_variable_that_is_read() {
    let names = |pattern: &str, text: &str| {
        let pattern = Regex::new(pattern).unwrap();
        BTreeSet::from_iter(pattern.captures_iter(text).map(|found| found[1].to_uppercase()))
    };
    let page = page("configuration.md");
    let section = page.split("\n## ").find(|it| it.starts_with("Other variables")).unwrap();
    let read = r#"(?:(?:env::var|env::var_os|read)\(|const VARIABLE: &str = )"([A-Z0-9_]+|\w+_proxy)"[);]"#;
    assert_eq!(
        names("`([A-Z0-9_]+)`", section),
        names(read, &product_code(&testdata("../crates")))
    );
}
