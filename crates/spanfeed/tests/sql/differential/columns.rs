//! Random definitions of columns.

use fastrand::Rng;
use spanfeed_testkit::sql::quoted;

use crate::source::values::{Values, one_in, pick};
use crate::source::writer::Column;

pub const COLLATIONS: [&str; 13] = [
    "utf8mb4_bin",
    "utf8mb4_general_ci",
    "utf8mb4_unicode_ci",
    "utf8mb4_0900_ai_ci",
    "utf8mb4_0900_bin",
    "utf8_bin",
    "utf8_general_ci",
    "utf8_unicode_ci",
    "latin1_bin",
    "ascii_bin",
    "gbk_bin",
    "gbk_chinese_ci",
    "binary",
];
pub const INTEGERS: [&str; 9] = [
    "int",
    "bigint",
    "tinyint",
    "smallint",
    "mediumint",
    "int unsigned",
    "bigint unsigned",
    "tinyint unsigned",
    "smallint(4) unsigned zerofill",
];
const TEXTS: [&str; 4] = ["varchar(20)", "varchar(40)", "char(12)", "char(4)"];
const OTHER_KEYS: [&str; 17] = [
    "decimal(10,2)",
    "decimal(6,0)",
    "decimal(65,30)",
    "date",
    "datetime",
    "datetime(6)",
    "timestamp",
    "timestamp(3)",
    "time",
    "time(4)",
    "year",
    "bit(7)",
    "bit(64)",
    "binary(4)",
    "varbinary(12)",
    "enum('a','b c','it''s','D')",
    "set('x','y','z')",
];
const SELDOM_KEYS: [&str; 6] =
    ["float", "double", "float(7,2)", "tinyint(1)", "bit(1)", "enum('D','a','e')"];
/// They take no literal default, and are indexed only by a prefix, if at all.
const LARGE: [&str; 12] = [
    "tinytext",
    "text",
    "mediumtext",
    "longtext",
    "tinyblob",
    "blob",
    "mediumblob",
    "longblob",
    "json",
    "json",
    "vector",
    "vector(3)",
];

/// A column of any type.
pub fn any(random: &mut Rng, name: String) -> Column {
    let types: &[&str] = match random.u32(..12) {
        0..=2 => &INTEGERS,
        3 | 4 => &TEXTS,
        5..=8 => &OTHER_KEYS,
        9 => &SELDOM_KEYS,
        _ => &LARGE,
    };
    of_type(random, name, types)
}

/// One that a key can have.
pub fn for_key(random: &mut Rng, name: String) -> Column {
    let types: &[&str] = match random.u32(..12) {
        0..=5 => &INTEGERS,
        6..=8 => &TEXTS,
        9 | 10 => &OTHER_KEYS,
        _ => &["double", "float", "text", "blob"],
    };
    Column { is_nullable: false, ..of_type(random, name, types) }
}

/// The column in another type, most often one that can hold its values.
pub fn retyped(random: &mut Rng, old: &Column) -> Column {
    let name = old.name.clone();
    let related: &[&str] = match old.base_type() {
        _ if one_in(random, 5) => return any(random, name),
        _ if one_in(random, 4) => &["varchar(100)"],
        "date" | "datetime" | "timestamp" => &["date", "datetime", "datetime(2)", "timestamp(6)"],
        "decimal" | "float" | "double" => &["decimal(40,1)", "double", "float", "bigint"],
        "enum" => &["enum('a','b c','it''s','D','e')", "enum('e','D','it''s','b c','a')", "int"],
        "set" => &["set('x','y','z','w')", "set('z','y','x')"],
        "char" | "varchar" | "text" => &["varchar(60)", "char(30)", "text", "varbinary(60)"],
        "binary" | "varbinary" => &["binary(16)", "varbinary(30)", "blob"],
        "time" => &["time", "time(6)", "time(1)"],
        _ => &["bigint", "bigint unsigned", "decimal(30,2)", "int", "double"],
    };
    of_type(random, name, related)
}

pub fn of_type(random: &mut Rng, name: String, types: &[&str]) -> Column {
    let type_name = pick(random, types).to_owned();
    let mut column =
        Column { name, type_name, is_nullable: !one_in(random, 3), ..Column::default() };
    if is_text(&column) && random.bool() {
        column.collation = pick(random, &COLLATIONS).into();
    }
    column
}

pub fn definition(random: &mut Rng, column: &Column) -> String {
    let mut text = format!("{} {}", quoted(&column.name), column.type_name);
    if !column.collation.is_empty() {
        text += &format!(" COLLATE {}", column.collation);
    }
    text += if column.is_nullable { " NULL" } else { " NOT NULL" };
    if random.bool()
        && let Some(default) = default(random, column)
    {
        text += &format!(" DEFAULT {default}");
    }
    if one_in(random, 8) {
        text += r" COMMENT 'it''s 中 a\\b'";
    }
    text
}

pub fn default(random: &mut Rng, column: &Column) -> Option<String> {
    let now = format!("CURRENT_TIMESTAMP({})", column.size(0).unwrap_or(0));
    Some(match column.base_type() {
        "datetime" | "timestamp" if one_in(random, 4) => format!("{now} ON UPDATE {now}"),
        "datetime" | "timestamp" if one_in(random, 3) => now,
        "date" if one_in(random, 3) => "(CURRENT_DATE)".into(),
        "double" if one_in(random, 4) => "(RAND())".into(),
        "varchar" if column.size(0) >= Some(36) && one_in(random, 4) => "(UUID())".into(),
        "json" if one_in(random, 3) => "(JSON_ARRAY(1, 'a'))".into(),
        "decimal" if one_in(random, 3) => "1.256".into(),
        // TiDB keeps a default as JSON text, which spoils bytes that are not UTF-8.
        "binary" | "varbinary" => pick(random, &["x'00275c'", "'a'", "''"]).into(),
        _ if is_large(column) => return None,
        _ => Values::Wild.literal(random, column),
    })
}

/// A column that is computed from `base`.
pub fn generated(random: &mut Rng, name: &str, base: &Column, may_be_stored: bool) -> String {
    let base_name = quoted(&base.name);
    let computed = match base.base_type() {
        "timestamp" => format!("date AS (DATE({base_name}))"),
        // The DATE() of a zero date depends on the writer's SQL mode, and the feed rightly stops there.
        "datetime" => format!("char(10) AS (LEFT({base_name}, 10))"),
        "json" => format!("json AS ({base_name}->'$.a')"),
        "char" | "varchar" => format!("varchar(120) AS (CONCAT({base_name}, 'x''y'))"),
        "decimal" => format!("decimal(50,1) AS ({base_name} / 3)"),
        _ if is_integer(base) => format!("bigint AS ({base_name} DIV 3)"),
        _ => format!("int AS ({base_name} IS NULL)"),
    };
    let storage = if may_be_stored && random.bool() { "STORED" } else { "VIRTUAL" };
    format!("{} {computed} {storage}", quoted(name))
}

/// The column as a part of an index.
pub fn index_part(random: &mut Rng, column: &Column) -> String {
    let has_prefix = is_large(column) || (column.base_type() == "varchar" && one_in(random, 4));
    format!("{}{}", quoted(&column.name), if has_prefix { "(4)" } else { "" })
}

pub fn is_integer(column: &Column) -> bool {
    column.base_type().ends_with("int")
}

pub fn is_text(column: &Column) -> bool {
    column.base_type().ends_with("char") || column.base_type().ends_with("text")
}

pub fn is_large(column: &Column) -> bool {
    LARGE.contains(&column.base_type())
}
