//! Which keys a feed reads, whether flags, a stored definition or a program chose them.

use spanfeed_core::{Error, Filter, Mode, Result, Span, Uri};
use spanfeed_engine::Tables;
use spanfeed_sink::Delivery;
use spanfeed_tidb::keys;

use crate::config::FeedFile;
use crate::sinks::Scheme;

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
        let selection = Self {
            mode,
            keyspace,
            span: keys::all(),
            filter: Filter::of_keys(keys::is_record),
            file,
        };
        selection.tables(None).map(|_| selection)
    }

    /// For one run of a span into `sink`. `None` unless the mode is `table`.
    pub fn tables(&self, sink: Option<&Uri>) -> Result<Option<Tables>> {
        let Some(mut config) = self.file.tables.clone() else { return Ok(None) };
        if let Some(uri) = sink.filter(|uri| Scheme::of(uri) == Scheme::Kafka) {
            config.keeps_updates = self.file.kafka().keeps_updates(uri)?;
        }
        Ok(Some(Tables::new(spanfeed_tidb::Selection::new(&config)?.into())))
    }

    /// Makes a feed of tables go on without the DDL at each of `ts`.
    pub fn skip_ddl(&mut self, ts: &[u64]) {
        if let Some(tables) = &mut self.file.tables {
            tables.skip_ddl_ts.extend(ts);
        }
    }

    pub fn skipped_ddl_ts(&self) -> &[u64] {
        self.file.tables.as_ref().map_or(&[], |tables| &tables.skip_ddl_ts)
    }

    /// `usual` is the sink's own default for raw keys.
    pub fn delivery(&self, asked: Option<Delivery>, usual: Delivery) -> Result<Delivery> {
        match (self.mode, asked) {
            (Mode::Raw, _) => Ok(asked.unwrap_or(usual)),
            (_, Some(Delivery::Eager)) => Err(Error::invalid(
                "--delivery eager needs --mode raw: transactions go out whole and in commit order",
            )),
            _ => Ok(Delivery::Ordered),
        }
    }
}
