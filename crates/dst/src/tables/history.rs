//! Every schema and every row that the source's clients have seen. The workload writes it down, so it
//! owes nothing to the product or to what the simulator keeps.

use std::collections::BTreeMap;

/// The tables that clients see and the feed chooses, by name.
pub type Schema = BTreeMap<String, VisibleTable>;
/// What a client stored, by the column's name.
pub type Cells = BTreeMap<String, String>;

static NO_TABLES: Schema = Schema::new();

#[derive(Clone, Debug, PartialEq)]
pub struct VisibleTable {
    pub id: i64,
    /// The name of each, and what a row shows that was stored without it.
    pub columns: Vec<(String, String)>,
    pub has_unique_key: bool,
}

#[derive(Default)]
pub struct History {
    /// By the ts of the DDL that made each.
    schemas: BTreeMap<u64, Schema>,
    /// By table id, primary key and commit ts. `None` is a delete.
    rows: BTreeMap<(i64, i64, u64), Option<Cells>>,
    pub newest_ts: u64,
}

impl History {
    /// A step of a job that shows nothing is no DDL.
    pub fn add_schema(&mut self, ts: u64, schema: Schema) {
        if *self.schema_at(ts) != schema {
            self.schemas.insert(ts, schema);
        }
        self.newest_ts = self.newest_ts.max(ts);
    }

    pub fn add_row(&mut self, table_id: i64, id: i64, ts: u64, cells: Option<Cells>) {
        self.rows.insert((table_id, id, ts), cells);
        self.newest_ts = self.newest_ts.max(ts);
    }

    pub fn schema_at(&self, ts: u64) -> &Schema {
        self.schemas.range(..=ts).next_back().map_or(&NO_TABLES, |(_, schema)| schema)
    }

    /// The ts of the first DDL above `ts`.
    pub fn ddl_after(&self, ts: u64) -> Option<u64> {
        self.schemas.range(ts + 1..).next().map(|(ts, _)| *ts)
    }

    pub fn has_write(&self, table_id: i64, id: i64, ts: u64) -> bool {
        self.rows.contains_key(&(table_id, id, ts))
    }

    pub fn cells_at(&self, table_id: i64, id: i64, ts: u64) -> Option<&Cells> {
        let mut versions = self.rows.range((table_id, id, 0)..=(table_id, id, ts));
        versions.next_back()?.1.as_ref()
    }

    /// The row that was stored at `ts`, in the columns of `table`.
    pub fn row_at(&self, table: &VisibleTable, id: i64, ts: u64) -> Option<Vec<String>> {
        let cells = self.cells_at(table.id, id, ts)?;
        let value = |(name, default): &(String, String)| cells.get(name).unwrap_or(default).clone();
        Some(table.columns.iter().map(value).collect())
    }
}

impl VisibleTable {
    pub fn has_columns(&self, names: &[String]) -> bool {
        self.columns.iter().map(|(name, _)| name).eq(names)
    }
}
