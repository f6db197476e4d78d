//! A copy of tables: the statements that create them, and then their rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use spanfeed_core::{Budget, ChangeRef, Result, Span, Ts};
use spanfeed_schema::{DdlEvent, TableEvent, TableEventBuilder};
use spanfeed_tidb::{Catalog, RowDecoder, Selection, keys};

use super::ddl_schedule::is_leader;

pub(crate) struct TableCopy<'a> {
    catalog: &'a Catalog,
    ids: BTreeSet<i64>,
    row_decoder: RowDecoder,
    events: TableEventBuilder,
}

impl<'a> TableCopy<'a> {
    pub fn new(selection: &Arc<Selection>, catalog: &'a Catalog) -> Self {
        let initial = catalog.initial_change(Ts::ZERO);
        let mut row_decoder = RowDecoder::new(selection.clone());
        row_decoder.redefine(&initial.tables);
        Self {
            catalog,
            ids: initial.tables.iter().map(|(id, _)| *id).collect(),
            row_decoder,
            events: TableEventBuilder::default(),
        }
    }

    /// The first part of `span` that is all to be read or all to be passed over, and which it is.
    pub fn part(tables: Option<&Self>, span: &Span) -> (Span, bool) {
        let Some(Self { ids, .. }) = tables else { return (span.clone(), true) };
        let later = ids.range(keys::table_id(&span.start).unwrap_or(i64::MIN)..);
        match later.take(2).find_map(|&id| span.intersect(&keys::records(id))) {
            Some(rows) => span.before(&rows).map_or((rows, true), |gap| (gap, false)),
            None => (span.clone(), false),
        }
    }

    /// What the sink gets for the `pairs` that the snapshot at `copy_ts` has in `page`.
    pub fn events<'p>(
        &mut self,
        page: &Span,
        pairs: impl Iterator<Item = ChangeRef<'p>>,
        copy_ts: Ts,
        budget: &Budget,
    ) -> Result<Vec<TableEvent>> {
        // The feed's first keys hold no rows, so their page is the first to go out, and the first to be done.
        if is_leader(page) {
            let ts = copy_ts.previous();
            for (index, ddl) in (0..).zip(self.catalog.creations()) {
                self.events.push_ddl(DdlEvent::new(ddl?, ts, ts, index));
            }
        }
        for pair in pairs {
            if let Some(decoded) = self.row_decoder.decode(pair)? {
                self.events.push_row(decoded.table, decoded.row);
            }
        }
        Ok(self.events.finish(budget))
    }
}
