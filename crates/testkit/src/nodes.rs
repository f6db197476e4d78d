//! A source, its etcd, and the `spanfeed server` processes that share them.

use std::fs;
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base64_simd::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::wait::poll_every;
use crate::{Certs, Cluster, Etcd, Exit, Node, Options, Process, eventually, free_addr, http, sim};

/// The `capture-session-ttl` of a node, unless [`Nodes::config`] names another. It is the shortest allowed.
pub const LEASE: Duration = Duration::from_secs(5);
/// Each question about a feed has a node read the metadata, and nodes report only once a second.
const FEED_POLL: Duration = Duration::from_millis(250);

/// Indexing gives the nodes, in the order in which they were added.
pub struct Nodes {
    // The nodes come first, so that they end before what they use.
    nodes: Vec<Node>,
    pub source: Cluster,
    pub etcd: Etcd,
    binary: PathBuf,
    tls: Option<Certs>,
    config: String,
    args: Vec<String>,
}

/// A span, and the node that runs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub id: u64,
    pub node: usize,
    /// User keys. An empty `end` means no bound.
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

/// Starting and finding nodes.
impl Nodes {
    /// A source with no nodes yet. Real servers keep the metadata in PD; a simulated PD forwards to an etcd.
    pub async fn new(binary: impl AsRef<Path>, options: Options) -> Self {
        let tls = options.tls.clone();
        if std::env::var_os("SPANFEED_TEST_BIN").is_some() {
            let source = Cluster::start(options).await;
            let etcd = Etcd::inside_pd(pd_urls(&source, tls.as_ref()), tls.as_ref());
            return Self::around(binary.as_ref(), source, etcd, tls);
        }
        let etcd = Etcd::start().await;
        let source = Cluster::start(Options { etcd: Some(etcd.url()), ..options }).await;
        Self::around(binary.as_ref(), source, etcd, tls)
    }

    /// Always the simulator, for what only it can stage.
    pub async fn simulated(binary: impl AsRef<Path>, config: sim::Config) -> Self {
        let etcd = Etcd::start().await;
        let source = Cluster::simulated(sim::Config { etcd: Some(etcd.url()), ..config }).await;
        Self::around(binary.as_ref(), source, etcd, None)
    }

    /// Adds TOML to the file of every later node.
    #[must_use]
    pub fn config(mut self, toml: &str) -> Self {
        self.config = format!("{}{toml}\n", self.config);
        self
    }

    /// Adds arguments to every later node.
    #[must_use]
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// Starts `count` more nodes, and waits until they are members and there is an owner.
    pub async fn start(&mut self, count: usize) {
        for _ in 0..count {
            self.add().spawn();
        }
        self.wait_for_members().await;
    }

    /// A node that has not been started.
    pub fn add(&mut self) -> &mut Node {
        let addr = free_addr();
        let dir = TempDir::new().unwrap();
        let mut config = self.config.clone();
        if !config.contains("capture-session-ttl") {
            config.insert_str(0, &format!("capture-session-ttl = {}\n", LEASE.as_secs()));
        }
        fs::write(dir.path().join("server.toml"), config).unwrap();
        let mut command = Command::new(&self.binary);
        command.arg("server").args(self.flags()).args(["--addr", &addr.to_string()]);
        command.arg("--config").arg(dir.path().join("server.toml"));
        command.arg("--data-dir").arg(dir.path().join("data"));
        command.args(&self.args).current_dir(dir.path());
        let url = format!("{}://{addr}", scheme(self.tls.as_ref()));
        let client = self.tls.as_ref().map_or_else(|| http().clone(), Certs::http);
        self.nodes.push(Node { addr, url, client, command, dir, runs: Vec::new(), awake: false });
        self.nodes.last_mut().unwrap()
    }

    /// The nodes that have been started, and not killed, stopped or frozen since.
    pub fn awake(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&index| self[index].awake).collect()
    }

    /// Waits until the members are exactly the awake nodes, and one of them is the owner.
    pub async fn wait_for_members(&self) {
        eventually("the awake nodes to be the members", || async {
            let mut expected = Vec::new();
            let members = self.api("captures").await;
            for index in self.awake() {
                expected.push(self[index].id().await);
            }
            let listed = members.as_array().unwrap();
            let is_expected = |member: &Value| expected.iter().any(|id| member["id"] == **id);
            let owners = listed.iter().filter(|member| member["is_owner"] == true).count();
            let right = listed.len() == expected.len() && listed.iter().all(is_expected);
            if right && owners == 1 { Ok(()) } else { Err(format!("{expected:?}: {members}")) }
        })
        .await;
    }

    /// Waits until exactly one awake node says that it is the owner.
    pub async fn owner(&self) -> usize {
        eventually("one owner", || async {
            let mut owners = Vec::new();
            for index in self.awake() {
                if self[index].get("/status").await.json()["is_owner"] == true {
                    owners.push(index);
                }
            }
            if let [owner] = owners[..] { Ok(owner) } else { Err(owners) }
        })
        .await
    }

    /// Ends a node's lease behind its back, even if it is dead or frozen. Returns the id that it had.
    pub async fn revoke_lease(&self, index: usize) -> String {
        let address = format!("\"{}\"", self[index].addr);
        eventually("a node's lease", || async {
            let keys = self.etcd.read("/spanfeed/").await;
            let ours = keys.iter().find_map(|(key, stored)| {
                let (_, id) = key.split_once("/node/")?;
                stored.value.contains(&address).then_some((id, stored.lease))
            });
            let (id, lease) = ours.ok_or("it has no key")?;
            self.etcd.revoke(lease).await;
            Ok::<_, &str>(id.to_owned())
        })
        .await
    }

    fn around(binary: &Path, source: Cluster, etcd: Etcd, tls: Option<Certs>) -> Self {
        let binary = binary.to_owned();
        let config = String::new();
        let args = Vec::new();
        Self { nodes: Vec::new(), source, etcd, binary, tls, config, args }
    }
}

/// Commands and requests.
impl Nodes {
    /// The flags that name the source to `server` and `cli`, with a scheme as TiKV-CDC wants it.
    pub fn flags(&self) -> Vec<String> {
        let tls = self.tls.iter().flat_map(Certs::flags).map(str::to_owned);
        let urls = pd_urls(&self.source, self.tls.as_ref()).join(",");
        ["--pd".to_owned(), urls].into_iter().chain(tls).collect()
    }

    /// `spanfeed cli ARGS` on the source.
    pub fn cli_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("cli").args(args).args(self.flags());
        command
    }

    pub async fn try_cli(&self, args: &[&str]) -> Exit {
        Process::spawn(&mut self.cli_command(args)).exit().await
    }

    /// Asserts that a `cli` command succeeds, and returns its output.
    pub async fn cli(&self, args: &[&str]) -> String {
        self.try_cli(args).await.assert_code(0).stdout.clone()
    }

    /// `cli changefeed VERB -c FEED EXTRA`, which must succeed.
    pub async fn changefeed(&self, verb: &str, feed: &str, extra: &[&str]) -> String {
        self.cli(&[&["changefeed", verb, "-c", feed], extra].concat()).await
    }

    pub async fn create(&self, feed: &str, sink_uri: &str, extra: &[&str]) {
        self.changefeed("create", feed, &[&["--sink-uri", sink_uri], extra].concat()).await;
    }

    /// The first awake node.
    pub fn any(&self) -> &Node {
        self.nodes.iter().find(|node| node.awake).expect("no node is awake")
    }

    /// Waits until `GET /api/v1/PATH` succeeds.
    pub async fn api(&self, path: &str) -> Value {
        eventually(path, || async {
            let answer = self.any().get(&format!("/api/v1/{path}")).await;
            if answer.status == 200 { Ok(answer.json()) } else { Err(answer.body) }
        })
        .await
    }

    /// Waits until `POST /api/v1/PATH` is accepted.
    pub async fn post(&self, path: &str, body: &str) {
        eventually(path, || async {
            let answer = self.any().request("POST", &format!("/api/v1/{path}"), body).await;
            if answer.status == 202 { Ok(()) } else { Err(answer.body) }
        })
        .await;
    }

    /// The sum of [`Node::metric`] over the awake nodes.
    pub async fn metric(&self, series: &str, labels: &[&str]) -> f64 {
        let mut sum = 0.0;
        for index in self.awake() {
            sum += self[index].metric(series, labels).await.unwrap_or_default();
        }
        sum
    }
}

/// Feeds, as the API shows them.
impl Nodes {
    pub async fn detail(&self, feed: &str) -> Value {
        self.api(&format!("changefeeds/{feed}")).await
    }

    /// The spans that are on awake nodes, in key order.
    pub async fn spans(&self, feed: &str) -> Vec<Placed> {
        let mut spans = Vec::new();
        for node in self.awake() {
            let path = format!("/api/v1/processors/{feed}/{}", self[node].id().await);
            let Some(answer) = self.any().get(&path).await.try_json() else { continue };
            for (id, span) in answer["keyspans"].as_object().into_iter().flatten() {
                let key = |bound: &str| {
                    let mut key = STANDARD.decode_to_vec(span[bound].as_str().unwrap()).unwrap();
                    // TiDB's keys, from `t` to `u`, have no keyspace prefix on API V1.
                    if matches!(key[0], b't' | b'u') { key } else { key.split_off(4) }
                };
                spans.push(Placed {
                    id: id.parse().unwrap(),
                    node,
                    start: key("start"),
                    end: key("end"),
                });
            }
        }
        spans.sort_by(|a, b| a.start.cmp(&b.start));
        spans
    }

    /// Returns the spans that `holds` was true of.
    pub async fn wait_for_spans(
        &self,
        feed: &str,
        what: &str,
        holds: impl Fn(&[Placed]) -> bool,
    ) -> Vec<Placed> {
        poll_every(FEED_POLL, &format!("{feed} to {what}"), || async {
            let spans = self.spans(feed).await;
            if holds(&spans) { Ok(spans) } else { Err(spans) }
        })
        .await
    }

    /// Returns once the order is stored.
    pub async fn move_span(&self, feed: &str, span: u64, to: &str) {
        let body = json!({"capture_id": to, "keyspan_id": span}).to_string();
        self.post(&format!("changefeeds/{feed}/keyspans/move_keyspan"), &body).await;
    }

    pub async fn checkpoint(&self, feed: &str) -> u64 {
        self.detail(feed).await["checkpoint_tso"].as_u64().unwrap()
    }

    /// Returns the detail that showed the state.
    pub async fn wait_for_state(&self, feed: &str, state: &str) -> Value {
        self.wait_for_detail(feed, &format!("be {state}"), |detail| detail["state"] == state).await
    }

    pub async fn wait_for_checkpoint(&self, feed: &str, ts: u64) {
        let reached = |detail: &Value| detail["checkpoint_tso"].as_u64().unwrap() >= ts;
        self.wait_for_detail(feed, &format!("reach {ts}"), reached).await;
    }

    /// Waits until the checkpoint covers every write that the source has acknowledged.
    pub async fn catch_up(&self, feed: &str) {
        self.wait_for_checkpoint(feed, self.source.now().await).await;
    }

    pub async fn wait_for_detail(
        &self,
        feed: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        poll_every(FEED_POLL, &format!("{feed} to {what}"), || async {
            let detail = self.detail(feed).await;
            if holds(&detail) { Ok(detail) } else { Err(detail.to_string()) }
        })
        .await
    }
}

impl Index<usize> for Nodes {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Nodes {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}

fn scheme(tls: Option<&Certs>) -> &'static str {
    if tls.is_some() { "https" } else { "http" }
}

fn pd_urls(source: &Cluster, tls: Option<&Certs>) -> Vec<String> {
    source.addrs().split(',').map(|addr| format!("{}://{addr}", scheme(tls))).collect()
}
