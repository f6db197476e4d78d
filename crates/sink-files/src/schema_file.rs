//! TiCDC's description of a table, with the DDL that led to it.

use crc_fast::CrcAlgorithm;
use serde::{Deserialize, Serialize};
use serde_json::ser::PrettyFormatter;
use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Action, Column, ColumnType, Family, Flags, TableSchema, Value};
use spanfeed_storage::Storage;

use crate::names::SchemaName;
use crate::records;

const FORMAT_VERSION: u64 = 1;
const BYTES_MAX: u64 = 64 << 20;
const UNSIGNED: &str = " UNSIGNED";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct SchemaFile {
    /// Empty for a database's DDL.
    pub table: String,
    pub schema: String,
    version: u64,
    pub table_version: Ts,
    /// Empty if no DDL began this version.
    pub query: String,
    #[serde(rename = "Type")]
    pub action: Action,
    table_columns: Option<Vec<FileColumn>>,
    table_columns_total: usize,
    /// The statement's place among those of its ts. TiCDC has no such field.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub order: u32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
struct FileColumn {
    #[serde(skip_serializing_if = "Option::is_none")]
    column_id: Option<String>,
    column_name: String,
    column_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    column_default: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column_precision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column_scale: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column_nullable: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column_is_pk: Option<String>,
}

/// What the checksum in the file's name is of. TiCDC's consumer computes it again.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Summed<'a> {
    table: &'a str,
    schema: &'a str,
    version: u64,
    table_columns: Vec<&'a FileColumn>,
    table_columns_total: usize,
}

impl SchemaFile {
    /// It has no columns, no version and no DDL yet.
    pub fn named(db: &str, table: &str) -> Self {
        Self { table: table.into(), schema: db.into(), version: FORMAT_VERSION, ..Self::default() }
    }

    pub fn of(table: &TableSchema, shown: &[usize], shows_ids: bool) -> Self {
        let details = table.details.as_ref().filter(|_| shows_ids);
        let column = |&at: &usize| {
            FileColumn::of(
                &table.columns[at],
                details.and_then(|it| it.column_ids.get(at).copied()),
            )
        };
        Self {
            table_columns: Some(shown.iter().map(column).collect()),
            table_columns_total: shown.len(),
            ..Self::named(&table.db, &table.name)
        }
    }

    /// `meta` is the folder of a table's schema files.
    pub async fn read(meta: &Storage, name: SchemaName) -> Result<Self> {
        let name = name.to_string();
        let file = records::read_json(meta, &name, BYTES_MAX).await?;
        file.ok_or_else(|| records::damaged(meta, &name))
    }

    pub fn take_columns(&mut self, other: Self) {
        self.table_columns = other.table_columns;
        self.table_columns_total = other.table_columns_total;
    }

    /// With no more than the file tells. `None` if a type is unknown.
    pub fn columns(&self) -> Option<Vec<Column>> {
        self.table_columns.iter().flatten().map(FileColumn::to_column).collect()
    }

    pub fn has_primary_key(&self) -> bool {
        self.table_columns.iter().flatten().any(|column| column.column_is_pk.is_some())
    }

    pub fn checksum(&self) -> u32 {
        let mut columns = Vec::from_iter(self.table_columns.iter().flatten());
        columns.sort_by_key(|column| &column.column_name);
        let summed = Summed {
            table: &self.table,
            schema: &self.schema,
            version: 0,
            table_columns: columns,
            table_columns_total: self.table_columns_total,
        };
        crc_fast::checksum(CrcAlgorithm::Crc32IsoHdlc, as_go_indents(&summed).as_bytes()) as u32
    }

    pub fn encode(&self) -> bytes::Bytes {
        as_go_indents(self).into()
    }
}

impl FileColumn {
    fn of(column: &Column, id: Option<i64>) -> Self {
        let mut column_type = column.type_name().to_ascii_uppercase();
        if column.has(Flags::UNSIGNED) {
            column_type.push_str(UNSIGNED);
        }
        Self {
            column_id: id.map(|it| it.to_string()),
            column_name: column.name.clone(),
            column_type,
            column_default: default_text(column).map(Into::into),
            column_precision: precision(column).map(|it| it.to_string()),
            column_scale: scale(column).map(|it| it.to_string()),
            column_nullable: (!column.has(Flags::NULLABLE)).then(|| "false".into()),
            column_is_pk: column.has(Flags::PRIMARY).then(|| "true".into()),
        }
    }

    fn to_column(&self) -> Option<Column> {
        let name = self.column_type.trim_end_matches(UNSIGNED);
        let (kind, holds_bytes) = ColumnType::named(&name.to_ascii_lowercase())?;
        let binary = if holds_bytes { Flags::BINARY } else { 0 };
        let unsigned = if name == self.column_type { 0 } else { Flags::UNSIGNED };
        Some(Column {
            name: self.column_name.clone(),
            kind,
            flags: Flags(binary | unsigned),
            scale: self.column_scale.as_ref().map_or(Some(0), |text| text.parse().ok())?,
            ..Column::default()
        })
    }
}

fn default_text(column: &Column) -> Option<String> {
    let text = column.default.as_ref()?;
    if column.kind.family() == Family::Label {
        return Some(Value::from_text(column, text.as_bytes()).label(column));
    }
    Some(text.clone())
}

fn precision(column: &Column) -> Option<i64> {
    // What TiDB takes for a length that was not declared.
    let usual = match column.kind {
        ColumnType::Bit | ColumnType::Char => 1,
        ColumnType::TinyInt | ColumnType::Year => 4,
        ColumnType::SmallInt => 6,
        ColumnType::MediumInt => 9,
        ColumnType::Decimal => 10,
        ColumnType::Int => 11,
        ColumnType::Float => 12,
        ColumnType::BigInt => 20,
        ColumnType::Double => 22,
        ColumnType::Varchar => 5,
        ColumnType::TinyText => 255,
        ColumnType::Text => 65_535,
        ColumnType::MediumText => 16_777_215,
        ColumnType::LongText => 4_294_967_295,
        _ => return None,
    };
    Some(if column.length < 0 { usual } else { column.length })
}

fn scale(column: &Column) -> Option<i64> {
    match column.kind {
        ColumnType::Decimal => Some(column.scale.max(0)),
        ColumnType::Timestamp
        | ColumnType::Datetime
        | ColumnType::Time
        | ColumnType::Float
        | ColumnType::Double => (column.scale > 0).then_some(column.scale),
        _ => None,
    }
}

/// Byte for byte what Go's `json.MarshalIndent` gives with four spaces.
fn as_go_indents(value: &impl Serialize) -> String {
    let mut json = Vec::new();
    let formatter = PrettyFormatter::with_indent(b"    ");
    let mut serializer = serde_json::Serializer::with_formatter(&mut json, formatter);
    value.serialize(&mut serializer).expect("these are only strings and numbers");
    let mut text = String::from_utf8(json).expect("JSON is UTF-8");
    // These can stand only in strings.
    for escaped in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        if text.contains(escaped) {
            text = text.replace(escaped, &format!("\\u{:04x}", escaped as u32));
        }
    }
    text
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

#[cfg(test)]
mod tests {
    use spanfeed_schema::SourceDetails;

    use super::*;

    #[test]
    fn a_shown_column_has_the_sources_id_only_if_that_is_asked_for() {
        let details = SourceDetails { column_ids: vec![1, 7], ..SourceDetails::default() };
        let table = TableSchema {
            columns: vec![Column::default(); 2],
            details: Some(details.into()),
            ..TableSchema::default()
        };
        let id = |shows_ids| {
            let file = serde_json::json!(SchemaFile::of(&table, &[1], shows_ids));
            file["TableColumns"][0].get("ColumnId").cloned()
        };
        assert_eq!([id(true), id(false)], [Some("7".into()), None]);
    }
}
