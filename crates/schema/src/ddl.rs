//! A DDL statement. A redo log stores it as JSON, so fields are only ever added.

mod heap_bytes;

use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Result};

use self::heap_bytes::HeapBytes;
use crate::definition::{Change, Occasion};
use crate::table::TableSchema;

/// One statement, on one table or database.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Ddl {
    pub action: Action,
    /// The names after it. `table` is empty for a database's DDL.
    pub db: String,
    pub table: String,
    /// The name before a rename, or that of the plain table of an exchange.
    pub other: Option<(String, String)>,
    /// To be run with `db` as the current database.
    pub query: String,
    /// The table after it, where that is known.
    pub result: Option<TableSchema>,
    /// `None` if only its text is known, as in TiCDC's formats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
    /// It is for sinks that keep definitions. No message carries it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_quiet: bool,
    /// What [`Ddl::names_before`] is in the source, if the feed gives tables other names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_name: Option<(String, String)>,
}

/// TiDB's number for a kind of DDL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Action(pub u8);

impl Ddl {
    /// Consumers look for these at the end of a statement.
    pub const COPY_BEGINS: &str = " /* spanfeed: copy begins */";
    pub const COPY_ENDS: &str = " /* spanfeed: copy ends */";

    /// What dispatchers go by.
    pub fn source_names(&self) -> (&str, &str) {
        self.source_name.as_ref().map_or(self.names_before(), |(db, table)| (db, table))
    }

    /// Its database and its table before it.
    pub fn names_before(&self) -> (&str, &str) {
        match &self.other {
            Some((db, table)) if self.action == Action::RENAME_TABLE => (db, table),
            _ => (&self.db, &self.table),
        }
    }

    /// `None` if only its text is known.
    pub fn occasion(&self) -> Option<Occasion> {
        self.change.as_ref().map(|change| change.occasion)
    }

    /// Whether the rows of a copy follow, which need what it makes or empties.
    pub fn begins_copy(&self) -> bool {
        use Occasion::{Joined, PartitionRecopy, Recopy};
        match self.occasion() {
            Some(occasion) => matches!(occasion, Joined | Recopy | PartitionRecopy),
            None => self.query.ends_with(Self::COPY_BEGINS),
        }
    }

    /// About what it takes beyond its own size.
    pub fn memory_bytes(&self) -> usize {
        let names = self.db.heap_bytes() + self.table.heap_bytes() + self.other.heap_bytes();
        names + self.query.heap_bytes() + self.result.heap_bytes() + self.change.heap_bytes()
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("these are only strings and numbers")
    }

    pub fn decode(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).map_err(|_| Error::invalid("a DDL's description is damaged"))
    }
}

impl Action {
    pub const CREATE_DATABASE: Self = Self(1);
    pub const DROP_DATABASE: Self = Self(2);
    pub const CREATE_TABLE: Self = Self(3);
    pub const DROP_TABLE: Self = Self(4);
    pub const DROP_COLUMN: Self = Self(6);
    pub const DROP_INDEX: Self = Self(8);
    pub const TRUNCATE_TABLE: Self = Self(11);
    pub const RENAME_TABLE: Self = Self(14);
    pub const TABLE_COMMENT: Self = Self(17);
    pub const ADD_PARTITION: Self = Self(19);
    pub const DROP_PARTITION: Self = Self(20);
    pub const CREATE_VIEW: Self = Self(21);
    pub const ALTER_CHARSET: Self = Self(22);
    pub const TRUNCATE_PARTITION: Self = Self(23);
    pub const DROP_VIEW: Self = Self(24);
    pub const RECOVER_TABLE: Self = Self(25);
    pub const ALTER_DATABASE: Self = Self(26);
    pub const CREATE_SEQUENCE: Self = Self(34);
    pub const DROP_SEQUENCE: Self = Self(36);
    pub const EXCHANGE_PARTITION: Self = Self(42);
    pub const RENAME_TABLES: Self = Self(47);
    pub const CREATE_TABLES: Self = Self(60);
    pub const SEVERAL_CHANGES: Self = Self(61);
    pub const FLASHBACK_CLUSTER: Self = Self(62);
    pub const FLASHBACK_DATABASE: Self = Self(63);
    pub const REORGANIZE_PARTITION: Self = Self(64);
    pub const PARTITION_BY: Self = Self(71);
    pub const REMOVE_PARTITIONING: Self = Self(72);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::definition::{ColumnDefinition, ConvertedRows, Definition, TableDefinition};

    fn memory_bytes(change: Change) -> usize {
        Ddl { change: Some(Box::new(change)), ..Ddl::default() }.memory_bytes()
    }

    #[test]
    fn a_ddl_counts_its_definitions_and_its_converted_rows() {
        let mut column = ColumnDefinition::default();
        column.column.comment = "c".repeat(1000);
        let table = TableDefinition { columns: vec![column; 100], ..TableDefinition::default() };
        let after = Some(Definition::Table(Box::new(table)));
        let bytes = memory_bytes(Change { after, ..Change::default() });
        let least = 100 * (1000 + size_of::<ColumnDefinition>());
        assert!((least..2 * least).contains(&bytes), "{bytes}");

        let rows = vec![["a".repeat(500), "b".repeat(500)]; 100];
        let converted_rows = Some(ConvertedRows { rows, ..ConvertedRows::default() });
        let bytes = memory_bytes(Change { converted_rows, ..Change::default() });
        assert!((100_000..200_000).contains(&bytes), "{bytes}");
    }
}
