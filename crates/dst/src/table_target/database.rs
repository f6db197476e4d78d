//! Tables that go by their names, as those of a SQL server do.

use std::collections::BTreeMap;

use spanfeed_core::Span;
use spanfeed_schema::{Action, Ddl, TableSchema};

#[derive(Default)]
pub struct Database {
    pub tables: BTreeMap<String, Table>,
    /// The ts and the index of the last DDL that it has run.
    pub last_ddl: (u64, u32),
    /// The ts of the last one that the source ran too. A copy of a table has DDL of its own.
    pub schema_ts: u64,
    pub newest_copy: CopyMarks,
}

/// The ts at which each last came, for any table.
#[derive(Clone, Copy, Default)]
pub struct CopyMarks {
    pub start_ts: u64,
    pub rows_ts: u64,
    pub end_ts: u64,
}

/// The last copy of a table within the feed.
#[derive(Default)]
pub struct TableCopy {
    /// Zero if there was none.
    pub start_ts: u64,
    pub end_ts: u64,
    /// The ts at which each row was read, by primary key.
    pub read_ts: BTreeMap<i64, u64>,
}

#[derive(Default)]
pub struct Table {
    pub columns: Vec<String>,
    pub has_unique_key: bool,
    /// By primary key.
    pub rows: BTreeMap<i64, StoredRow>,
    pub copy: TableCopy,
}

pub struct StoredRow {
    /// The commit ts of its last write.
    pub ts: u64,
    /// `None` once it is deleted.
    pub values: Option<Vec<String>>,
}

pub enum Write {
    Row(RowWrite),
    Ddl(Box<DdlWrite>),
}

pub struct RowWrite {
    /// Its table's id in the source.
    pub table_id: i64,
    /// What its own schema says.
    pub table: String,
    pub columns: Vec<String>,
    pub id: i64,
    pub old: Option<Vec<String>>,
    pub new: Option<Vec<String>>,
    pub ts: u64,
    /// The keys of the sink that wrote it.
    pub writer_span: Span,
}

pub struct DdlWrite {
    pub ddl: Ddl,
    pub ts: u64,
    pub index: u32,
}

impl Write {
    pub fn ts(&self) -> u64 {
        match self {
            Self::Row(row) => row.ts,
            Self::Ddl(ddl) => ddl.ts,
        }
    }
}

impl Database {
    pub fn has_run(&self, write: &DdlWrite) -> bool {
        (write.ts, write.index) <= self.last_ddl
    }

    pub fn write_row(&mut self, row: RowWrite) -> Result<(), String> {
        let table = self.tables.get_mut(&row.table).ok_or("the target has no such table")?;
        if table.columns != row.columns {
            return Err(format!("the target's table has the columns {:?}", table.columns));
        }
        table.rows.insert(row.id, StoredRow { ts: row.ts, values: row.new });
        Ok(())
    }

    pub fn run_ddl(&mut self, write: &DdlWrite) -> Result<(), String> {
        let ddl = &write.ddl;
        self.last_ddl = (write.ts, write.index);
        if ddl.action == Action::CREATE_DATABASE {
            return Ok(());
        }
        let mut table = match ddl.action {
            Action::CREATE_TABLE => Table::default(),
            _ => self.tables.remove(ddl.names_before().1).ok_or("the target has no such table")?,
        };
        match ddl.action {
            Action::DROP_TABLE => return Ok(()),
            Action::TRUNCATE_TABLE => table.rows.clear(),
            _ => table.alter(ddl.result.as_ref().ok_or("it has no schema")?),
        }
        if ddl.begins_copy() {
            table.copy = TableCopy { start_ts: write.ts, end_ts: u64::MAX, ..TableCopy::default() };
            self.newest_copy.start_ts = write.ts;
        }
        match self.tables.insert(ddl.table.clone(), table) {
            Some(_) => Err("the target has such a table already".into()),
            None => Ok(()),
        }
    }
}

impl TableCopy {
    pub fn is_under_way(&self, ts: u64) -> bool {
        (self.start_ts..self.end_ts).contains(&ts)
    }
}

impl Table {
    pub fn values(&self, id: i64) -> Option<&Vec<String>> {
        self.rows.get(&id)?.values.as_ref()
    }

    /// A new column gets its default.
    fn alter(&mut self, schema: &TableSchema) {
        for values in self.rows.values_mut().flat_map(|row| &mut row.values) {
            let mut altered = Vec::new();
            for column in &schema.columns {
                altered.push(match self.columns.iter().position(|name| *name == column.name) {
                    Some(index) => std::mem::take(&mut values[index]),
                    None => column.default.clone().unwrap_or_default(),
                });
            }
            *values = altered;
        }
        self.columns = schema.columns.iter().map(|column| column.name.clone()).collect();
        self.has_unique_key = schema.unique_keys.iter().any(|key| key.name != "PRIMARY");
    }
}
