//! A step on its way to the weaver, counted in bytes for as long as it waits.

use std::sync::Arc;

use spanfeed_core::{Budget, Lease, Ts};
use spanfeed_schema::Ddl;
use spanfeed_tidb::{CatalogTable, SchemaChange};

const LOGGED_CHARS_MAX: usize = 200;

pub(super) struct QueuedSchemaChange {
    pub ts: Ts,
    pub tables: Vec<(i64, Option<Arc<CatalogTable>>)>,
    pub ddls: Vec<QueuedDdl>,
    _lease: Lease,
}

pub(super) struct QueuedDdl {
    pub start_ts: Ts,
    /// It is several times smaller so, and its size is known.
    pub encoded: Box<[u8]>,
    /// The start of its statement, unless it is quiet.
    pub for_log: Option<String>,
}

impl QueuedSchemaChange {
    pub fn new(step: SchemaChange, budget: &Budget) -> Self {
        let SchemaChange { ts, tables, ddls } = step;
        let ddls =
            Vec::from_iter(ddls.iter().map(|(start_ts, ddl)| QueuedDdl::new(*start_ts, ddl)));
        // The partitions of a table follow one another, and share its definition.
        let mut definitions = Vec::from_iter(tables.iter().flat_map(|(_, known)| known));
        definitions.dedup_by(|first, second| Arc::ptr_eq(first, second));
        let bytes = size_of::<Self>()
            + size_of_val(&tables[..])
            + definitions.iter().map(|known| known.memory_bytes()).sum::<usize>()
            + ddls.iter().map(QueuedDdl::memory_bytes).sum::<usize>();
        Self { ts, tables, ddls, _lease: budget.lease(bytes) }
    }
}

impl QueuedDdl {
    fn new(start_ts: Ts, ddl: &Ddl) -> Self {
        let start = || ddl.query.escape_debug().take(LOGGED_CHARS_MAX).collect();
        Self { start_ts, encoded: ddl.encode().into(), for_log: (!ddl.is_quiet).then(start) }
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.encoded.len() + self.for_log.as_ref().map_or(0, String::len)
    }
}
