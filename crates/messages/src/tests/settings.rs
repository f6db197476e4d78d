//! What the driver reads of a sink's options, and what it refuses.

use spanfeed_codec::Messages;
use spanfeed_codec::rows::Extent;
use spanfeed_core::Mode;
use spanfeed_schema::{Column, PhysicalTable, RowValues, TableSchema, Value};

use super::memory::{DIALECT, options};
use crate::options::protocol_name;
use crate::rows::RowSettings;
use crate::settings::Settings;

#[track_caller]
fn assert_refused(mode: Mode, query: &str, file: &str, cause: &str) {
    let error = Settings::read(DIALECT, &options(mode, query, file)).err().expect(query);
    assert!(error.to_string().contains(cause), "{query}: {error}");
}

#[test]
fn the_uri_wins_over_the_sinks_own_table_and_that_over_the_shared_one() {
    let concurrency = |query: &str, own: &str, shared: u32| {
        let file = format!(
            r#"{{"sink": {{"protocol": "default", "encoder-concurrency": {shared}, "own": {{{own}}}}}}}"#
        );
        Settings::read(DIALECT, &options(Mode::Table, query, &file)).unwrap().encoder_concurrency
    };
    let own = r#""encoder-concurrency": 200"#;
    assert_eq!(concurrency("encoder-concurrency=100", own, 300), 100);
    assert_eq!(concurrency("", own, 300), 200);
    assert_eq!(concurrency("", "", 300), 300);
    assert!((1..=32).contains(&concurrency("", "", 0)));
}

#[test]
fn a_protocol_has_one_stored_name() {
    let name = |written| protocol_name(&options(Mode::Table, &format!("protocol={written}"), "{}"));
    assert_eq!(["", "Default", "open-protocol"].map(name), ["open-protocol"; 3]);
    assert_eq!(["flat-avro", "JSON", "Other"].map(name), ["avro", "json", "other"]);
}

#[test]
fn mistakes_in_a_feed_of_keys_are_refused() {
    let claim = "large-message-handle-option=claim-check&claim-check-storage-uri=file:///d";
    for (query, cause) in [
        ("", "a memory sink needs a protocol: add protocol=open-protocol, json or raw"),
        ("protocol=json&max-batch-size=0", "max-batch-size must be a whole number from 1"),
        ("protocol=json&encoder-concurrency=0", "encoder-concurrency must be"),
        ("protocol=json&large-message-handle-option=handle-key-only", "only table rows"),
        ("protocol=json&large-message-handle-option=drop", "must be none or claim-check"),
        ("protocol=json&large-message-handle-compression=lz4", "concerns only table rows"),
        ("protocol=json&large-message-handle-option=claim-check", "needs claim-check-storage-uri"),
        (
            &format!("protocol=default&{claim}&claim-check-raw-value=true"),
            "claim-check-raw-value does not work with open-protocol",
        ),
    ] {
        assert_refused(Mode::Raw, query, "{}", cause);
    }
}

#[test]
fn mistakes_in_a_feed_of_tables_are_refused() {
    let avro = "protocol=flat-avro&schema-registry=http://localhost";
    let key_only = "large-message-handle-option=handle-key-only";
    for (query, cause) in [
        ("", "needs a protocol: add protocol=canal-json, open-protocol, debezium, avro, simple"),
        ("protocol=avro", "protocol avro needs schema-registry"),
        ("protocol=avro&schema-registry=none", "must be an http or https URL"),
        (&format!("protocol=canal-json&{key_only}"), "or canal-json with enable-tidb-extension"),
        ("protocol=default&resolved-messages=false", "resolved-messages is for keys"),
        ("protocol=default&transaction-atomicity=table", "must be none for memory"),
        ("protocol=default&large-message-handle-compression=gzip", "must be none or snappy or lz4"),
    ] {
        assert_refused(Mode::Table, query, "{}", cause);
    }
    let partial = r#"{"sink": {"dispatchers": [{"matcher": ["*.*"], "topic": "{schema}"}]}}"#;
    assert_refused(Mode::Table, avro, partial, "with avro, a topic expression needs both");

    let checked = r#""integrity": {"integrity-check-level": "correctness"}"#;
    assert_refused(
        Mode::Table,
        avro,
        &format!("{{{checked}}}"),
        "avro needs enable-tidb-extension",
    );
    let selectors = r#""sink": {"column-selectors": [{"matcher": ["*.*"], "columns": ["a"]}]}"#;
    let file = format!("{{{checked}, {selectors}}}");
    assert_refused(
        Mode::Table,
        "protocol=simple",
        &file,
        "does not work with sink.column-selectors",
    );

    let glue = |keys: &str| {
        format!(r#"{{"sink": {{"own": {{"glue-schema-registry-config": {{{keys}}}}}}}}}"#)
    };
    let named = r#""registry-name": "r", "region": "eu-west-1""#;
    assert_refused(Mode::Table, avro, &glue(named), "and not both");
    for (keys, cause) in [
        (r#""registry-name": "r""#, "needs registry-name and region"),
        (r#""registry-name": "r", "region": "a/b""#, "region must be a name"),
        (&format!(r#"{named}, "access-key": "k""#), "both access-key and secret-access-key"),
    ] {
        assert_refused(Mode::Table, "protocol=avro", &glue(keys), cause);
    }
}

#[test]
fn a_table_without_a_key_is_refused_where_a_message_would_show_only_that() {
    let encoder = |query: &str, file: &str| {
        let schema = TableSchema { columns: vec![Column::default()], ..TableSchema::default() };
        let settings = RowSettings::read(DIALECT, &options(Mode::Table, query, file)).unwrap();
        settings.table_encoder(&PhysicalTable { id: 1, schema }.into())
    };
    for (query, file) in [
        ("protocol=avro&schema-registry=http://localhost", "{}"),
        ("protocol=avro&schema-registry=http://localhost", r#"{"force-replicate": true}"#),
        ("protocol=default&large-message-handle-option=handle-key-only", "{}"),
        ("protocol=default", r#"{"sink": {"delete-only-output-handle-key-columns": true}}"#),
    ] {
        let error = encoder(query, file).err().expect(query).to_string();
        assert!(error.contains("set ignore-ineligible-table = true"), "{query}: {error}");
    }

    let file = r#"{"sink": {"debezium": {"output-old-value": false}}}"#;
    let update = RowValues {
        old: vec![Value::Bytes(b"was")],
        new: vec![Value::Bytes(b"is")],
        ..RowValues::default()
    };
    let mut messages = Messages::default();
    let debezium = encoder("protocol=debezium", file).unwrap();
    debezium.write(&update, Extent::Whole, 0, &mut messages).unwrap();
    let message = messages.get(0);
    assert_eq!(message.key, None);
    assert!(String::from_utf8_lossy(message.value.unwrap()).contains(r#""before":{"":"was"}"#));
}
