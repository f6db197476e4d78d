//! A table's definition as far as the target can have it. Every row of the source still fits.

use spanfeed_schema::definition::{
    ColumnDefault, ColumnDefinition, Index, IndexKind, IndexPart, Method, TableDefinition,
    TidbOptions,
};
use spanfeed_schema::{ColumnType, Flags, sql};

use super::dialect::{Dialect, Flavor};
use crate::compare::is_shard;

/// MySQL wants an `AUTO_INCREMENT` column to lead a key, and TiDB does not.
const COUNTER_INDEX: &str = "spanfeed_auto_increment";

pub(super) struct Projection {
    pub table: TableDefinition,
    /// What was left out, each as the object of "the target goes without".
    pub lacks: Vec<String>,
}

pub(super) fn project(source: &TableDefinition, dialect: &Dialect) -> Projection {
    let mut table = source.clone();
    let mut lacks = Vec::new();
    table.collation = collation(&table.collation, dialect);
    for column in &mut table.columns {
        let name = sql::name(&column.column.name);
        if source.compares_bytes
            && !dialect.compares_bytes
            && column.column.collation.ends_with("_ci")
        {
            column.column.collation = format!("{}_bin", column.column.charset());
        }
        let left_out = project_column(column, dialect);
        lacks.extend(left_out.iter().map(|what| format!("{what} of column {name}")));
    }
    project_partitioning(&mut table, dialect, &mut lacks);
    table.indexes.retain_mut(|index| project_index(index, dialect, &mut lacks));
    table.checks.retain(|check| {
        let is_possible = match check.is_enforced {
            true => !check.depends_on_zone,
            false => dialect.flavor != Flavor::Mariadb,
        };
        let is_kept = dialect.has_checks && is_possible;
        if !is_kept {
            lacks.push(format!("the check {}", sql::name(&check.name)));
        }
        is_kept
    });
    if !dialect.is_tidb() {
        if table.tidb.ttl.is_some() {
            lacks.push("its TTL".into());
        }
        table.tidb = TidbOptions::default();
        add_counter_index(&mut table);
    }
    Projection { table, lacks }
}

/// One that the target lacks becomes one that tells at least as many values apart, if it has any.
pub(super) fn collation(name: &str, dialect: &Dialect) -> String {
    match dialect.flavor {
        _ if !name.contains("_0900_") || dialect.has_0900_collations() => name,
        Flavor::Mariadb => "utf8mb4_nopad_bin",
        Flavor::Mysql | Flavor::Tidb => "utf8mb4_bin",
    }
    .into()
}

fn project_column(definition: &mut ColumnDefinition, dialect: &Dialect) -> Vec<&'static str> {
    let column = &mut definition.column;
    let mut lacks = Vec::new();
    let available = collation(&column.collation, dialect);
    if column.collation != available {
        column.collation = available;
        lacks.push("the collation");
    }
    if column.kind == ColumnType::Vector && !dialect.has_vectors() {
        column.kind = ColumnType::LongText;
        column.collation = "utf8mb4_bin".into();
        column.flags.0 &= !Flags::BINARY;
        lacks.push("the type VECTOR");
    }
    // MariaDB's generated columns are all nullable.
    let cannot_be_generated = dialect.flavor == Flavor::Mariadb && !column.has(Flags::NULLABLE);
    match &definition.generated {
        Some(generated)
            if generated.is_stored && (column.depends_on_zone || cannot_be_generated) =>
        {
            definition.generated = None;
            column.flags.0 &= !Flags::GENERATED;
            lacks.push("the expression");
        }
        Some(_) if cannot_be_generated => column.flags.0 |= Flags::NULLABLE,
        _ => {}
    }
    if !dialect.is_tidb() {
        if definition.auto_random.take().is_some() {
            lacks.push("the AUTO_RANDOM");
        }
        if column.auto_increment && !column.kind.is_integer() {
            column.auto_increment = false;
            lacks.push("the AUTO_INCREMENT");
        }
        let is_long = column.kind.is_long() || column.kind == ColumnType::Json;
        if is_long && let Some(ColumnDefault::Literal(text)) = &definition.default {
            definition.default = Some(ColumnDefault::Expression(sql::string(text)));
        }
    }
    let has_default = match &definition.default {
        Some(ColumnDefault::Sequence(_)) => dialect.is_tidb(),
        Some(ColumnDefault::Expression(_)) => dialect.has_expression_defaults(),
        _ => true,
    };
    if !has_default {
        definition.default = None;
        lacks.push("the default");
    }
    lacks
}

/// Returns whether the target has the index at all.
fn project_index(index: &mut Index, dialect: &Dialect, lacks: &mut Vec<String>) -> bool {
    let name = sql::name(&index.name);
    if !dialect.is_tidb() {
        index.parts.retain(|part| !is_shard(part));
    }
    let has_expression = index.parts.iter().any(|part| part.column().is_none());
    let is_kept = match index.kind {
        IndexKind::Vector => dialect.has_vector_indexes,
        _ => !index.parts.is_empty() && (!has_expression || dialect.has_expression_indexes()),
    };
    if !is_kept {
        lacks.push(format!("the index {name}"));
        return false;
    }
    if index.depends_on_zone && index.is_unique() {
        index.kind = IndexKind::Plain;
        lacks.push(format!("the UNIQUE of index {name}"));
    }
    if index.is_invisible && !dialect.has_invisible_indexes() {
        index.is_invisible = false;
        lacks.push(format!("the INVISIBLE of index {name}"));
    }
    if index.is_global && !dialect.has_global_indexes() {
        index.is_global = false;
        lacks.push(format!("the GLOBAL of index {name}"));
    }
    if !index.condition.is_empty() && !dialect.is_tidb() {
        index.condition.clear();
        index.kind = IndexKind::Plain;
        lacks.push(format!("the condition of index {name}"));
    }
    true
}

/// Where partitions and a unique key cannot both be had, the key stays.
fn project_partitioning(table: &mut TableDefinition, dialect: &Dialect, lacks: &mut Vec<String>) {
    let Some(layout) = &table.partitioning else { return };
    let has_global_key = table.indexes.iter().any(|index| index.is_global && index.is_unique());
    let has_default = layout.partitions.iter().any(|partition| partition.is_default);
    if (has_global_key && !dialect.has_global_indexes())
        || (has_default && !dialect.has_default_partitions())
        || (layout.method == Method::Key && !dialect.has_key_partitions())
    {
        table.partitioning = None;
        for index in &mut table.indexes {
            index.is_global = false;
        }
        lacks.push("its partitions".into());
    }
}

fn add_counter_index(table: &mut TableDefinition) {
    let Some(counter) = table.columns.iter().find(|it| it.column.auto_increment) else { return };
    let part = IndexPart::Column { name: counter.column.name.clone(), prefix: None };
    if !table.indexes.iter().any(|index| index.parts.first() == Some(&part)) {
        let name = COUNTER_INDEX.into();
        table.indexes.push(Index { id: -1, name, parts: vec![part], ..Index::default() });
    }
}
