//! `CREATE` statements made from definitions. They leave out foreign keys, checks and TTL.

use super::{name, qualified, string};
use crate::Kind;
use crate::info::{
    ColumnInfo, DbInfo, IndexColumn, IndexInfo, PUBLIC, Partition, Partitioning, TableInfo, flag,
};

pub(crate) fn create_database(db: &DbInfo) -> String {
    format!(
        "CREATE DATABASE IF NOT EXISTS {}{}",
        name(&db.db_name.0),
        charset(&db.charset, &db.collate)
    )
}

pub(crate) fn create_table(db: &str, table: &TableInfo) -> Result<String, String> {
    table.describe(db)?;
    let columns = table.cols.iter().filter(|column| column.state == PUBLIC && !column.hidden);
    let mut parts = columns.map(|it| column(it, table)).collect::<Result<Vec<_>, _>>()?;
    for at in table.clustered_key().into_iter().filter(|_| table.pk_is_handle) {
        parts.push(format!(
            "PRIMARY KEY ({}) /*T![clustered_index] CLUSTERED */",
            name(&table.cols[at].name.0)
        ));
    }
    parts.extend(table.indexes().map(|it| index(it, table)));
    Ok(format!(
        "CREATE TABLE {} ({}){}{}{}",
        qualified(db, &table.name.0),
        parts.join(", "),
        charset(&table.charset, &table.collate),
        comment(&table.comment),
        table.partitioning().map(partitioning).transpose()?.unwrap_or_default()
    ))
}

fn column(info: &ColumnInfo, table: &TableInfo) -> Result<String, String> {
    let (column, field) = (info.describe()?, &info.field);
    let mut text = format!("{} {}", name(&column.name), column.full_type());
    let has_charset = column.kind.is_string() || matches!(column.kind, Kind::Enum | Kind::Set);
    if has_charset && !column.holds_bytes() && field.collate != table.collate {
        text += &charset(&field.charset, &field.collate);
    }
    if !info.generated_expr_string.is_empty() {
        let storage = if info.generated_stored { "STORED" } else { "VIRTUAL" };
        return Ok(format!(
            "{text} AS ({}) {storage}{}",
            info.generated_expr_string,
            comment(&info.comment)
        ));
    }
    text += if info.has(flag::NOT_NULL) { " NOT NULL" } else { " NULL" };
    let now = format!("CURRENT_TIMESTAMP({})", column.fraction_digits());
    if let Some(default) = info.default_text() {
        text += " DEFAULT ";
        text += &match column.kind {
            Kind::Datetime | Kind::Timestamp
                if default.eq_ignore_ascii_case("CURRENT_TIMESTAMP") =>
            {
                now.clone()
            }
            _ if info.default_is_expr
                || default.eq_ignore_ascii_case("CURRENT_DATE") && column.kind == Kind::Date =>
            {
                format!("({default})")
            }
            Kind::Bit => default,
            _ => string(&default),
        };
    }
    if info.has(flag::ON_UPDATE_NOW) {
        text += &format!(" ON UPDATE {now}");
    }
    if column.auto_increment {
        text += " AUTO_INCREMENT";
    }
    if table.auto_random_bits > 0
        && table.clustered_key().first().is_some_and(|&at| table.cols[at].id == info.id)
    {
        text += &format!(" /*T![auto_rand] AUTO_RANDOM({}) */", table.auto_random_bits);
    }
    Ok(text + &comment(&info.comment))
}

fn index(index: &IndexInfo, table: &TableInfo) -> String {
    let part = |&IndexColumn { offset, length }: &IndexColumn| match &table.cols[offset] {
        column if column.hidden => format!("({})", column.generated_expr_string),
        column if length > 0 => format!("{}({length})", name(&column.name.0)),
        column => name(&column.name.0),
    };
    let parts = join(index.idx_cols.iter().map(part));
    if index.is_primary {
        let non = if table.is_common_handle { "" } else { "NON" };
        return format!("PRIMARY KEY ({parts}) /*T![clustered_index] {non}CLUSTERED */");
    }
    format!(
        "{}KEY {} ({parts})",
        if index.is_unique { "UNIQUE " } else { "" },
        name(&index.idx_name.0)
    )
}

fn partitioning(partitioning: &Partitioning) -> Result<String, String> {
    let Partitioning { kind, expr, columns, definitions, .. } = partitioning;
    let method = ["RANGE", "HASH", "LIST", "KEY"].get(usize::from(*kind).wrapping_sub(1));
    let method = *method.ok_or_else(|| format!("partitioning of type {kind} is unknown"))?;
    let by = match join(columns.iter().map(|column| name(&column.0))) {
        columns if method == "KEY" => format!("({columns})"),
        columns if columns.is_empty() => format!("({expr})"),
        columns => format!("COLUMNS ({columns})"),
    };
    let tuple = |values: &Vec<String>| match &values[..] {
        [value] => value.clone(),
        values => format!("({})", values.join(", ")),
    };
    let partition = |partition: &Partition| {
        let values = match method {
            "RANGE" if columns.is_empty() && partition.less_than == ["MAXVALUE"] => {
                " VALUES LESS THAN MAXVALUE".into()
            }
            "RANGE" => format!(" VALUES LESS THAN ({})", partition.less_than.join(", ")),
            "LIST" if partition.in_values.is_empty() || partition.in_values == [["DEFAULT"]] => {
                " DEFAULT".into()
            }
            "LIST" => format!(" VALUES IN ({})", join(partition.in_values.iter().map(tuple))),
            _ => String::new(),
        };
        format!("PARTITION {}{values}", name(&partition.name.0))
    };
    Ok(format!(" PARTITION BY {method} {by} ({})", join(definitions.iter().map(partition))))
}

fn charset(charset: &str, collation: &str) -> String {
    let parts = [("CHARACTER SET", charset), ("COLLATE", collation)];
    parts
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(what, value)| format!(" {what} {}", name(value)))
        .collect()
}

fn comment(comment: &str) -> String {
    if comment.is_empty() { String::new() } else { format!(" COMMENT {}", string(comment)) }
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}
