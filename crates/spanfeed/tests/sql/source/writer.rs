//! Random inserts, updates and deletes through the columns that a client sees now.

use fastrand::Rng;
use spanfeed_testkit::sql::{Session, quoted};

use super::values::{Values, one_in, pick};
use crate::script::TableName;

/// A row of `SHOW FULL COLUMNS`.
#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    /// Like `decimal(10,2) unsigned`.
    pub type_name: String,
    pub collation: String,
    pub is_nullable: bool,
    /// `PRI`, `UNI`, `MUL` or nothing.
    pub key: String,
    pub has_default: bool,
    pub is_generated: bool,
    pub is_automatic: bool,
}

/// Makes statements for one table.
pub struct Writer<'a> {
    table: String,
    /// Those that can be assigned.
    columns: Vec<Column>,
    values: Values,
    random: &'a mut Rng,
}

impl Column {
    /// `None` if there is no such table.
    pub async fn all_of(session: &mut Session, table: &TableName) -> Option<Vec<Self>> {
        let rows = session.try_text(&format!("SHOW FULL COLUMNS FROM {}", table.quoted())).await;
        let column = |row: Vec<String>| Self {
            name: row[0].clone(),
            type_name: row[1].clone(),
            collation: row[2].clone(),
            is_nullable: row[3] == "YES",
            key: row[4].clone(),
            has_default: !row[5].is_empty(),
            is_generated: row[6].contains(" GENERATED"),
            is_automatic: row[6].contains("auto_"),
        };
        Some(rows.ok()?.into_iter().map(column).collect())
    }

    pub fn base_type(&self) -> &str {
        self.type_name.split(['(', ' ']).next().unwrap_or_default()
    }

    /// One of the numbers in the type's brackets.
    pub fn size(&self, position: usize) -> Option<usize> {
        self.arguments().split(',').nth(position)?.parse().ok()
    }

    /// Of an ENUM or a SET, in quotes.
    pub fn labels(&self) -> Vec<&str> {
        self.arguments().split(',').collect()
    }

    fn arguments(&self) -> &str {
        self.type_name.split(['(', ')']).nth(1).unwrap_or_default()
    }
}

impl<'a> Writer<'a> {
    /// `None` if there is no such table now.
    pub async fn new(
        session: &mut Session,
        table: &TableName,
        values: Values,
        random: &'a mut Rng,
    ) -> Option<Self> {
        let mut columns = Column::all_of(session, table).await?;
        columns.retain(|column| !column.is_generated);
        // A sequence has no columns.
        (!columns.is_empty()).then(|| Self { table: table.quoted(), columns, values, random })
    }

    /// One statement of each kind. Each changes few rows, so that it seldom hides an earlier mistake.
    pub fn one_of_each(&mut self) -> Vec<String> {
        let everything = Vec::from_iter(self.columns.iter().filter(|it| it.key != "PRI").cloned());
        let mut statements = vec![self.insert(6), self.insert_with_defaults()];
        if !everything.is_empty() {
            statements.push(self.update(&everything));
        }
        statements.push(self.update_one_column());
        statements.push(self.update(&[self.key()]));
        statements.push(self.replace());
        statements.push(self.delete());
        statements
    }

    pub fn any(&mut self) -> String {
        match self.random.u32(..10) {
            0..=2 => self.insert(2),
            3 => self.insert_with_defaults(),
            4 => self.replace(),
            5 => self.upsert(),
            6 | 7 => self.update_one_column(),
            8 => self.update(&[self.key()]),
            _ => self.delete(),
        }
    }

    pub fn insert(&mut self, count: usize) -> String {
        format!("INSERT IGNORE INTO {}", self.rows(&self.columns.clone(), count))
    }

    /// Hundreds of rows in one transaction, if the table has an integer key.
    pub fn insert_many(&mut self) -> String {
        let key = self.key();
        let mut cells = Vec::new();
        for column in self.columns.clone() {
            let is_counted = column.name == key.name || column.key == "UNI";
            cells.push(if is_counted {
                "n".into()
            } else {
                Values::Tame.literal(self.random, &column)
            });
        }
        format!(
            "INSERT IGNORE INTO {} ({}) WITH RECURSIVE up (n) AS \
             (SELECT 100 UNION ALL SELECT n + 1 FROM up WHERE n < 380) SELECT {} FROM up",
            self.table,
            names(&self.columns),
            cells.join(", ")
        )
    }

    pub fn update_all(&mut self) -> String {
        let column = self.any_column();
        format!("UPDATE IGNORE {} SET {}", self.table.clone(), self.assignment(&column))
    }

    fn insert_with_defaults(&mut self) -> String {
        let key = self.key();
        let is_needed = |it: &&Column| {
            let has_value = it.is_nullable || it.has_default;
            !it.is_automatic && (it.name == key.name || !has_value)
        };
        let needed = Vec::from_iter(self.columns.iter().filter(is_needed).cloned());
        format!("INSERT INTO {}", self.rows(&needed, 1))
    }

    fn replace(&mut self) -> String {
        format!("REPLACE INTO {}", self.rows(&self.columns.clone(), 1))
    }

    fn upsert(&mut self) -> String {
        let rows = self.rows(&self.columns.clone(), 1);
        let column = self.any_column();
        format!("INSERT INTO {rows} ON DUPLICATE KEY UPDATE {}", self.assignment(&column))
    }

    fn update_one_column(&mut self) -> String {
        let column = self.any_column();
        self.update(&[column])
    }

    fn update(&mut self, columns: &[Column]) -> String {
        let assignments = Vec::from_iter(columns.iter().map(|column| self.assignment(column)));
        format!("UPDATE {} SET {} {}", self.table.clone(), assignments.join(", "), self.some_row())
    }

    fn delete(&mut self) -> String {
        format!("DELETE FROM {} {}", self.table.clone(), self.some_row())
    }

    /// The first row whose key is above a random value, or else the first of all.
    fn some_row(&mut self) -> String {
        let key = self.key();
        let bound = self.values.literal(self.random, &key);
        let key = quoted(&key.name);
        format!("ORDER BY {key} < {bound}, {key} LIMIT 1")
    }

    fn rows(&mut self, columns: &[Column], count: usize) -> String {
        let mut rows = Vec::new();
        for _ in 0..count {
            let cells = Vec::from_iter(columns.iter().map(|column| self.value(column)));
            rows.push(format!("({})", cells.join(", ")));
        }
        format!("{} ({}) VALUES {}", self.table, names(columns), rows.join(", "))
    }

    fn assignment(&mut self, column: &Column) -> String {
        format!("{} = {}", quoted(&column.name), self.value(column))
    }

    fn value(&mut self, column: &Column) -> String {
        if column.is_nullable && one_in(self.random, 8) {
            return "NULL".into();
        }
        // A counter that has reached its type's limit takes no more rows.
        let values = if column.is_automatic { Values::Tame } else { self.values };
        values.literal(self.random, column)
    }

    fn any_column(&mut self) -> Column {
        pick(self.random, &Vec::from_iter(&self.columns)).clone()
    }

    fn key(&self) -> Column {
        let with = |key: &str| self.columns.iter().find(|column| column.key == key);
        with("PRI").or(with("UNI")).unwrap_or(&self.columns[0]).clone()
    }
}

fn names(columns: &[Column]) -> String {
    Vec::from_iter(columns.iter().map(|column| quoted(&column.name))).join(", ")
}
