//! Our files beside those of TiCDC 8.5, for the scripts of the recordings.
//!
//! With the real TiCDC, each script runs on a live TiDB, and `SPANFEED_RECORD=1` keeps what TiCDC wrote.
//! Without it, that is compared with what we make of the recording of the same script.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures::future::join_all;
use regex::Regex;
use serde_json::Value;
use spanfeed_testkit::sql::{Endpoint, LiveSource, Row, Session, live_source, quoted, tidb_target};
use spanfeed_testkit::{Feed, Process, eventually, ticdc};
use tempfile::TempDir;

use super::{consume, consume_all, read_folder, uri_of};
use crate::common::{BINARY, testdata};
use crate::tables::{Played, config, path};

const RECORDING: &str = "ticdc-files.json.gz";

/// TiCDC's consumer fails at a generated column, and passes over a name with a space. Ours refuses a
/// table without a primary key if TiCDC's lines do not say which row they are of.
const NOT_LOADED: [&str; 4] = ["shop/derived", "shop/odd name", "shop/seat", "shop/keyless"];
/// TiCDC lists a virtual column, which no line has, and a view's columns, which have no type.
const OTHER_COLUMNS: [&str; 2] = ["shop/derived", "app/names"];

/// A name, the sink URI's parameters, and the rest of the feed's file.
const VARIANTS: [(&str, &str, &str); 3] = [
    ("csv", "protocol=csv", "[sink.csv]\ninclude-commit-ts = true"),
    (
        "csv-bare",
        "protocol=csv",
        "[sink]\nterminator = \"\\n\"\ndate-separator = 'none'\nfile-index-digit = 6\n\
         [sink.csv]\ndelimiter = '|'\nquote = ''\nnull = '\\N'\nbinary-encoding-method = 'hex'\n\
         output-old-value = true",
    ),
    ("canal-json", "protocol=canal-json&enable-tidb-extension=true", ""),
];

/// The lines of each folder of rows, and the content of each schema file. What differs between two
/// runs of a script is left out: a version or a partition is named by its place among its table's.
type Tree = BTreeMap<String, Vec<String>>;

struct Script {
    name: &'static str,
    /// Its databases' names begin with this.
    prefix: &'static str,
}

const SCRIPTS: [Script; 3] = [
    Script { name: "table-types", prefix: "types" },
    Script { name: "table-keys", prefix: "shop" },
    Script { name: "table-ddl", prefix: "app" },
];

#[tokio::test(flavor = "multi_thread")]
async fn the_recordings_give_the_lines_and_the_folders_that_ticdc_wrote() {
    let compare = async |script: &Script, (variant, query, toml): (&str, &str, &str)| {
        let played = Played::start(script.name).await;
        let folder = TempDir::new().unwrap();
        let mut feed = played.feed(&format!("{}?{query}", uri_of(&folder)));
        feed.run(&["--config", path(&config(&script.file(toml)))]).await.assert_code(0);
        let theirs = serde_json::from_value(played.json("ticdc-files")[variant].take()).unwrap();
        assert_same(&tree(&folder).await, &theirs, script.name, variant);
        let metadata = std::fs::read_to_string(folder.path().join("metadata")).unwrap();
        assert_eq!(metadata, format!(r#"{{"checkpoint-ts":{}}}"#, played.end_ts));
    };
    join_all(SCRIPTS.iter().flat_map(|script| VARIANTS.map(|variant| compare(script, variant))))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs TiDB, TiCDC and its storage consumer, in SPANFEED_TEST_BIN"]
async fn beside_the_real_ticdc_the_files_are_the_same_and_each_consumer_loads_the_others() {
    let (source, target) = tokio::join!(live_source(), tidb_target());
    let peer = ticdc::Server::start(source.pd, "files").await;
    let mut pairs = Vec::new();
    for script in &SCRIPTS {
        let folders = script.run_beside(&peer, source).await;
        let mut recording = BTreeMap::new();
        for ((variant, ..), [ours, theirs]) in VARIANTS.iter().zip(&folders) {
            recording.insert(variant, tree(theirs).await);
            pairs.push((tree(ours).await, tree(theirs).await, script.name, variant));
        }
        if std::env::var_os("SPANFEED_RECORD").is_some() {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(&serde_json::to_vec(&recording).unwrap()).unwrap();
            let file = testdata("recordings").join(script.name).join(RECORDING);
            std::fs::write(file, encoder.finish().unwrap()).unwrap();
        }
        script.load(&folders, source, target).await;
    }
    for (ours, theirs, script, variant) in pairs {
        assert_same(&ours, &theirs, script, variant);
    }
}

impl Script {
    fn file(&self, toml: &str) -> String {
        format!("force-replicate = true\n[filter]\nrules = ['{}*.*']\n{toml}", self.prefix)
    }

    /// The statements before the feed starts, and those after.
    fn parts(&self) -> [String; 2] {
        let file = testdata("recordings").join(self.name).join("script.sql");
        let text = std::fs::read_to_string(file).unwrap();
        let (before, after) = text.split_once("-- feed starts\n").unwrap();
        [before.into(), after.into()]
    }

    /// Our folder and TiCDC's, for each variant.
    async fn run_beside(&self, peer: &ticdc::Server, source: LiveSource) -> Vec<[TempDir; 2]> {
        let mut session = self.prepare(source.tidb).await;
        let start_ts = session.now().await;
        execute(&mut session, &self.parts()[1]).await;
        let end_ts = session.now().await;

        let start = format!("--start-ts={start_ts}");
        let write = async |(variant, query, toml): (&str, &str, &str)| {
            let folders = [(); 2].map(|()| TempDir::new().unwrap());
            let [ours, theirs] =
                folders.each_ref().map(|it| format!("{}?{query}&flush-interval=2s", uri_of(it)));
            let id = format!("{}-{variant}", self.name);
            peer.create(&id, &theirs, &self.file(toml), &[&start]).await;
            let file = config(&self.file(toml));
            let flags = vec![format!("--pd={}", source.pd), format!("--target-ts={end_ts}")];
            let args = ["--mode=table", "--tz=UTC", &start, "--config", path(&file)];
            Feed::with_source(BINARY, flags, &ours).run(&args).await.assert_code(0);
            eventually("TiCDC's metadata to pass the end", || async {
                let text = std::fs::read(folders[1].path().join("metadata")).unwrap_or_default();
                let metadata: Value = serde_json::from_slice(&text).unwrap_or_default();
                if metadata["checkpoint-ts"].as_u64() > Some(end_ts) {
                    Ok(())
                } else {
                    Err(metadata)
                }
            })
            .await;
            peer.cli(&["changefeed", "remove", "-c", &id]).await;
            folders
        };
        join_all(VARIANTS.map(write)).await
    }

    /// TiCDC's consumer loads our files, and ours loads TiCDC's.
    async fn load(&self, folders: &[[TempDir; 2]], source: LiveSource, target: Endpoint) {
        let expected = self.rows(source.tidb).await;
        let variants =
            VARIANTS.iter().zip(folders).filter(|((variant, ..), _)| *variant != "csv-bare");
        for ((variant, query, toml), [ours, theirs]) in variants {
            for table in NOT_LOADED.iter().filter(|table| table.starts_with(self.prefix)) {
                for folder in [ours, theirs] {
                    std::fs::remove_dir_all(folder.path().join(table)).unwrap();
                }
            }
            self.prepare(target).await;
            let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
            std::fs::write(&file, self.file(toml)).unwrap();
            let mut command = ticdc::program("cdc_storage_consumer");
            command.arg(format!("--upstream-uri={}?{query}", uri_of(ours)));
            command.arg(format!("--downstream-uri={}?safe-mode=true", target.uri()));
            command.args([
                "--tz=UTC",
                "--flush-interval=500ms",
                "--log-level=warn",
                "--config",
                path(&file),
            ]);
            let consumer = Process::spawn(&mut command);
            eventually(&format!("TiCDC to load our {variant} of {}", self.name), || async {
                let loaded = self.rows(target).await;
                let differing = Vec::from_iter(
                    expected.iter().filter(|(name, rows)| loaded.get(*name) != Some(rows)),
                );
                if differing.is_empty() && loaded.len() == expected.len() {
                    return Ok(());
                }
                consumer.assert_running();
                Err(format!(
                    "{:?} differ: {:.2000}",
                    Vec::from_iter(differing.iter().map(|it| it.0)),
                    consumer.stdout()
                ))
            })
            .await;
            drop(consumer);

            // TiCDC's text of a rename to another database does not name the database that it leaves.
            if self.name == "table-ddl" {
                continue;
            }
            self.prepare(target).await;
            let upstream = format!("{}?{query}&include-commit-ts=true", uri_of(theirs));
            consume_all(&uri_of(theirs), consume(&upstream, &target.uri()).arg("--tz=UTC")).await;
            assert_eq!(self.rows(target).await, expected, "TiCDC's {variant} of {}", self.name);
        }
    }

    /// Brings a server to the state at which the feed starts.
    async fn prepare(&self, server: Endpoint) -> Session {
        let mut session = server.session().await;
        for row in session.query(&format!("SHOW DATABASES LIKE '{}%'", self.prefix)).await {
            session.query(&format!("DROP DATABASE {}", quoted(&row[0]))).await;
        }
        execute(&mut session, &self.parts()[0]).await;
        session
    }

    async fn rows(&self, server: Endpoint) -> BTreeMap<String, Vec<Row>> {
        let mut session = server.session().await;
        let list = format!(
            "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema LIKE '{}%'",
            self.prefix
        );
        let mut tables = BTreeMap::new();
        for names in session.query(&list).await {
            if NOT_LOADED.contains(&&*names.join("/")) {
                continue;
            }
            let name = format!("{}.{}", quoted(&names[0]), quoted(&names[1]));
            // A consumer may be dropping it.
            let mut rows =
                session.try_query(&format!("SELECT * FROM {name}")).await.unwrap_or_default();
            // TiCDC's consumer turns that row's YEAR 0000 into 2000.
            rows.retain(|row| !row.contains(&Some(b"0000-00-00".into())));
            rows.sort();
            tables.insert(name, rows);
        }
        tables
    }
}

async fn execute(session: &mut Session, statements: &str) {
    let mut must_fail = false;
    for line in statements.lines() {
        if !line.starts_with("--") {
            assert_eq!(session.try_query(line).await.is_err(), must_fail, "{line}");
        }
        must_fail = line == "-- fails";
    }
}

async fn tree(folder: &TempDir) -> Tree {
    let mut files = read_folder(&uri_of(folder)).await;
    files.retain(|path, _| !path.starts_with("_spanfeed/"));
    let schema_path = Regex::new(r"^(.*)/meta/schema_(\d+)_(\d{10})\.json$").unwrap();
    let data_path = Regex::new(
        r"^([^/]+/[^/]+)/(\d+)/(?:(\d+)/)?(\d{4}-\d\d-\d\d/)?(CDC\d+\.\w+|meta/CDC\.index)$",
    )
    .unwrap();
    let times = Regex::new(r"\b4\d{17}\b").unwrap();

    let mut versions = BTreeMap::<String, BTreeSet<u64>>::new();
    let mut partitions = BTreeMap::<String, BTreeSet<u64>>::new();
    for path in files.keys() {
        if let Some(parts) = schema_path.captures(path) {
            versions.entry(parts[1].into()).or_default().insert(parts[2].parse().unwrap());
        } else if let Some(parts) = data_path.captures(path) {
            let partition = parts.get(3).map(|id| id.as_str().parse::<u64>().unwrap());
            partitions.entry(parts[1].into()).or_default().extend(partition);
        }
    }
    let place = |all: &BTreeSet<u64>, number: &str| {
        all.iter().position(|it| it.to_string() == number).unwrap()
    };

    let mut tree = Tree::new();
    for (path, content) in &files {
        let text = str::from_utf8(content).unwrap();
        if let Some(parts) = schema_path.captures(path) {
            let mut file: Value = serde_json::from_str(text).unwrap();
            assert_eq!(file["TableVersion"].take().to_string(), parts[2]);
            // Each program spells a statement in its own way.
            file["Query"] = (file["Query"] != "").into();
            file.as_object_mut().unwrap().remove("Order");
            let name = format!("{}/meta/v{}", &parts[1], place(&versions[&parts[1]], &parts[2]));
            let mut checksum = &parts[3];
            if OTHER_COLUMNS.contains(&&parts[1]) {
                file["TableColumns"].take();
                file["TableColumnsTotal"].take();
                checksum = "";
            }
            tree.insert(name, vec![file.to_string(), checksum.into()]);
            continue;
        }
        let parts =
            data_path.captures(path).unwrap_or_else(|| panic!("{path} is no part of the layout"));
        let (table, name) = (&parts[1], &parts[5]);
        if let Some(data_folder) = path.strip_suffix("meta/CDC.index") {
            let is_data =
                |it: &&String| it.strip_prefix(data_folder).is_some_and(|it| it.starts_with("CDC"));
            assert_eq!(
                format!("{data_folder}{text}"),
                format!("{}\n", files.keys().rfind(is_data).unwrap())
            );
            continue;
        }
        let mut key = format!("{table}/v{}", place(&versions[table], &parts[2]));
        if let Some(partition) = parts.get(3) {
            key += &format!("/p{}", place(&partitions[table], partition.as_str()));
        }
        key += if parts.get(4).is_some() { "/DAY/" } else { "/" };
        key += &name.replace(|it: char| it.is_ascii_digit(), "0");
        let lines = text.split_inclusive('\n').map(|line| {
            if name.ends_with(".json") {
                plain_message(line)
            } else {
                times.replace(line, "TS").into()
            }
        });
        tree.entry(key).or_default().extend(lines);
    }
    tree
}

/// Without its times and our row id. TiCDC gives some members in a random order.
fn plain_message(line: &str) -> String {
    let mut message: Value = serde_json::from_str(line).unwrap();
    for member in ["/es", "/ts", "/_tidb/commitTs"] {
        assert!(message.pointer_mut(member).unwrap().take().is_u64(), "{line}");
    }
    message["_tidb"].as_object_mut().unwrap().remove("rowkey");
    message.sort_all_objects();
    format!("{message}{}", &line[line.trim_end().len()..])
}

fn assert_same(ours: &Tree, theirs: &Tree, script: &str, variant: &str) {
    let names = BTreeSet::from_iter(ours.keys().chain(theirs.keys()));
    let differing = names.into_iter().filter(|name| ours.get(*name) != theirs.get(*name));
    let report = String::from_iter(differing.map(|name| {
        let [ours, theirs] = [ours, theirs].map(|tree| tree.get(name).cloned().unwrap_or_default());
        let same = ours.iter().zip(&theirs).take_while(|(one, other)| one == other).count();
        let [ours, theirs] = [ours, theirs].map(|lines| format!("{:?}", lines.get(same)));
        format!("\n{name}, line {same}\n  ours   {ours:.2500}\n  theirs {theirs:.2500}")
    }));
    assert!(!ours.is_empty() && report.is_empty(), "{script} in {variant}:{report}");
}
