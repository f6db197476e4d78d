//! What a message says, in either encoding.

use serde::{Deserialize, Serialize};
use spanfeed_core::Ts;
use spanfeed_schema::RowValues;

use super::schema::Schema;
use crate::rows::projection::{Extent, Projection};

pub const VERSION: i64 = 1;

/// A row that is to be written.
pub struct RowMessage<'a> {
    pub projection: &'a Projection,
    pub schema_version: u64,
    /// The name of the zone of its TIMESTAMP values.
    pub location: &'a str,
    pub row: &'a RowValues<'a>,
    pub columns: &'a [usize],
    pub extent: Extent<'a>,
    pub checksums: Option<Checksums>,
    pub now_ms: u64,
}

pub struct DdlMessage {
    pub kind: String,
    pub sql: String,
    pub ts: Ts,
    pub schema: Option<Schema>,
    pub schema_before: Option<Schema>,
}

/// Those of the new image and of the old one. 0 stands for none.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Checksums {
    pub version: i64,
    pub corrupted: bool,
    pub current: u32,
    pub previous: u32,
}

/// A message that has been read.
pub enum Parsed {
    Watermark(Ts),
    Bootstrap(Schema),
    Ddl(Box<DdlMessage>),
    Row(ParsedRow),
}

pub struct ParsedRow {
    pub db: String,
    pub table: String,
    pub schema_version: u64,
    pub ts: Ts,
    /// Empty unless it is a claim check.
    pub claim: String,
    pub is_key_only: bool,
    pub checksums: Option<Checksums>,
    pub new: Cells,
    pub old: Cells,
}

/// By the names of their columns.
pub type Cells = std::collections::BTreeMap<String, Cell>;

/// A value whose type is not known yet.
pub enum Cell {
    Null,
    /// A string of JSON, which has the bytes of a binary column in base64.
    Text(String),
    Bytes(Vec<u8>),
    Long(i64),
    Float(f32),
    Double(f64),
    Timestamp {
        location: String,
        text: String,
    },
}

impl Checksums {
    pub fn of(row: &RowValues<'_>) -> Option<Self> {
        let version = row.new_checksum.or(row.old_checksum)?.version;
        let new = row.new_checksum.unwrap_or_default();
        let old = row.old_checksum.unwrap_or_default();
        Some(Self {
            version: version.into(),
            corrupted: new.is_corrupted || old.is_corrupted,
            current: new.value,
            previous: old.value,
        })
    }
}

pub fn check_version(version: i64) -> Result<(), String> {
    if version == VERSION {
        Ok(())
    } else {
        Err(format!("its version is {version}, and not {VERSION}"))
    }
}
