//! Databases, tables, views and sequences as the source's clients see them, for a sink that must
//! build the same. A redo log stores these as JSON, so fields are only ever added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::column::Column;
use crate::image::{Image, ImageRef};
pub use crate::index::{Index, IndexKind, IndexPart};
use crate::table::TableSchema;
use crate::{quoting, stored_image};

/// What one DDL did to one object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Change {
    pub before: Option<Definition>,
    pub after: Option<Definition>,
    /// `before` as its rows had it, if that is a table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_before: Option<TableSchema>,
    /// By column id, the text of the value that each new column has in the rows that were there before it.
    pub fills: BTreeMap<i64, Option<String>>,
    /// The zone in which to convert values to or from TIMESTAMP, if there are any.
    pub zone: String,
    #[serde(rename = "strays")]
    pub converted_rows: Option<ConvertedRows>,
    pub exchange: Option<Exchange>,
    pub occasion: Occasion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    /// A client's statement.
    #[default]
    Statement,
    /// The object was there when a copy began.
    Copy,
    /// The object has rows now that the feed has never carried. Only a redo log can hold this.
    UnseenRows,
    /// The table is new to a running feed, and its rows follow.
    Joined,
    /// The table is to be emptied, and its rows follow.
    Recopy,
    /// One partition is to be emptied, and its rows follow.
    PartitionRecopy,
    /// The last of a table's rows has been copied. It changes nothing.
    CopyEnd,
    /// A job ends whose change lies before the ts at which the feed began to follow.
    JobEnd,
}

/// The rows whose values a target may not convert to those of the source.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ConvertedRows {
    pub before: TableSchema,
    /// Each one's stored image before the DDL and after it, in base64.
    pub rows: Vec<[String; 2]>,
}

/// The two sides of `EXCHANGE PARTITION`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Exchange {
    pub partition: String,
    pub plain: TableDefinition,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Definition {
    Database(DatabaseDefinition),
    Table(Box<TableDefinition>),
    View(ViewDefinition),
    Sequence(SequenceDefinition),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct DatabaseDefinition {
    pub name: String,
    pub charset: String,
    pub collation: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct TableDefinition {
    pub db: String,
    pub name: String,
    pub charset: String,
    pub collation: String,
    /// As [`crate::TableSchema::compares_bytes`].
    pub compares_bytes: bool,
    pub comment: String,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    pub checks: Vec<Check>,
    pub partitioning: Option<Partitioning>,
    /// A global temporary table.
    pub is_temporary: bool,
    /// Where a statement last set the counter. 0 if none did.
    pub auto_increment: u64,
    pub tidb: TidbOptions,
}

/// What only TiDB has. 0 is "not set".
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct TidbOptions {
    pub auto_id_cache: i64,
    pub auto_random_base: u64,
    pub shard_row_id_bits: u64,
    pub pre_split_regions: u64,
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Ttl {
    pub column: String,
    /// Such as `3 MONTH`.
    pub interval: String,
    pub job_interval: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ColumnDefinition {
    /// It is the same before and after a change, whatever becomes of the name and the type.
    pub id: i64,
    /// Without the flags that come from indexes, and without its default.
    pub column: Column,
    pub default: Option<ColumnDefault>,
    pub updates_to_now: bool,
    pub generated: Option<Generated>,
    /// The shard bits and the range bits of `AUTO_RANDOM`.
    pub auto_random: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ColumnDefault {
    /// As SQL shows it, but a BIT is a number and a TIMESTAMP is in UTC.
    Literal(String),
    Now,
    Expression(String),
    /// The expression that draws from a sequence.
    Sequence(String),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Generated {
    pub expression: String,
    pub is_stored: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ForeignKey {
    pub id: i64,
    pub name: String,
    pub columns: Vec<String>,
    pub parent_db: String,
    pub parent_table: String,
    pub parent_columns: Vec<String>,
    /// Such as `CASCADE`. Empty if not stated.
    pub on_delete: String,
    pub on_update: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Check {
    pub name: String,
    pub expression: String,
    pub is_enforced: bool,
    /// Each writer judges it in its own time zone.
    pub depends_on_zone: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Partitioning {
    pub method: Method,
    /// Empty if it goes by `columns`.
    pub expression: String,
    pub columns: Vec<String>,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Range,
    Hash,
    List,
    Key,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Partition {
    /// It changes when the partition is emptied or rebuilt.
    pub id: i64,
    pub name: String,
    /// These are SQL.
    pub less_than: Vec<String>,
    pub values: Vec<Vec<String>>,
    /// It takes the rows that no list names.
    pub is_default: bool,
    pub comment: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ViewDefinition {
    pub db: String,
    pub name: String,
    pub columns: Vec<String>,
    pub algorithm: String,
    pub security: String,
    pub select: String,
    /// It reads a sequence or a temporary table, perhaps through other views.
    pub needs_tidb: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct SequenceDefinition {
    pub db: String,
    pub name: String,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    /// 0 for none.
    pub cache: i64,
    pub cycles: bool,
    pub comment: String,
}

impl ConvertedRows {
    /// One of [`ConvertedRows::rows`], and the size of its images.
    pub fn encode_row(images: [ImageRef<'_>; 2]) -> ([String; 2], usize) {
        let mut bytes = 0;
        let row = images.map(|image| {
            let mut stored = Vec::new();
            stored_image::write(image, &mut stored);
            bytes += stored.len();
            base64_simd::STANDARD.encode_to_string(stored)
        });
        (row, bytes)
    }

    /// Those before the DDL, or after it, which have these `columns`. `None` if one is damaged.
    pub fn images(&self, are_old: bool, columns: &[Column]) -> Option<Vec<Image>> {
        let decode = |[old, new]: &[String; 2]| {
            let stored =
                base64_simd::STANDARD.decode_to_vec(if are_old { old } else { new }).ok()?;
            let mut image = Image::default();
            stored_image::read(&stored, columns, &mut image)?;
            (!stored.is_empty()).then_some(image)
        };
        self.rows.iter().map(decode).collect()
    }
}

impl Definition {
    /// Its database's name and its own, which is empty for a database.
    pub fn names(&self) -> (&str, &str) {
        match self {
            Self::Database(db) => (&db.name, ""),
            Self::Table(table) => (&table.db, &table.name),
            Self::View(view) => (&view.db, &view.name),
            Self::Sequence(sequence) => (&sequence.db, &sequence.name),
        }
    }
}

impl TableDefinition {
    /// Whether only TiDB can tell which partition a row is in. SQL has no way to the bytes that `KEY`
    /// hashes of most types.
    pub fn has_opaque_partitions(&self) -> bool {
        let is_opaque =
            |name: &String| self.column(name).is_none_or(|it| !it.column.hashes_as_text());
        let by_key = self.partitioning.as_ref().filter(|it| it.method == Method::Key);
        by_key.is_some_and(|layout| layout.columns.iter().any(is_opaque))
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|it| quoting::same_name(&it.column.name, name))
    }

    pub fn column_with_id(&self, id: i64) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|it| it.id == id)
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|it| quoting::same_name(&it.name, name))
    }
}

impl Partitioning {
    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|it| quoting::same_name(&it.name, name))
    }
}

/// Its qualified name, as SQL.
impl std::fmt::Display for TableDefinition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&quoting::qualified(&self.db, &self.name))
    }
}
