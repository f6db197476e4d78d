//! Reads messages of Avro, as [`super::avro`] lays them out.

use serde_json::Value as Json;
use spanfeed_core::Ts;

use super::avro::{DDL_KINDS, cell, payload};
use super::message::{Cell, Cells, Checksums, DdlMessage, Parsed, ParsedRow, check_version};
use super::schema::{ColumnSchema, DataType, IndexSchema, Schema};
use crate::rows::varint::take_long;

const MALFORMED: &str = "its Avro is cut short, or does not fit the protocol's schema";

/// What is left to read.
struct Input<'a>(&'a [u8]);

pub fn read(value: &[u8]) -> Result<Parsed, String> {
    let mut input = Input(value);
    let [_record, _type, branch, version] = [(); 4].map(|()| input.long());
    check_version(version.ok_or(MALFORMED)?)?;
    let parsed = branch.and_then(|branch| input.payload(branch));
    parsed.filter(|_| input.0.is_empty()).ok_or_else(|| MALFORMED.into())
}

impl<'a> Input<'a> {
    fn payload(&mut self, branch: i64) -> Option<Parsed> {
        Some(match branch {
            payload::WATERMARK => Parsed::Watermark(self.times()?),
            payload::BOOTSTRAP => {
                let _build_ts = self.long()?;
                Parsed::Bootstrap(self.schema()?)
            }
            payload::DDL => Parsed::Ddl(Box::new(DdlMessage {
                kind: (*DDL_KINDS.get(usize::try_from(self.long()?).ok()?)?).into(),
                sql: self.string()?,
                ts: self.times()?,
                schema: self.optional(Self::schema)?,
                schema_before: self.optional(Self::schema)?,
            })),
            payload::ROW => Parsed::Row(self.row()?),
            _ => return None,
        })
    }

    /// The commit ts. The time of encoding follows it.
    fn times(&mut self) -> Option<Ts> {
        let ts = Ts(self.long()?.cast_unsigned());
        self.long()?;
        Some(ts)
    }

    fn row(&mut self) -> Option<ParsedRow> {
        let db = self.string()?;
        let table = self.string()?;
        let _table_id = self.long()?;
        let _type = self.long()?;
        Some(ParsedRow {
            db,
            table,
            ts: self.times()?,
            schema_version: self.long()?.cast_unsigned(),
            claim: self.optional(Self::string)?.unwrap_or_default(),
            is_key_only: self.optional(Self::boolean)?.unwrap_or_default(),
            checksums: self.optional(Self::checksums)?,
            new: self.optional(Self::cells)?.unwrap_or_default(),
            old: self.optional(Self::cells)?.unwrap_or_default(),
        })
    }

    fn checksums(&mut self) -> Option<Checksums> {
        Some(Checksums {
            version: self.long()?,
            corrupted: self.boolean()?,
            current: self.long()?.try_into().ok()?,
            previous: self.long()?.try_into().ok()?,
        })
    }

    fn cells(&mut self) -> Option<Cells> {
        self.list(|input| Some((input.string()?, input.cell()?))).map(Cells::from_iter)
    }

    fn cell(&mut self) -> Option<Cell> {
        Some(match self.long()? {
            cell::NULL => Cell::Null,
            cell::LONG | cell::UNSIGNED_BIGINT => Cell::Long(self.long()?),
            cell::FLOAT => Cell::Float(f32::from_le_bytes(self.fixed()?)),
            cell::DOUBLE => Cell::Double(f64::from_le_bytes(self.fixed()?)),
            cell::STRING | cell::BYTES => Cell::Bytes(self.bytes()?.into()),
            cell::TIMESTAMP => Cell::Timestamp { location: self.string()?, text: self.string()? },
            _ => return None,
        })
    }

    fn schema(&mut self) -> Option<Schema> {
        Some(Schema {
            db: self.string()?,
            table: self.string()?,
            table_id: self.long()?,
            version: self.long()?.cast_unsigned(),
            columns: self.list(Self::column)?,
            indexes: self.list(Self::index)?,
        })
    }

    fn column(&mut self) -> Option<ColumnSchema> {
        let name = self.string()?;
        let data_type = DataType {
            mysql_type: self.string()?,
            charset: self.string()?,
            collate: self.string()?,
            length: self.long()?,
            decimal: self.optional(Self::long)?.unwrap_or_default(),
            elements: self.optional(|input| input.list(Self::string))?.unwrap_or_default(),
            unsigned: self.optional(Self::boolean)?.unwrap_or_default(),
            zerofill: self.optional(Self::boolean)?.unwrap_or_default(),
        };
        let nullable = self.boolean()?;
        // No row needs it, and TiCDC's may be no text.
        let _default = self.optional(Self::bytes)?;
        Some(ColumnSchema { name, data_type, nullable, default: Json::Null })
    }

    fn index(&mut self) -> Option<IndexSchema> {
        Some(IndexSchema {
            name: self.string()?,
            unique: self.boolean()?,
            primary: self.boolean()?,
            nullable: self.boolean()?,
            columns: self.list(Self::string)?,
        })
    }

    /// An array or a map. Each item takes a byte or more, so a false count soon ends it.
    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = self.long()?;
            if count == 0 {
                return Some(items);
            }
            if count < 0 {
                let _block_bytes = self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                items.push(read(self)?);
            }
        }
    }

    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        match self.long()? {
            0 => Some(None),
            1 => read(self).map(Some),
            _ => None,
        }
    }

    fn long(&mut self) -> Option<i64> {
        take_long(&mut self.0)
    }

    fn boolean(&mut self) -> Option<bool> {
        self.fixed().map(|[byte]| byte != 0)
    }

    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.as_array().copied()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        self.0.split_off(..length)
    }

    fn string(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?.into()).ok()
    }
}
