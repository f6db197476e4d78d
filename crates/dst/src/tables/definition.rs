//! A table as TiDB defines it, with the parts that clients do not see yet, or any more.

use serde_json::{Value, json};
use spanfeed_sim::tidb;

use super::history::VisibleTable;

/// The column after the primary key. No two rows ever have the same value in it.
pub const NOTE_COLUMN_ID: u32 = 2;

/// The states of TiDB's online schema change, by its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaState {
    Absent = 0,
    DeleteOnly = 1,
    WriteOnly = 2,
    WriteReorganization = 3,
    DeleteReorganization = 4,
    Public = 5,
}

/// It begins with the columns `id` and `note`.
#[derive(Clone, Debug)]
pub struct Definition {
    pub id: i64,
    pub name: String,
    pub state: SchemaState,
    pub added_columns: Vec<AddedColumn>,
    pub last_column_id: u32,
    /// Of a unique index on `note`, which keeps the table in one span.
    pub index_state: SchemaState,
}

/// An integer with a default.
#[derive(Clone, Copy, Debug)]
pub struct AddedColumn {
    pub id: u32,
    pub state: SchemaState,
}

impl Definition {
    pub fn new(name: String) -> Self {
        Self {
            id: tidb::new_id(),
            name,
            state: SchemaState::Public,
            added_columns: Vec::new(),
            last_column_id: NOTE_COLUMN_ID,
            index_state: SchemaState::Absent,
        }
    }

    /// With [`SchemaState::Absent`] the column is gone.
    pub fn with_column(&self, id: u32, state: SchemaState) -> Self {
        let mut table = self.clone();
        table.added_columns.retain(|column| column.id != id);
        if state != SchemaState::Absent {
            table.added_columns.push(AddedColumn { id, state });
        }
        table.last_column_id = table.last_column_id.max(id);
        table
    }

    /// `None` while it is being dropped.
    pub fn visible(&self) -> Option<VisibleTable> {
        let mut columns = vec![("id".into(), String::new()), ("note".into(), String::new())];
        for column in self.added_columns.iter().filter(|it| it.state == SchemaState::Public) {
            columns.push((column.name(), column.default().to_string()));
        }
        let has_unique_key = self.index_state == SchemaState::Public;
        (self.state == SchemaState::Public).then_some(VisibleTable {
            id: self.id,
            columns,
            has_unique_key,
        })
    }

    pub fn to_json(&self) -> Value {
        let mut table = tidb::table(&self.name, "id int, note varchar");
        table["id"] = self.id.into();
        table["state"] = (self.state as u8).into();
        for added in &self.added_columns {
            let column = tidb::add_column(&mut table, &format!("{} int", added.name()));
            column["id"] = added.id.into();
            column["state"] = (added.state as u8).into();
            column["default"] = added.default().to_string().into();
            column["origin_default"] = added.default().to_string().into();
        }
        if self.index_state != SchemaState::Absent {
            table["index_info"] = json!([{
                "id": 1,
                "idx_name": tidb::name("by_note"),
                "idx_cols": [{"name": tidb::name("note"), "offset": 1, "length": -1}],
                "state": self.index_state as u8,
                "is_unique": true,
            }]);
        }
        table
    }
}

impl AddedColumn {
    pub fn name(self) -> String {
        format!("c{}", self.id)
    }

    /// Clients write only positive values.
    pub fn default(self) -> i64 {
        -i64::from(self.id)
    }
}
