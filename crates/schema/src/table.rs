//! A table's schema. A redo log stores it as JSON, so fields are only ever added.

use std::fmt;

use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Result};

use crate::column::{Column, Flags};
use crate::image::ImageRef;
use crate::index::{Index, IndexPart};
use crate::quoting;

/// A table between two DDLs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct TableSchema {
    pub db: String,
    pub name: String,
    pub partitioned: bool,
    pub charset: String,
    /// Those of a row's images, in order. Virtual ones are not among them.
    pub columns: Vec<Column>,
    pub unique_keys: Vec<UniqueKey>,
    /// With their prefixes and expressions. `None` if whoever described the table did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unique_indexes: Option<Vec<Index>>,
    /// The name and the expression of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub virtual_columns: Vec<(String, String)>,
    /// Its TiDB was set up without the new collations, and compares all text byte by byte.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compares_bytes: bool,
    /// Its database and its name in the source, if the feed gives it others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_name: Option<(String, String)>,
    /// `None` if whoever described the table did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<SourceDetails>>,
}

/// What some formats tell of a table, although it makes no difference to its rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct SourceDetails {
    /// Its own, which is not that of any partition.
    pub table_id: i64,
    /// One for each of [`TableSchema::columns`].
    pub column_ids: Vec<i64>,
    /// Those that are not unique.
    pub plain_indexes: Vec<Index>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct UniqueKey {
    pub name: String,
    pub columns: Vec<usize>,
}

impl TableSchema {
    /// What rules and dispatchers go by.
    pub fn source_names(&self) -> (&str, &str) {
        self.source_name.as_ref().map_or((&self.db, &self.name), |(db, name)| (db, name))
    }

    /// The columns that identify a row.
    pub fn handle(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&index| self.columns[index].has(Flags::HANDLE))
    }

    /// Whether it has a primary key or a NOT NULL unique key, of stored columns.
    pub fn has_key(&self) -> bool {
        self.handle().next().is_some()
    }

    /// The columns among `shown` that identify a row: the handle, or else a NOT NULL unique key.
    /// `None` if `shown` has the whole of neither.
    pub fn key_among(&self, shown: &[usize]) -> Option<Vec<usize>> {
        if self.handle().all(|at| shown.contains(&at)) {
            return Some(self.handle().collect());
        }
        let identifies = |at: &usize| shown.contains(at) && !self.columns[*at].has(Flags::NULLABLE);
        let key = self.unique_keys.iter().find(|key| key.columns.iter().all(identifies))?;
        Some(key.columns.clone())
    }

    /// Puts places of its columns in the order of the columns' ids, which is that of a checksum.
    pub fn sort_by_column_id(&self, columns: &mut [usize]) {
        if let Some(details) = &self.details {
            columns.sort_by_key(|&at| details.column_ids.get(at));
        }
    }

    pub fn column_named(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| quoting::same_name(&column.name, name))
    }

    /// Whether an update from `old` to `new` changes a unique key, or may.
    #[inline]
    pub fn changes_key(&self, old: ImageRef<'_>, new: ImageRef<'_>) -> bool {
        if !self.has_key() && self.has_computed_unique_index() {
            return old != new;
        }
        let mut pairs = self.columns.iter().zip(old.values().zip(new.values()));
        pairs.any(|(column, (old, new))| column.has(Flags::HANDLE | Flags::UNIQUE) && old != new)
    }

    /// Whether the entries of a unique index follow from an expression, which no image shows.
    fn has_computed_unique_index(&self) -> bool {
        let is_stored = |part: &IndexPart| {
            let is_virtual = |name: &str| {
                self.virtual_columns.iter().any(|(it, _)| quoting::same_name(it, name))
            };
            part.column().is_some_and(|name| !is_virtual(name))
        };
        let mut indexes = self.unique_indexes.iter().flatten();
        indexes.any(|index| !index.condition.is_empty() || !index.parts.iter().all(is_stored))
    }

    /// About what it takes. Its keys are small beside its columns.
    pub fn memory_bytes(&self) -> usize {
        let column_bytes = |column: &Column| {
            let labels = column.labels.iter().map(|label| size_of::<String>() + label.len());
            let texts = [&column.name, &column.collation, &column.comment];
            size_of::<Column>()
                + texts.into_iter().chain(&column.default).map(String::len).sum::<usize>()
                + labels.sum::<usize>()
        };
        size_of::<Self>() + self.columns.iter().map(column_bytes).sum::<usize>()
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("these are only strings and numbers")
    }

    pub fn decode(json: &[u8]) -> Result<Self> {
        let has_its_key_columns = |table: &Self| {
            let mut key_columns = table.unique_keys.iter().flat_map(|key| &key.columns);
            key_columns.all(|&at| at < table.columns.len())
        };
        let table = serde_json::from_slice(json).ok().filter(has_its_key_columns);
        table.ok_or_else(|| Error::invalid("a table's description is damaged"))
    }
}

/// Its qualified name, as SQL.
impl fmt::Display for TableSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoting::qualified(&self.db, &self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Redo logs hold this.
    #[test]
    fn a_stored_schema_keeps_its_name_in_the_source() {
        let stored = r#"{"db":"copy","name":"t","source_name":["shop","item"]}"#;
        let schema: TableSchema = serde_json::from_str(stored).unwrap();
        assert_eq!(schema.source_name, Some(("shop".into(), "item".into())));
    }
}
