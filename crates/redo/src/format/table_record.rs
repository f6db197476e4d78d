//! What the records of a log of tables are. Their keys tell them apart.
//!
//! | record | key | value | old value |
//! |---|---|---|---|
//! | schema | `t`, the physical table id | a `TableSchema` as JSON | |
//! | row | its record key | the new [stored image](spanfeed_schema::stored_image) | the old one |
//! | DDL | `t`, a zero, its place among those of its ts | a `Ddl` as JSON | |
//!
//! Each file has the schemas of its own rows, since the files before it may be collected. A schema
//! comes before the rows that it describes, and holds until the next one of its id.

use spanfeed_schema::DDL_KEY_PREFIX;
use spanfeed_tidb::keys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableRecord {
    Schema { table_id: i64 },
    Row { table_id: i64 },
    Ddl { index: u32 },
}

impl TableRecord {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        if let Some(&index) = key.strip_prefix(DDL_KEY_PREFIX).and_then(|rest| rest.as_array()) {
            return Self::Ddl { index: u32::from_be_bytes(index) };
        }
        let table_id = keys::table_id(key).unwrap_or_default();
        if key.len() == keys::table(table_id).len() {
            Self::Schema { table_id }
        } else {
            Self::Row { table_id }
        }
    }
}
