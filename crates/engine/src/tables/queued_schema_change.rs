//! A schema change on its way to the decode stage, counted in bytes for as long as it waits.

use std::sync::Arc;

use spanfeed_core::{Budget, Lease, Ts};
use spanfeed_schema::{DdlEvent, TableAdded};
use spanfeed_tidb::{CatalogTable, SchemaChange};

use crate::copy_plan::CopyStep;

pub(super) struct QueuedSchemaChange {
    pub ts: Ts,
    pub tables: Vec<(i64, Option<Arc<CatalogTable>>)>,
    pub added: Vec<TableAdded>,
    pub ddls: Vec<DdlEvent>,
    pub copy_step: Option<CopyStep>,
    _lease: Lease,
}

impl QueuedSchemaChange {
    pub fn new(change: SchemaChange, added: Vec<TableAdded>, budget: &Budget) -> Self {
        let SchemaChange { ts, tables, ddls, .. } = change;
        let event = |(index, (start_ts, ddl))| DdlEvent::new(ddl, ts, start_ts, index);
        let ddls = Vec::from_iter((0..).zip(ddls).map(event));
        // The partitions of a table follow one another, and share its definition.
        let mut definitions = Vec::from_iter(tables.iter().flat_map(|(_, table)| table));
        definitions.dedup_by(|first, second| Arc::ptr_eq(first, second));
        let bytes = size_of::<Self>()
            + size_of_val(&tables[..])
            + size_of_val(&added[..])
            + definitions.iter().map(|table| table.memory_bytes()).sum::<usize>()
            + ddls.iter().map(DdlEvent::memory_bytes).sum::<usize>();
        Self { ts, tables, added, ddls, copy_step: None, _lease: budget.lease(bytes) }
    }

    /// For a step that goes with no DDL.
    pub fn of_step(step: CopyStep, budget: &Budget) -> Self {
        let empty = Self::new(SchemaChange::empty(step.ts), Vec::new(), budget);
        Self { copy_step: Some(step), ..empty }
    }
}
