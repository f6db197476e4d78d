//! Follows every page of the manual as its reader would: the commands in order, and the links.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures::{StreamExt, stream};
use regex::Regex;
use serde_json::{Value, json};
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::pulsar;
use spanfeed_testkit::sim::tidb::{self, Datum};
use spanfeed_testkit::storage::{ACCESS_KEY, Minio, SECRET_KEY};
use spanfeed_testkit::{
    Api, Cluster, Nodes, Options, Process, Signal, eventually, free_addr, http, txn, until,
};
use tempfile::TempDir;

use crate::common::{BINARY, cluster, testdata, ts_in, wait_for_value};
use crate::runbook::found;

/// How the commands that are left out begin, and why they are.
const NOT_RUN: [(&str, &str); 8] = [
    ("scripts/", "it builds spanfeed, or runs this very test"),
    (".ci/", "the same"),
    ("cargo ", "the same"),
    ("go run ", "`playground` builds and runs that program"),
    ("sudo ", "apt and systemctl change the machine"),
    ("sudoedit ", "the same"),
    ("docker ", "it needs a daemon and a registry"),
    ("kubectl ", "it needs Kubernetes"),
];

/// `cluster::manual` and `redo::recovery` run all of these, and stage disasters between the sections.
const RUNBOOKS: [&str; 2] = ["docs/failover.md", "docs/recovery.md"];

/// Where the first feed leaves off, and so what a page that does not set them up may assume.
const NODE: &str = "spanfeed server --pd http://source:2379 --data-dir /var/lib/spanfeed";
const FEED: &str = "spanfeed cli changefeed create -c replica --sink-uri tikv://target:2379";

#[tokio::test(flavor = "multi_thread")]
async fn every_command_works_as_written() {
    let at_once = if std::env::var_os("SPANFEED_TEST_BIN").is_some() { 1 } else { 6 };
    let pages = pages().into_iter().filter(|(name, _)| !RUNBOOKS.contains(&name.as_str()));
    stream::iter(pages).for_each_concurrent(at_once, |(name, page)| follow(name, page)).await;
}

#[test]
fn every_link_leads_somewhere_and_the_readme_to_every_page() {
    let (pages, mut broken) = (pages(), Vec::new());
    for (name, page) in &pages {
        assert!(name == "README.md" || pages["README.md"].contains(name), "no link to {name}");
        let from = repository().join(name);
        for link in found(r"\]\(([^):]+)\)", &prose(page)) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let to = if file.is_empty() { from.clone() } else { from.with_file_name(file) };
            if !to.exists() || !(anchor.is_empty() || anchors(&to).contains(anchor)) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn a_place_that_nothing_stands_for_is_found_before_anything_runs() {
    let check = |text| localised(text, &[("source:2379", "127.0.0.1:23790".into())]);
    assert_eq!(check("--pd http://source:2379").unwrap(), "--pd http://127.0.0.1:23790");
    for text in ["--pd pd", "127.0.0.1:2379", "gcs://b/f", "s3://bucket/f?role-arn=r", "-o /etc/f"]
    {
        assert!(check(text).is_err(), "{text}");
    }
}

async fn follow(name: String, page: String) {
    let mut commands = commands(&page);
    let all = commands.join("\n");
    if commands.is_empty() {
        return;
    }
    if all.contains("-c replica") && !all.contains(" create ") && !all.contains(" import ") {
        commands.insert(0, FEED.into());
    }
    if (all.contains(" cli ") || all.contains("curl ")) && !all.contains("spanfeed server ") {
        commands.insert(0, NODE.into());
    }
    let file = found(r"(?s)```toml\n(.*?)```", &page).into_iter().next().unwrap_or_default();
    let mut stage = Stage::set(&all, &file).await;
    for command in commands {
        println!("{name}: {command}");
        stage.run(&command).await;
    }
    for node in &stage.running {
        stop(node).await;
    }
}

/// What one page's commands act on.
struct Stage {
    running: Vec<Process>,
    nodes: Nodes,
    target: Cluster,
    servers: (Option<Mariadb>, Option<Minio>),
    pulsar: Option<pulsar::Mock>,
    /// The source's one table, if the page is about tables.
    table: Option<Value>,
    is_txn: bool,
    /// Where a node serves, or else the latest `run`.
    addr: SocketAddr,
    /// Patterns for what the manual names, each with what stands for it here.
    stand_ins: Vec<(&'static str, String)>,
    variables: Vec<(&'static str, String)>,
    dir: TempDir,
}

impl Stage {
    /// Starts the servers that the commands name. `file` becomes `feed.toml`.
    async fn set(commands: &str, file: &str) -> Self {
        let file = if commands.contains("feed.toml") { file } else { "" };
        let names = |what: &str| commands.contains(what) || file.contains(what);
        let has_tables = names("--mode table") || names("mode=table");
        let is_txn = names("mode txn") || names("mode=txn");
        let api = if has_tables { Api::V1 } else { Api::V2 };
        let source = Options { api, txn: has_tables || is_txn, ..Options::default() };
        let (nodes, target) = tokio::join!(Nodes::new(BINARY, source), cluster());
        let (addr, dir) = (free_addr(), TempDir::new().unwrap());
        let programs = Path::new(BINARY).parent().unwrap().display();
        let mut stage = Self {
            stand_ins: vec![
                (r"(127\.0\.0\.1|0\.0\.0\.0|node1):860\d\b", addr.to_string()),
                ("http://source:2379", nodes.flags()[1].clone()),
                ("source:2379", nodes.source.addrs()),
                ("target:2379", target.addrs()),
                ("/etc/spanfeed/|/var/lib/", "./".into()),
            ],
            variables: vec![
                ("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap())),
                ("HOME", dir.path().display().to_string()),
                // In place of the defaults, which are somebody else's ports.
                ("SPANFEED_PD", nodes.flags()[1].clone()),
                ("SPANFEED_ADDR", addr.to_string()),
            ],
            running: Vec::new(),
            servers: (None, None),
            pulsar: None,
            table: None,
            nodes,
            target,
            is_txn,
            addr,
            dir,
        };
        if names("kafka://") {
            let broker = Broker::shared().await;
            let topics = format!("{}/{}-", broker.addr, broker.topic("manual"));
            stage.stand_ins.push(("broker:9092/", topics));
        }
        if names("pulsar://") {
            let mock = stage.pulsar.insert(pulsar::Mock::start([]).await);
            stage.stand_ins.push(("broker:6650", mock.addr.to_string()));
        }
        if names("mysql://") {
            let uri = stage.servers.0.insert(Mariadb::start().await).uri();
            stage.stand_ins.push(("mysql://user:password@replica:3306/", uri));
        }
        if names("s3://") {
            stage.variables.extend([
                ("AWS_ENDPOINT", stage.servers.1.insert(Minio::start().await).endpoint.clone()),
                ("AWS_ACCESS_KEY_ID", ACCESS_KEY.into()),
                ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.into()),
            ]);
        }
        if has_tables {
            let (db, table) = (tidb::database("shop"), tidb::table("t", "id int, name varchar"));
            stage.commit(tidb::ddl(1, &db, &Value::Null, "CREATE DATABASE shop")).await;
            let create = "CREATE TABLE t (id int PRIMARY KEY, name varchar(255))";
            stage.commit(tidb::ddl(3, &db, &table, create)).await;
            stage.table = Some(table);
        }
        let checkpoint = stage.nodes.source.now().await;
        stage.variables.push(("CHECKPOINT", checkpoint.to_string()));
        if names(" import ") {
            let info = json!({"sink-uri": stage.target.uri(), "start-ts": checkpoint, "state": "stopped", "format": "hex"});
            stage.nodes.etcd.put("/tikv/cdc/changefeed/info/replica", &info.to_string()).await;
        }
        // With `fail`, an answer that is an error becomes curl's exit code.
        for (name, text) in [("feed.toml", file), ("token", "secret"), (".curlrc", "fail")] {
            fs::write(stage.dir.path().join(name), stage.localised(text)).unwrap();
        }
        stage.write().await;
        stage
    }

    /// A command must exit 0. One that runs until a signal must first be seen at work.
    async fn run(&mut self, command: &str) {
        let is = |name: &str| command.starts_with(&format!("spanfeed {name} "));
        let is_known = command.starts_with("spanfeed ")
            || (command.starts_with("curl ") && command.contains("http://"));
        assert!(is_known && !is("playground"), "teach this test to run `{command}`");
        let mut shell = Command::new("sh");
        shell.args(["-uc", &format!("exec {}", self.localised(command))]);
        shell.env_clear().envs(self.variables.clone()).current_dir(&self.dir);
        let process = Process::spawn(&mut shell);

        if is("server") {
            eventually("a node to be ready", || self.get(&process, "/readyz")).await;
            self.running.push(process);
        } else if is("run") && !command.contains("--target-ts") {
            process.wait_for_output("feed started").await;
            let written = self.write().await;
            until("the checkpoint to pass a write", || async {
                let health = self.get(&process, "/health").await;
                health.is_ok_and(|it| ts_in(&it.parse::<Value>().unwrap()["checkpoint"]) >= written)
            })
            .await;
            let metrics = self.get(&process, "/metrics").await.unwrap();
            let sent = found(r"spanfeed_changes_sent_total\S* ([1-9])", &metrics);
            assert!(!sent.is_empty(), "`{command}` has sent nothing");
            stop(&process).await;
        } else if is("consume") {
            wait_for_value(self.target.client(), "user/7", "Ada").await;
            stop(&process).await;
        } else if (is("watch") && !command.contains("--target-ts")) || command.contains("curl -N") {
            until("a write to be printed", || async {
                process.assert_running();
                self.write().await;
                process.stdout().contains("Ada")
            })
            .await;
        } else {
            process.exit().await.assert_code(0);
        }
    }

    fn localised(&self, text: &str) -> String {
        localised(text, &self.stand_ins).unwrap_or_else(|it| panic!("nothing stands for {it}"))
    }

    /// Writes "Ada" to a key, a row or both, and returns a ts above that write.
    async fn write(&self) -> u64 {
        let source = &self.nodes.source;
        if let Some(table) = &self.table {
            let name = (2, Datum::Bytes("Ada".into()));
            self.commit(vec![tidb::put_row(tidb::id_of(table), fastrand::i32(..).into(), &[name])])
                .await;
        }
        if self.is_txn {
            source.txn().put("user/7", "Ada").await;
        } else if self.table.is_none() {
            source.client().put("user/7", "Ada").await;
        }
        source.now().await
    }

    async fn commit(&self, mut writes: Vec<tidb::Write>) {
        writes.sort();
        let puts = writes.into_iter().map(|(key, value)| txn::put(key, value.unwrap()));
        self.nodes.source.txn().commit(&Vec::from_iter(puts)).await;
    }

    async fn get(&self, from: &Process, path: &str) -> reqwest::Result<String> {
        from.assert_running();
        let answer = http().get(format!("http://{}{path}", self.addr)).send().await?;
        answer.error_for_status()?.text().await
    }
}

/// The error is a host or a path that is left, and is not the test's own.
fn localised(text: &str, stand_ins: &[(&str, String)]) -> Result<String, String> {
    const ADDRESS: &str = r"([\w.-]+:\d{2,5})\b";
    const HOST: &str =
        r#"(?:://|--(?:pd|etcd|server|\S*addr)[ =]+(?:\w+://)?)(?:[^\s/]*@)?([^\s/,'"]+)"#;
    const PATH: &str = r#"[ ='"]([/~]\S+)"#;
    // `AWS_ENDPOINT` makes this bucket the test's own, unless a parameter leads elsewhere.
    const BUCKET: &str = r#"(redo://)?s3://bucket/\w+(\?region=[\w-]+|\?protocol=csv&include-commit-ts=true)?(['"\s]|$)"#;

    let replace = |text: &str, pattern: &str, with: &str| {
        Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
    };
    let text = stand_ins.iter().fold(text.to_owned(), |text, it| replace(&text, it.0, &it.1));
    let ours = Vec::from_iter(stand_ins.iter().flat_map(|(_, ours)| found(ADDRESS, ours)));
    let rest = replace(&text, BUCKET, "");
    let mut places = [ADDRESS, HOST, PATH].into_iter().flat_map(|it| found(it, &rest));
    places.find(|place| !ours.contains(place)).map_or(Ok(text), Err)
}

async fn stop(process: &Process) {
    process.signal(Signal::TERM);
    process.exit().await.assert_code(0);
}

fn repository() -> PathBuf {
    testdata("..")
}

/// By their paths in the repository.
fn pages() -> BTreeMap<String, String> {
    let docs = fs::read_dir(repository().join("docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let names = names.filter(|name| name.ends_with(".md")).chain(["README.md".into()]);
    names.map(|name| (name.clone(), fs::read_to_string(repository().join(name)).unwrap())).collect()
}

/// The lines of shell blocks, and those after `$ ` in other blocks, but for [`NOT_RUN`].
fn commands(page: &str) -> Vec<String> {
    let (page, mut commands) = (page.replace("\\\n", ""), Vec::new());
    for block in page.split("```").skip(1).step_by(2) {
        let (language, lines) = block.split_once('\n').unwrap();
        let is_shell = ["sh", "bash", "shell"].contains(&language);
        let line = if is_shell { r"(?m)^ *([^#\s].*)" } else { r"(?m)^ *\$ (.+)" };
        commands.extend(found(line, lines));
    }
    let variables = Regex::new(r"^(\w+=\S+ )*").unwrap();
    commands.retain(|command| {
        !NOT_RUN.iter().any(|(start, _)| variables.replace(command, "").starts_with(start))
    });
    commands
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// Those that GitHub gives a page's headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let headings = found(r"(?m)^#+ (.+)", &prose(&fs::read_to_string(page).unwrap()));
    let anchor = |heading: &String| {
        let words = heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        words.to_lowercase().replace(' ', "-")
    };
    headings.iter().map(anchor).collect()
}
