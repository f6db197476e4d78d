//! What the source has now. The generator keeps no model of it, so a refused statement needs no undoing.

use std::collections::BTreeMap;

use regex::Regex;
use spanfeed_testkit::sql::{Session, quoted};

use crate::script::{OUTSIDE, TableName};
use crate::source::writer::Column;

#[derive(Default)]
pub struct Catalog {
    pub tables: Vec<TableName>,
    pub views: Vec<TableName>,
    pub sequences: Vec<TableName>,
}

pub struct Table {
    pub name: TableName,
    pub create: String,
    pub columns: Vec<Column>,
    /// By name, with whether it is a unique index of key columns alone.
    pub indexes: BTreeMap<String, bool>,
}

impl Catalog {
    pub async fn read(session: &mut Session, databases: &[String]) -> Self {
        let mut catalog = Self::default();
        for database in databases {
            let listing =
                session.try_text(&format!("SHOW FULL TABLES FROM {}", quoted(database))).await;
            // An episode of its own fills such a table, and brings it in.
            let is_inside = |row: &Vec<String>| !row[0].starts_with(OUTSIDE);
            for row in listing.unwrap_or_default().into_iter().filter(is_inside) {
                let list = match row[1].as_str() {
                    "VIEW" => &mut catalog.views,
                    "SEQUENCE" => &mut catalog.sequences,
                    _ => &mut catalog.tables,
                };
                list.push(TableName::new(database, &row[0]));
            }
        }
        catalog
    }
}

impl Table {
    pub async fn read(session: &mut Session, name: &TableName) -> Self {
        let create =
            session.query(&format!("SHOW CREATE TABLE {}", name.quoted())).await[0][1].clone();
        let columns = Column::all_of(session, name).await.unwrap();
        let mut indexes = BTreeMap::new();
        for row in session.query(&format!("SHOW INDEX FROM {}", name.quoted())).await {
            let is_identity = row[1] == "0" && is_key_column(&row[4]);
            *indexes.entry(row[2].clone()).or_insert(true) &= is_identity;
        }
        Self { name: name.clone(), create, columns, indexes }
    }

    /// The quoted names that follow `keyword` and precede `follower` in the table's definition.
    pub fn names(&self, keyword: &str, follower: &str) -> Vec<String> {
        let pattern = Regex::new(&format!("{keyword} (`[^`]+`) ?{follower}")).unwrap();
        pattern.captures_iter(&self.create).map(|found| found[1].to_owned()).collect()
    }

    /// Like `RANGE` or `LIST COLUMNS`, if it is partitioned.
    pub fn partitioning(&self) -> Option<&str> {
        Some(self.create.split_once("\nPARTITION BY ")?.1.split_once('(')?.0.trim())
    }

    /// The list of those that an `INSERT` may name.
    pub fn stored_columns(&self) -> String {
        let stored = self.columns.iter().filter(|column| !column.is_generated);
        Vec::from_iter(stored.map(|column| quoted(&column.name))).join(", ")
    }

    pub fn key_columns(&self) -> Vec<&Column> {
        self.columns.iter().filter(|column| is_key_column(&column.name)).collect()
    }
}

/// Such a column is never dropped, and the keys that a table is given are made of them.
pub fn is_key_column(name: &str) -> bool {
    name.starts_with(['k', 'K'])
}
