//! Fuzz targets: messages of every format.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use spanfeed_core::{BatchBuilder, Budget, ChangeRef, Keyspace, Op, Ts};
use spanfeed_fuzzkit::parts;
use spanfeed_schema::text::parse;
use spanfeed_schema::{ColumnType, TableSchema, Zone};
use spanfeed_tidb::stream::{self, Row, cells};
use spanfeed_tidb::{Catalog, RowDecoder, SchemaChange, Selection, SelectionConfig, keys};

use crate::claim::Layout;
use crate::rows::plain::Printer;
use crate::rows::{self, Extent, Form, Format, RowEvent, RowProtocol};
use crate::{Encoder, Event, Message, Messages, Protocol};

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
    let (protocol, mut layout) = (Protocol::of(&message), None);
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
    for protocol in Protocol::ALL {
        let encoder = Encoder {
            protocol,
            keyspace: Keyspace::raw(1),
            batch_changes_max: 1,
            batch_bytes_max: usize::MAX,
            message_bytes_max: usize::MAX,
        };
        let (mut out, mut count) = (Messages::default(), 0);
        encoder.encode(&mut [change].into_iter(), &mut out).unwrap();
        assert_eq!(Protocol::of(&out.get(0)), protocol);
        let each = |event: Event<'_>| {
            assert_eq!(event, Event::Change(change), "{protocol}");
            count += 1;
        };
        protocol.decode(&out.get(0), each).unwrap();
        assert_eq!(count, 1);
    }
}

/// The key and the value of a table feed's message.
fn rows(input: &[u8]) -> Option<()> {
    let [key, value] = parts(input).map(Some);
    let message = Message { key, value, headers: Vec::new() };
    for event in rows::decode(&message, &Zone::named("+08:00").unwrap()).ok()? {
        if let RowEvent::Row { table, ts, old, new } = event {
            Row::default().read(stream::row(b"", &old, &new, ts, ts), &table).unwrap();
        }
    }
    Some(())
}

/// A table's definition, a record key and its value, on their way from TiDB into every format.
fn stored_row(input: &[u8]) -> Option<()> {
    let ([info, key, value], mut step) = (parts(input), SchemaChange::default());
    let config = SelectionConfig { force_replicate: true, ..SelectionConfig::default() };
    let selection = std::sync::Arc::new(Selection::new(&config).unwrap());
    let (mut catalog, mut row_decoder) =
        (Catalog::new(selection.clone()), RowDecoder::new(selection));
    catalog.add_database(b"", br#"{"id":1,"db_name":"d"}"#).unwrap();
    catalog.add_table(1, b"", info, &mut step).ok()?;
    row_decoder.redefine(&step.tables);
    let mut batch = BatchBuilder::default();
    let image = row_decoder.decode(ChangeRef::put(key, value, Ts(2)), &mut batch).ok()??.new;
    let heading = batch.finish(&Budget::default()).remove(0);
    let (table, mut row) = (TableSchema::decode(heading.value()).unwrap(), Row::default());
    let change = stream::row(key, image, image, Ts(2), Ts(1));
    row.read(change, &table).ok().filter(|()| keys::is_record(key))?;

    let is_json = |bytes: &[u8]| serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
    let (mut printer, mut line) = (Printer::new(Zone::default(), true), Vec::new());
    [heading.view(), change].into_iter().for_each(|it| printer.print(it, &mut line).unwrap());
    assert!(is_json(&line));
    for protocol in
        [RowProtocol::Canal, RowProtocol::Open, RowProtocol::Debezium, RowProtocol::Avro]
    {
        let format = Format { protocol, extension: true, ..Format::default() };
        let form = Form::new(&format, table.clone(), 1, (0..table.columns.len()).collect());
        let mut out = Messages::default();
        if form.write(&row, Extent::Whole, 0, &mut out).is_err() {
            continue;
        }
        match protocol {
            RowProtocol::Avro => {
                assert!(form.avro_schemas().iter().all(|it| is_json(it.as_bytes())))
            }
            RowProtocol::Debezium => assert!(is_json(out.get(0).value.unwrap())),
            RowProtocol::Canal | RowProtocol::Open => {
                let events = rows::decode(&out.get(0), &Zone::default()).unwrap();
                let [RowEvent::Row { table: read, old, new, .. }] = &events[..] else {
                    panic!("{protocol:?} gave no row");
                };
                assert_eq!((values(read, new), old), (values(&table, image), new), "{protocol:?}");
            }
        }
    }
    Some(())
}

/// Each column's value, in the spelling that all formats share.
fn values<'a>(table: &'a TableSchema, image: &[u8]) -> BTreeMap<&'a str, Option<String>> {
    let values = table.columns.iter().zip(cells(image)).map(|(column, cell)| {
        let value = cell.map(|cell| match column.kind {
            ColumnType::Float | ColumnType::Double => format!("{:?}", parse::<f64>(cell)),
            _ if column.holds_bytes() => hex::encode(cell),
            _ => String::from_utf8_lossy(cell).into(),
        });
        (&*column.name, value)
    });
    values.collect()
}
