//! The schemas that a topic has told, and the rows that wait for theirs.

use std::collections::HashMap;

use spanfeed_core::Ts;
use spanfeed_schema::{Action, Checksum, Column, Ddl, Image, RowId, TableSchema, Value, Zone, sql};

use super::message::{Cell, Cells, DdlMessage, Parsed, ParsedRow};
use super::schema::Schema;
use super::{Encoding, ROW_KEY_HEADER, avro_reader, json_reader};
use crate::message::Message;
use crate::rows::format::{Decoded, KEY_ONLY, RowEvent};
use crate::rows::reader::row_id;
use crate::rows::spelling::push_shown;
use crate::text::read_base64;

/// About what a value that waits takes beyond its bytes in the message.
const CELL_BYTES: usize = 128;

#[derive(Default)]
pub struct SchemaCache {
    schemas: HashMap<SchemaId, Schema>,
    waiting: HashMap<SchemaId, WaitingRows>,
    pub waiting_bytes: usize,
    /// No row at or below it is wanted.
    pub passed: Ts,
    /// The last location that a TIMESTAMP named.
    location: Option<(String, Zone)>,
}

#[derive(PartialEq, Eq, Hash)]
struct SchemaId {
    db: String,
    table: String,
    version: u64,
}

struct WaitingRows {
    rows: Vec<(ParsedRow, Option<RowId>)>,
    oldest: Ts,
    bytes: usize,
}

impl SchemaCache {
    /// `zone` is that of the feed that wrote the message.
    pub fn read(&mut self, message: &Message<'_>, zone: &Zone) -> Decoded {
        match parse(message.value.unwrap_or_default())? {
            Parsed::Watermark(ts) => Ok(vec![RowEvent::Watermark(ts)]),
            Parsed::Bootstrap(schema) => self.add_schemas([schema], zone),
            Parsed::Ddl(ddl) => {
                let mut events = vec![RowEvent::Ddl(ddl.ts, statement(&ddl)?)];
                events.extend(self.add_schemas(schemas_of(*ddl), zone)?);
                Ok(events)
            }
            Parsed::Row(row) => self.take_row(row, message, zone),
        }
    }

    /// Passes over all that tells no schema.
    pub fn read_schemas(&mut self, value: &[u8], zone: &Zone) -> Decoded {
        match parse(value) {
            Ok(Parsed::Bootstrap(schema)) => self.add_schemas([schema], zone),
            Ok(Parsed::Ddl(ddl)) => self.add_schemas(schemas_of(*ddl), zone),
            _ => Ok(Vec::new()),
        }
    }

    pub fn oldest_waiting(&self) -> Option<(Ts, String)> {
        let (id, waiting) = self.waiting.iter().min_by_key(|(_, waiting)| waiting.oldest)?;
        Some((waiting.oldest, sql::qualified(&id.db, &id.table)))
    }

    fn take_row(&mut self, row: ParsedRow, message: &Message<'_>, zone: &Zone) -> Decoded {
        if !row.claim.is_empty() {
            return Ok(vec![RowEvent::Claim(row.claim)]);
        }
        if row.is_key_only {
            return Err(KEY_ONLY.into());
        }
        if row.ts == Ts::ZERO {
            return Err("it has no commitTs".into());
        }
        if row.ts <= self.passed {
            return Ok(Vec::new());
        }
        let key = String::from_utf8_lossy(message.header(ROW_KEY_HEADER).unwrap_or_default());
        let row_id = row_id(&read_base64(ROW_KEY_HEADER, &key)?);
        let id =
            SchemaId { db: row.db.clone(), table: row.table.clone(), version: row.schema_version };
        if self.schemas.contains_key(&id) {
            return Ok(vec![self.row_event(&id, &row, row_id, zone)?]);
        }

        let ts = row.ts;
        let bytes = message.size() + CELL_BYTES * (row.new.len() + row.old.len());
        let none_yet = WaitingRows { rows: Vec::new(), oldest: ts, bytes: 0 };
        let waiting = self.waiting.entry(id).or_insert(none_yet);
        waiting.rows.push((row, row_id));
        waiting.oldest = waiting.oldest.min(ts);
        waiting.bytes += bytes;
        self.waiting_bytes += bytes;
        Ok(vec![RowEvent::Waiting(ts)])
    }

    /// Gives the rows that have waited for them.
    fn add_schemas(&mut self, schemas: impl IntoIterator<Item = Schema>, zone: &Zone) -> Decoded {
        let mut events = Vec::new();
        for schema in schemas {
            let id = || SchemaId {
                db: schema.db.clone(),
                table: schema.table.clone(),
                version: schema.version,
            };
            let waited_for = id();
            self.schemas.insert(id(), schema);
            let Some(waiting) = self.waiting.remove(&waited_for) else { continue };
            self.waiting_bytes -= waiting.bytes;
            for (row, row_id) in waiting.rows {
                events.push(self.row_event(&waited_for, &row, row_id, zone)?);
            }
        }
        Ok(events)
    }

    fn row_event(
        &mut self,
        schema_id: &SchemaId,
        row: &ParsedRow,
        id: Option<RowId>,
        zone: &Zone,
    ) -> Result<RowEvent, String> {
        let whole = if row.new.is_empty() { &row.old } else { &row.new };
        let table = self.schemas[schema_id].table(|name| whole.contains_key(name))?;
        if whole.is_empty() || table.columns.len() != whole.len() {
            return Err(format!("a row of table {table} does not fit the schema that it names"));
        }
        let new = self.image(&table, &row.new, zone)?;
        let old = self.image(&table, &row.old, zone)?;
        // A row that the feed has marked is as the source holds it, and the feed was told to send it.
        if let Some(checksums) = row.checksums.filter(|checksums| !checksums.corrupted) {
            verify(&table, &new, checksums.current, row.ts)?;
            verify(&table, &old, checksums.previous, row.ts)?;
        }
        Ok(RowEvent::Row { table, id, ts: row.ts, old, new })
    }

    fn image(&mut self, table: &TableSchema, cells: &Cells, zone: &Zone) -> Result<Image, String> {
        let mut image = Image::default();
        if cells.is_empty() {
            return Ok(image);
        }
        for column in &table.columns {
            let cell = cells.get(&column.name).ok_or("an update's old image lacks a column")?;
            self.push(&mut image, column, cell, zone)?;
        }
        Ok(image)
    }

    fn push(
        &mut self,
        image: &mut Image,
        column: &Column,
        cell: &Cell,
        zone: &Zone,
    ) -> Result<(), String> {
        match cell {
            Cell::Null => image.push(Value::Null),
            Cell::Text(text) if column.holds_bytes() => {
                image.push(Value::Bytes(&read_base64("a binary value", text)?));
            }
            Cell::Text(text) => push_shown(image, column, Some(text.as_bytes()), zone),
            Cell::Bytes(bytes) => push_shown(image, column, Some(bytes), zone),
            &Cell::Long(number) if column.is_signed() => image.push(Value::Int(number)),
            &Cell::Long(number) => image.push(Value::UInt(number.cast_unsigned())),
            &Cell::Float(number) if number.is_finite() => image.push(Value::Float(number)),
            &Cell::Double(number) if number.is_finite() => image.push(Value::Double(number)),
            Cell::Float(_) | Cell::Double(_) => return Err("a number is not finite".into()),
            Cell::Timestamp { location, text } => {
                let zone = if Zone::is_machines(location) { zone } else { self.zone(location)? };
                push_shown(image, column, Some(text.as_bytes()), zone);
            }
        }
        Ok(())
    }

    fn zone(&mut self, location: &str) -> Result<&Zone, String> {
        let known = match self.location.take() {
            Some(known) if known.0 == location => known,
            _ => (location.into(), Zone::named(location).map_err(|_| "a location is unknown")?),
        };
        Ok(&self.location.insert(known).1)
    }
}

fn parse(value: &[u8]) -> Result<Parsed, String> {
    match Encoding::of(value).ok_or("it is neither JSON nor Avro")? {
        Encoding::Json => json_reader::read(value),
        Encoding::Avro => avro_reader::read(value),
    }
}

fn schemas_of(ddl: DdlMessage) -> impl Iterator<Item = Schema> {
    ddl.schema_before.into_iter().chain(ddl.schema)
}

/// Only the actions that a sink treats apart need to be told.
fn statement(ddl: &DdlMessage) -> Result<Ddl, String> {
    if ddl.sql.is_empty() || ddl.ts == Ts::ZERO {
        return Err("its type is unknown, or it has no sql or no commitTs".into());
    }
    let query = ddl.sql.clone();
    let Some(Schema { db, table, .. }) = &ddl.schema else {
        let (action, db) = sql::database_statement(&query).ok_or("a DDL has no tableSchema")?;
        return Ok(Ddl { action, db, query, ..Ddl::default() });
    };
    let action = match &*ddl.kind {
        "CREATE" => Action::CREATE_TABLE,
        "RENAME" => Action::RENAME_TABLE,
        _ if sql::is_exchange(&query) => Action::EXCHANGE_PARTITION,
        _ => Action::default(),
    };
    Ok(Ddl { action, db: db.clone(), table: table.clone(), query, ..Ddl::default() })
}

fn verify(table: &TableSchema, image: &Image, expected: u32, ts: Ts) -> Result<(), String> {
    let cells = table.columns.iter().zip(image.view().values());
    if expected != 0 && Checksum::of_columns(cells) != expected {
        return Err(format!("the row of table {table} at ts {ts} does not match its checksum"));
    }
    Ok(())
}
