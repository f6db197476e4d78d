//! Fuzz targets: messages of every format.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use spanfeed_core::{Budget, ChangeRef, Keyspace, Op, Ts};
use spanfeed_fuzzkit::parts;
use spanfeed_schema::{ImageRef, RowRef, RowValues, TableEventBuilder, TableSchema, Value, Zone};
use spanfeed_tidb::{Catalog, RowDecoder, SchemaChange, Selection, SelectionConfig};

use crate::claim::Layout;
use crate::keys::{self, Event};
use crate::rows::plain::Printer;
use crate::rows::{self, Extent, Reader, RowEvent};
use crate::{Message, Messages, Options};

spanfeed_fuzzkit::targets!(changes: 1000, rows: 1000, stored_row: 150);

/// A message's key, its value, its headers as lines of `name=value`, and the object that it claims.
fn changes(input: &[u8]) -> Option<()> {
    let [key, value, headers, object] = parts(input);
    let headers = str::from_utf8(headers).ok()?.lines().filter_map(|line| line.split_once('='));
    let message = Message {
        key: Some(key).filter(|key| !key.is_empty()),
        value: Some(value).filter(|value| !value.is_empty()),
        headers: headers.map(|(name, value)| (name, value.as_bytes())).collect(),
    };
    let protocol = keys::protocol_of(&message);
    let mut layout = None;
    let mut each = |event: Event<'_>| match event {
        Event::Change(change) => assert_every_protocol_keeps(change),
        Event::Claim(location) => layout = Some(Layout::of(location)),
        Event::Resolved(_) => {}
    };
    protocol.decode(&message, &mut each).ok()?;
    layout.map_or(Some(()), |layout| layout.decode(protocol, &message, object, |_| ()).ok())
}

fn assert_every_protocol_keeps(change: ChangeRef<'_>) {
    let expires_at = if change.op == Op::Put { change.expires_at } else { 0 };
    let change = ChangeRef { expires_at, ..change };
    let uri = "fuzz://".parse().unwrap();
    for protocol in keys::PROTOCOLS {
        let format = (protocol.configure)(&Options::of(&uri)).unwrap();
        let mut out = Messages::default();
        format.write(Keyspace::raw(1), change, None, &mut out);
        assert_eq!(keys::protocol_of(&out.get(0)).name(), protocol.name());
        let mut count = 0;
        let each = |event: Event<'_>| {
            assert_eq!(event, Event::Change(change), "{protocol}");
            count += 1;
        };
        protocol.decode(&out.get(0), each).unwrap();
        assert_eq!(count, 1);
    }
}

/// The key and the value of a table feed's message, and the value of one before it.
fn rows(input: &[u8]) -> Option<()> {
    let [key, value, earlier] = parts(input).map(Some);
    let message = Message { key, value, headers: Vec::new() };
    let mut reader = Reader::new(Zone::named("+08:00").unwrap(), None);
    // A row of `simple` is decoded only once a message has told its schema.
    let _ = reader.read_schemas(&Message { value: earlier, ..Message::default() });
    for event in reader.read(&message).ok()? {
        if let RowEvent::Row { table, old, new, .. } = event {
            let counts = [old, new].map(|image| image.view().values().count());
            assert!(
                counts != [0; 2] && counts.iter().all(|it| [0, table.columns.len()].contains(it))
            );
        }
    }
    Some(())
}

/// A table's definition, a record key and its value, on their way from TiDB into every format.
fn stored_row(input: &[u8]) -> Option<()> {
    let [info, key, value] = parts(input);
    let mut step = SchemaChange::default();
    let config = SelectionConfig::default();
    let selection = std::sync::Arc::new(Selection::new(&config).unwrap());
    let mut catalog = Catalog::new(selection.clone());
    let mut row_decoder = RowDecoder::new(selection);
    catalog.add_database(b"", br#"{"id":1,"db_name":"d"}"#).unwrap();
    catalog.add_table(1, b"", info, &mut step).ok()?;
    row_decoder.redefine(&step.tables);
    if !spanfeed_tidb::keys::is_record(key) {
        return None;
    }
    let decoded = row_decoder.decode(ChangeRef::put(key, value, Ts(2))).ok()??;
    let table = &decoded.table.schema;
    let image = decoded.row.new;
    let update = RowRef { old: image, start_ts: Ts(1), ..decoded.row };
    let row = RowValues::of(update);

    let is_json = |bytes: &[u8]| serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
    let mut events = TableEventBuilder::default();
    events.push_row(decoded.table, update);
    let mut line = Vec::new();
    Printer::new(Zone::default(), true).print(&events.finish(&Budget::default())[0], &mut line);
    assert!(is_json(&line));
    let uris = ["enable-tidb-extension=true", "encoding-format=avro"];
    let uris = uris.map(|query| format!("fuzz://?{query}").parse().unwrap());
    let simple = rows::protocol("simple").unwrap();
    let formats = rows::PROTOCOLS.iter().map(|protocol| (*protocol, &uris[0]));
    for (protocol, uri) in formats.chain([(simple, &uris[1])]) {
        let format = rows::configure(protocol, &Options::of(uri), &Zone::default()).unwrap();
        let encoder = format.for_table(decoded.table.clone(), (0..table.columns.len()).collect());
        let mut out = Messages::default();
        if encoder.write(&row, Extent::Whole, 0, &mut out).is_err() {
            continue;
        }
        let name = protocol.name();
        if let Some(schemas) = encoder.schemas() {
            assert!(schemas.iter().all(|schema| is_json(schema.as_bytes())), "{name}");
        } else if protocol.is_readable() {
            if format.capabilities.has_bootstraps {
                format.write_bootstrap(table, &mut out);
            }
            let mut reader = Reader::new(Zone::default(), None);
            let events = out.iter().map(|message| reader.read(&message).unwrap()).last().unwrap();
            let [RowEvent::Row { table: read, old, new, .. }] = &events[..] else {
                panic!("{name} gave no row");
            };
            assert_eq!(values(read, new.view()), values(table, image), "{name}");
            assert_eq!(old, new, "{name}");
        } else if !["canal", "craft"].contains(&name) {
            assert!(is_json(out.get(0).value.unwrap()), "{name}");
        }
    }
    Some(())
}

/// Each column's value, in the spelling that all formats share.
fn values<'a>(table: &'a TableSchema, image: ImageRef<'_>) -> BTreeMap<&'a str, Option<String>> {
    let values = table.columns.iter().zip(image.values()).map(|(column, value)| {
        let text = match value {
            Value::Null => None,
            Value::Bytes(bytes) if column.holds_bytes() => Some(hex::encode(bytes)),
            _ => Some(String::from_utf8_lossy(&value.to_text()).into()),
        };
        (&*column.name, text)
    });
    values.collect()
}
