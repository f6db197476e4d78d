//! Random literals for each type of column.

use fastrand::Rng;

use super::writer::Column;

/// Several are equal under some collation.
const WORDS: [&str; 8] = ["oak", "OAK", "elm", "Elm", "ash", "fir", "yew", ""];
const LATIN_WORDS: [&str; 3] = ["é", "É", "ü"];
const WIDE_WORDS: [&str; 3] = ["中", "文字", "ß"];
const ODD_WORDS: [&str; 8] = ["it''s", r"a\\b", r"\0", r"\n", "\"", " ", "NULL", "%_;"];
const DOCUMENTS: [&str; 8] = [
    r#"'{"a": 1, "b": [true, null, "x"]}'"#,
    "'[1, 2, 3]'",
    "'null'",
    "'{}'",
    r#"'"中 it''s"'"#,
    "'[18446744073709551615, -9223372036854775808, 0.1, 1e30, 2.0]'",
    r#"JSON_OBJECT('long key', 'a\\b"c', 'k', JSON_ARRAY())"#,
    "JSON_ARRAY(CAST('2020-02-03' AS DATE), CAST('-10:11:12' AS TIME))",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    /// Every server and SQL mode takes them. Integers are below 100, except that a BIGINT seldom repeats.
    Tame,
    /// Also the limits of each type, and what only a lax SQL mode takes.
    Wild,
}

/// One of the items.
pub fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

pub fn one_in(random: &mut Rng, count: u32) -> bool {
    random.u32(..count) == 0
}

impl Values {
    /// Never NULL.
    pub fn literal(self, random: &mut Rng, column: &Column) -> String {
        let is_odd = self == Self::Wild && one_in(random, 5);
        match column.base_type() {
            "bigint" if self == Self::Tame => random.u32(..1_000_000_000).to_string(),
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" if is_odd => {
                limit(random, column)
            }
            // Low numbers are so common that foreign keys find their parents.
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => {
                let end = if self == Self::Wild && random.bool() { 10 } else { 100 };
                random.u32(..end).to_string()
            }
            "decimal" => decimal(random, column, is_odd),
            "float" | "double" if is_odd => {
                pick(random, &["3.4e38", "-1.17549e-38", "16777217", "0.1", "1e-7", "-0.0"]).into()
            }
            "float" | "double" => format!("{}.{}", random.u32(..100), random.u32(..1000)),
            "bit" => (random.u64(..) >> (64 - column.size(0).unwrap_or(1))).to_string(),
            "year" if is_odd => pick(random, &["0", "1901", "2155"]).into(),
            "year" => random.u32(1990..2030).to_string(),
            "date" | "datetime" | "timestamp" | "time" if is_odd => odd_time(random, column).into(),
            "date" => format!("'{}'", date(random)),
            "datetime" | "timestamp" => format!("'{} {}'", date(random), time(random)),
            "time" => format!("'{}'", time(random)),
            "enum" if is_odd => "0".into(),
            "enum" => pick(random, &column.labels()).into(),
            "set" => random.u64(..1 << column.labels().len().min(16)).to_string(),
            "json" if self == Self::Tame => pick(random, &DOCUMENTS[..4]).into(),
            "json" => pick(random, &DOCUMENTS).into(),
            "vector" => vector(random, column),
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                let length = random.usize(..=column.size(0).unwrap_or(6).min(6));
                let mut byte = || pick(random, &[0, 0x20, 0x27, 0x5c, 0x61, 0x41, 0x80, 0xff_u8]);
                format!("x'{}'", hex::encode(Vec::from_iter((0..length).map(|_| byte()))))
            }
            "mediumtext" | "longtext" if is_odd => "REPEAT('long ', 14000)".into(),
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                text(random, column, is_odd)
            }
            other => panic!("no values for the type {other}"),
        }
    }
}

fn limit(random: &mut Rng, column: &Column) -> String {
    let bits = match column.base_type() {
        "tinyint" => 8,
        "smallint" => 16,
        "mediumint" => 24,
        "int" => 32,
        _ => 64,
    };
    let half = 1_i128 << (bits - 1);
    let is_unsigned = column.type_name.contains("unsigned");
    let limits = if is_unsigned { [0, half, 2 * half - 1] } else { [-half, -1, half - 1] };
    pick(random, &limits).to_string()
}

fn decimal(random: &mut Rng, column: &Column, is_odd: bool) -> String {
    let scale = column.size(1).unwrap_or(0);
    let whole = column.size(0).unwrap_or(10) - scale;
    let sign = if is_odd && random.bool() { "-" } else { "" };
    let mut digits = |count: usize| String::from_iter((0..count).map(|_| random.digit(10)));
    format!("{sign}0{}.{}0", digits(if is_odd { whole } else { whole.min(2) }), digits(scale))
}

fn date(random: &mut Rng) -> String {
    format!("{}-{:02}-{:02}", random.u32(2018..2026), random.u32(1..=12), random.u32(1..=28))
}

/// Late in the day, so that another zone gives another date, and no clock is being put forward.
fn time(random: &mut Rng) -> String {
    format!("{}:{:02}:07.{:06}", random.u32(16..24), random.u32(..60), random.u32(..1_000_000))
}

fn odd_time(random: &mut Rng, column: &Column) -> &'static str {
    let odd: &[&str] = match column.base_type() {
        "time" => &["'-838:59:59'", "'838:59:59'", "'-00:00:00.5'", "'00:00:00'"],
        // In New York, the last came twice.
        "timestamp" => &["'0000-00-00'", "'1970-01-02'", "'2038-01-18'", "'2021-11-07 01:30:00'"],
        _ => &["'0000-00-00'", "'2020-00-00'", "'2021-02-31'", "'0001-01-01'", "'9999-12-31'"],
    };
    pick(random, odd)
}

fn vector(random: &mut Rng, column: &Column) -> String {
    let numbers =
        (0..column.size(0).unwrap_or(2)).map(|_| pick(random, &["0", "1.5", "-2", "0.1"]));
    format!("'[{}]'", Vec::from_iter(numbers).join(","))
}

fn text(random: &mut Rng, column: &Column, is_odd: bool) -> String {
    let charset = column.collation.split('_').next().unwrap_or_default();
    let words: &[&str] = match (random.u32(..4), charset) {
        _ if is_odd => &ODD_WORDS,
        (0, "utf8mb4") if random.bool() => &["😀", "😁"],
        (0, "utf8mb4" | "utf8") => &WIDE_WORDS,
        (0, "gbk") => &WIDE_WORDS[..2],
        (1, "utf8mb4" | "utf8" | "latin1") => &LATIN_WORDS,
        _ => &WORDS,
    };
    let word = pick(random, words);
    if column.size(0).is_some_and(|length| length < 8) {
        return format!("'{word}'");
    }
    let padding = if is_odd && random.bool() { " " } else { "" };
    format!("'{word}{}{padding}'", random.u32(..30))
}
