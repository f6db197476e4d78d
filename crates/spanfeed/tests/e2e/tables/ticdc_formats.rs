//! Our messages beside those that TiCDC 8.5.0 sent for the script of a recording, and `consume` on those.

mod events;
mod record;

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures::future::join_all;
use serde_json::Value;
use spanfeed_testkit::gzipped_lines;
use spanfeed_testkit::kafka::{Broker, Record};
use spanfeed_testkit::mysql::Mariadb;

use self::events::{BOOTSTRAPS, Decode};
use super::checksums::WARN;
use super::recovery::{compare, load};
use super::simple::{consume, finish};
use super::{Played, config, path};
use crate::common::testdata;

const TYPES: &str = "table-types";
/// TiCDC panics in `maxwell` at an update of a binary column, and at the DDL of a database.
const SPARES_MAXWELL: &str = "[[filter.event-filters]]\nmatcher = ['types.strings']\nignore-event = ['update']\n\
    [[filter.event-filters]]\nmatcher = ['app*.*']\nignore-event = ['create schema', 'drop schema']\n";

/// One of TiCDC's feeds.
struct Trial {
    name: &'static str,
    query: &'static str,
    toml: &'static str,
    compression: &'static str,
    /// `None` if only `consume` is held against it.
    decode: Option<Decode>,
    is_readable: bool,
}

const PLAIN: Trial =
    Trial { name: "", query: "", toml: "", compression: "none", decode: None, is_readable: false };
const READABLE: Trial = Trial { is_readable: true, ..PLAIN };
const TRIALS: [Trial; 7] = [
    Trial {
        name: "simple-json",
        query: "protocol=simple",
        toml: WARN,
        decode: Some(events::simple_json),
        ..READABLE
    },
    Trial {
        name: "simple-avro",
        query: "protocol=simple&encoding-format=avro",
        toml: WARN,
        decode: Some(events::simple_avro),
        ..READABLE
    },
    Trial {
        name: "open-protocol-lz4",
        query: "protocol=open-protocol",
        compression: "lz4",
        ..READABLE
    },
    Trial {
        name: "canal-json-snappy",
        query: "protocol=canal-json&enable-tidb-extension=true",
        compression: "snappy",
        ..READABLE
    },
    Trial { name: "canal", query: "protocol=canal", decode: Some(events::canal), ..PLAIN },
    Trial {
        name: "maxwell",
        query: "protocol=maxwell",
        toml: SPARES_MAXWELL,
        decode: Some(events::maxwell),
        ..PLAIN
    },
    Trial {
        name: "craft",
        query: "protocol=craft&max-batch-size=1",
        decode: Some(events::craft),
        ..PLAIN
    },
];

impl Trial {
    fn file(&self, recording: &str) -> PathBuf {
        testdata("recordings").join(recording).join(format!("kafka-{}.jsonl.gz", self.name))
    }

    fn uri(&self, broker: &Broker, topic: &str) -> String {
        broker.uri(topic, &format!("{}&partition-num=1", self.query))
    }

    fn config(&self, played: &Played) -> String {
        format!(
            "{}{}[sink.kafka-config.large-message-handle]\nlarge-message-handle-compression = '{}'\n",
            played.filter(),
            self.toml,
            self.compression
        )
    }

    fn recorded(&self, recording: &str) -> Vec<Record> {
        let record = |line: Value| {
            let bytes = |name: &str| {
                Some(base64_simd::STANDARD.decode_to_vec(line[name].as_str()?).unwrap())
            };
            Record { key: bytes("key"), value: bytes("value"), ..Record::default() }
        };
        gzipped_lines(&self.file(recording)).map(record).collect()
    }

    async fn compare(&self, recording: &str) {
        let Some(decode) = self.decode else { return };
        let (played, broker) = tokio::join!(Played::start(recording), Broker::shared());
        let topic = broker.topic(self.name);
        let file = config(&self.config(&played));
        played.feed(&self.uri(broker, &topic)).run(&["--config", path(&file)]).await.assert_code(0);
        let mut ours = streams(&broker.read(&topic).await, decode);
        let mut theirs = streams(&self.recorded(recording), decode);

        // Ours come after each DDL too.
        let our_bootstraps = ours.remove(BOOTSTRAPS).unwrap_or_default();
        for bootstrap in theirs.remove(BOOTSTRAPS).unwrap_or_default() {
            assert!(our_bootstraps.contains(&bootstrap), "{}: we have no {bootstrap}", self.name);
        }
        assert!(theirs.len() >= 4, "{}: {:?}", self.name, theirs.keys());
        if self.name == "craft" {
            // TiCDC overwrites half of a FLOAT with the value after it.
            ours.remove("numbers");
            theirs.remove("numbers");
        }
        assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()), "{}", self.name);
        for ((stream, ours), theirs) in ours.iter().zip(theirs.values()) {
            for (ours, theirs) in ours.iter().zip(theirs) {
                let [ours, theirs] = [ours, theirs].map(Value::to_string);
                assert!(
                    ours == theirs,
                    "{} of {stream}:\n{ours:.4000}\nis not\n{theirs:.4000}",
                    self.name
                );
            }
            assert_eq!(ours.len(), theirs.len(), "{} of {stream}", self.name);
        }
    }
}

/// TiCDC keeps no order between tables, nor between the partitions of the table `event`.
fn streams(records: &[Record], decode: Decode) -> BTreeMap<String, Vec<Value>> {
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for (stream, event) in records.iter().flat_map(decode) {
        streams.entry(stream).or_default().push(event);
    }
    if let Some(events) = streams.get_mut("event") {
        events.sort_by_key(Value::to_string);
    }
    if let Some(watermarks) = streams.get_mut(events::WATERMARKS) {
        watermarks.dedup();
    }
    streams
}

async fn consume_recorded(recording: &str, trials: &[Trial]) {
    let (played, broker, server) =
        tokio::join!(Played::start(recording), Broker::shared(), Mariadb::start());
    for trial in trials.iter().filter(|trial| trial.is_readable) {
        let topic = broker.topic(trial.name);
        broker.create_topic(&topic, 1, &[]).await;
        broker.write(&topic, &trial.recorded(recording)).await;
        load(&server, &played.json("before"));
        let query = format!(
            "consumer-group-id={topic}&large-message-handle-compression={}",
            trial.compression
        );
        finish(consume(&broker.uri(&topic, &query), &server.uri()), &topic, &topic).await;
        compare(&server, &played.json("final"))
            .unwrap_or_else(|why| panic!("{}: {why}", trial.name));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_is_sent_as_ticdc_sent_it() {
    join_all(TRIALS.iter().map(|trial| trial.compare(TYPES))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn consume_reads_every_type_that_ticdc_sent_and_finds_its_checksums_right() {
    consume_recorded(TYPES, &TRIALS).await;
}
