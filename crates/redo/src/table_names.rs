//! Which tables a part of a log has, learnt without decoding its rows.

use std::collections::{BTreeMap, HashMap};

use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Ddl, TableSchema};

use crate::format::table_record::TableRecord;
use crate::merge::Merge;

pub struct TableNames {
    /// Every database and name that a table has, with the ts of its first row or DDL.
    pub first_ts: BTreeMap<(String, String), Ts>,
    /// [`Ts::MAX`] if there is no row.
    pub first_row_ts: Ts,
}

impl TableNames {
    pub async fn read(mut merge: Merge) -> Result<Self> {
        let mut names = Self { first_ts: BTreeMap::new(), first_row_ts: Ts::MAX };
        let mut without_rows = HashMap::new();
        while merge.advance().await? {
            let record = merge.change();
            let name = match TableRecord::of(record.key) {
                TableRecord::Schema { table_id } => {
                    let schema = TableSchema::decode(record.value)?;
                    without_rows.insert(table_id, (schema.db, schema.name));
                    None
                }
                TableRecord::Ddl { .. } => {
                    let ddl = Ddl::decode(record.value)?;
                    (!ddl.table.is_empty()).then_some((ddl.db, ddl.table))
                }
                TableRecord::Row { table_id } => {
                    names.first_row_ts = names.first_row_ts.min(record.ts);
                    without_rows.remove(&table_id)
                }
            };
            if let Some(name) = name {
                names.first_ts.entry(name).or_insert(record.ts);
            }
        }
        Ok(names)
    }
}
