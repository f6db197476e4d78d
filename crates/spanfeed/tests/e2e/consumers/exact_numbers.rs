//! No consumer gets a number that the source did not have.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use serde_json::{Value, json};
use spanfeed_testkit::kafka::{Broker, Registry};
use spanfeed_testkit::{Exit, Process};
use tempfile::TempDir;

use super::script::Script;
use crate::common::BINARY;

/// Runs of one feed, each of which goes on where the last one stopped.
struct Runs<'a> {
    script: &'a Script,
    span: [u64; 2],
    topic: String,
    dir: TempDir,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_number_arrives_exactly_or_stops_the_feed_until_a_mode_is_chosen() {
    let script = Script::begin("exact-numbers", "c13").await;
    let span = [script.now().await, script.finish().await];
    tokio::join!(debezium(&script, span), debezium_lossy(&script, span), avro(&script, span));
}

async fn debezium(script: &Script, span: [u64; 2]) {
    let runs = Runs::new(script, span).await;
    let mut query = "protocol=debezium".to_owned();
    for (column, setting) in [
        ("column balance", "decimal.handling.mode=string"),
        ("column ref", "bigint.unsigned.handling.mode=string"),
    ] {
        runs.run(&query).await.assert_refused(&[column, "`c13`.`purse`", setting]);
        assert_eq!(runs.values().await.len(), 0);
        query = format!("{query}&{setting}");
    }
    runs.run(&query).await.assert_code(0);

    let first = |balance| {
        json!({
            "id": 1,
            "balance": balance,
            "rate": "0.10000000000000000001",
            "ref": "18446744073709551615",
            "tier": "gold",
        })
    };
    let second =
        json!({"id": 2, "balance": "0.30", "rate": null, "ref": "9007199254740993", "tier": null});
    assert_eq!(
        runs.images().await,
        [
            json!([null, first("12345678901234567.89")]),
            json!([null, second]),
            json!([first("12345678901234567.89"), first("12345678901234567.90")]),
            json!([second, null]),
        ]
    );
}

/// A user may ask for what TiCDC sends.
async fn debezium_lossy(script: &Script, span: [u64; 2]) {
    let runs = Runs::new(script, span).await;
    let query = "protocol=debezium&decimal.handling.mode=double&bigint.unsigned.handling.mode=long";
    runs.run(query).await.assert_code(0);
    assert_eq!(
        runs.images().await[0][1],
        json!({"id": 1, "balance": 12_345_678_901_234_568_u64, "rate": 0.1, "ref": -1, "tier": "gold"})
    );
}

async fn avro(script: &Script, span: [u64; 2]) {
    let (runs, registry) = tokio::join!(Runs::new(script, span), Registry::start());
    let query = format!("protocol=avro&schema-registry={}", registry.url);
    let setting = "avro-bigint-unsigned-handling-mode=string";
    runs.run(&query).await.assert_refused(&["column ref", "`c13`.`purse`", setting]);
    runs.run(&format!("{query}&{setting}")).await.assert_code(0);

    let schema = Schema::parse_str(&registry.schemas().last().unwrap().1).unwrap();
    let reader = GenericDatumReader::builder(&schema).build().unwrap();
    let text = |value: &Vec<u8>| avro_text(reader.read_value(&mut &value[5..]).unwrap());
    assert_eq!(
        Vec::from_iter(runs.values().await.iter().map(text)),
        [
            "1 1234567890123456789 10000000000000000001 18446744073709551615 gold",
            "2 30 null 9007199254740993 null",
            "1 1234567890123456790 10000000000000000001 18446744073709551615 gold",
        ]
    );
}

/// A decimal is shown unscaled. The script has no negative one.
fn avro_text(value: Avro) -> String {
    match value {
        Avro::Record(fields) => {
            Vec::from_iter(fields.into_iter().map(|(_, value)| avro_text(value))).join(" ")
        }
        Avro::Union(_, value) => avro_text(*value),
        Avro::Decimal(decimal) => {
            let bytes = Vec::<u8>::try_from(decimal).unwrap();
            bytes.into_iter().fold(0, |sum, byte| sum << 8 | u128::from(byte)).to_string()
        }
        Avro::Int(number) => number.to_string(),
        Avro::String(text) => text,
        Avro::Null => "null".into(),
        other => panic!("{other:?} is of no column's type"),
    }
}

impl<'a> Runs<'a> {
    async fn new(script: &'a Script, span: [u64; 2]) -> Self {
        let topic = Broker::shared().await.topic("exact");
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join("feed.toml"), "filter.rules = ['c13.*']").unwrap();
        Self { script, span, topic, dir }
    }

    async fn run(&self, query: &str) -> Exit {
        let uri = Broker::shared().await.uri(&self.topic, &format!("{query}&partition-num=1"));
        let [start_ts, end_ts] = self.span;
        let mut command = std::process::Command::new(BINARY);
        command.current_dir(self.dir.path()).arg("run").args(self.script.flags());
        command.args(["--sink-uri", &uri, "--config=feed.toml", "--data-dir=data"]);
        command.args([format!("--start-ts={start_ts}"), format!("--target-ts={end_ts}")]);
        Process::spawn(&mut command).exit().await
    }

    /// Without tombstones.
    async fn values(&self) -> Vec<Vec<u8>> {
        let records = Broker::shared().await.read(&self.topic).await;
        records.into_iter().filter_map(|record| record.value).collect()
    }

    /// Each Debezium record's two images.
    async fn images(&self) -> Vec<Value> {
        let images = |value: &Vec<u8>| {
            let record: Value = serde_json::from_slice(value).unwrap();
            json!([record["payload"]["before"], record["payload"]["after"]])
        };
        self.values().await.iter().map(images).collect()
    }
}
