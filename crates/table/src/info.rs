//! TiDB's own JSON for databases and tables, and what it means for a feed.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::decode::literal;
use crate::{Column, Flags, Kind, Table, UniqueKey};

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
    pub const ON_UPDATE_NOW: u64 = 0x2000;
}

/// In the case that it was declared in.
#[derive(Clone, Debug, Default, Deserialize)]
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DbInfo {
    pub id: i64,
    pub db_name: Name,
    pub charset: String,
    pub collate: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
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
    pub auto_random_bits: u64,
    pub partition: Option<Box<Partitioning>>,
    pub view: Option<serde::de::IgnoredAny>,
    pub sequence: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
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
    pub hidden: bool,
    pub version: u64,
    pub comment: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct IndexInfo {
    pub id: i64,
    pub idx_name: Name,
    #[serde(deserialize_with = "list")]
    pub idx_cols: Vec<IndexColumn>,
    pub state: u8,
    pub is_unique: bool,
    pub is_primary: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct IndexColumn {
    /// Into [`TableInfo::cols`].
    pub offset: usize,
    /// -1 for the whole column.
    pub length: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Partitioning {
    pub enable: bool,
    #[serde(rename = "type")]
    pub kind: u8,
    pub expr: String,
    #[serde(deserialize_with = "list")]
    pub columns: Vec<Name>,
    #[serde(deserialize_with = "list")]
    pub definitions: Vec<Partition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Partition {
    pub id: i64,
    pub name: Name,
    #[serde(deserialize_with = "list")]
    pub less_than: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub in_values: Vec<Vec<String>>,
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

impl TableInfo {
    pub fn partitioning(&self) -> Option<&Partitioning> {
        self.partition.as_deref().filter(|partitioning| partitioning.enable)
    }

    pub fn physical_ids(&self) -> Vec<i64> {
        match self.partitioning() {
            _ if self.view.is_some() || self.sequence.is_some() => Vec::new(),
            Some(partitioning) => partitioning.definitions.iter().map(|it| it.id).collect(),
            None => vec![self.id],
        }
    }

    pub fn indexes(&self) -> impl Iterator<Item = &IndexInfo> {
        self.index_info.iter().filter(|index| index.state == PUBLIC)
    }

    pub fn unique_indexes(&self) -> impl Iterator<Item = &IndexInfo> {
        self.indexes().filter(|index| index.is_unique || index.is_primary)
    }

    /// The columns of a row's images, with their places in `cols`.
    pub fn stored_columns(&self) -> impl Iterator<Item = (usize, &ColumnInfo)> {
        self.cols.iter().enumerate().filter(|(_, it)| it.state == PUBLIC && !it.is_virtual())
    }

    /// The places in `cols` of the columns that a record key holds, in order.
    pub fn clustered_key(&self) -> Vec<usize> {
        if self.pk_is_handle {
            return Vec::from_iter(self.cols.iter().position(|it| it.has(flag::PRIMARY)));
        }
        let primary = self.index_info.iter().find(|it| it.is_primary && self.is_common_handle);
        primary.map(IndexInfo::offsets).unwrap_or_default()
    }

    /// The places of the columns that identify a row. Without any, the table is ineligible.
    pub fn handle_key(&self) -> Vec<usize> {
        if self.pk_is_handle {
            return self.clustered_key();
        }
        let is_firm = |part: &IndexColumn| {
            self.cols.get(part.offset).is_some_and(|it| it.has(flag::NOT_NULL) && !it.is_virtual())
        };
        self.unique_indexes()
            .filter(|index| index.is_primary || index.idx_cols.iter().all(is_firm))
            .min_by_key(|index| (!index.is_primary, index.idx_cols.len(), index.id))
            .map(IndexInfo::offsets)
            .unwrap_or_default()
    }

    pub fn describe(&self, db: &str) -> Result<Table, String> {
        if self.index_info.iter().flat_map(IndexInfo::offsets).any(|at| at >= self.cols.len()) {
            return Err("an index has a column that the table lacks".into());
        }
        let handle = self.handle_key();
        let column = |(at, info): (usize, &ColumnInfo)| {
            let has = |index: &IndexInfo| index.idx_cols.iter().any(|part| part.offset == at);
            let mut column = info.describe()?;
            for (flag, is_set) in [
                (Flags::HANDLE, handle.contains(&at)),
                (Flags::UNIQUE, self.unique_indexes().any(has)),
                (Flags::MULTIPLE, self.indexes().any(|it| it.idx_cols.len() > 1 && has(it))),
            ] {
                column.flags.0 |= if is_set { flag } else { 0 };
            }
            Ok(column)
        };
        let key = |(name, offsets): (&str, Vec<usize>)| {
            let place = |&offset: &usize| self.stored_columns().position(|(at, _)| at == offset);
            let columns = offsets.iter().map(place).collect::<Option<_>>()?;
            Some(UniqueKey { name: name.into(), columns })
        };
        let primary = self.pk_is_handle.then(|| ("PRIMARY", handle.clone()));
        let indexes = self.unique_indexes().map(|index| (&*index.idx_name.0, index.offsets()));
        Ok(Table {
            db: db.into(),
            name: self.name.0.clone(),
            partitioned: self.partitioning().is_some(),
            charset: self.charset.clone(),
            columns: self.stored_columns().map(column).collect::<Result<_, String>>()?,
            unique_keys: primary.into_iter().chain(indexes).filter_map(key).collect(),
        })
    }
}

impl IndexInfo {
    pub fn offsets(&self) -> Vec<usize> {
        self.idx_cols.iter().map(|part| part.offset).collect()
    }
}

impl ColumnInfo {
    pub fn has(&self, flag: u64) -> bool {
        self.field.flag & flag != 0
    }

    pub fn is_virtual(&self) -> bool {
        !self.generated_expr_string.is_empty() && !self.generated_stored
    }

    /// The default when the column was added, as SQL text. That of a BIT is a number.
    pub fn origin_text(&self) -> Option<String> {
        default_text(&self.origin_default, self.origin_default_bit.as_deref())
    }

    pub fn default_text(&self) -> Option<String> {
        default_text(&self.default, self.default_bit.as_deref())
    }

    /// With the flags that depend on no index.
    pub fn describe(&self) -> Result<Column, String> {
        let (name, field) = (&self.name.0, &self.field);
        let flags = [
            (Flags::BINARY, field.charset == "binary"),
            (Flags::GENERATED, !self.generated_expr_string.is_empty()),
            (Flags::PRIMARY, self.has(flag::PRIMARY)),
            (Flags::UNIQUE, self.has(flag::UNIQUE)),
            (Flags::MULTIPLE, self.has(flag::MULTIPLE)),
            (Flags::NULLABLE, !self.has(flag::NOT_NULL)),
            (Flags::UNSIGNED, self.has(flag::UNSIGNED)),
        ];
        let mut column = Column {
            name: name.clone(),
            kind: Kind::try_from(field.tp).map_err(|why| format!("column {name}: {why}"))?,
            flags: Flags(flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum()),
            length: field.flen,
            scale: field.decimal,
            labels: field.elems.clone(),
            default: None,
            collation: field.collate.clone(),
            zerofill: self.has(flag::ZEROFILL),
            auto_increment: self.has(flag::AUTO_INCREMENT),
            comment: self.comment.clone(),
        };
        let text = self.default_text().or_else(|| self.origin_text());
        column.default =
            text.filter(|_| !self.default_is_expr).and_then(|it| literal(&column, &it));
        Ok(column)
    }
}

fn default_text(value: &Value, bits: Option<&str>) -> Option<String> {
    if let Some(bytes) = bits.and_then(|text| base64_simd::STANDARD.decode_to_vec(text).ok()) {
        return Some(bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)).to_string());
    }
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
