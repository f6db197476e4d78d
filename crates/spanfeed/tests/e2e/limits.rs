//! The limits of `docs/limits.md`. Input just past each is refused in a few words, by a process that
//! the system lets have little memory.

mod busy;
mod large_rows;
mod truncations;

use std::process::Command;

use serde_json::{Value, json};
use spanfeed_testkit::sim::DEFAULT;
use spanfeed_testkit::sim::tidb::{self, Datum, id_of};
use spanfeed_testkit::{Api, Cluster, Nodes, Options, sim};
use tempfile::TempDir;

use crate::common::{BINARY, run};

/// For the heap and for the stacks of all threads.
const CAP_KIB: usize = 128 << 10;
const MESSAGE_BYTES_MAX: usize = 1000;
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The binary under `RLIMIT_DATA`, which a shell sets.
fn capped() -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit -d {CAP_KIB} && exec "$0" "$@""#), BINARY]);
    command
}

fn text(bytes: usize) -> String {
    "a".repeat(bytes)
}

/// `count` of `shape`, each with its number in place of `#`.
fn numbered(count: usize, shape: &str) -> Vec<String> {
    (0..count).map(|number| shape.replace('#', &number.to_string())).collect()
}

fn rules(list: &[String]) -> String {
    format!("filter.rules = {}", json!(list))
}

/// A source with one table, and the ts at which that was created.
async fn source_with(database: &str, table: &Value) -> (Cluster, u64) {
    let config = sim::Config { api_version: Api::V1, transactional: true, ..Default::default() };
    let source = Cluster::simulated(config).await;
    let db = tidb::database(database);
    let writes = [tidb::put_database(&db), tidb::put_table(&db, table)];
    let ts = source.sim().begin(DEFAULT).commit_in_one_phase(writes);
    (source, ts)
}

/// The same with the table `shop.item`.
async fn shop(columns: &str) -> (Cluster, Value, u64) {
    let table = tidb::table("item", columns);
    let (source, ts) = source_with("shop", &table).await;
    (source, table, ts)
}

/// `watch` of the one row that is written after `start_ts`.
fn watch_row(source: &Cluster, table: &Value, start_ts: u64, cell: Datum) -> Command {
    let row = tidb::put_row(id_of(table), 1, &[(2, cell)]);
    let ts = source.sim().begin(DEFAULT).commit_in_one_phase([row]);
    let mut command = capped();
    command.args(["watch", "--mode=table"]).args(source.flags());
    command.args([format!("--start-ts={start_ts}"), format!("--target-ts={ts}")]);
    command
}

#[tokio::test]
async fn flags_and_files_past_a_limit_are_refused() {
    let (source, _, _) = shop("id int").await;
    let folder = TempDir::new().unwrap();
    let saved = |content: String| {
        let path = folder.path().join(fastrand::u64(..).to_string());
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    };
    let flag = |name: &str, value: String| vec![format!("--{name}={value}")];
    let tables = |toml: String| vec!["--mode=table".into(), format!("--config={}", saved(toml))];
    let rule = |rule: String| tables(rules(&[rule]));
    let event_filters = |count: usize, shape: &str| {
        tables(numbered(count, &format!("[[filter.event-filters]]\n{shape}\n")).concat())
    };
    let cases = [
        (flag("start-key", "00".repeat(8 * KIB + 1)), "at most 8192 bytes"),
        (flag("key-prefix", text(8 * KIB + 1)), "at most 8192 bytes"),
        (flag("key-pattern", text(16 * KIB + 1)), "at most 16384 bytes"),
        (flag("key-pattern", format!("(?u){}", r"\w".repeat(1001))), r"at most 1000 of \w"),
        (flag("value-pattern", "(a{1000}){1000}".into()), "size limit"),
        (flag("value-pattern", "(".repeat(251) + &")".repeat(251)), "nested"),
        (flag("sink-uri", format!("blackhole://{}", text(16 * KIB))), "longer than 16384 bytes"),
        (flag("sink-uri", format!("@{}", saved(text(64 * KIB + 1)))), "larger than 64 KiB"),
        (flag("ca", saved(text(4 * MIB + 1))), "larger than 4 MiB"),
        (flag("ca", "/dev/zero".into()), "larger than 4 MiB"),
        (flag("config", saved("#".repeat(MIB + 1))), "larger than 1 MiB"),
        (flag("config", "/dev/zero".into()), "larger than 1 MiB"),
        (flag("config", saved(format!("{} = 1", ["a"; 34].join(".")))), "more than 32 deep"),
        (flag("config", saved(format!("{} = 1", text(100 * KIB)))), "unknown configuration"),
        (tables(rules(&numbered(10_001, "a.t#"))), "more than 10000 rules"),
        (rule(format!("a.{}", text(32 * KIB - 1))), "at most 32768 bytes"),
        (rule(format!("a./{}/", r"\w".repeat(1001))), r"at most 1000 of \w"),
        (rule("a./b{65536}/".into()), "at most 65536 parts"),
        (rule(format!("a./{}{}/", "(".repeat(251), ")".repeat(251))), "nested"),
        (tables(rules(&numbered(17, "t#./1{65000}/"))), "more than 16 MiB"),
        (event_filters(17, "matcher = ['t#./1{65000}/']"), "more than 16 MiB"),
        (event_filters(17, "ignore-sql = ['#1{65000}']"), "more than 16 MiB"),
        (event_filters(1, &format!("ignore-sql = ['{}']", text(32 * KIB + 1))), "32768 bytes"),
    ];
    for (args, limit) in cases {
        let mut command = capped();
        command.arg("run").args(source.flags()).args(&args);
        command.arg("--data-dir").arg(folder.path().join("data"));
        if !args[0].starts_with("--sink-uri") {
            command.arg("--sink-uri=blackhole://");
        }
        let exit = run(&mut command).await;
        exit.assert_refused(&[limit]);
        assert!(exit.stderr.len() <= MESSAGE_BYTES_MAX, "{limit}: {:.2000}", exit.stderr);
    }
}

#[tokio::test]
async fn requests_past_a_limit_are_refused() {
    // No stall outlasts this lease, so the node stays the owner and answers each request itself.
    let nodes = Nodes::new(BINARY, Options::default()).await;
    let mut nodes = nodes.config("capture-session-ttl = 600");
    let node = nodes.add();
    let mut command = capped();
    command.args(node.command.get_args()).current_dir(node.dir());
    node.command = command;
    node.spawn();
    nodes.wait_for_members().await;

    let feed = |field: &str, value: Value| {
        let mut body = json!({"changefeed_id": "a", "sink_uri": "blackhole://"});
        body[field] = value;
        body.to_string()
    };
    let config = |value: Value| feed("config", json!({ "scheduler": value }));
    let nested = |depth: usize| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let cases = [
        (config(vec![1; 65_536].into()), "more than 65536 values"),
        (config(vec![json!({"a": 1}); 8192].into()), "more than 8192 objects"),
        (config(vec![json!({"a": 1}); 131_000].into()), "more than 8192 objects"),
        (config(nested(33)), "more than 32 deep"),
        (config(nested(127)), "recursion limit"),
        (config(text(128 * KIB).into()), "at most 128 KiB"),
        (feed("changefeed_id", text(129).into()), "changefeed_id"),
        (feed("changefeed_id", text(100 * KIB).into()), "changefeed_id"),
        (feed("start_key", "00".repeat(8 * KIB + 1).into()), "at most 8192 bytes"),
    ];
    for (body, limit) in cases {
        let answer = nodes[0].request("POST", "/api/v1/changefeeds", &body).await;
        let message = &answer.assert_status(400).body;
        assert!(message.contains(limit), "{limit}: {message:.2000}");
        assert!(message.len() <= MESSAGE_BYTES_MAX, "{limit}: {message:.2000}");
    }

    // The length is refused before any of the body is read.
    let large = nodes[0].build("POST", "/api/v1/changefeeds").header("content-length", MIB + 1);
    let answer = nodes[0].send(large.body("")).await;
    assert!(answer.assert_status(413).body.contains("larger than 1 MiB"));
    let crowded = numbered(101, "x-#").into_iter();
    let crowded = crowded.fold(nodes[0].build("GET", "/status"), |it, name| it.header(name, "1"));
    nodes[0].send(crowded).await.assert_status(431);
}

#[tokio::test]
async fn json_in_a_row_may_be_200_deep() {
    const ARRAY: u8 = 0x03;
    // The count, the size, and one entry: the kind of the value, and where it starts.
    const HEAD_BYTES: u32 = 4 + 4 + 1 + 4;
    let nested = |depth: usize| {
        let mut body = [0, 8].map(u32::to_le_bytes).concat();
        for _ in 0..depth {
            let sizes = [1, HEAD_BYTES + body.len() as u32].map(u32::to_le_bytes).concat();
            body = [&sizes[..], &[ARRAY], &HEAD_BYTES.to_le_bytes(), &body].concat();
        }
        Datum::Bytes([&[ARRAY], &body[..]].concat())
    };
    let (source, table, start_ts) = shop("id int, document json").await;
    let exit = run(&mut watch_row(&source, &table, start_ts, nested(200))).await;
    assert!(exit.assert_code(0).stdout.contains(&"[".repeat(201)));
    let exit = run(&mut watch_row(&source, &table, start_ts, nested(201))).await;
    exit.assert_refused(&["`shop`.`item`", "document", "nested too deeply"]);
}

#[tokio::test]
async fn as_many_rules_as_the_manual_allows_are_taken() {
    let (source, table, start_ts) = shop("id int, name varchar").await;
    let mut list = numbered(3333, "shop.t#");
    list.extend(numbered(3333, "shop*.t#_*"));
    list.extend(numbered(3333, r"shop./^t#_\d+$/"));
    list.insert(0, r"SHOP./^it\w{2}$/".into());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rules(&list)).unwrap();
    let mut command = watch_row(&source, &table, start_ts, "lamp".into());
    let exit = run(command.arg("--config").arg(file.path())).await;
    assert!(exit.assert_code(0).stdout.contains("lamp"), "{}", exit.stdout);
}
