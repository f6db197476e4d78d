//! What a live TiDB wrote to TiKV during a script, and its replay through the simulator.
//!
//! A recording holds every version of the script's databases' meta keys, of their DDL jobs and of their
//! tables' records. The simulator commits them in the same order, at timestamps of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spanfeed_testkit::txn::Version;
use spanfeed_testkit::{Api, Cluster, Pd, TxnClient, gzipped, sim};

use crate::fault::Outcome;
use crate::feeds::{Event, Feeds, Plan};
use crate::run::Run;
use crate::script::Script;

const JOB_TABLE: i64 = (1 << 48) - 2;
const HISTORY_TABLE: i64 = (1 << 48) - 4;
/// The mark on the writes by which TiDB changes a column's type. TiKV hides them from feeds.
const LOSSY_DDL_SOURCE: u64 = 1 << 8;

/// One line of the file.
#[derive(Serialize, Deserialize)]
enum Entry {
    /// The first line: the steps that were recorded, and the version of TiDB.
    About {
        script: String,
        tidb: String,
        /// When it began. Some rows show the day on which they are read, so a replay runs on that day.
        unix_ms: Option<i64>,
    },
    Transaction {
        is_hidden: bool,
        writes: Vec<(Bytes, Option<Bytes>)>,
    },
    Event(Event),
}

/// Each byte as the character of that number, which leaves JSON in a value readable and easy to compress.
#[derive(Serialize, Deserialize)]
struct Bytes(String);

/// Reads a finished run's history back from TiKV.
struct Reader {
    client: TxnClient,
    start_ts: u64,
    end_ts: u64,
}

pub async fn record(run: &mut Run, script: &Script, file: &Path) {
    let tidb = run.inspector().query("SELECT VERSION()").await[0][0].clone();
    let client = TxnClient::new(Pd::new(vec![run.source.pd.to_string()], None), Api::V1, 0);
    let reader = Reader { client, start_ts: run.start_ts, end_ts: run.events.last().unwrap().0 };

    let (mut visible, database_ids) = reader.meta_changes(&script.databases()).await;
    let mut hidden = Vec::new();
    for id in physical_ids(&visible) {
        let changes = reader.changes(&records(id)).await;
        hidden.extend(reader.hidden_changes(&changes).await);
        visible.extend(changes);
    }
    visible.extend(reader.jobs(&database_ids).await);

    // A row that shares its commit ts with a DDL's step was written before it.
    let mut timeline = Vec::new();
    for (is_hidden, versions) in [(false, visible), (true, hidden)] {
        for ((commit_ts, _), writes) in transactions(versions) {
            let has_meta = writes.iter().any(|(key, _)| key.0.starts_with('m'));
            timeline
                .push(((commit_ts, u8::from(has_meta)), Entry::Transaction { is_hidden, writes }));
        }
    }
    timeline.extend(run.events.iter().map(|(ts, event)| ((*ts, 2), Entry::Event(event.clone()))));
    timeline.sort_by_key(|(place, _)| *place);

    let head = [
        Entry::About {
            script: script.to_string(),
            tidb,
            unix_ms: Some((run.start_ts >> 18) as i64),
        },
        reader.bootstrap().await,
    ];
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    for entry in head.into_iter().chain(timeline.into_iter().map(|(_, entry)| entry)) {
        writeln!(encoder, "{}", serde_json::to_string(&entry).unwrap()).unwrap();
    }
    std::fs::write(file, encoder.finish().unwrap()).unwrap();
}

/// A recording, and an empty source whose clock shows its day.
async fn open(file: &Path) -> (Vec<Entry>, Cluster) {
    assert!(file.exists(), "the script has no recording; docs/testing.md says how to make one");
    let text = String::from_utf8(gzipped(file)).unwrap();
    let entries = Vec::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()));
    let clock_skew_ms = match entries[0] {
        Entry::About { unix_ms: Some(then), .. } => then - jiff::Timestamp::now().as_millisecond(),
        _ => 0,
    };
    let cluster = Cluster::simulated(sim::Config {
        clock_skew_ms,
        api_version: Api::V1,
        transactional: true,
        pd_members: 1,
        stores: 1,
        resolved_interval: Duration::from_millis(100),
        ..sim::Config::default()
    })
    .await;
    (entries, cluster)
}

/// A source that has had all of a recording's writes, and the ts at which its feeds started.
pub async fn finished_source(file: &Path) -> (Cluster, u64) {
    let (entries, cluster) = open(file).await;
    let mut start_ts = 0;
    for entry in entries {
        match entry {
            Entry::Transaction { is_hidden, writes } => commit(cluster.sim(), is_hidden, &writes),
            Entry::Event(Event::Start) => start_ts = cluster.now().await,
            Entry::About { .. } | Entry::Event(_) => {}
        }
    }
    (cluster, start_ts)
}

pub async fn replay(script: &Script, file: &Path, plan: Plan) -> Outcome {
    let (entries, cluster) = open(file).await;
    let mut feeds = Feeds::new(plan, cluster.addrs()).await;
    for entry in entries {
        match entry {
            Entry::About { script: recorded, .. } => {
                assert!(recorded == script.to_string(), "the script has changed; record it again");
            }
            Entry::Transaction { is_hidden, writes } => commit(cluster.sim(), is_hidden, &writes),
            Entry::Event(event) => feeds.handle(cluster.now().await, event).await?,
        }
    }
    feeds.finish().await?;
    feeds.clean_up().await;
    Ok(())
}

fn commit(cluster: &sim::Cluster, is_hidden: bool, writes: &[(Bytes, Option<Bytes>)]) {
    let mut txn = cluster.begin(sim::DEFAULT).source(if is_hidden { LOSSY_DDL_SOURCE } else { 0 });
    for (key, value) in writes {
        match value {
            Some(value) => txn.put(key.to_vec(), value.to_vec()),
            None => txn.delete(key.to_vec()),
        };
    }
    txn.commit();
}

impl Reader {
    /// The meta keys at the start that belong to no user's database, and the definition of `mysql` itself.
    async fn bootstrap(&self) -> Entry {
        let mut writes = Vec::new();
        for (start, end) in [(&b"m"[..], &b"mDB:"[..]), (b"mDB;", b"mDiff:"), (b"mDiff;", b"n")] {
            for (key, value) in self.client.range(start, end, self.start_ts).await {
                let is_other_database = key.starts_with(b"mDBs") && !has(&value, r#""L":"mysql""#);
                if !is_other_database && !key.starts_with(b"mDDLJobH") {
                    writes.push((Bytes::of(&key), Some(Bytes::of(&value))));
                }
            }
        }
        Entry::Transaction { is_hidden: false, writes }
    }

    /// The changes to the databases' own keys and to their tables', and the databases' ids.
    async fn meta_changes(&self, databases: &BTreeSet<String>) -> (Vec<Version>, BTreeSet<i64>) {
        let mut changes = self.changes(b"mDBs").await;
        let mut ids = BTreeMap::new();
        for change in &changes {
            if let Some(database) = json(change)
                && databases.contains(database["db_name"]["L"].as_str().unwrap())
            {
                ids.insert(change.key.clone(), database["id"].as_i64().unwrap());
            }
        }
        changes.retain(|change| ids.contains_key(&change.key));
        for id in ids.values() {
            let hash = self.client.region_key(format!("DB:{id}").as_bytes());
            changes.extend(self.changes(&[b"m", &hash[..], &[0]].concat()).await);
        }
        (changes, ids.into_values().collect())
    }

    /// Other runs share the source, and their jobs are left out.
    async fn jobs(&self, database_ids: &BTreeSet<i64>) -> Vec<Version> {
        let mut changes = self.changes(&records(JOB_TABLE)).await;
        changes.extend(self.changes(&records(HISTORY_TABLE)).await);
        let is_ours = |change: &&Version| {
            let row = change.value.as_deref().unwrap_or_default();
            database_ids.iter().any(|id| has(row, &format!(r#""schema_id":{id},"table_id""#)))
        };
        let keys = BTreeSet::from_iter(changes.iter().filter(is_ours).map(|it| it.key.clone()));
        changes.retain(|change| keys.contains(&change.key));
        changes
    }

    /// A hidden write replaces a row, so its key is among the visible changes.
    async fn hidden_changes(&self, visible: &[Version]) -> Vec<Version> {
        let mut known = BTreeMap::<_, BTreeSet<_>>::new();
        for change in visible {
            known.entry(&change.key).or_default().insert(change.commit_ts);
        }
        let mut hidden = Vec::new();
        for (key, known) in known {
            hidden
                .extend(self.client.other_versions(key, &known, self.start_ts, self.end_ts).await);
        }
        hidden
    }

    async fn changes(&self, prefix: &[u8]) -> Vec<Version> {
        let mut end = prefix.to_vec();
        *end.last_mut().unwrap() += 1;
        self.client.changes(prefix, &end, self.start_ts, self.end_ts).await
    }
}

/// Of every table and partition that the meta keys ever name.
fn physical_ids(meta_changes: &[Version]) -> BTreeSet<i64> {
    let mut ids = BTreeSet::new();
    for table in meta_changes.iter().filter_map(json).filter(|it| it.get("cols").is_some()) {
        ids.extend(table["id"].as_i64());
        for list in ["definitions", "adding_definitions"] {
            let partitions = table["partition"][list].as_array().into_iter().flatten();
            ids.extend(partitions.filter_map(|partition| partition["id"].as_i64()));
        }
    }
    ids
}

type Writes = Vec<(Bytes, Option<Bytes>)>;

/// By commit ts and start ts.
fn transactions(versions: Vec<Version>) -> BTreeMap<(u64, u64), Writes> {
    let mut transactions = BTreeMap::<_, Writes>::new();
    for Version { commit_ts, start_ts, key, value } in versions {
        let write = (Bytes::of(&key), value.as_deref().map(Bytes::of));
        transactions.entry((commit_ts, start_ts)).or_default().push(write);
    }
    transactions
}

fn records(table: i64) -> Vec<u8> {
    [b"t", &(table ^ i64::MIN).to_be_bytes()[..], b"_r"].concat()
}

fn json(change: &Version) -> Option<Value> {
    serde_json::from_slice(change.value.as_ref()?).ok()
}

fn has(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

impl Bytes {
    fn of(bytes: &[u8]) -> Self {
        Self(bytes.iter().copied().map(char::from).collect())
    }

    fn to_vec(&self) -> Vec<u8> {
        self.0.chars().map(|character| u8::try_from(character).unwrap()).collect()
    }
}
