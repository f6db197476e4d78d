//! Flink's and Kafka Connect's own decoders read our records, and must end with the source's rows.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::{Feed, Process};
use tempfile::NamedTempFile;

use super::script::Script;
use super::sql_text::{Column, Spelling};
use crate::common::BINARY;

const FLINK_CANAL: &str = "canal-json";
const FLINK_DEBEZIUM: &str = "debezium-json";
const CONNECT: &str = "connect";

/// A feed that copies some tables and follows them, and those who read its topics.
struct Trial {
    query: &'static str,
    spelling: Spelling,
    tables: &'static [&'static str],
    decoders: &'static [&'static str],
}

const TRIALS: [Trial; 5] = [
    Trial {
        query: "protocol=debezium",
        spelling: Spelling::Debezium,
        tables: &["usual"],
        decoders: &[FLINK_DEBEZIUM, CONNECT],
    },
    Trial {
        query: "protocol=debezium&decimal.handling.mode=string&bigint.unsigned.handling.mode=string\
                &date.handling.mode=string",
        spelling: Spelling::DebeziumDateStrings,
        tables: &["usual", "extreme"],
        decoders: &[FLINK_DEBEZIUM, CONNECT],
    },
    Trial {
        query: "protocol=debezium&decimal.handling.mode=precise&bigint.unsigned.handling.mode=precise\
                &date.handling.mode=string&enable-tidb-extension=true",
        spelling: Spelling::DebeziumDateStrings,
        tables: &["usual", "extreme"],
        decoders: &[CONNECT],
    },
    Trial {
        query: "protocol=canal-json&include.schema.changes=false",
        spelling: Spelling::Canal,
        tables: &["usual", "extreme"],
        decoders: &[FLINK_CANAL],
    },
    Trial {
        query: "protocol=canal-json&only-output-updated-columns=true",
        spelling: Spelling::Canal,
        tables: &["usual", "extreme"],
        decoders: &[FLINK_CANAL],
    },
];

/// One decoder on one table's topic.
struct Reading<'a> {
    trial: &'a Trial,
    table: &'a str,
    decoder: &'a str,
    columns: Vec<Column>,
}

#[tokio::test(flavor = "multi_thread")]
async fn flink_and_kafka_connect_end_with_the_sources_rows() {
    let (script, broker) = tokio::join!(Script::begin("decoders", "decoders"), Broker::shared());
    let mut feeds = Vec::new();
    for trial in &TRIALS {
        let topic = broker.topic("decoders");
        let feed = trial.start(&script, broker, &topic).await;
        feeds.push((trial, topic, feed));
    }
    let end_ts = script.finish().await;

    let mut readings = Vec::new();
    let mut jobs = Vec::new();
    for (trial, topic, feed) in feeds {
        feed.wait_for_checkpoint(end_ts).await;
        for table in trial.tables {
            let records = broker.read(&format!("{topic}-{table}")).await;
            let records = Value::from_iter(
                records
                    .iter()
                    .map(|it| json!({"key": base64(&it.key), "value": base64(&it.value)})),
            );
            let create = script.table(&format!("decoders.{table}"))["create"].as_str().unwrap();
            for decoder in trial.decoders {
                let reading = Reading { trial, table, decoder, columns: Column::all_in(create) };
                jobs.push(reading.job(&records));
                readings.push(reading);
            }
        }
    }
    let outcomes = decode(&jobs).await;
    assert_eq!(outcomes.len(), readings.len());
    for (reading, outcome) in readings.iter().zip(outcomes) {
        let expected = &script.table(&format!("decoders.{}", reading.table))["rows"];
        assert_eq!(json!(reading.final_rows(&outcome)), *expected, "{reading}");
    }
}

impl Trial {
    async fn start(&self, script: &Script, broker: &Broker, topic: &str) -> Feed {
        let rules = Vec::from_iter(self.tables.iter().map(|table| format!("decoders.{table}")));
        let config = NamedTempFile::new().unwrap();
        let toml = format!(
            "filter.rules = {rules:?}\n\
             sink.dispatchers = [{{matcher = ['*.*'], topic = '{topic}-{{table}}'}}]"
        );
        std::fs::write(&config, toml).unwrap();
        let uri = broker.uri(topic, &format!("{}&partition-num=1", self.query));
        let mut feed = Feed::with_source(BINARY, script.flags(), &uri);
        feed.start_with(&["--copy", "--config", config.path().to_str().unwrap()]).await;
        feed
    }
}

impl Reading<'_> {
    fn job(&self, records: &Value) -> Value {
        let field = |column: &Column| {
            let flink_type = column.flink_type(self.trial.spelling, self.table == "extreme");
            format!("`{}` {flink_type}", column.name)
        };
        let fields = Vec::from_iter(self.columns.iter().map(field)).join(", ");
        let options = if self.decoder == FLINK_CANAL {
            // Flink passes over no DDL but CREATE TABLE, unless it is told to.
            json!({"ignore-parse-errors": !self.trial.query.contains("include.schema.changes=false")})
        } else {
            json!({"schema-include": true, "timestamp-format.standard": "ISO-8601"})
        };
        json!({
            "decoder": self.decoder,
            "row": format!("ROW<{fields}>"),
            "options": options,
            "records": records,
        })
    }

    /// A row can only be removed with the very values that it was added with.
    fn final_rows(&self, outcome: &Value) -> Vec<String> {
        let events =
            outcome.as_array().unwrap_or_else(|| panic!("{self}: {:.600}", outcome.to_string()));
        let mut rows = Vec::new();
        for event in events {
            let image = event.get("added").unwrap_or(&event["removed"]);
            if self.decoder == CONNECT {
                assert_eq!(event["key"], json!({"id": image["id"]}), "{self}");
            }
            let cell = |column: &Column| {
                column.sql_text(self.trial.spelling, image[&column.name].as_str())
            };
            let row = Vec::from_iter(self.columns.iter().map(cell)).join(", ");
            if event.get("added").is_some() {
                rows.push(row);
                continue;
            }
            let place = rows.iter().position(|other| *other == row);
            rows.remove(place.unwrap_or_else(|| panic!("{self}: {row} is not among {rows:#?}")));
        }
        rows.sort();
        rows
    }
}

impl std::fmt::Display for Reading<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on table {} with {}", self.decoder, self.table, self.trial.query)
    }
}

/// Runs `testdata/decoders/Decode.java`.
async fn decode(jobs: &[Value]) -> Vec<Value> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache =
        variable("XDG_CACHE_HOME").unwrap_or_else(|| variable("HOME").unwrap().join(".cache"));
    let home = cache.join("spanfeed/decoders");
    assert!(home.join("classes").exists(), "there are no decoders; run scripts/install-decoders");
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, json!(jobs).to_string()).unwrap();

    let mut java = Command::new("java");
    java.current_dir(home).args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    java.args(["-cp", "classes:libs/*", "Decode"]).arg(file.path());
    serde_json::from_str(&Process::spawn(&mut java).exit().await.assert_code(0).stdout).unwrap()
}

fn base64(bytes: &Option<Vec<u8>>) -> Option<String> {
    bytes.as_ref().map(|bytes| base64_simd::STANDARD.encode_to_string(bytes))
}
