//! The differences that a target is meant to have. Each is made in the text of TiDB's `SHOW CREATE TABLE`,
//! which keeps TiDB's own clauses, such as `AUTO_RANDOM`, in comments that MySQL ignores.

use super::Target;
use super::definition::{Parts, column_name, is_match, replaced, unindexed_counter};
use super::snapshot::{Kind, Object};

const GENERATED: &str = r" GENERATED ALWAYS AS \(.*\) (STORED|VIRTUAL)";

pub(super) fn is_carried(object: &Object, target: Target) -> bool {
    let is_temporary = object.is_temporary() || object.reads_temporary;
    target == Target::Tidb || !(is_temporary || object.kind == Kind::Sequence)
}

pub(super) fn project(source: &Object, target: Target) -> Object {
    if source.kind != Kind::Table {
        return source.clone();
    }
    let mut table = Parts::of(&source.create);
    store_zoned_columns(&mut table);
    // The source's deletes arrive through the feed.
    table.options = table.options.replace("TTL_ENABLE='ON'", "TTL_ENABLE='OFF'");
    if target == Target::Mysql {
        fit_mysql(&mut table);
    }
    Object { create: table.join(), ..source.clone() }
}

/// A stored generated column that depends on a TIMESTAMP has the value that its writer's zone gave, so it
/// becomes a plain column.
fn store_zoned_columns(table: &mut Parts) {
    let mut zoned = Vec::new();
    for item in &mut table.items {
        let Some(name) = column_name(item).map(str::to_lowercase) else { continue };
        let expression = item.split_once(" GENERATED ALWAYS AS ").map_or("", |(_, rest)| rest);
        let expression = expression.to_lowercase();
        let reads_zoned = zoned.iter().any(|column: &String| expression.contains(column));
        if reads_zoned || is_match(item, r"^`.*?` timestamp") {
            zoned.push(name);
        }
        if reads_zoned && item.contains(") STORED") {
            *item = replaced(item, GENERATED, "");
        }
    }
}

fn fit_mysql(table: &mut Parts) {
    let is_global_unique = |item: &String| is_match(item, r"^(PRIMARY|UNIQUE) .*\] GLOBAL \*/");
    let has_default_partition = is_match(&table.options, r"(?s)PARTITION BY LIST.*\bDEFAULT\b");
    if has_default_partition || table.items.iter().any(is_global_unique) {
        table.options = replaced(&table.options, r"(?s)\nPARTITION BY .*", "");
    }
    if let Some(counter) = unindexed_counter(table) {
        table.items.push(format!("KEY ({counter})"));
    }
    table.items.retain(|item| !item.starts_with("VECTOR INDEX"));
    for item in &mut table.items {
        *item = replaced(item, r"^(`.*?`) vector(\(\d+\))?", "$1 longtext COLLATE utf8mb4_bin");
        *item = replaced(item, r"(?i) DEFAULT \(nextval\(.*?\)\)", "");
    }
}
