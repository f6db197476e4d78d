//! Each format read a second time, as a stranger would. Timestamps, ids and the text of DDL are left
//! out, since they differ between two runs of a script.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use serde_json::{Value, json};
use spanfeed_testkit::kafka::Record;

/// The streams that are no table's rows.
pub const BOOTSTRAPS: &str = "(bootstraps)";
pub const WATERMARKS: &str = "(watermarks)";
const DDL: &str = "(ddl)";

/// Gives a record's events, each with its stream.
pub type Decode = fn(&Record) -> Vec<(String, Value)>;

pub fn simple_json(record: &Record) -> Vec<(String, Value)> {
    let event: Value = serde_json::from_slice(value(record)).unwrap();
    vec![simple_event(event["type"].clone(), event)]
}

pub fn simple_avro(record: &Record) -> Vec<(String, Value)> {
    let schema = Schema::parse(simple_schema()).unwrap();
    let mut bytes = value(record).strip_prefix(&[22]).unwrap();
    let message =
        GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut bytes).unwrap();
    assert!(bytes.is_empty());
    let mut message = Value::try_from(message).unwrap();
    vec![simple_event(message["type"].take(), message["payload"].take())]
}

fn simple_event(kind: Value, mut event: Value) -> (String, Value) {
    for place in ["", "/tableSchema", "/preTableSchema"] {
        let Some(object) = event.pointer_mut(place).and_then(Value::as_object_mut) else {
            continue;
        };
        let version = if place.is_empty() { "schemaVersion" } else { "version" };
        for name in [version, "tableID", "commitTs", "buildTs", "sql"] {
            object.get_mut(name).map(Value::take);
        }
        // The rows that we are played have none.
        object.remove("checksum");
    }
    let stream = match kind.as_str().unwrap() {
        "WATERMARK" => WATERMARKS,
        "BOOTSTRAP" => BOOTSTRAPS,
        _ => event["table"].as_str().unwrap_or(DDL),
    };
    (stream.into(), without_views_columns(event.clone()))
}

/// We tell none, since no row needs them.
fn without_views_columns(mut event: Value) -> Value {
    if event["tableSchema"]["table"] == "names" {
        event["tableSchema"]["columns"].take();
        event.as_object_mut().unwrap().remove("preTableSchema");
    }
    event
}

/// Fields are written as `name:type`, and a `?` allows null.
fn simple_schema() -> Value {
    let record = |name: &str, fields: &str, defined: &[(&str, Value)]| {
        let field = |field: &str| {
            let (name, kind) = field.split_once(':').unwrap();
            let plain = kind.trim_end_matches('?');
            let definition = defined.iter().find(|(known, _)| *known == plain);
            let kind = match (definition.map_or(json!(plain), |it| it.1.clone()), kind != plain) {
                (kind, true) => json!(["null", kind]),
                (kind, false) => kind,
            };
            json!({"name": name, "type": kind})
        };
        json!({"type": "record", "name": name, "fields": Vec::from_iter(fields.split_whitespace().map(field))})
    };
    let list = |items: Value| json!({"type": "array", "items": items});
    let symbols = |name: &str, words: &str| json!({"type": "enum", "name": name, "symbols": Vec::from_iter(words.split(' '))});
    let texts = [("texts", list(json!("string")))];
    let column = "name:string mysqlType:string charset:string collate:string length:long decimal:int? \
        elements:texts? unsigned:boolean? zerofill:boolean? nullable:boolean default:string?";
    let index = "name:string unique:boolean primary:boolean nullable:boolean columns:texts";
    let table = record(
        "Table",
        "database:string table:string tableID:long version:long columns:columns indexes:indexes",
        &[
            ("columns", list(record("Column", column, &texts))),
            ("indexes", list(record("Index", index, &texts))),
        ],
    );
    let cells = |timestamp: Value, unsigned: Value| json!({"type": "map", "values": ["null", "long", "float", "double", "string", "bytes", timestamp, unsigned]});
    let row = record(
        "Row",
        "version:int database:string table:string tableID:long type:op commitTs:long buildTs:long \
         schemaVersion:long claim:string? keyOnly:boolean? checksum:sums? data:new? old:old?",
        &[
            ("op", symbols("Op", "INSERT UPDATE DELETE")),
            (
                "sums",
                record("Sums", "version:int corrupted:boolean current:long previous:long", &[]),
            ),
            (
                "new",
                cells(
                    record("Time", "location:string value:string", &[]),
                    record("Big", "value:long", &[]),
                ),
            ),
            ("old", cells(json!("Time"), json!("Big"))),
        ],
    );
    let payload = json!([
        record("Watermark", "version:int commitTs:long buildTs:long", &[]),
        record("Bootstrap", "version:int buildTs:long tableSchema:table", &[("table", table)]),
        record(
            "Ddl",
            "version:int type:kind sql:string commitTs:long buildTs:long tableSchema:Table? preTableSchema:Table?",
            &[("kind", symbols("Kind", "CREATE ALTER ERASE RENAME TRUNCATE CINDEX DINDEX QUERY"))],
        ),
        row,
    ]);
    let types = symbols("Type", "WATERMARK BOOTSTRAP DDL DML");
    record("Message", "type:types payload:payload", &[("types", types), ("payload", payload)])
}

/// TiCDC puts several objects in one record, with nothing between them.
pub fn maxwell(record: &Record) -> Vec<(String, Value)> {
    let key = record.key.as_deref().unwrap();
    let event = |mut event: Value| {
        assert!(event["ts"].take().is_u64());
        if event.get("sql").is_none() {
            assert_eq!(key, 1u64.to_be_bytes());
            return (event["table"].as_str().unwrap().into(), event);
        }
        let mut key: Value = serde_json::from_slice(key).unwrap();
        assert!(key["ts"].take().is_u64() && event["sql"].take().is_string());
        if event["table"] == "names" {
            event["old"].take();
            event["def"].take();
        }
        (DDL.into(), json!([key, event]))
    };
    serde_json::Deserializer::from_slice(value(record))
        .into_iter()
        .map(Result::unwrap)
        .map(event)
        .collect()
}

/// TiCDC puts several entries in one packet.
pub fn canal(record: &Record) -> Vec<(String, Value)> {
    let packet = fields(value(record));
    assert_eq!(packet[..2], [(2, &[1][..]), (3, &[7][..])]);
    let entry = |(_, entry)| {
        let [(1, header), (2, [2]), (3, change)] = fields(entry)[..] else { panic!("{entry:?}") };
        let mut header = fields(header);
        let mut change = fields(change);
        header.retain(|(number, _)| *number != 6);
        change.retain(|(number, _)| *number != 11);
        let table = header.iter().find(|(number, _)| *number == 9);
        let stream = match change.contains(&(10, &[1])) {
            true => DDL.into(),
            false => table.unwrap().1.escape_ascii().to_string(),
        };
        let show = |(number, bytes): &(u64, &[u8])| format!("{number}={}", bytes.escape_ascii());
        (stream, Value::from_iter(header.iter().chain(&change).map(show)))
    };
    fields(packet[2].1).into_iter().map(entry).collect()
}

/// Each field of Protocol Buffers by its number, in order.
fn fields(mut bytes: &[u8]) -> Vec<(u64, &[u8])> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let tag = varint(&mut bytes);
        let length = match tag & 7 {
            0 => 1 + bytes.iter().position(|byte| *byte < 0x80).unwrap(),
            _ => varint(&mut bytes) as usize,
        };
        fields.push((tag >> 3, bytes.split_off(..length).unwrap()));
    }
    fields.sort_by_key(|(number, _)| *number);
    fields
}

/// A message of one event, cut up by its own tables of sizes.
pub fn craft(record: &Record) -> Vec<(String, Value)> {
    let (&tables_size, rest) = value(record).split_last().unwrap();
    let (mut parts, mut tables) = rest.split_at(rest.len() - usize::from(tables_size));
    let mut sizes = Vec::<Vec<usize>>::new();
    while !tables.is_empty() {
        let mut size = 0;
        let count = varint(&mut tables);
        let next = |_| {
            let zigzag = varint(&mut tables) as i64;
            size += (zigzag >> 1) ^ -(zigzag & 1);
            size as usize
        };
        sizes.push((0..count).map(next).collect());
    }
    assert_eq!(varint(&mut parts), 1);
    let [mut header, mut body, names] =
        [sizes[0][0], sizes[1][0], sizes[0][1]].map(|size| parts.split_off(..size).unwrap());
    assert!(parts.is_empty());
    let [_ts, kind, partition] = [(); 3].map(|()| varint(&mut header));
    let stream = match kind {
        1 => {
            let mut rest = names;
            let lengths =
                Vec::from_iter((0..varint(&mut rest)).map(|_| varint(&mut rest) as usize));
            rest[lengths[0]..][..lengths[1]].escape_ascii().to_string()
        }
        2 => {
            let mut query = &body[1..];
            assert_eq!(varint(&mut query) as usize, query.len());
            body = &body[..1];
            DDL.into()
        }
        _ => WATERMARKS.into(),
    };
    let [header, body, names] = [header, body, names].map(|bytes| bytes.escape_ascii().to_string());
    vec![(stream, json!([kind, partition == 1, header, body, names, sizes[2..]]))]
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let length = 1 + bytes.iter().position(|byte| *byte < 0x80).unwrap();
    let digits = bytes.split_off(..length).unwrap().iter().rev();
    digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f))
}

fn value(record: &Record) -> &[u8] {
    record.value.as_ref().unwrap()
}
