//! What clients see of TiDB's definitions: all that is public, and nothing of a job's scaffolding.

use spanfeed_schema::definition::{
    Check, ColumnDefault, ColumnDefinition, DatabaseDefinition, Definition, ForeignKey, Generated,
    Index, IndexKind, IndexPart, Method, Partition, Partitioning, SequenceDefinition,
    TableDefinition, TidbOptions, Ttl, ViewDefinition,
};
use spanfeed_schema::{Column, ColumnType, Flags, Zone, sql};

use super::{
    CheckInfo, ColumnInfo, DbInfo, ForeignKeyInfo, IndexColumn, IndexInfo, Name, PUBLIC,
    PartitionInfo, SequenceInfo, TableInfo, TtlInfo, ViewInfo, flag,
};

/// These two go by TiDB's numbers.
const REFERENTIAL_ACTIONS: [&str; 6] =
    ["", "RESTRICT", "CASCADE", "SET NULL", "NO ACTION", "SET DEFAULT"];
const TIME_UNITS: [&str; 21] = [
    "",
    "MICROSECOND",
    "SECOND",
    "MINUTE",
    "HOUR",
    "DAY",
    "WEEK",
    "MONTH",
    "QUARTER",
    "YEAR",
    "SECOND_MICROSECOND",
    "MINUTE_MICROSECOND",
    "MINUTE_SECOND",
    "HOUR_MICROSECOND",
    "HOUR_SECOND",
    "HOUR_MINUTE",
    "DAY_MICROSECOND",
    "DAY_SECOND",
    "DAY_MINUTE",
    "DAY_HOUR",
    "YEAR_MONTH",
];

impl DbInfo {
    pub fn define(&self) -> Definition {
        Definition::Database(DatabaseDefinition {
            name: self.db_name.0.clone(),
            charset: self.charset.clone(),
            collation: self.collate.clone(),
        })
    }
}

impl TableInfo {
    pub fn define(&self, db: &str, zone: &Zone) -> Result<Definition, String> {
        Ok(match (&self.view, &self.sequence) {
            (Some(view), _) => Definition::View(self.define_view(db, view)),
            (_, Some(sequence)) => Definition::Sequence(self.define_sequence(db, sequence)),
            _ => Definition::Table(self.define_table(db, zone)?.into()),
        })
    }

    pub fn define_table(&self, db: &str, zone: &Zone) -> Result<TableDefinition, String> {
        self.check_indexes()?;
        let columns =
            self.cols.iter().enumerate().filter(|(_, it)| it.state == PUBLIC && !it.hidden);
        let foreign_keys = self.fk_info.iter().filter(|it| it.state == PUBLIC && it.version > 0);
        let checks = self.constraint_info.iter().filter(|it| it.state == PUBLIC).map(|it| Check {
            name: it.constraint_name.0.clone(),
            expression: it.expr_string.clone(),
            is_enforced: it.enforced,
            depends_on_zone: self.is_judged_in_zone(it),
        });
        let partitioning = self.partitioning().filter(|it| it.kind != 0);
        Ok(TableDefinition {
            db: db.into(),
            name: self.name.0.clone(),
            charset: self.charset.clone(),
            collation: self.collate.clone(),
            compares_bytes: self.compares_bytes,
            comment: self.comment.clone(),
            columns: columns
                .map(|(at, _)| self.define_column(at, zone))
                .collect::<Result<_, _>>()?,
            indexes: self.define_indexes().collect(),
            foreign_keys: foreign_keys.map(|it| it.define(db)).collect(),
            checks: checks.collect(),
            partitioning: partitioning.map(|it| it.define(self)).transpose()?,
            is_temporary: self.temp_table_type != 0,
            auto_increment: self.auto_inc_id as u64,
            tidb: TidbOptions {
                auto_id_cache: self.auto_id_cache,
                auto_random_base: self.auto_rand_id as u64,
                shard_row_id_bits: self.shard_row_id_bits,
                pre_split_regions: self.pre_split_regions,
                ttl: self.ttl_info.as_deref().map(TtlInfo::define),
            },
        })
    }

    /// Only after [`Self::check_indexes`].
    pub(super) fn define_indexes(&self) -> impl Iterator<Item = Index> {
        // An integer key that is the row's handle has no index of its own.
        let handle = if self.pk_is_handle { self.clustered_key() } else { Vec::new() };
        let handle = handle.into_iter().map(|at| Index {
            name: "PRIMARY".into(),
            kind: IndexKind::Primary,
            parts: vec![IndexPart::Column { name: self.cols[at].name.0.clone(), prefix: None }],
            is_clustered: true,
            ..Index::default()
        });
        handle.chain(self.indexes().map(|index| self.define_index(index)))
    }

    fn define_index(&self, index: &IndexInfo) -> Index {
        let part = |&IndexColumn { offset, length }: &IndexColumn| {
            let column = &self.cols[offset];
            let name = column.name.0.clone();
            match &index.vector_index {
                Some(vector) => IndexPart::Expression(format!(
                    "{}({})",
                    distance_function(&vector.distance_metric),
                    sql::name(&name)
                )),
                None if column.hidden => {
                    IndexPart::Expression(column.generated_expr_string.clone())
                }
                None => IndexPart::Column { name, prefix: (length > 0).then_some(length as u64) },
            }
        };
        Index {
            id: index.id,
            name: index.idx_name.0.clone(),
            kind: match index {
                IndexInfo { is_primary: true, .. } => IndexKind::Primary,
                IndexInfo { is_unique: true, .. } => IndexKind::Unique,
                IndexInfo { vector_index: Some(_), .. } => IndexKind::Vector,
                _ => IndexKind::Plain,
            },
            parts: index.idx_cols.iter().map(part).collect(),
            is_clustered: index.is_primary && self.is_common_handle,
            is_invisible: index.is_invisible,
            is_global: index.is_global,
            condition: index.partial_condition_expr_string.clone(),
            depends_on_zone: index.offsets().into_iter().any(|at| self.is_computed_in_zone(at)),
            comment: index.comment.clone(),
        }
    }

    fn define_column(&self, at: usize, zone: &Zone) -> Result<ColumnDefinition, String> {
        let info = &self.cols[at];
        let mut column = info.describe()?;
        column.flags.0 &= !(Flags::PRIMARY | Flags::UNIQUE | Flags::MULTIPLE);
        column.default = None;
        column.depends_on_zone = self.depends_on_zone(at);
        let is_random = self.auto_random_bits > 0 && self.clustered_key().first() == Some(&at);
        Ok(ColumnDefinition {
            id: info.id,
            default: info.define_default(&column, zone),
            updates_to_now: info.has(flag::ON_UPDATE_NOW),
            generated: column.has(Flags::GENERATED).then(|| Generated {
                expression: info.generated_expr_string.clone(),
                is_stored: info.generated_stored,
            }),
            auto_random: is_random.then_some((self.auto_random_bits, self.auto_random_range_bits)),
            column,
        })
    }

    fn define_view(&self, db: &str, view: &ViewInfo) -> ViewDefinition {
        let algorithm = match view.view_algorithm {
            1 => "MERGE",
            2 => "TEMPTABLE",
            _ => "UNDEFINED",
        };
        ViewDefinition {
            db: db.into(),
            name: self.name.0.clone(),
            columns: self.cols.iter().map(|column| column.name.0.clone()).collect(),
            algorithm: algorithm.into(),
            security: if view.view_security == 1 { "INVOKER" } else { "DEFINER" }.into(),
            select: view.view_select.clone(),
            needs_tidb: false,
        }
    }

    fn define_sequence(&self, db: &str, sequence: &SequenceInfo) -> SequenceDefinition {
        SequenceDefinition {
            db: db.into(),
            name: self.name.0.clone(),
            start: sequence.sequence_start,
            increment: sequence.sequence_increment,
            min: sequence.sequence_min_value,
            max: sequence.sequence_max_value,
            cache: if sequence.sequence_cache { sequence.sequence_cache_value } else { 0 },
            cycles: sequence.sequence_cycle,
            comment: sequence.sequence_comment.clone(),
        }
    }

    /// TIMESTAMP columns that are compared only with one another, or with NULL, need no zone.
    fn is_judged_in_zone(&self, check: &CheckInfo) -> bool {
        let place =
            |name: &Name| self.cols.iter().position(|it| sql::same_name(&it.name.0, &name.0));
        let places = Vec::from_iter(check.constraint_cols.iter().filter_map(place));
        let is_timestamp = |at: &usize| self.cols[*at].field.tp == ColumnType::Timestamp as u8;
        let needs_none =
            places.iter().all(is_timestamp) && sql::only_compares_columns(&check.expr_string);
        places.iter().any(|at| self.is_computed_in_zone(*at) || (is_timestamp(at) && !needs_none))
    }

    fn is_computed_in_zone(&self, at: usize) -> bool {
        self.cols[at].is_virtual() && self.depends_on_zone(at)
    }

    /// A column's name as the table spells it.
    fn spelled(&self, name: &Name) -> String {
        let column = self.cols.iter().find(|it| sql::same_name(&it.name.0, &name.0));
        column.map_or(name, |it| &it.name).0.clone()
    }
}

impl ColumnInfo {
    fn define_default(&self, column: &Column, zone: &Zone) -> Option<ColumnDefault> {
        // TiDB keeps a BIT's default that was dropped, and takes one for a counter. It uses neither.
        let is_used =
            !column.has(Flags::GENERATED) && !self.has(flag::NO_DEFAULT | flag::AUTO_INCREMENT);
        if !is_used {
            return None;
        }
        let text = self.default_text()?;
        let is_time = matches!(column.kind, ColumnType::Datetime | ColumnType::Timestamp);
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        Some(if is_time && is("CURRENT_TIMESTAMP") {
            ColumnDefault::Now
        } else if self.default_is_expr && text.to_lowercase().starts_with("next") {
            ColumnDefault::Sequence(text)
        } else if self.default_is_expr
            || ((is_time || column.kind == ColumnType::Date) && is("CURRENT_DATE"))
        {
            ColumnDefault::Expression(text)
        } else {
            ColumnDefault::Literal(self.in_utc(column, &text, zone))
        })
    }
}

impl ForeignKeyInfo {
    fn define(&self, db: &str) -> ForeignKey {
        let names = |names: &[Name]| names.iter().map(|name| name.0.clone()).collect();
        let action = |number: usize| REFERENTIAL_ACTIONS.get(number).copied().unwrap_or_default();
        ForeignKey {
            id: self.id,
            name: self.fk_name.0.clone(),
            columns: names(&self.cols),
            parent_db: if self.ref_schema.0.is_empty() { db } else { &self.ref_schema.0 }.into(),
            parent_table: self.ref_table.0.clone(),
            parent_columns: names(&self.ref_cols),
            on_delete: action(self.on_delete).into(),
            on_update: action(self.on_update).into(),
        }
    }
}

impl TtlInfo {
    fn define(&self) -> Ttl {
        let unit = TIME_UNITS.get(self.interval_time_unit).copied().unwrap_or_default();
        Ttl {
            column: self.column.0.clone(),
            interval: format!("{} {unit}", self.interval_expr),
            job_interval: self.job_interval.clone(),
        }
    }
}

impl PartitionInfo {
    fn define(&self, table: &TableInfo) -> Result<Partitioning, String> {
        let method = match self.kind {
            1 => Method::Range,
            2 => Method::Hash,
            3 => Method::List,
            4 => Method::Key,
            other => return Err(format!("partitioning of type {other} is unknown")),
        };
        let is_default = |values: &Vec<String>| values == &["DEFAULT"];
        let partitions = self.definitions.iter().map(|it| Partition {
            id: it.id,
            name: it.name.0.clone(),
            less_than: it.less_than.clone(),
            values: it.in_values.iter().filter(|values| !is_default(values)).cloned().collect(),
            is_default: method == Method::List
                && (it.in_values.is_empty() || it.in_values.iter().any(is_default)),
            comment: it.comment.clone(),
        });
        Ok(Partitioning {
            method,
            expression: if self.columns.is_empty() { self.expr.clone() } else { String::new() },
            columns: self.columns.iter().map(|name| table.spelled(name)).collect(),
            partitions: partitions.collect(),
        })
    }
}

fn distance_function(metric: &str) -> &'static str {
    match metric {
        "L2" => "VEC_L2_DISTANCE",
        "INNER_PRODUCT" => "VEC_NEGATIVE_INNER_PRODUCT",
        _ => "VEC_COSINE_DISTANCE",
    }
}
