//! `canal`: a packet of Canal 1.1.4's Protocol Buffers, with one entry.
//!
//! ```text
//! Packet ─▶ Messages ─▶ Entry ─▶ Header
//!                             └▶ RowChange ─▶ RowData ─▶ Column
//! ```

use std::sync::Arc;

use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Ddl, Flags, RowOp, RowValues, Value};

use super::compression::Compressed;
use super::ddl_kind::ddl_kind;
use super::format::{Capabilities, Format, Protocol, TableEncoder};
use super::jdbc::jdbc_type_of;
use super::projection::{Extent, Projection};
use super::varint::write_unsigned;
use crate::message::Messages;

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["canal"],
    configure: |_| Ok(Arc::new(Canal)),
    accept_options: |_| Ok(()),
    exclusive_options: &[],
    decoder: None,
};

/// Canal numbers them from 1.
const EVENT_TYPES: [&str; 11] = [
    "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "ERASE", "QUERY", "TRUNCATE", "RENAME",
    "CINDEX", "DINDEX",
];

struct Canal;

struct CanalTable {
    projection: Projection,
}

/// One message of Protocol Buffers. Its methods take the field's number first.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Format for Canal {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_watermarks: false,
            ddl_to_all_partitions: false,
            shares_messages: false,
            needs_key: false,
            marks_large_rows: false,
            claim_keeps_key: true,
            uses_registry: false,
            has_bootstraps: false,
            compressed: Compressed::Nothing,
        }
    }

    fn for_table(&self, projection: Projection) -> Box<dyn TableEncoder> {
        Box::new(CanalTable { projection })
    }

    fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        let event_type = event_type(ddl_kind(ddl.action));
        let header = header(&ddl.db, &ddl.table, ts, event_type);
        let change = row_change(event_type, true).text(11, &ddl.query).text(14, &ddl.db);
        write_packet(&header, &change, out);
    }

    /// It has none.
    fn write_watermark(&self, _: Ts, _: &mut Messages) {}
}

impl TableEncoder for CanalTable {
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
        const BEFORE: u64 = 1;
        const AFTER: u64 = 2;
        let projection = &self.projection;
        projection.check_texts(row)?;
        projection.check_local_times(row)?;
        let mut images = Fields::default();
        for (field, image) in [(BEFORE, &row.old), (AFTER, &row.new)] {
            if image.is_empty() {
                continue;
            }
            for &at in projection.columns_of(row, Extent::Whole) {
                images = images.message(field, &self.column(at, image[at], row.op()));
            }
        }
        let event_type = event_type(match row.op() {
            RowOp::Insert => "INSERT",
            RowOp::Update => "UPDATE",
            RowOp::Delete => "DELETE",
        });
        let table = &projection.table.schema;
        let row_count = Fields::default().text(1, "rowsCount").text(2, "1");
        let header = header(&table.db, &table.name, row.ts, event_type).message(12, &row_count);
        write_packet(&header, &row_change(event_type, false).message(12, &images), out);
        Ok(out.last_size())
    }
}

impl CanalTable {
    fn column(&self, at: usize, value: Value<'_>, op: RowOp) -> Fields {
        let column = self.projection.column(at);
        let text = match value {
            Value::Bytes(bytes) if column.holds_bytes() => {
                bytes.iter().copied().map(char::from).collect()
            }
            _ => String::from_utf8_lossy(&self.projection.zone.show(column, value).to_text())
                .into_owned(),
        };
        Fields::default()
            .number(2, i64::from(jdbc_type_of(column, value)).cast_unsigned())
            .text(3, &column.name)
            .flag(4, column.has(Flags::PRIMARY))
            .flag(5, op != RowOp::Delete)
            .number(6, value.is_null().into())
            .text(8, &text)
            .text(10, &[column.type_name(), column.type_attributes()].concat())
    }
}

impl Fields {
    fn number(mut self, field: u64, number: u64) -> Self {
        write_unsigned(&mut self.0, field << 3);
        write_unsigned(&mut self.0, number);
        self
    }

    /// False is the default, and is left out.
    fn flag(self, field: u64, is_set: bool) -> Self {
        if is_set { self.number(field, 1) } else { self }
    }

    /// So is an empty text.
    fn text(self, field: u64, text: &str) -> Self {
        if text.is_empty() { self } else { self.bytes(field, text.as_bytes()) }
    }

    fn message(self, field: u64, inner: &Self) -> Self {
        self.bytes(field, &inner.0)
    }

    fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        write_unsigned(&mut self.0, field << 3 | 2);
        write_unsigned(&mut self.0, bytes.len() as u64);
        self.0.extend_from_slice(bytes);
        self
    }
}

fn event_type(name: &str) -> u64 {
    1 + EVENT_TYPES.iter().position(|known| *known == name).expect("every type is listed") as u64
}

fn header(db: &str, table: &str, ts: Ts, event_type: u64) -> Fields {
    const VERSION: u64 = 1;
    const MYSQL: u64 = 2;
    Fields::default()
        .number(1, VERSION)
        .text(5, "UTF-8")
        .number(6, ts.unix_ms())
        .number(7, MYSQL)
        .text(8, db)
        .text(9, table)
        .number(11, event_type)
}

fn row_change(event_type: u64, is_ddl: bool) -> Fields {
    Fields::default().number(2, event_type).number(10, is_ddl.into())
}

fn write_packet(header: &Fields, change: &Fields, out: &mut Messages) {
    const VERSION: u64 = 1;
    const ROW_DATA: u64 = 2;
    const MESSAGES: u64 = 7;
    let entry = Fields::default().message(1, header).number(2, ROW_DATA).message(3, change);
    let messages = Fields::default().message(2, &entry);
    let packet = Fields::default().number(2, VERSION).number(3, MESSAGES).message(5, &messages);
    out.values.extend(packet.0);
    out.end(false, true);
}
