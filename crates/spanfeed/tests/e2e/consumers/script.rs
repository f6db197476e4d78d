//! A script of `testdata/tidb/formats`, on a live TiDB or else from its recording.

use serde_json::Value;
use spanfeed_testkit::sql::{LiveSource, has_live_tidb, live_source};
use spanfeed_testkit::{Api, Cluster, Pd, gzipped_lines, sim};

use crate::common::testdata;

const FEED_STARTS: &str = "-- feed starts";

pub struct Script {
    source: Source,
    /// One to a line.
    statements: String,
    recording: Vec<Value>,
}

enum Source {
    Live(LiveSource),
    Simulated(Box<Cluster>),
}

impl Script {
    /// Runs what lies above `-- feed starts`. The script's one database is `db`.
    pub async fn begin(name: &str, db: &str) -> Self {
        let file = testdata("tidb/formats").join(name);
        let statements = std::fs::read_to_string(file.with_extension("sql")).unwrap();
        let recording = Vec::from_iter(gzipped_lines(&file.with_extension("jsonl.gz")));
        let recorded = recording[0]["About"]["script"].as_str().unwrap();
        for statement in statements_in(&statements) {
            assert!(recorded.contains(statement), "the script has changed; record it again");
        }
        let source = if has_live_tidb() {
            let live = live_source().await;
            live.tidb.session().await.query(&format!("DROP DATABASE IF EXISTS {db}")).await;
            Source::Live(live)
        } else {
            let config =
                sim::Config { api_version: Api::V1, transactional: true, ..crate::kafka::quick() };
            Source::Simulated(Cluster::simulated(config).await.into())
        };
        let script = Self { source, statements, recording };
        script.run_part(0).await;
        script
    }

    /// Runs the rest, and returns a ts after it.
    pub async fn finish(&self) -> u64 {
        self.run_part(1).await;
        self.now().await
    }

    pub async fn now(&self) -> u64 {
        match &self.source {
            Source::Live(live) => Pd::new(vec![live.pd.to_string()], None).now().await,
            Source::Simulated(cluster) => cluster.now().await,
        }
    }

    /// Those that a feed of its tables needs.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = match &self.source {
            Source::Live(live) => vec![format!("--pd={}", live.pd)],
            Source::Simulated(cluster) => cluster.flags(),
        };
        flags.extend(["--mode=table".into(), "--tz=UTC".into()]);
        flags
    }

    /// The definition and the rows that TiDB showed for `db.table` at the script's end.
    pub fn table(&self, name: &str) -> &Value {
        &self.recording.last().unwrap()["Event"]["Compare"]["objects"][name]
    }

    async fn run_part(&self, part: usize) {
        match &self.source {
            Source::Live(live) => {
                let mut session = live.tidb.session().await;
                let text = self.statements.split(FEED_STARTS).nth(part).unwrap();
                for statement in statements_in(text) {
                    session.query(statement).await;
                }
            }
            Source::Simulated(cluster) => {
                let mut parts = self.recording.split(|entry| entry["Event"] == "Start");
                for entry in parts.nth(part).unwrap() {
                    if let Some(writes) = entry["Transaction"]["writes"].as_array() {
                        commit(cluster.sim(), writes);
                    }
                }
            }
        }
    }
}

fn statements_in(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.starts_with("--")).filter_map(|line| line.strip_suffix(';'))
}

fn commit(cluster: &sim::Cluster, writes: &[Value]) {
    let bytes = |text: &str| Vec::from_iter(text.chars().map(|c| u8::try_from(c).unwrap()));
    let mut txn = cluster.begin(sim::DEFAULT);
    for write in writes {
        let key = bytes(write[0].as_str().unwrap());
        match write[1].as_str() {
            Some(value) => txn.put(key, bytes(value)),
            None => txn.delete(key),
        };
    }
    txn.commit();
}
