//! Makes the files of TiCDC's messages.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use spanfeed_testkit::sql::{Session, new_live_source};
use spanfeed_testkit::{Pd, ticdc, until};

use super::*;

/// With `SPANFEED_RECORD` set, it replaces the files.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs TiDB and TiCDC, in SPANFEED_TEST_BIN"]
async fn ticdc_still_sends_what_was_recorded() {
    let (source, broker) = tokio::join!(new_live_source(), Broker::shared());
    let pd = Pd::new(vec![source.pd.to_string()], None);
    source.tidb.session().await.query("SET GLOBAL tidb_enable_row_level_checksum = ON").await;
    let cdc = ticdc::Server::start(source.pd, "default").await;
    let recording = TYPES;
    let played = Played::start(recording).await;
    let script = std::fs::read_to_string(played.folder.join("script.sql")).unwrap();
    let (before, after) = script.split_once("-- feed starts\n").unwrap();
    let mut session = source.tidb.session().await;
    run_script(&mut session, before).await;
    let start = format!("--start-ts={}", pd.now().await);
    run_script(&mut session, after).await;
    let end_ts = pd.now().await;

    for trial in &TRIALS {
        let topic = broker.topic(trial.name);
        cdc.create(&topic, &trial.uri(broker, &topic), &trial.config(&played), &[&start]).await;
        cdc.wait_for_checkpoint(&topic, end_ts).await;
        // Its watermarks trail its checkpoint.
        let count = broker.read(&topic).await.len();
        if trial.is_readable {
            until("two watermarks", || async { broker.read(&topic).await.len() > count + 1 }).await;
        }
        cdc.cli(&["changefeed", "remove", "-c", &topic]).await;
        let records = broker.read(&topic).await;
        if std::env::var_os("SPANFEED_RECORD").is_some() {
            std::fs::write(trial.file(recording), gzip(&records)).unwrap();
        }
        if let Some(decode) = trial.decode {
            assert!(
                streams(&records, decode) == streams(&trial.recorded(recording), decode),
                "{topic}"
            );
        }
    }
}

async fn run_script(session: &mut Session, script: &str) {
    let mut must_fail = false;
    // With checksums on, TiCDC panics at a row of the first format. The values are the same in both.
    for line in script.lines().filter(|line| !line.contains("tidb_row_format_version")) {
        if line == "-- fails" {
            must_fail = true;
            continue;
        }
        let outcome = session.try_query(line).await;
        assert_eq!(outcome.is_err(), std::mem::take(&mut must_fail), "{line}: {outcome:?}");
    }
}

fn gzip(records: &[Record]) -> Vec<u8> {
    let mut file = GzEncoder::new(Vec::new(), Compression::best());
    for Record { key, value, .. } in records {
        let [key, value] =
            [key, value].map(|bytes| Some(base64_simd::STANDARD.encode_to_string(bytes.as_ref()?)));
        writeln!(file, "{}", json!({"key": key, "value": value})).unwrap();
    }
    file.finish().unwrap()
}
