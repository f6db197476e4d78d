//! `simple`, in JSON or in Avro. A row has no types: it names a schema that a DDL or a bootstrap has told.

mod avro;
mod avro_reader;
mod json;
mod json_reader;
mod message;
mod schema;
mod schema_cache;

use std::sync::Arc;

use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Action, Ddl, RowValues, TableSchema};

use self::message::{Checksums, DdlMessage, RowMessage};
use self::schema::Schema;
pub(super) use self::schema_cache::SchemaCache;
use super::compression::Compressed;
use super::ddl_kind::ddl_kind;
use super::format::{Capabilities, Decoder, Format, Protocol, TableEncoder};
use super::projection::{Extent, Projection};
use crate::message::Messages;
use crate::options::Options;
use crate::text::write_base64;

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["simple"],
    configure,
    accept_options: |options| {
        options.text(ENCODING_OPTION);
        Ok(())
    },
    exclusive_options: &[],
    decoder: Some(Decoder {
        recognises: |message| Encoding::of(message.value.unwrap_or_default()).is_some(),
        decode: |message, reader| reader.simple.read(message, &reader.zone),
    }),
};

const ENCODING_OPTION: &str = "encoding-format";
/// The record key of a row of a table without a key, in base64. The format has no place for it, and
/// nothing else tells a message that is sent again from that of an equal row.
const ROW_KEY_HEADER: &str = "_tidb_rowkey";

#[derive(Clone, Copy)]
enum Encoding {
    Json,
    Avro,
}

struct Simple {
    encoding: Encoding,
}

struct SimpleTable {
    encoding: Encoding,
    projection: Projection,
    schema_version: u64,
    /// The name of the zone of its TIMESTAMP values.
    location: String,
}

fn configure(options: &Options<'_>) -> Result<Arc<dyn Format>> {
    let choices = [("json", Encoding::Json), ("avro", Encoding::Avro)];
    let encoding = options.choice(ENCODING_OPTION, &choices)?.unwrap_or(Encoding::Json);
    Ok(Arc::new(Simple { encoding }))
}

impl Encoding {
    fn of(value: &[u8]) -> Option<Self> {
        if value.starts_with(br#"{"version":"#) {
            return Some(Self::Json);
        }
        value.starts_with(&[avro::MESSAGE]).then_some(Self::Avro)
    }
}

impl Format for Simple {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_watermarks: true,
            ddl_to_all_partitions: true,
            shares_messages: false,
            needs_key: false,
            marks_large_rows: true,
            claim_keeps_key: true,
            uses_registry: false,
            has_bootstraps: true,
            compressed: Compressed::Value,
        }
    }

    fn for_table(&self, projection: Projection) -> Box<dyn TableEncoder> {
        Box::new(SimpleTable {
            encoding: self.encoding,
            schema_version: Schema::of(&projection.table.schema).version,
            // This is Go's name for the machine's own zone.
            location: projection.zone.id().unwrap_or_else(|_| "Local".into()),
            projection,
        })
    }

    fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        let before = ddl.change.as_ref().and_then(|change| change.schema_before.as_ref());
        let (db_before, name_before) = ddl.names_before();
        let schema_before = before.map(|table| Schema::named(db_before, name_before, table));
        // A consumer runs the statement in the database of this schema.
        let schema = match ddl.result.as_ref().or(before) {
            Some(table) => Some(Schema::named(&ddl.db, &ddl.table, table)),
            None if [Action::CREATE_DATABASE, Action::DROP_DATABASE].contains(&ddl.action) => None,
            None => Some(Schema::named(&ddl.db, &ddl.table, &TableSchema::default())),
        };
        let message = DdlMessage {
            kind: ddl_kind(ddl.action).into(),
            sql: ddl.query.clone(),
            ts,
            schema,
            schema_before,
        };
        match self.encoding {
            Encoding::Json => json::write_ddl(&message, &mut out.values),
            Encoding::Avro => avro::write_ddl(&message, &mut out.values),
        }
        out.end(false, true);
    }

    fn write_watermark(&self, ts: Ts, out: &mut Messages) {
        match self.encoding {
            Encoding::Json => json::write_watermark(ts, &mut out.values),
            Encoding::Avro => avro::write_watermark(ts, &mut out.values),
        }
        out.end(false, true);
    }

    fn write_bootstrap(&self, table: &TableSchema, out: &mut Messages) {
        match self.encoding {
            Encoding::Json => json::write_bootstrap(&Schema::of(table), &mut out.values),
            Encoding::Avro => avro::write_bootstrap(&Schema::of(table), &mut out.values),
        }
        out.end(false, true);
    }
}

impl TableEncoder for SimpleTable {
    fn overhead_bytes(&self) -> usize {
        self.projection.overhead_bytes()
    }

    fn write(
        &self,
        row: &RowValues<'_>,
        extent: Extent<'_>,
        now_ms: u64,
        out: &mut Messages,
    ) -> Result<usize> {
        let projection = &self.projection;
        projection.check_texts(row)?;
        projection.check_local_times(row)?;
        let message = RowMessage {
            projection,
            schema_version: self.schema_version,
            location: &self.location,
            row,
            // As in TiCDC, delete-only-output-handle-key-columns does not hold here.
            columns: if extent == Extent::Whole { &projection.shown } else { &projection.handle },
            extent,
            checksums: Checksums::of(row),
            now_ms,
        };
        match self.encoding {
            Encoding::Json => json::write_row(&message, &mut out.values),
            Encoding::Avro => avro::write_row(&message, &mut out.values),
        }
        if projection.handle.is_empty() {
            let mut row_key = Vec::new();
            write_base64(&mut row_key, row.key);
            out.header(ROW_KEY_HEADER, &row_key);
        }
        out.end(false, true);
        Ok(out.last_size())
    }
}
