//! Random definitions of tables.

use fastrand::Rng;
use spanfeed_testkit::sql::quoted;

use super::columns::{self, COLLATIONS, INTEGERS};
use crate::source::values::{one_in, pick};
use crate::source::writer::Column;

const OPTIONS: [&str; 9] = [
    "ENGINE = MEMORY",
    "ENGINE = MyISAM",
    "COMMENT = 'it''s a table'",
    "AUTO_INCREMENT = 500",
    "AUTO_ID_CACHE = 1",
    "ROW_FORMAT = COMPACT",
    "SHARD_ROW_ID_BITS = 2",
    "CHARSET = utf8",
    "KEY_BLOCK_SIZE = 8",
];

/// What follows a table's name in `CREATE TABLE`.
pub fn definition(random: &mut Rng) -> String {
    let (mut items, keys) = key(random);
    let others =
        Vec::from_iter((1..=random.u32(1..=4)).map(|n| columns::any(random, format!("c{n}"))));
    for column in &others {
        let place = random.usize(..=items.len());
        items.insert(place, columns::definition(random, column));
    }
    let partitions = if one_in(random, 3) { partitioning(random, &keys[0]) } else { String::new() };
    let other = pick(random, &Vec::from_iter(&others));
    if one_in(random, 4) {
        items.push(columns::generated(random, "g", other, true));
    }
    if one_in(random, 3) && !["json", "vector"].contains(&other.base_type()) {
        let kind = pick(random, &["KEY", "UNIQUE KEY"]);
        let scope = if partitions.is_empty() || kind == "KEY" { "" } else { " GLOBAL" };
        items.push(format!("{kind} first_index ({}){scope}", columns::index_part(random, other)));
    }
    if one_in(random, 12) && !items.iter().any(|item| item.contains("AUTO_")) {
        items.push("counter bigint AUTO_INCREMENT".into());
    }
    if one_in(random, 10) {
        items.push(format!("CHECK ({} IS NOT NULL)", quoted(&other.name)));
    }
    let options = match random.u32(..6) {
        0 => pick(random, &OPTIONS).into(),
        1 => format!("COLLATE = {}", pick(random, &COLLATIONS)),
        _ => String::new(),
    };
    format!("({}) {options} {partitions}", items.join(", ")).trim().to_owned()
}

/// A `PARTITION BY` clause that suits the column.
pub fn partitioning(random: &mut Rng, column: &Column) -> String {
    let name = quoted(&column.name);
    let ranges = |low: &str, high: &str| {
        format!("(PARTITION p0 VALUES LESS THAN ({low}), PARTITION p1 VALUES LESS THAN ({high}))")
    };
    let scheme = match column.base_type() {
        _ if columns::is_large(column) => return String::new(),
        // TiDB hashes it in each session's zone, and so stores one primary key twice.
        "timestamp" => return String::new(),
        _ if one_in(random, 6) => format!("KEY ({name}) PARTITIONS 3"),
        "char" | "varchar" => format!("RANGE COLUMNS ({name}) {}", ranges("'f'", "MAXVALUE")),
        "date" | "datetime" => format!("RANGE (YEAR({name})) {}", ranges("2022", "2030")),
        _ if !columns::is_integer(column) => format!("KEY ({name}) PARTITIONS 2"),
        _ => match random.u32(..8) {
            0 | 1 => format!("HASH ({name}) PARTITIONS 3"),
            2 => format!(
                "LIST ({name} % 4) (PARTITION p0 VALUES IN (0, 1), PARTITION p1 VALUES IN (2))"
            ),
            3 => format!(
                "LIST COLUMNS ({name}) (PARTITION p0 VALUES IN (1, 2, 3), PARTITION p1 DEFAULT)"
            ),
            4 => format!(
                "RANGE ({name}) INTERVAL (30) FIRST PARTITION LESS THAN (30) LAST PARTITION LESS THAN (90)"
            ),
            5 => format!("RANGE COLUMNS ({name}) {}", ranges("8", "MAXVALUE")),
            _ => format!("RANGE ({name}) {}", ranges("8", "60")),
        },
    };
    format!("PARTITION BY {scheme}")
}

/// The definitions of the key's columns and of the key, if there is one, and those columns.
fn key(random: &mut Rng) -> (Vec<String>, Vec<Column>) {
    if one_in(random, 5) {
        let mut column = columns::of_type(random, "k1".into(), &INTEGERS[..2]);
        let counter = pick(random, &["AUTO_INCREMENT", "AUTO_INCREMENT", "AUTO_RANDOM"]);
        if counter == "AUTO_RANDOM" {
            column.type_name = "bigint".into();
        }
        return (vec![format!("k1 {} {counter} PRIMARY KEY", column.type_name)], vec![column]);
    }
    let count = pick(random, &[1, 1, 2]);
    let keys = Vec::from_iter((1..=count).map(|n| columns::for_key(random, format!("k{n}"))));
    let mut items = Vec::from_iter(keys.iter().map(|column| columns::definition(random, column)));
    let parts =
        Vec::from_iter(keys.iter().map(|column| columns::index_part(random, column))).join(", ");
    items.extend(match random.u32(..6) {
        0 => Some(format!("UNIQUE KEY identity ({parts})")),
        1 => Some(format!("PRIMARY KEY ({parts}) NONCLUSTERED")),
        2 | 3 => Some(format!("PRIMARY KEY ({parts}) CLUSTERED")),
        _ => None,
    });
    (items, keys)
}
