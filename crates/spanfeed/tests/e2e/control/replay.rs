//! The commands and requests that two real TiKV-CDC nodes were given, and what they answered.

use regex::Regex;
use serde_json::json;
use spanfeed_testkit::{Cluster, eventually};
use tempfile::TempDir;

use super::*;

const PEER_NODES: [(&str, &str); 2] = [
    ("1b18fc16-eb2e-4c6f-a1c4-b83de93f900c", "127.0.0.1:21600"),
    ("86f738cd-9603-4058-aae6-0da4e34df154", "127.0.0.1:21601"),
];
const PEER_TARGET: &str = "127.0.0.1:21300";
const PEER_TARGET_TS: &str = "471379430647267329";
const PEER_SPAN: &str = "18153865885605160091";
/// The recorded prefix, as JSON and as TOML. It shares no key with its feed's range, which we refuse, so
/// it is left out.
const PEER_PREFIX: [&str; 2] = [r"user\\x00", r"user\x00"];
/// Where TiKV-CDC happened to put each feed.
const PLACES: [(&str, usize); 4] = [("kafka", 0), ("whole", 0), ("ranged", 1), ("hexed", 1)];

/// What is not compared, and what stands for it.
const BLURS: [(&str, &str); 10] = [
    // Log lines.
    (r"(?m)^(\[\d{4}/|\S+ +WARN ).*\n", ""),
    // Span ids, timestamps and times.
    (r#"(?m)^( +"?)\d+(": \{|,?$)"#, "${1}SPAN${2}"),
    (r"\d{18}", "TS"),
    (r"\d{4}-\d\d-\d\d[ T][\d:.]+(Z|[+-][\d:]+)?", "TIME"),
    (r"\(\d+h\d+m[\d.]+s\)", "(LAG)"),
    // The build and the process.
    (r#"cdc-v1.3-master|spanfeed-v[^"]+"#, "RELEASE"),
    (r#"("git_hash"|"pid"): [^,]+"#, "$1"),
    // The words of Go's libraries, and of a formatting mistake.
    (r#"(Err: |invalid key-pattern: |invalid api parameter: |sink uri invalid).*"#, "$1"),
    ("/tikv/cdc/job/", ""),
    // The fields that we add to a one-line definition.
    (r#"(?m),"mode":.*\}$"#, "}"),
];

/// The fields that we add to an indented reply, each at its depth.
const ADDED: [&str; 11] = [
    "format",
    "start_key",
    "end_key",
    "mode",
    "keyspace",
    "copy",
    "copying",
    "delivery",
    "rate_limit",
    "rate-limit",
    "filter",
];

struct Replay {
    nodes: Nodes,
    /// Holds the recorded files, and the binary under the name `tikv-cdc`.
    dir: TempDir,
    /// The peer's ids and addresses, each with ours.
    names: Vec<(&'static str, String)>,
    blurs: Vec<(Regex, &'static str)>,
}

#[tokio::test]
async fn the_recorded_session_gets_the_recorded_answers() {
    let (nodes, target) = tokio::join!(nodes(2), cluster());
    let replay = Replay::new(nodes, &target).await;
    replay.nodes.create("kafka", BLACKHOLE, &[]).await;
    let (mut compared, mut placed) = (0, false);
    for step in json_lines(&recorded("steps.jsonl.gz")) {
        let text = |field: &str| step[field].as_str().unwrap_or_default();
        if step["file"].is_string() {
            std::fs::write(replay.dir.path().join(text("file")), replay.ours(text("text")))
                .unwrap();
        } else if step["wait"].is_number() {
            if !std::mem::replace(&mut placed, true) {
                replay.place_feeds().await;
            }
        } else if text("cli") == "unsafe show-metadata" {
            replay.show_metadata().await;
        } else {
            // Where the recording slept, a question is asked until its answer has come about.
            let asked = format!("{}{}", text("cli"), text("http"));
            let is_question = ["list", "query", "GET"].iter().any(|word| asked.contains(word));
            eventually(&asked, || async {
                let (theirs, ours) = replay.take(&step).await;
                assert!(is_question || theirs == ours, "{asked}\ntheirs:\n{theirs}\nours:\n{ours}");
                if theirs == ours { Ok(()) } else { Err(format!("{theirs} IS NOT {ours}")) }
            })
            .await;
            compared += 1;
        }
    }
    assert_eq!(compared, 76);
}

impl Replay {
    async fn new(nodes: Nodes, target: &Cluster) -> Self {
        let (dir, mut names) = (TempDir::new().unwrap(), vec![(PEER_TARGET, target.addrs())]);
        std::os::unix::fs::symlink(BINARY, dir.path().join("tikv-cdc")).unwrap();
        for (index, (id, address)) in PEER_NODES.into_iter().enumerate() {
            names.extend([(id, nodes[index].id().await), (address, nodes[index].addr.to_string())]);
        }
        names.extend(PEER_PREFIX.map(|prefix| (prefix, String::new())));
        let blurs =
            BLURS.map(|(pattern, stand_in)| (Regex::new(pattern).unwrap(), stand_in)).into();
        Self { nodes, dir, names, blurs }
    }

    /// The recorded answer and ours, ready to compare.
    async fn take(&self, step: &Value) -> (String, String) {
        let text = |field: &str| step[field].as_str().unwrap_or_default();
        if step["cli"].is_string() {
            let line = self
                .ours(text("cli"))
                .replace(PEER_TARGET_TS, &self.nodes.source.now().await.to_string());
            let mut command =
                typed_to(&self.dir.path().join("tikv-cdc"), &self.nodes, &line, text("stdin"));
            let exit = run(command.current_dir(self.dir.path())).await;
            let theirs = format!("{}\n{}--\n{}", step["exit"], text("stdout"), text("stderr"));
            let ours = format!("{}\n{}--\n{}", exit.code.unwrap(), exit.stdout, exit.stderr);
            return (self.blur(&self.ours(&theirs), &[]), self.blur(&ours, &ADDED[3..10]));
        }
        let (method, path) = text("http").split_once(' ').unwrap();
        let mut body =
            if step["body"].is_object() { step["body"].to_string() } else { text("body").into() };
        if body.contains(PEER_SPAN) {
            body = body.replace(PEER_SPAN, &self.span("whole").await.0.to_string());
        }
        let node = &self.nodes[step["node"].as_u64().unwrap() as usize];
        let answer = node.request(method, &self.ours(path), &self.ours(&body)).await;
        // We answer a client's mistake with 400.
        let is_mistake = step["status"] == 500 && text("http") == "POST /api/v1/changefeeds";
        let status = if is_mistake { &json!(400) } else { &step["status"] };
        let forwarded = answer.headers.contains_key("TiCDC-ForwardFromCapture");
        let theirs = format!("{status} {}\n{}", step["forwarded"], text("reply"));
        let ours = format!("{} {forwarded}\n{}", answer.status, answer.body);
        (self.blur(&self.ours(&theirs), &[]), self.blur(&ours, &ADDED))
    }

    fn ours(&self, text: &str) -> String {
        self.names.iter().fold(text.into(), |text, (theirs, ours)| text.replace(theirs, ours))
    }

    fn blur(&self, text: &str, added: &[&str]) -> String {
        let blur = |text: String, (pattern, stand_in): &(Regex, &str)| {
            pattern.replace_all(&text, *stand_in).into()
        };
        members(&mut self.blurs.iter().fold(text.into(), blur).lines(), added).join("\n")
    }

    /// A feed's one span and its node, once it runs.
    async fn span(&self, feed: &str) -> (u64, String) {
        eventually("a span", || async {
            let detail = self.nodes.detail(feed).await;
            let mut tasks = detail["task_status"].as_array().unwrap().iter();
            let span = |task: &Value| {
                Some((task["keyspan_ids"][0].as_u64()?, task["capture_id"].as_str()?.into()))
            };
            tasks.find_map(span).ok_or("it has none")
        })
        .await
    }

    async fn place_feeds(&self) {
        for (feed, node) in PLACES {
            let (node, (span, _)) = (self.nodes[node].id().await, self.span(feed).await);
            // The owner may be moving it too. A span that we have moved gets a new id, and stays.
            eventually("a span to move", || async {
                let (now, on) = self.span(feed).await;
                let body = json!({"capture_id": node, "keyspan_id": now});
                send(&self.nodes, "POST", &format!("/{feed}/keyspans/move_keyspan"), body).await;
                if now != span && on == node { Ok(()) } else { Err(on) }
            })
            .await;
        }
    }

    /// The keys are our own, so only the form is the peer's.
    async fn show_metadata(&self) {
        let shown = self.nodes.cli(&["unsafe", "show-metadata"]).await;
        let (pairs, total) = shown.trim_end().rsplit_once('\n').unwrap();
        assert_eq!(total, format!("Show {} KVs", pairs.lines().count()));
        assert!(
            pairs
                .lines()
                .all(|line| line.starts_with("Key: /spanfeed/") && line.contains(", Value: {"))
        );
        assert_eq!(pairs.lines().filter(|line| line.contains("/feed/")).count(), 6);
    }
}

/// The lines up to a closing bracket, with each nested value as one item. Indentation and the order
/// of fields are kept. Lists are sorted, since the peer's have no order.
fn members(lines: &mut std::str::Lines, added: &[&str]) -> Vec<String> {
    let mut items = Vec::new();
    while let Some(line) = lines.next().filter(|line| !line.trim_start().starts_with(['}', ']'])) {
        let mut item = vec![line.trim_end_matches(',').to_owned()];
        if line.ends_with(['{', '[']) {
            item.extend(members(lines, added));
        }
        if line.ends_with('[') {
            item[1..].sort();
        }
        if !added.iter().any(|name| line.starts_with(&format!("    \"{name}\": "))) {
            items.push(item.join("\n"));
        }
    }
    items
}
