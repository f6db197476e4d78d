//! What a table's definition means for its rows: where they lie, their columns and their key.

use serde_json::Value;
use spanfeed_schema::{Column, ColumnType, Flags, SourceDetails, TableSchema, UniqueKey, Zone};

use super::{ColumnInfo, IndexInfo, PUBLIC, PartitionInfo, TableInfo, flag};
use crate::decode::literal;

impl TableInfo {
    pub fn partitioning(&self) -> Option<&PartitionInfo> {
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
        let is_whole = |index: &&IndexInfo| index.partial_condition_expr_string.is_empty();
        self.indexes().filter(|index| index.is_unique || index.is_primary).filter(is_whole)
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

    /// The places of the columns that identify a row. Empty if the table has no such key.
    pub fn handle_key(&self) -> Vec<usize> {
        if self.pk_is_handle {
            return self.clustered_key();
        }
        let is_usable = |index: &&IndexInfo| {
            index.idx_cols.iter().all(|part| {
                self.cols.get(part.offset).is_some_and(|column| {
                    !column.is_virtual() && (index.is_primary || column.has(flag::NOT_NULL))
                })
            })
        };
        self.unique_indexes()
            .filter(is_usable)
            .min_by_key(|index| (!index.is_primary, index.idx_cols.len(), index.id))
            .map(IndexInfo::offsets)
            .unwrap_or_default()
    }

    pub(super) fn check_indexes(&self) -> Result<(), String> {
        if self.index_info.iter().flat_map(IndexInfo::offsets).any(|at| at >= self.cols.len()) {
            return Err("an index has a column that the table lacks".into());
        }
        Ok(())
    }

    pub fn describe(&self, db: &str) -> Result<TableSchema, String> {
        self.check_indexes()?;
        let handle = self.handle_key();
        let column = |(at, info): (usize, &ColumnInfo)| {
            let has = |index: &IndexInfo| index.idx_cols.iter().any(|part| part.offset == at);
            let mut column = info.describe()?;
            column.depends_on_zone = self.depends_on_zone(at);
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
        let virtual_columns =
            self.cols.iter().filter(|it| it.state == PUBLIC && it.is_virtual() && !it.hidden);
        Ok(TableSchema {
            virtual_columns: virtual_columns
                .map(|it| (it.name.0.clone(), it.generated_expr_string.clone()))
                .collect(),
            db: db.into(),
            name: self.name.0.clone(),
            partitioned: self.partitioning().is_some_and(|it| it.kind != 0),
            charset: self.charset.clone(),
            columns: self.stored_columns().map(column).collect::<Result<_, String>>()?,
            unique_keys: primary.into_iter().chain(indexes).filter_map(key).collect(),
            compares_bytes: self.compares_bytes,
            source_name: None,
            details: Some(Box::new(SourceDetails {
                table_id: self.id,
                column_ids: self.stored_columns().map(|(_, info)| info.id).collect(),
                plain_indexes: self.define_indexes().filter(|it| !it.is_unique()).collect(),
            })),
            unique_indexes: Some(
                self.define_indexes().filter(|it| it.is_unique() && !it.depends_on_zone).collect(),
            ),
        })
    }

    /// Whether the column at `at` is generated, with a value that the session's time zone has a
    /// part in.
    pub(super) fn depends_on_zone(&self, at: usize) -> bool {
        // An expression reads only plain columns, and generated ones before its own.
        let is_timestamp = |column: &ColumnInfo| column.field.tp == ColumnType::Timestamp as u8;
        let mut zoned = Vec::from_iter(self.cols.iter().filter(|it| is_timestamp(it)));
        let column = &self.cols[at];
        if column.generated_expr_string.is_empty() {
            return false;
        }
        for generated in &self.cols[..=at] {
            let expression = generated.generated_expr_string.to_lowercase();
            let reads = |other: &&ColumnInfo| {
                let names = generated.dependences.as_ref();
                names.is_some_and(|names| names.contains_key(&other.name.0.to_lowercase()))
            };
            if zoned.iter().any(reads) || expression.contains("from_unixtime(") {
                zoned.push(generated);
            }
        }
        zoned.iter().any(|it| it.id == column.id)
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

    /// Whether rows from before it show the day on which they are read.
    pub fn fills_with_today(&self) -> bool {
        self.field.tp == ColumnType::Date as u8
            && self.origin_text().is_some_and(|text| text.eq_ignore_ascii_case("CURRENT_DATE"))
    }

    pub fn default_text(&self) -> Option<String> {
        default_text(&self.default, self.default_bit.as_deref())
    }

    /// One of its defaults. Only the oldest columns keep a TIMESTAMP's in the server's zone.
    pub fn in_utc(&self, column: &Column, default: &str, zone: &Zone) -> String {
        match self.version {
            0 if column.kind == ColumnType::Timestamp => {
                let in_utc = zone
                    .read(column, spanfeed_schema::Value::from_text(column, default.as_bytes()));
                String::from_utf8_lossy(&in_utc.to_text()).into()
            }
            _ => default.into(),
        }
    }

    /// With the flags that depend on no index.
    pub fn describe(&self) -> Result<Column, String> {
        let name = &self.name.0;
        let field = &self.field;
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
            kind: ColumnType::try_from(field.tp).map_err(|why| format!("column {name}: {why}"))?,
            flags: Flags(flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum()),
            length: field.flen,
            scale: field.decimal,
            labels: field.elems.clone(),
            default: None,
            collation: field.collate.clone(),
            zerofill: self.has(flag::ZEROFILL),
            auto_increment: self.has(flag::AUTO_INCREMENT),
            comment: self.comment.clone(),
            depends_on_zone: false,
        };
        let text = self.default_text().or_else(|| self.origin_text());
        if !self.default_is_expr {
            column.default = text.and_then(|text| literal(&column, &text));
        }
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
