//! Our messages for each recording, beside those that TiCDC 7.5.1 sent, and those of Debezium itself.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use serde_json::{Value, json};
use spanfeed_testkit::gzipped_lines;
use spanfeed_testkit::kafka::{Broker, Record, Registry, frames};

use super::{Played, config, events, path};
use crate::common::{BINARY, run};

/// The events of each partition, by topic and table. TiCDC keeps no order between tables.
type Streams = BTreeMap<(String, i32, String), Vec<Value>>;

struct Trial {
    played: Played,
    protocol: &'static str,
    /// Our topics begin with this in place of the recorded sink's own topic.
    topic: String,
    recorded_topic: String,
    query: String,
    toml: String,
    registry: Registry,
}

impl Trial {
    async fn new(recording: &str, protocol: &'static str) -> Self {
        let (played, broker, registry) =
            tokio::join!(Played::start(recording), Broker::shared(), Registry::start());
        let about: Value =
            serde_json::from_slice(&std::fs::read(played.folder.join("about.json")).unwrap())
                .unwrap();
        let [uri, toml] =
            ["sink_uri", "config"].map(|name| about["feeds"][protocol][name].as_str().unwrap());
        let (recorded_topic, query) = uri.rsplit_once('/').unwrap().1.split_once('?').unwrap();
        let topic = broker.topic(recorded_topic);
        let toml =
            toml.replace(recorded_topic, &topic).replace("http://127.0.0.1:21501", &registry.url);
        // TiCDC does so by itself.
        let toml = format!("ignore-ineligible-table = true\n{toml}");
        Self {
            played,
            protocol,
            topic,
            recorded_topic: recorded_topic.into(),
            query: query.into(),
            toml,
            registry,
        }
    }

    async fn feed(&self, more: &str) -> spanfeed_testkit::Feed {
        self.played.feed(&Broker::shared().await.uri(&self.topic, &format!("{}{more}", self.query)))
    }

    async fn compare(&self) {
        let (mut theirs, mut ours) = (BTreeMap::<_, Vec<_>>::new(), Streams::new());
        for line in
            gzipped_lines(&self.played.folder.join(format!("kafka-{}.jsonl.gz", self.protocol)))
        {
            let bytes = |name: &str| {
                line[name].as_str().map(|text| base64_simd::STANDARD.decode_to_vec(text).unwrap())
            };
            let record = Record {
                partition: line["partition"].as_i64().unwrap() as i32,
                key: bytes("key"),
                value: bytes("value"),
                ..Record::default()
            };
            theirs
                .entry(line["topic"].as_str().unwrap().replace(&self.recorded_topic, ""))
                .or_default()
                .push(record);
        }
        let schema = |line: Value| {
            (
                line["subject"].as_str().unwrap().replace(&self.recorded_topic, &self.topic),
                line["schema"].as_str().unwrap().into(),
            )
        };
        let schemas = Vec::from_iter(
            gzipped_lines(&self.played.folder.join("avro-schemas.jsonl.gz")).map(schema),
        );
        let mut expected = Streams::new();
        for (ending, records) in &theirs {
            self.sort(ending, records, &schemas, &mut expected);
            let records = Broker::shared().await.read(&format!("{}{ending}", self.topic)).await;
            self.sort(ending, &records, &self.registry.schemas(), &mut ours);
            self.check_watermarks(&records);
        }
        expected.values_mut().flatten().for_each(correct_defaults);
        assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(expected.keys()));
        for ((stream, ours), expected) in ours.iter_mut().zip(expected.values_mut()) {
            if stream.2 == "ddl" {
                ours.iter_mut().zip(&mut *expected).for_each(take_ddl_times);
            }
            ours.iter().zip(&*expected).for_each(|(ours, expected)| {
                assert!(
                    ours == expected,
                    "in {stream:?}:\n{:.3000}\nis not\n{:.3000}",
                    ours.to_string(),
                    expected.to_string()
                )
            });
            assert_eq!(ours.len(), expected.len(), "{stream:?}");
        }
    }

    fn sort(
        &self,
        topic: &str,
        records: &[Record],
        schemas: &[(String, String)],
        streams: &mut Streams,
    ) {
        for record in records {
            for (table, _, event) in
                self.read(record, schemas).into_iter().filter(|(table, ..)| !table.is_empty())
            {
                streams.entry((topic.into(), record.partition, table)).or_default().push(event);
            }
        }
        // Nor does it keep one between the partitions of a table.
        for ((.., table), events) in streams {
            if table.contains("sale") || table.contains("event") {
                events.sort_by_key(Value::to_string);
            }
        }
    }

    /// In each partition nothing goes back, nothing comes behind a watermark, and the last one covers all.
    fn check_watermarks(&self, records: &[Record]) {
        for records in
            records.chunk_by(|a, b| a.partition == b.partition).filter(|_| self.protocol != "avro")
        {
            let (mut last, mut watermark) = (0, 0);
            for (table, ts, event) in records.iter().flat_map(|record| self.read(record, &[])) {
                assert!(
                    table.is_empty() || (ts >= last && ts > watermark),
                    "{event} follows {last} and the watermark {watermark}"
                );
                *(if table.is_empty() { &mut watermark } else { &mut last }) = ts;
            }
            assert_eq!(watermark.to_string(), self.played.end_ts);
        }
    }

    /// Each event's table, its ts, and all of it but the time of encoding and the text of DDL.
    /// The table is `ddl` for a DDL, and empty for a watermark.
    fn read(&self, record: &Record, schemas: &[(String, String)]) -> Vec<(String, u64, Value)> {
        let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap_or_default();
        let (key, value) = (record.key.as_deref().unwrap_or_default(), record.value.as_deref());
        match self.protocol {
            "canal-json" => {
                let mut event = parse(value.unwrap());
                event["ts"].take();
                event["sql"].take();
                let ts =
                    event["_tidb"].as_object().unwrap().values().next().unwrap().as_u64().unwrap();
                let table =
                    if event["isDdl"] == true { "ddl" } else { event["table"].as_str().unwrap() };
                vec![(table.into(), ts, event.clone())]
            }
            "open-protocol" => {
                let event = |(key, value)| {
                    let (key, mut value) = (parse(key), parse(value));
                    value.as_object_mut().map(|value| value.remove("q"));
                    let table =
                        if key["t"] == 2 { "ddl" } else { key["tbl"].as_str().unwrap_or_default() };
                    (table.to_owned(), key["ts"].as_u64().unwrap(), json!([key, value]))
                };
                frames(&key[8..]).into_iter().zip(frames(value.unwrap())).map(event).collect()
            }
            _ => {
                let [key, value] =
                    [Some(key), value].map(|bytes| bytes.map(|bytes| avro(bytes, schemas)));
                vec![(key.as_ref().unwrap()["schema"]["name"].to_string(), 0, json!([key, value]))]
            }
        }
    }
}

/// A record's subject, schema and bytes, which Apache's library must read to their end.
fn avro(bytes: &[u8], schemas: &[(String, String)]) -> Value {
    let (decoded, (subject, schema)) = decode_avro(bytes, schemas);
    assert!(matches!(decoded, Avro::Record(_)));
    json!({"subject": subject, "schema": serde_json::from_str::<Value>(schema).unwrap(), "bytes": bytes[5..].escape_ascii().to_string()})
}

pub fn decode_avro<'a>(
    bytes: &[u8],
    schemas: &'a [(String, String)],
) -> (Avro, &'a (String, String)) {
    let (&[0, a, b, c, d], mut rest) = bytes.split_first_chunk().unwrap() else {
        panic!("no framing")
    };
    let registered = &schemas[u32::from_be_bytes([a, b, c, d]) as usize - 1];
    let schema = Schema::parse_str(&registered.1).unwrap();
    let value = apache_avro::reader::datum::GenericDatumReader::builder(&schema)
        .build()
        .unwrap()
        .read_value(&mut rest)
        .unwrap();
    assert!(rest.is_empty());
    (value, registered)
}

/// TiCDC 7.5.1 leaves a filled-in default as SQL text. Later releases convert it, as we do.
fn correct_defaults(event: &mut Value) {
    for (place, wrong, right) in [
        ("/old/0/kind", "guest", json!("1")),
        ("/1/p/kind/v", "guest", json!(1)),
        ("/1/p/level/v", "5", json!(5)),
    ] {
        let is_text = event.pointer("/1/p/level/t") == Some(&json!(15)) && wrong == "5";
        event
            .pointer_mut(place)
            .filter(|value| **value == wrong && !is_text)
            .into_iter()
            .for_each(|value| *value = right.clone());
    }
}

/// TiCDC sends a DDL at its job's last step, and we at the step that clients saw, which is no later.
fn take_ddl_times((ours, theirs): (&mut Value, &mut Value)) {
    for place in ["/_tidb/commitTs", "/es", "/0/ts"] {
        let [ours, theirs] = [&mut *ours, &mut *theirs]
            .map(|it| it.pointer_mut(place).and_then(|ts| ts.take().as_u64()));
        assert!(
            ours.is_some() == theirs.is_some() && ours <= theirs,
            "{ours:?} follows {theirs:?}"
        );
    }
}

async fn check(recording: &str) {
    let one = async |protocol| {
        let trial = Trial::new(recording, protocol).await;
        // Only when asked do we wrap the largest numbers and state a nullable column's default.
        let as_ticdc =
            "&avro-bigint-unsigned-handling-mode=long&ignore.default.for.nullables=false";
        let mut feed = trial.feed(if protocol == "avro" { as_ticdc } else { "" }).await;
        feed.run(&["--config", path(&config(&trial.toml))]).await.assert_code(0);
        assert!(trial.played.player.served().live_rows > 0);
        trial.compare().await;
    };
    tokio::join!(one("canal-json"), one("open-protocol"), one("avro"));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_is_sent_as_ticdc_sent_it() {
    check("table-types").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_key_is_sent_as_ticdc_sent_it() {
    check("table-keys").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_ddl_is_sent_as_ticdc_sent_it() {
    check("table-ddl").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_exactly_once_feed_sends_each_row_and_ddl_once_through_kills() {
    let trial = Trial::new("table-ddl", "open-protocol").await;
    let file = config(&trial.toml);
    let mut feed =
        trial.feed("&delivery-guarantee=exactly-once").await.args(&["--config", path(&file)]);
    for kill in 0..4 {
        feed.start_with(&["--rate-limit=10"]).await;
        feed.wait_for_metric("changes_sent_total", 2.0).await;
        tokio::time::sleep(Duration::from_millis(70 * kill)).await;
        feed.kill();
    }
    feed.run(&[]).await.assert_code(0);
    trial.compare().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tiflow's test files, in SPANFEED_DEBEZIUM_DIR"]
async fn debezium_is_what_debezium_itself_sends() {
    let folder = std::env::var("SPANFEED_DEBEZIUM_DIR").expect("SPANFEED_DEBEZIUM_DIR is not set");
    let (played, broker) = tokio::join!(Played::start(&folder), Broker::shared());
    let expected = |name: &str| {
        serde_json::from_slice::<Value>(&std::fs::read(played.folder.join(name)).unwrap()).unwrap()
    };
    let topic = broker.topic("debezium");
    // The row has 2^64-1 and zero dates, which Debezium changes and we change only when asked.
    let query = "protocol=debezium&bigint.unsigned.handling.mode=long&date.handling.mode=epoch";
    played.feed(&broker.uri(&topic, query)).run(&[]).await.assert_code(0);

    let [record] = &broker.read(&topic).await[..] else { panic!("one row was written") };
    let parse = |bytes: &Option<Vec<u8>>| {
        let text = String::from_utf8(bytes.clone().unwrap())
            .unwrap()
            .replace("default.dbz.", "dbserver1.test.");
        serde_json::from_str::<Value>(&text).unwrap()
    };
    assert_eq!(parse(&record.key), expected("datatype.dbz.key.json"));
    let [mut ours, mut theirs] = [parse(&record.value), expected("datatype.dbz.json")];
    assert_eq!(
        [&ours["payload"]["source"]["db"], &ours["payload"]["source"]["table"]],
        ["dbz", "foo"]
    );
    // These say which server the row came from, and when.
    for message in [&mut ours, &mut theirs] {
        assert!(
            message["payload"]["ts_ms"].take().is_u64()
                && message["payload"]["source"].take().is_object()
        );
    }
    assert_eq!(ours, theirs);
}

#[tokio::test(flavor = "multi_thread")]
async fn trap_13_three_renames_in_one_statement_swap_two_tables() {
    let played = Played::start("table-swap").await;
    let mut watch = Command::new(BINARY);
    watch.arg("watch").args(played.player.flags()).args([
        "--start-ts",
        &played.start_ts,
        "--target-ts",
        &played.end_ts,
    ]);
    let text = run(&mut watch).await.assert_code(0).stdout.clone();
    assert!(
        text.lines().next().unwrap().ends_with("Z insert swap.b id=1, origin=b, extra=10"),
        "{text}"
    );
    assert_eq!(
        events(&run(watch.args(["-o", "json"])).await.assert_code(0).stdout),
        [
            "swap.b -> extra=10 id=1 origin=b",
            "RENAME TABLE `swap`.`a` TO `swap`.`c`",
            "RENAME TABLE `swap`.`b` TO `swap`.`a`",
            "RENAME TABLE `swap`.`c` TO `swap`.`b`",
            "swap.a -> extra=20 id=2 origin=b",
            "swap.b -> id=2 origin=a",
        ]
    );
}
