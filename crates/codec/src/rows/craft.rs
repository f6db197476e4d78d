//! `craft`, TiCDC's binary format, with one event a message.
//!
//! ```text
//! message = version, header, body, dictionary of names, tables of sizes, the length of those
//! ```

use std::collections::HashMap;
use std::sync::Arc;

use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Ddl, RowValues, Value};

use super::compression::Compressed;
use super::format::{Capabilities, Format, Protocol, TableEncoder, lacks_old_values};
use super::projection::{Extent, Projection};
use super::varint::{write_long, write_unsigned};
use crate::message::Messages;

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["craft"],
    configure: |options| Ok(Arc::new(Craft { lacks_old_values: lacks_old_values(options) })),
    accept_options: |_| Ok(()),
    exclusive_options: &[],
    decoder: None,
};

const VERSION: u64 = 1;
const ROW: u64 = 1;
const DDL: u64 = 2;
const WATERMARK: u64 = 3;
const NEW_IMAGE: u8 = 1;
const OLD_IMAGE: u8 = 2;
/// In place of a number or of a length.
const NONE: i64 = -1;

struct Craft {
    lacks_old_values: bool,
}

struct CraftTable {
    projection: Projection,
    has_old_values: bool,
}

/// One message under construction.
#[derive(Default)]
struct Event<'a> {
    header: Vec<u8>,
    body: Vec<u8>,
    /// The size of each image in the body.
    image_sizes: Vec<i64>,
    /// The dictionary, and each name's place in it.
    names: Vec<&'a str>,
    places: HashMap<&'a str, i64>,
}

impl Format for Craft {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_watermarks: true,
            ddl_to_all_partitions: true,
            shares_messages: false,
            needs_key: false,
            marks_large_rows: false,
            claim_keeps_key: true,
            uses_registry: false,
            has_bootstraps: false,
            compressed: Compressed::Nothing,
        }
    }

    fn for_table(&self, mut projection: Projection) -> Box<dyn TableEncoder> {
        // Without a key, only the old image says which row a change is of.
        let has_old_values = !self.lacks_old_values || projection.handle.is_empty();
        projection.deletes_only_keys |= !has_old_values;
        Box::new(CraftTable { projection, has_old_values })
    }

    fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        let mut event = Event::new(ts, DDL, NONE, &ddl.db, &ddl.table);
        write_unsigned(&mut event.body, ddl.action.0.into());
        write_unsigned(&mut event.body, ddl.query.len() as u64);
        event.body.extend_from_slice(ddl.query.as_bytes());
        event.finish(out);
    }

    fn write_watermark(&self, ts: Ts, out: &mut Messages) {
        Event::new(ts, WATERMARK, NONE, "", "").finish(out);
    }
}

impl TableEncoder for CraftTable {
    fn overhead_bytes(&self) -> usize {
        self.projection.overhead_bytes()
    }

    fn write(
        &self,
        row: &RowValues<'_>,
        _: Extent<'_>,
        _: u64,
        out: &mut Messages,
    ) -> Result<usize> {
        let projection = &self.projection;
        projection.check_local_times(row)?;
        let table = &projection.table;
        let partition = if table.schema.partitioned { table.id } else { NONE };
        let mut event = Event::new(row.ts, ROW, partition, &table.schema.db, &table.schema.name);
        let columns = projection.columns_of(row, Extent::Whole);
        if !row.new.is_empty() {
            event.add_image(NEW_IMAGE, projection, columns, &row.new);
        }
        if !row.old.is_empty() && (self.has_old_values || row.new.is_empty()) {
            event.add_image(OLD_IMAGE, projection, columns, &row.old);
        }
        event.finish(out);
        Ok(out.last_size())
    }
}

impl<'a> Event<'a> {
    fn new(ts: Ts, kind: u64, partition: i64, db: &'a str, table: &'a str) -> Self {
        let mut event = Self::default();
        write_unsigned(&mut event.header, ts.0);
        write_unsigned(&mut event.header, kind);
        write_long(&mut event.header, partition);
        for name in [db, table] {
            let place = if name.is_empty() { NONE } else { event.place_of(name) };
            write_long(&mut event.header, place);
        }
        event
    }

    /// All names come first, then all types, all flags, all lengths and all values.
    fn add_image(
        &mut self,
        kind: u8,
        projection: &'a Projection,
        shown: &[usize],
        image: &[Value<'_>],
    ) {
        let columns = Vec::from_iter(shown.iter().map(|&at| projection.column(at)));
        let places = Vec::from_iter(columns.iter().map(|column| self.place_of(&column.name)));
        let out = &mut self.body;
        let start = out.len();
        out.push(kind);
        write_unsigned(out, columns.len() as u64);
        write_differences(out, &places);
        for column in &columns {
            write_unsigned(out, u8::from(column.kind).into());
        }
        for column in &columns {
            write_unsigned(out, column.flags.0.into());
        }
        let mut values = Vec::new();
        for (&at, column) in shown.iter().zip(columns) {
            let before = values.len();
            write_value(projection.zone.show(column, image[at]), &mut values);
            write_long(
                out,
                if image[at].is_null() { NONE } else { (values.len() - before) as i64 },
            );
        }
        out.extend(values);
        self.image_sizes.push((out.len() - start) as i64);
    }

    fn place_of(&mut self, name: &'a str) -> i64 {
        *self.places.entry(name).or_insert_with(|| {
            self.names.push(name);
            self.names.len() as i64 - 1
        })
    }

    fn finish(self, messages: &mut Messages) {
        let out = &mut messages.values;
        write_unsigned(out, VERSION);
        out.extend_from_slice(&self.header);
        out.extend_from_slice(&self.body);

        let dictionary_start = out.len();
        if !self.names.is_empty() {
            write_unsigned(out, self.names.len() as u64);
        }
        for name in &self.names {
            write_unsigned(out, name.len() as u64);
        }
        out.extend(self.names.concat().bytes());

        let tables_start = out.len();
        let part_sizes = [self.header.len() as i64, (tables_start - dictionary_start) as i64];
        for sizes in [&part_sizes[..], &[self.body.len() as i64], &self.image_sizes] {
            if !sizes.is_empty() {
                write_unsigned(out, sizes.len() as u64);
                write_differences(out, sizes);
            }
        }
        // A reader begins at the end, so this number's bytes go backwards.
        let tables_end = out.len();
        write_unsigned(out, (tables_end - tables_start) as u64);
        out[tables_end..].reverse();
        messages.end(false, true);
    }
}

fn write_value(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Int(number) => write_long(out, number),
        Value::UInt(number) => write_unsigned(out, number),
        Value::Float(number) => out.extend(f64::from(number).to_le_bytes()),
        Value::Double(number) => out.extend(number.to_le_bytes()),
        _ => value.write_text(out),
    }
}

/// Each number less the one before it.
fn write_differences(out: &mut Vec<u8>, numbers: &[i64]) {
    let mut previous = 0;
    for &number in numbers {
        write_long(out, number - previous);
        previous = number;
    }
}
