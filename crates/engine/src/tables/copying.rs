//! A copy of tables: the statements that create them, and then their rows.

use std::collections::BTreeSet;

use spanfeed_core::{BatchBuilder, ChangeRef, Result, Span, Ts};
use spanfeed_schema::Ddl;
use spanfeed_tidb::{Catalog, RowDecoder, keys, stream};

use super::{Tables, leads};

pub(crate) struct Copying<'a> {
    catalog: &'a Catalog,
    ids: BTreeSet<i64>,
    row_decoder: RowDecoder,
}

impl<'a> Copying<'a> {
    pub fn new(tables: &Tables, catalog: &'a Catalog) -> Self {
        let (step, mut row_decoder) =
            (catalog.first_step(Ts::ZERO), RowDecoder::new(tables.selection.clone()));
        row_decoder.redefine(&step.tables);
        Self { catalog, ids: step.tables.iter().map(|(id, _)| *id).collect(), row_decoder }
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

    /// The feed's first keys hold no rows, so their page is the first to go out, and the first to be done.
    pub fn create(&self, page: &Span, copy_ts: Ts, out: &mut BatchBuilder) -> Result<()> {
        let ts = copy_ts.previous();
        for (place, ddl) in (0..).zip(self.catalog.creations()).take_while(|_| leads(page)) {
            out.push(ChangeRef {
                start_ts: ts,
                ..ChangeRef::put(&Ddl::key(place), &ddl?.encode(), ts)
            });
        }
        Ok(())
    }

    pub fn add(&mut self, pair: ChangeRef<'_>, out: &mut BatchBuilder) -> Result<()> {
        if let Some(images) = self.row_decoder.decode(pair, out)? {
            out.push(stream::row(pair.key, &[], images.new, pair.ts, pair.start_ts));
        }
        Ok(())
    }
}
