//! TiDB's own JSON for databases and tables.

mod define;
mod rows;
mod size;

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The state of whatever clients can see.
pub const PUBLIC: u8 = 5;

/// The bits of [`FieldType::flag`].
pub mod flag {
    pub const NOT_NULL: u64 = 0x1;
    pub const PRIMARY: u64 = 0x2;
    pub const UNIQUE: u64 = 0x4;
    pub const MULTIPLE: u64 = 0x8;
    pub const UNSIGNED: u64 = 0x20;
    pub const ZEROFILL: u64 = 0x40;
    pub const AUTO_INCREMENT: u64 = 0x200;
    pub const NO_DEFAULT: u64 = 0x1000;
    pub const ON_UPDATE_NOW: u64 = 0x2000;
}

/// In the case that it was declared in.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Spelled")]
pub struct Name(pub String);

#[derive(Deserialize)]
#[serde(untagged)]
enum Spelled {
    Both {
        #[serde(rename = "O")]
        original: String,
    },
    Bare(String),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DbInfo {
    pub id: i64,
    pub db_name: Name,
    pub charset: String,
    pub collate: String,
    pub state: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TableInfo {
    pub id: i64,
    pub name: Name,
    pub charset: String,
    pub collate: String,
    pub comment: String,
    #[serde(deserialize_with = "list")]
    pub cols: Vec<ColumnInfo>,
    #[serde(deserialize_with = "list")]
    pub index_info: Vec<IndexInfo>,
    pub pk_is_handle: bool,
    pub is_common_handle: bool,
    pub state: Option<u8>,
    #[serde(deserialize_with = "list")]
    pub fk_info: Vec<ForeignKeyInfo>,
    #[serde(deserialize_with = "list")]
    pub constraint_info: Vec<CheckInfo>,
    pub auto_inc_id: i64,
    pub auto_id_cache: i64,
    pub auto_rand_id: i64,
    pub auto_random_bits: u64,
    pub auto_random_range_bits: u64,
    #[serde(rename = "ShardRowIDBits")]
    pub shard_row_id_bits: u64,
    pub pre_split_regions: u64,
    pub temp_table_type: u8,
    pub ttl_info: Option<Box<TtlInfo>>,
    pub partition: Option<Box<PartitionInfo>>,
    pub view: Option<Box<ViewInfo>>,
    pub sequence: Option<Box<SequenceInfo>>,
    /// It is the whole cluster's, so the catalog sets it.
    #[serde(skip)]
    pub compares_bytes: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ColumnInfo {
    pub id: i64,
    pub name: Name,
    #[serde(rename = "type")]
    pub field: FieldType,
    pub state: u8,
    pub origin_default: Value,
    pub origin_default_bit: Option<String>,
    pub default: Value,
    pub default_bit: Option<String>,
    pub default_is_expr: bool,
    pub generated_expr_string: String,
    pub generated_stored: bool,
    /// The columns that its expression reads, in lower case.
    pub dependences: Option<BTreeMap<String, IgnoredAny>>,
    pub hidden: bool,
    pub version: u64,
    pub comment: String,
    /// It is being filled, to take the place of another.
    pub change_state_info: Option<Succession>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Succession {
    /// Into [`TableInfo::cols`].
    pub relative_col_offset: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FieldType {
    pub tp: u8,
    pub flag: u64,
    pub flen: i64,
    pub decimal: i64,
    pub charset: String,
    pub collate: String,
    #[serde(deserialize_with = "list")]
    pub elems: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IndexInfo {
    pub id: i64,
    pub idx_name: Name,
    #[serde(deserialize_with = "list")]
    pub idx_cols: Vec<IndexColumn>,
    pub state: u8,
    pub is_unique: bool,
    pub is_primary: bool,
    pub is_invisible: bool,
    pub is_global: bool,
    pub comment: String,
    #[serde(alias = "condition_expr_string")]
    pub partial_condition_expr_string: String,
    pub vector_index: Option<VectorIndexInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VectorIndexInfo {
    pub distance_metric: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IndexColumn {
    /// Into [`TableInfo::cols`].
    pub offset: usize,
    /// -1 for the whole column.
    pub length: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PartitionInfo {
    pub enable: bool,
    /// 0 while a job moves the rows of a plain table to or from partitions.
    #[serde(rename = "type")]
    pub kind: u8,
    pub expr: String,
    #[serde(deserialize_with = "list")]
    pub columns: Vec<Name>,
    #[serde(deserialize_with = "list")]
    pub definitions: Vec<PartitionDefinition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PartitionDefinition {
    pub id: i64,
    pub name: Name,
    #[serde(deserialize_with = "list")]
    pub less_than: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub in_values: Vec<Vec<String>>,
    pub comment: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ForeignKeyInfo {
    pub id: i64,
    pub fk_name: Name,
    pub ref_schema: Name,
    pub ref_table: Name,
    #[serde(deserialize_with = "list")]
    pub ref_cols: Vec<Name>,
    #[serde(deserialize_with = "list")]
    pub cols: Vec<Name>,
    pub on_delete: usize,
    pub on_update: usize,
    pub state: u8,
    /// 0 for one that TiDB stores and does not enforce.
    pub version: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CheckInfo {
    pub constraint_name: Name,
    #[serde(deserialize_with = "list")]
    pub constraint_cols: Vec<Name>,
    pub enforced: bool,
    pub expr_string: String,
    pub state: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TtlInfo {
    pub column: Name,
    pub interval_expr: String,
    pub interval_time_unit: usize,
    pub job_interval: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ViewInfo {
    pub view_algorithm: u8,
    pub view_security: u8,
    pub view_select: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SequenceInfo {
    pub sequence_start: i64,
    pub sequence_cache: bool,
    pub sequence_cycle: bool,
    pub sequence_min_value: i64,
    pub sequence_max_value: i64,
    pub sequence_increment: i64,
    pub sequence_cache_value: i64,
    pub sequence_comment: String,
}

/// Whether clients can see a database or a table in this state.
pub fn is_visible(state: Option<u8>) -> bool {
    state.is_none_or(|state| state == PUBLIC)
}

impl From<Spelled> for Name {
    fn from(spelled: Spelled) -> Self {
        let (Spelled::Both { original: name } | Spelled::Bare(name)) = spelled;
        Self(name)
    }
}

/// Go writes an empty list as `null`.
pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    let mut items: Vec<T> = Option::deserialize(from)?.unwrap_or_default();
    items.shrink_to_fit();
    Ok(items)
}
