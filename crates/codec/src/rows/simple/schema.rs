//! A table's schema, as messages tell it.

use crc_fast::CrcAlgorithm;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use spanfeed_schema::definition::{Index, IndexKind};
use spanfeed_schema::{Column, ColumnType, Flags, TableSchema, Value};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Schema {
    #[serde(rename = "schema")]
    pub db: String,
    pub table: String,
    #[serde(rename = "tableID")]
    pub table_id: i64,
    pub version: u64,
    /// In the order of their ids.
    pub columns: Vec<ColumnSchema>,
    pub indexes: Vec<IndexSchema>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ColumnSchema {
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    /// A string, or for a BIT a number.
    #[serde(default)]
    pub default: Json,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataType {
    pub mysql_type: String,
    pub charset: String,
    pub collate: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub length: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub decimal: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub elements: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unsigned: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub zerofill: bool,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct IndexSchema {
    pub name: String,
    pub unique: bool,
    pub primary: bool,
    pub nullable: bool,
    pub columns: Vec<String>,
}

impl Schema {
    pub fn of(table: &TableSchema) -> Self {
        Self::named(&table.db, &table.name, table)
    }

    /// Its version is a digest of its columns and indexes. TiDB's own changes at steps of a DDL that no
    /// message tells of, and a consumer could not read the rows that named one of those.
    pub fn named(db: &str, name: &str, table: &TableSchema) -> Self {
        let mut order = Vec::from_iter(0..table.columns.len());
        table.sort_by_column_id(&mut order);
        let columns = Vec::from_iter(order.iter().map(|&at| ColumnSchema::of(&table.columns[at])));
        let indexes = indexes_of(table);
        let content = serde_json::to_vec(&(&columns, &indexes)).expect("these are plain data");
        Self {
            db: db.into(),
            table: name.into(),
            table_id: table.details.as_ref().map_or(0, |details| details.table_id),
            // Avro has it with a sign.
            version: crc_fast::checksum(CrcAlgorithm::Crc64Xz, &content) >> 1,
            columns,
            indexes,
        }
    }

    /// The table of a row that has the columns that `is_shown` accepts.
    pub fn table(&self, is_shown: impl Fn(&String) -> bool) -> Result<TableSchema, String> {
        let unique =
            Vec::from_iter(self.indexes.iter().filter(|index| index.unique || index.primary));
        let handle = unique
            .iter()
            .filter(|index| !index.nullable && index.columns.iter().all(&is_shown))
            .min_by_key(|index| (!index.primary, index.columns.len()));
        let mut columns = Vec::new();
        for ColumnSchema { name, data_type, nullable, .. } in &self.columns {
            if !is_shown(name) {
                continue;
            }
            let (kind, holds_bytes) =
                ColumnType::named(&data_type.mysql_type).ok_or("a column's type is unknown")?;
            let is_in = |index: &&IndexSchema| index.columns.contains(name);
            let flags = [
                (Flags::BINARY, holds_bytes),
                (Flags::HANDLE, handle.is_some_and(is_in)),
                (Flags::PRIMARY, unique.iter().any(|index| index.primary && is_in(index))),
                (Flags::UNIQUE, unique.iter().any(is_in)),
                (Flags::NULLABLE, *nullable),
                (Flags::UNSIGNED, data_type.unsigned),
            ];
            let flags = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum();
            columns.push(Column {
                name: name.clone(),
                kind,
                flags: Flags(flags),
                ..Column::default()
            });
        }
        Ok(TableSchema {
            db: self.db.clone(),
            name: self.table.clone(),
            columns,
            ..Default::default()
        })
    }
}

impl ColumnSchema {
    fn of(column: &Column) -> Self {
        let is_float = matches!(column.kind, ColumnType::Float | ColumnType::Double);
        let data_type = DataType {
            mysql_type: column.type_name().into(),
            charset: column.charset().into(),
            collate: column.collation.clone(),
            length: column.length,
            decimal: if is_float { 0 } else { column.scale },
            elements: column.labels.clone(),
            unsigned: column.has(Flags::UNSIGNED),
            zerofill: column.zerofill,
        };
        let default = column.default.as_ref().map_or(Json::Null, |text| {
            let value = Value::from_text(column, text.as_bytes());
            match column.kind {
                ColumnType::Enum | ColumnType::Set => value.label(column).into(),
                ColumnType::Bit => value.as_u64().into(),
                _ => text.clone().into(),
            }
        });
        Self {
            name: column.name.clone(),
            data_type,
            nullable: column.has(Flags::NULLABLE),
            default,
        }
    }
}

/// Without those that have a part which no row shows. A consumer would take the rest for the whole.
fn indexes_of(table: &TableSchema) -> Vec<IndexSchema> {
    let plain = table.details.iter().flat_map(|details| &details.plain_indexes);
    let mut indexes = Vec::from_iter(table.unique_indexes.iter().flatten().chain(plain));
    // An integer key that is the row's handle has no id, and TiCDC puts it last.
    let is_handle = |index: &Index| index.kind == IndexKind::Primary && index.id == 0;
    indexes.sort_by_key(|index| (is_handle(index), index.id));
    let describe = |index: &Index| {
        let places = index.parts.iter().map(|part| table.column_named(part.column()?));
        let places: Vec<usize> = places.collect::<Option<_>>()?;
        Some(IndexSchema {
            name: if is_handle(index) { "primary".into() } else { index.name.clone() },
            unique: index.is_unique() && index.condition.is_empty(),
            primary: index.kind == IndexKind::Primary,
            nullable: places.iter().any(|&at| table.columns[at].has(Flags::NULLABLE)),
            columns: places.iter().map(|&at| table.columns[at].name.clone()).collect(),
        })
    };
    indexes.into_iter().filter_map(describe).collect()
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}
