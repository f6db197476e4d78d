//! Which keys or tables a feed reads, whether flags or a stored definition chose them.

use spanfeed_capture::Source;
use spanfeed_core::{Error, Filter, Mode, OnMismatch, Result, Span, Uri};
use spanfeed_engine::TableConfig;
use spanfeed_schema::Zone;
use spanfeed_sink::Options;
use spanfeed_tidb::keys;
use spanfeed_tikv::Pd;

use crate::file::FeedFile;

/// The keys of a feed, checked.
#[derive(Clone)]
pub struct Selection {
    pub mode: Mode,
    pub keyspace: Option<String>,
    /// Narrowed to the filter's prefix.
    pub span: Span,
    pub filter: Filter,
    pub file: FeedFile,
}

impl Selection {
    pub fn new(mode: Mode, keyspace: Option<String>, range: &Span, file: FeedFile) -> Result<Self> {
        if mode != Mode::Table {
            let filter = Filter::new(&file.filter)?;
            return Ok(Self { mode, keyspace, span: filter.narrow(range)?, filter, file });
        }
        if *range != Span::all() || file.filter != Default::default() {
            return Err(Error::invalid(
                "a table feed has no key range and no key filter; choose its tables with filter.rules",
            ));
        }
        let filter = Filter::of_keys(keys::is_record);
        let selection = Self { mode, keyspace, span: keys::all(), filter, file };
        selection.tables()?;
        Ok(selection)
    }

    /// `None` unless the mode is `table`.
    pub fn tables(&self) -> Result<Option<TableConfig>> {
        let Some(tables) = &self.file.tables else { return Ok(None) };
        Ok(Some(TableConfig {
            selection: spanfeed_tidb::Selection::new(&tables.selection)?.into(),
            skipped_ddl_ts: tables.selection.skip_ddl_ts.clone(),
        }))
    }

    /// Makes a feed of tables go on without the DDL at each of `ts`.
    pub fn skip_ddl(&mut self, ts: &[u64]) {
        if let Some(tables) = &mut self.file.tables {
            tables.selection.skip_ddl_ts.extend(ts);
        }
    }

    /// What the sink at `uri` is told.
    pub fn sink_options(&self, uri: Uri) -> Options {
        let tables = self.file.tables.as_ref();
        let zone = tables.map_or_else(Zone::default, |tables| tables.selection.zone.clone());
        Options { uri, mode: self.mode, file: self.file.settings.clone(), zone }
    }

    /// Refuses keys that the stores cannot capture safely.
    pub async fn open_source(&self, pd: Pd) -> Result<Source> {
        Source::open(pd, self.mode, self.keyspace.as_deref(), &self.span).await
    }

    pub fn warn_of_value_filter(&self) {
        let filter = &self.file.filter;
        if !filter.value_pattern.is_empty() && filter.on_mismatch == Some(OnMismatch::Drop) {
            tracing::warn!(
                "a put that fails value-pattern is dropped, which can leave an older or even a deleted value \
                 in the sink; on-mismatch = \"delete\" removes the key instead"
            );
        }
    }
}

pub fn check_skipped_ddl(mode: Mode, skipped_ts: &[u64]) -> Result<()> {
    if !skipped_ts.is_empty() && mode != Mode::Table {
        return Err(Error::invalid("--skip-ddl is for tables: a feed of keys has no DDL"));
    }
    Ok(())
}
