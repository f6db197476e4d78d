//! The names of folders and files.

use std::fmt::Write;

use spanfeed_core::{Result, Ts};
use spanfeed_storage::Storage;

use crate::settings::Layout;

pub(crate) const METADATA: &str = "metadata";
/// The folder of what TiCDC's layout lacks.
pub(crate) const OWN_FOLDER: &str = "_spanfeed";
/// The folder of schema files, and that of an index.
pub(crate) const META: &str = "meta";
pub(crate) const INDEX: &str = "meta/CDC.index";

/// The name of a schema file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SchemaName {
    pub version: Ts,
    /// 0 for a table's first statement of that ts. A later one has its place among all of the ts.
    pub suffix: u32,
    pub checksum: u32,
}

impl SchemaName {
    pub fn parse(name: &str) -> Option<Self> {
        let (version, rest) = name.strip_prefix("schema_")?.split_once('_')?;
        let (checksum, suffix) = rest.split_once(".json")?;
        let suffix = if suffix.is_empty() { 0 } else { suffix.strip_prefix('.')?.parse().ok()? };
        let parsed =
            Self { version: Ts(version.parse().ok()?), suffix, checksum: checksum.parse().ok()? };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl std::fmt::Display for SchemaName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "schema_{}_{:010}.json", self.version.0, self.checksum)?;
        match self.suffix {
            0 => Ok(()),
            suffix => write!(f, ".{suffix}"),
        }
    }
}

impl Layout {
    pub fn file_name(&self, number: u64) -> String {
        let digits = self.file_index_digit;
        format!("CDC{number:0digits$}.{}", self.format.extension())
    }

    /// The reverse, for any count of digits.
    pub fn file_number(&self, name: &str) -> Option<u64> {
        let stem = name.strip_suffix(self.format.extension())?.strip_suffix('.')?;
        number(stem.strip_prefix("CDC")?)
    }
}

/// The folder of a table, or with an empty `table` that of its database.
pub(crate) fn folder_of(root: &Storage, db: &str, table: &str) -> Result<Storage> {
    let db_folder = root.listed_folder(&escape_database(db))?;
    if table.is_empty() {
        return Ok(db_folder);
    }
    db_folder.listed_folder(&escape(table))
}

/// `None` unless `text` is all digits.
pub(crate) fn number(text: &str) -> Option<u64> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}

/// Whether it looks like `2024-05-06`.
pub(crate) fn is_day(name: &str) -> bool {
    name.split('-').map(|part| number(part).map(|_| part.len())).eq([4, 2, 2].map(Some))
}

/// `name` as one part of a path. No two names give the same.
pub(crate) fn escape(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for (at, character) in name.char_indices() {
        // This covers `.` and `..`. Azure drops a last dot from any name.
        let is_last_dot = character == '.' && at + 1 == name.len();
        if is_last_dot || character.is_ascii_control() || matches!(character, '/' | '\\' | '%') {
            write!(escaped, "%{:02X}", character as u8).expect("a string takes any write");
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn escape_database(name: &str) -> String {
    if [METADATA, OWN_FOLDER].contains(&name) {
        return format!("%{:02X}{}", name.as_bytes()[0], &name[1..]);
    }
    escape(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_part_of_a_path() {
        for (name, expected) in [
            ("orders", "orders"),
            ("订单 a.b#1", "订单 a.b#1"),
            ("..", ".%2E"),
            (".", "%2E"),
            ("../../etc", "..%2F..%2Fetc"),
            ("a\\b\n\0", "a%5Cb%0A%00"),
            ("%2F", "%252F"),
            ("metadata", "%6Detadata"),
            ("_spanfeed", "%5Fspanfeed"),
        ] {
            assert_eq!(escape_database(name), expected);
        }
    }

    #[test]
    fn only_a_schema_files_own_spelling_is_taken_for_one() {
        for name in ["schema_7_0000000042.json", "schema_7_0000000042.json.3"] {
            assert_eq!(SchemaName::parse(name).unwrap().to_string(), name);
        }
        for name in ["schema_7_42.json", "schema_7_0000000042.json#9", "schema_x_0000000042.json"] {
            assert_eq!(SchemaName::parse(name), None);
        }
    }
}
